package bench

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// recheckGap is just under how often a stream logs in again when nothing wakes it.
const recheckGap = 29 * time.Second

type object = map[string]any

// An apiServer has the Secrets of the namespace "roots", and reviews its own tokens. A real one would
// take more of the processor than the broker. It serves one watch, which begins where the list ended.
type apiServer struct {
	kubeconfig string
	signer     *throwaway.Issuer
	added      chan object

	mu         sync.Mutex
	secrets    int
	subjects   map[string]string    // by token
	reviewedAt map[string]time.Time // by subject
	lastReview time.Time
	// early counts, by subject, the reviews that came sooner after the last than a stream's own recheck does.
	early map[string]int
}

func startAPIServer(r *Rig, secrets int) *apiServer {
	a := &apiServer{
		signer: throwaway.NewIssuer("https://kubernetes.test"), added: make(chan object, 1), secrets: secrets,
		subjects: map[string]string{}, reviewedAt: map[string]time.Time{}, early: map[string]int{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/namespaces/roots/secrets", a.listOrWatch)
	mux.HandleFunc("POST /apis/authentication.k8s.io/v1/tokenreviews", a.review)
	mux.HandleFunc("GET /openid/v1/jwks", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(throwaway.JWKS(a.signer))
	})
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.StartTLS()
	r.TB.Cleanup(server.Close)
	ca := r.Write("apiserver.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	a.kubeconfig = r.Write("kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "bench",
		"clusters": [{"name": "bench", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "bench", "user": {"token": "bench"}}],
		"contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}]}`, server.URL, ca))
	return a
}

func secretOf(i int) object {
	key := Root(tenant(i))
	return object{
		"apiVersion": "v1", "kind": "Secret", "type": SecretType,
		"metadata": object{"namespace": "roots", "name": tenant(i), "resourceVersion": strconv.Itoa(i + 1)},
		"data":     map[string][]byte{"accessKeyId": []byte(key.ID), "secretAccessKey": []byte(key.Secret)},
	}
}

func sendJSON(w http.ResponseWriter, o object) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(o) // The broker may have gone.
}

func (a *apiServer) listOrWatch(w http.ResponseWriter, req *http.Request) {
	if req.FormValue("watch") == "true" {
		w.Header().Set("Content-Type", "application/json")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case secret := <-a.added:
				sendJSON(w, object{"type": "ADDED", "object": secret})
			case <-req.Context().Done():
				return
			}
		}
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	first, _ := strconv.Atoi(req.FormValue("continue"))
	end, metadata := a.secrets, object{"resourceVersion": strconv.Itoa(a.secrets)}
	if limit, _ := strconv.Atoi(req.FormValue("limit")); limit > 0 && first+limit < end {
		end = first + limit
		metadata["continue"] = strconv.Itoa(end)
	}
	var items []object
	for i := first; i < end; i++ {
		items = append(items, secretOf(i))
	}
	sendJSON(w, object{"apiVersion": "v1", "kind": "SecretList", "metadata": metadata, "items": items})
}

// addSecret returns the number of the new tenant.
func (a *apiServer) addSecret() int {
	a.mu.Lock()
	i := a.secrets
	a.secrets++
	a.mu.Unlock()
	a.added <- secretOf(i)
	return i
}

func (a *apiServer) token(subject string) Header {
	token := a.signer.Token(subject, time.Hour)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.subjects[token] = subject
	return Header("Bearer " + token)
}

func (a *apiServer) review(w http.ResponseWriter, req *http.Request) {
	var question struct {
		Spec struct {
			Token     string
			Audiences []string
		}
	}
	if err := json.NewDecoder(req.Body).Decode(&question); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a.mu.Lock()
	subject, known := a.subjects[question.Spec.Token]
	if time.Since(a.reviewedAt[subject]) < recheckGap {
		a.early[subject]++
	}
	a.reviewedAt[subject] = time.Now()
	if subject != platformCaller {
		a.lastReview = time.Now()
	}
	a.mu.Unlock()
	sendJSON(w, object{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": object{
		"authenticated": known, "audiences": question.Spec.Audiences, "user": object{"username": subject},
	}})
}

// quietFor says how long ago a tenant's token was last reviewed.
func (a *apiServer) quietFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(a.lastReview)
}

// takeEarlyReviews counts those of the first n tenants since the last call.
func (a *apiServer) takeEarlyReviews(n int) (sum int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range n {
		sum += a.early[Subject(tenant(i))]
	}
	clear(a.early)
	return sum
}
