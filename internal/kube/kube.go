// Package kube is the little of the Kubernetes API that credbroker uses. It keeps
// to client-go's dynamic client, since the typed ones would double the binary.
package kube

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/credbroker/credbroker/internal/outbound"
)

// An Object is anything of the API.
type Object = unstructured.Unstructured

// A Client talks to one cluster.
type Client struct {
	// DynamicClient is nil unless the cluster is a real one. Only other modules use it, through broker.Options.
	DynamicClient *dynamic.DynamicClient

	api  dynamic.Interface
	http *http.Client
	host string
}

// New returns a Client that reads objects from api, and fetches all else from host with web.
func New(api dynamic.Interface, web *http.Client, host string) *Client {
	client, _ := api.(*dynamic.DynamicClient)
	return &Client{DynamicClient: client, api: api, http: web, host: strings.TrimSuffix(host, "/")}
}

// Resource returns the objects of one resource.
func (c Client) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return c.api.Resource(resource)
}

// InCluster reports whether this process runs in a pod that has a token.
func InCluster() bool {
	_, err := rest.InClusterConfig()
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && err == nil
}

// Connect reads a kubeconfig or, if path is empty, the pod's own credentials. It dials nothing yet.
func Connect(path string) (*Client, error) {
	if path != "" {
		return connect(&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}, "")
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, errors.New("the broker is not in a pod with a service account token; give --kubeconfig")
	}
	return newClient(config)
}

// ConnectAsUser finds a kubeconfig as kubectl does. Path and context may be empty.
func ConnectAsUser(path, context string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	return connect(rules, context)
}

func connect(rules *clientcmd.ClientConfigLoadingRules, context string) (*Client, error) {
	file, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// Unlike the usual loader, this one never falls back on localhost or on the pod's token.
	loader := clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, rules)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig names no usable cluster; give one with --kubeconfig (%w)", err)
	}
	return newClient(config)
}

func newClient(config *rest.Config) (*Client, error) {
	config.QPS, config.UserAgent = -1, "credbroker" // The API server's own fairness limits us.
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	own := &http.Client{
		Transport:     shared.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return outbound.ErrRedirect },
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfigAndClient(config, own)
	return New(client, own, base.String()), err
}

func (c *Client) core(resource string) dynamic.NamespaceableResourceInterface {
	return c.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource})
}

// Secrets returns those of a namespace.
func (c *Client) Secrets(namespace string) dynamic.ResourceInterface {
	return c.core("secrets").Namespace(namespace)
}

// ErrNoKey is Value's error for an object that lacks the key.
var ErrNoKey = errors.New("it has no such key")

// Value returns one key of a "Secret" or a "ConfigMap".
func (c *Client) Value(ctx context.Context, kind, namespace, name, key string) (string, error) {
	o, err := c.core(strings.ToLower(kind)+"s").Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	value, found, _ := unstructured.NestedString(o.Object, "data", key) // The API server holds data to strings.
	if !found {
		return "", ErrNoKey
	}
	if kind == "ConfigMap" {
		return value, nil
	}
	text, err := base64.StdEncoding.DecodeString(value)
	return string(text), err
}

// review posts a question that the API server answers in its status.
func (c *Client) review(ctx context.Context, group, kind string, spec map[string]any) (*Object, error) {
	question := &Object{Object: map[string]any{"apiVersion": group + "/v1", "kind": kind, "spec": spec}}
	return c.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: strings.ToLower(kind) + "s"}).
		Create(ctx, question, metav1.CreateOptions{})
}

// May reports whether the client's user may do something to a Secret. The name may be empty.
func (c *Client) May(ctx context.Context, verb, namespace, name string) (bool, error) {
	answer, err := c.review(ctx, "authorization.k8s.io", "SelfSubjectAccessReview", map[string]any{
		"resourceAttributes": map[string]any{"verb": verb, "resource": "secrets", "namespace": namespace, "name": name},
	})
	if err != nil {
		return false, err
	}
	allowed, _, err := unstructured.NestedBool(answer.Object, "status", "allowed")
	return allowed, err
}

// SigningKeys returns the JWKS of the cluster's service account tokens.
func (c *Client) SigningKeys(ctx context.Context) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.host+"/openid/v1/jwks", http.NoBody)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with HTTP %d; "+
			"the broker needs the ClusterRole system:service-account-issuer-discovery", req.URL, resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, 1<<20))
}

// Text returns a field of an object, or "" if it is not a string.
func Text(o *Object, path ...string) string {
	text, _, _ := unstructured.NestedString(o.Object, path...)
	return text
}
