// Package webhook answers an API server's AdmissionReviews for pods, with a patch that adds the agent.
//
// It asks for no login: an answer holds only what the request did, and what any pod with an agent shows.
package webhook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	kubejson "sigs.k8s.io/json"

	"github.com/credbroker/credbroker/internal/kube/inject"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// These bound a review. The platforms' largest pods have a twentieth of either.
	maxBody   = 512 << 10
	maxValues = 20_000
	// A review takes this much memory for each byte and each value, and for what is added to the pod.
	memoryPerByte  = 64
	memoryPerValue = 600
	memoryAdded    = 4 << 20
	// patience is how long a review waits for its turn, and then for memory. An API server waits 10 seconds.
	patience = 3 * time.Second

	// tenantPath is followed by the audience of a tenant's cluster. An API server sends no query of the operator's.
	tenantPath = "/tenant/"
)

// These are the values of the metric's label.
const (
	injected  = "injected"
	unchanged = "unchanged"
	refused   = "refused"
	invalid   = "invalid"
	busy      = "busy"
)

var audiencePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// An Admitter decides what becomes of each pod.
type Admitter struct {
	injector     inject.Injector
	ca           func() (string, error)
	tenantBroker string
}

// NewAdmitter returns an Admitter that asks ca for the injector's CA as it is at present. For tenants' clusters,
// tenantBroker takes the place of the injector's Broker. If it is empty, they are refused.
func NewAdmitter(injector inject.Injector, ca func() (string, error), tenantBroker string) *Admitter {
	return &Admitter{injector: injector, ca: ca, tenantBroker: tenantBroker}
}

type handler struct {
	*Admitter
	memory *budget.Budget
	// turn has one place, so that strangers can keep at most one processor busy.
	turn    chan struct{}
	reviews *prometheus.CounterVec
}

// New returns the handler.
// Its listener must count what a connection has sent, since a body is read before it has a claim.
func New(admitter *Admitter, memory *budget.Budget, metrics prometheus.Registerer) http.Handler {
	h := &handler{Admitter: admitter, memory: memory, turn: make(chan struct{}, 1)}
	h.reviews = promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "credbroker_webhook_reviews_total", Help: "Requests to the injecting webhook, by what became of them.",
	}, []string{"result"})
	for _, result := range []string{injected, unchanged, refused, invalid, busy} {
		h.reviews.WithLabelValues(result)
	}
	return h
}

// A review has the parts of admission.k8s.io/v1's AdmissionReview that are used.
type review struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Request    *request  `json:"request,omitempty"`
	Response   *response `json:"response,omitempty"`
}

type request struct {
	UID       string         `json:"uid"`
	Operation string         `json:"operation"`
	Kind      map[string]any `json:"kind"`
	Object    map[string]any `json:"object"`
}

type response struct {
	UID       string         `json:"uid"`
	Allowed   bool           `json:"allowed"`
	Status    map[string]any `json:"status,omitempty"`
	PatchType string         `json:"patchType,omitempty"`
	Patch     []byte         `json:"patch,omitempty"`
	Warnings  []string       `json:"warnings,omitempty"`
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fail := func(result string, status int, err error) {
		h.reviews.WithLabelValues(result).Inc()
		http.Error(w, err.Error(), status)
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		fail(invalid, http.StatusMethodNotAllowed, errors.New("only POST is allowed"))
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	values := countValues(body)
	if err != nil || values > maxValues {
		fail(invalid, http.StatusRequestEntityTooLarge,
			fmt.Errorf("the review is cut short, or is over the limit of %d KiB or %d values", maxBody>>10, maxValues))
		return
	}
	claim := h.memory.Claim()
	defer claim.Release()
	reply, result, err := h.inTurn(r, claim, body, values)
	switch {
	case result == busy:
		fail(busy, http.StatusServiceUnavailable, err)
	case err != nil:
		fail(invalid, http.StatusBadRequest, err)
	default:
		h.reviews.WithLabelValues(result).Inc()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write(reply)
	}
}

// countValues returns no less than the number of values in JSON.
func countValues(body []byte) int {
	return 1 + bytes.Count(body, []byte(",")) + bytes.Count(body, []byte("{")) + bytes.Count(body, []byte("["))
}

// inTurn makes the reply, and leaves the claim at its size.
func (h *handler) inTurn(
	r *http.Request, claim *budget.Claim, body []byte, values int,
) (reply []byte, result string, err error) {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-time.After(patience):
		return nil, busy, errors.New("the webhook has too many reviews at once; try again")
	}
	needed := workMemory(len(body), values)
	all, own := budget.Holder{Kind: "the webhook"}, budget.Holder{Kind: "the webhook, with its replies,"}
	if err := claim.Set(r.Context(), patience, needed, all, own); err != nil {
		return nil, busy, err
	}
	reply, result, err = h.answer(r.URL.Path, body)
	if err != nil {
		return nil, invalid, err
	}
	err = claim.Set(r.Context(), 0, int64(cap(reply)), all, own)
	return reply, result, err
}

func workMemory(size, values int) int64 {
	return int64(memoryAdded + memoryPerByte*size + memoryPerValue*values)
}

// answer returns an error only for what is no review. A pod that cannot get its agent is refused in the reply.
func (a *Admitter) answer(path string, body []byte) (reply []byte, result string, err error) {
	var asked review
	err = kubejson.UnmarshalCaseSensitivePreserveInts(body, &asked)
	if err != nil || !utf8.Valid(body) || asked.Request == nil || asked.APIVersion != "admission.k8s.io/v1" {
		return nil, invalid, errors.New("the body must be an AdmissionReview of admission.k8s.io/v1, with a request")
	}
	answered := &response{UID: asked.Request.UID, Allowed: true}
	result, err = a.admit(path, asked.Request, answered)
	if err != nil {
		message := "the pod calls a cloud, and cannot get its agent: " + printable.Escape(err.Error())
		answered.Allowed, answered.Status = false, map[string]any{"code": http.StatusForbidden, "message": message}
	}
	reply, err = json.Marshal(review{APIVersion: asked.APIVersion, Kind: "AdmissionReview", Response: answered})
	return reply, result, err
}

func (a *Admitter) admit(path string, asked *request, answered *response) (result string, err error) {
	pod := asked.Object
	isNewPod := asked.Operation == "CREATE" && asked.Kind["kind"] == "Pod" // Containers cannot be added later.
	if !isNewPod || a.injector.Targets.Match(pod) == nil {
		return unchanged, nil
	}
	injector, err := a.injectorAt(path)
	if err != nil {
		return refused, err
	}
	outcome, err := injector.Pod(pod)
	if err != nil {
		return refused, err
	}
	for _, warning := range outcome.Warnings {
		answered.Warnings = append(answered.Warnings, "credbroker: "+printable.Escape(warning))
	}
	if !outcome.Changed {
		return unchanged, nil
	}
	var patch bytes.Buffer
	encoder := json.NewEncoder(&patch)
	encoder.SetEscapeHTML(false) // That could make a text six times as long.
	err = encoder.Encode([]map[string]any{
		{"op": "replace", "path": "/metadata", "value": pod["metadata"]},
		{"op": "replace", "path": "/spec", "value": pod["spec"]},
	})
	if err != nil {
		return refused, err
	}
	answered.PatchType, answered.Patch = "JSONPatch", patch.Bytes()
	return injected, nil
}

// injectorAt returns the Injector for the cluster that calls a path.
func (a *Admitter) injectorAt(path string) (_ *inject.Injector, err error) {
	injector := a.injector
	injector.CA, err = a.ca()
	if err != nil {
		return nil, errors.New("the broker cannot read its CA; its log says why")
	}
	audience, isTenant := strings.CutPrefix(path, tenantPath)
	switch {
	case !isTenant:
		return &injector, nil
	case a.tenantBroker == "":
		return nil, errors.New("the broker does not know its address for tenants' clusters; " +
			"start it with --webhook-tenant-broker")
	case !audiencePattern.MatchString(audience):
		return nil, errors.New("the webhook's URL must end in " + tenantPath + " and the audience of the cluster's Issuer")
	}
	injector.Broker, injector.Audience = a.tenantBroker, audience
	return &injector, nil
}
