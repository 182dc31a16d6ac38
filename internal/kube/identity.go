package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/secret"
)

// Review implements authz.Cluster.
func (c *Client) Review(ctx context.Context, token secret.Value, audience string) (authz.Review, error) {
	spec := map[string]any{"token": token.Reveal(), "audiences": []any{audience}}
	answer, err := c.review(ctx, "authentication.k8s.io", "TokenReview", spec)
	if err != nil {
		return authz.Review{}, err
	}
	list := func(path ...string) []string {
		values, _, _ := unstructured.NestedStringSlice(answer.Object, append([]string{"status"}, path...)...)
		return values
	}
	extra := func(key string) string {
		return append(list("user", "extra", "authentication.kubernetes.io/"+key), "")[0]
	}
	authenticated, _, _ := unstructured.NestedBool(answer.Object, "status", "authenticated")
	if !authenticated || !slices.Contains(list("audiences"), audience) {
		return authz.Review{}, nil
	}
	return authz.Review{
		Subject: Text(answer, "status", "user", "username"),
		Pod:     extra("pod-name"), PodUID: extra("pod-uid"), Node: extra("node-name"),
	}, nil
}

// Inspect implements authz.Cluster.
func (c *Client) Inspect(
	ctx context.Context, namespace string, r authz.Review, withNode bool,
) (authz.Placement, error) {
	var p authz.Placement
	// An answer that will not change is the caller's problem. Any other is ours, and may pass.
	unknown := func(err error) (authz.Placement, error) {
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			p.Unknown, err = err.Error(), nil
		}
		return p, err
	}
	pod, err := c.core("pods").Namespace(namespace).Get(ctx, r.Pod, metav1.GetOptions{})
	if err != nil {
		return unknown(err)
	}
	if string(pod.GetUID()) != r.PodUID {
		p.Unknown = "the token's pod has been replaced"
		return p, nil
	}
	hostNetwork, _, err := unstructured.NestedBool(pod.Object, "spec", "hostNetwork")
	if err != nil {
		return p, errors.New("the pod cannot be read")
	}
	p.OwnNetwork, p.PodLabels = !hostNetwork, pod.GetLabels()
	if name := Text(pod, "spec", "nodeName"); withNode && name != "" {
		node, err := c.core("nodes").Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return unknown(fmt.Errorf("its node: %w", err))
		}
		p.NodeLabels = node.GetLabels()
	}
	return p, nil
}
