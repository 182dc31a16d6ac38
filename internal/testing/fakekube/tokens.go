package fakekube

import (
	"net/http"
	"net/http/httptest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/kube"
)

// An account is what a TokenReview says of a token.
type account struct {
	subject string
	extra   map[string]any
}

// Token returns a service account's token for the audience "credbroker". It is bound to pod, unless that is nil.
func (c *Cluster) Token(subject string, pod *kube.Object) string {
	a := account{subject: subject}
	if pod != nil {
		a.extra = map[string]any{
			"authentication.kubernetes.io/pod-name":  []any{pod.GetName()},
			"authentication.kubernetes.io/pod-uid":   []any{string(pod.GetUID())},
			"authentication.kubernetes.io/node-name": []any{kube.Text(pod, "spec", "nodeName")},
		}
	}
	token := c.signer.Token(subject, 48*time.Hour)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.accounts[token] = a
	return token
}

// Invalidate makes reviews refuse a token, as they do once its pod or service account is gone.
func (c *Cluster) Invalidate(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.accounts, token)
}

func (c *Cluster) review(action clienttesting.Action) (bool, runtime.Object, error) {
	review := action.(clienttesting.CreateAction).GetObject().(*kube.Object)
	audiences, _, err := unstructured.NestedSlice(review.Object, "spec", "audiences")
	c.mu.Lock()
	defer c.mu.Unlock()
	if a, ok := c.accounts[kube.Text(review, "spec", "token")]; ok {
		review.Object["status"] = map[string]any{
			"authenticated": true, "audiences": audiences, "user": map[string]any{"username": a.subject, "extra": a.extra},
		}
	}
	return true, review, err
}

// web returns a client that can fetch the signing keys.
func (c *Cluster) web() *http.Client { return &http.Client{Transport: keyServer{c}} }

type keyServer struct{ cluster *Cluster }

func (s keyServer) RoundTrip(req *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	if req.URL.Path != "/openid/v1/jwks" || s.cluster.failure("jwks") != nil {
		reply.WriteHeader(http.StatusForbidden)
	} else {
		reply.Body.Write(throwaway.JWKS(s.cluster.signer))
	}
	return reply.Result(), nil
}
