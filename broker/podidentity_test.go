package broker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
)

const poolLabel = "node-restriction.kubernetes.io/pool"

// withPods lets acme's service account in, under conditions such as "podBound: true".
func withPods(t *testing.T, conditions string, test func(*testing.T, *Rig, *fakekube.Cluster)) {
	t.Helper()
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(resourceText("Issuer", "cluster", "{kubernetes: {}}") +
			Credential("acme", "issuer: platform", "issuer: cluster, "+conditions) + `---
{apiVersion: v1, kind: Node, metadata: {name: chosen, labels: {` + poolLabel + `: controllers}}}
---
{apiVersion: v1, kind: Node, metadata: {name: other, labels: {` + poolLabel + `: workers}}}
`)
		test(t, r.Start(), c)
	})
}

func podToken(c *fakekube.Cluster, node string, hostNetwork bool) string {
	c.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: controller, namespace: cluster-acme}, "+
		"spec: {nodeName: %s, hostNetwork: %v}}", node, hostNetwork))
	return c.Token(Subject("acme"), c.Get("Pod", "cluster-acme", "controller"))
}

func TestPodConditions(t *testing.T) {
	failing := func(err error, resource string) func(*fakekube.Cluster) string {
		return func(c *fakekube.Cluster) string {
			c.Fail(err, resource)
			return podToken(c, "chosen", false)
		}
	}
	for name, want := range map[string]struct {
		token  func(*fakekube.Cluster) string
		reason fault.Reason
		detail string
	}{
		"all are met":  {func(c *fakekube.Cluster) string { return podToken(c, "chosen", false) }, "", `"node":"chosen"`},
		"no pod":       {func(c *fakekube.Cluster) string { return c.Token(Subject("acme"), nil) }, fault.NotAllowed, "not bound to a pod"},
		"host network": {func(c *fakekube.Cluster) string { return podToken(c, "chosen", true) }, fault.NotAllowed, "uses hostNetwork"},
		"another node": {func(c *fakekube.Cluster) string { return podToken(c, "other", false) }, fault.NotAllowed, "not have the label"},
		"replaced pod": {func(c *fakekube.Cluster) string {
			old := podToken(c, "chosen", true)
			c.Delete("Pod", "cluster-acme", "controller")
			podToken(c, "chosen", false)
			return old
		}, fault.NotAllowed, "has been replaced"},
		"nodes are forbidden": {failing(fakekube.ErrForbidden, "nodes"), fault.NotAllowed, "its node"},
		"pods are down":       {failing(fakekube.ErrDown, "pods"), fault.IssuerUnavailable, "is down"},
		"reviews are down":    {failing(fakekube.ErrDown, "tokenreviews"), fault.IssuerUnavailable, "is down"},
		"keys are forbidden":  {failing(fakekube.ErrForbidden, "jwks"), fault.IssuerUnavailable, "issuer-discovery"},
	} {
		t.Run(name, func(t *testing.T) {
			withPods(t, "noHostNetwork: true, nodeLabel: "+poolLabel+"=controllers", func(t *testing.T, r *Rig, c *fakekube.Cluster) {
				_, err := r.WithToken(want.token(c)).Try("acme", Endpoint)
				if Reason(err) != want.reason {
					t.Errorf("got %q (%v), want %q", Reason(err), err, want.reason)
				}
				Contains(t, r.Audit.String()+r.Log.String(), want.detail)
			})
		})
	}
}

func TestTokenReviews(t *testing.T) {
	withPods(t, "podBound: true", func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		token := podToken(c, "chosen", false)
		acme := r.WithToken(token)
		acme.Get("acme")
		acme.Get("acme")
		r.WithToken(podToken(fakekube.New(t), "chosen", false)).Refused("acme", fault.Unauthenticated)
		if reviews := c.Calls("create", "tokenreviews"); reviews != 1 {
			t.Errorf("%d reviews, want one for the cluster's own token and none for another's", reviews)
		}
		c.Invalidate(token)
		time.Sleep(6 * time.Second)
		acme.Refused("acme", fault.Unauthenticated)
	})
}

func TestPodLabels(t *testing.T) {
	withPods(t, `podLabels: {app: ccm, marked: ""}`, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		label := func(labels string) {
			c.Apply("{apiVersion: v1, kind: Pod, metadata: {name: ccm, namespace: cluster-acme, labels: " + labels + "}, " +
				"spec: {nodeName: chosen, hostNetwork: true}}")
		}
		const right = `{app: ccm, marked: "", more: x}`
		label(right)
		pod := r.WithToken(c.Token(Subject("acme"), c.Get("Pod", "cluster-acme", "ccm")))
		pod.Get("acme")
		r.WithToken(c.Token(Subject("acme"), nil)).Refused("acme", fault.NotAllowed)
		Contains(t, r.LastAudit().Detail, "not bound to a pod")

		wantRefusal := func(detail string) {
			t.Helper()
			time.Sleep(5 * time.Second)
			pod.Refused("acme", fault.NotAllowed)
			Contains(t, r.LastAudit().Detail, detail)
		}
		label(`{app: other, marked: ""}`)
		wantRefusal("the pod does not have the label app=ccm")
		label("{app: ccm}")
		wantRefusal("the pod does not have the label marked=")
		c.Delete("Pod", "cluster-acme", "ccm")
		label(right)
		wantRefusal("has been replaced")
		c.Fail(fakekube.ErrForbidden, "pods")
		wantRefusal("forbidden")
		if n := c.Calls("get", "nodes"); n != 0 {
			t.Errorf("the broker read a node %d times", n)
		}
	})
}

func TestFailingAConditionFreesNoCallerFromItsProfile(t *testing.T) {
	// The second entry is for the same account, and has neither a condition nor a profile.
	entries := fmt.Sprintf("podLabels: {app: ccm}, profile: csi, subject: %q}, {issuer: cluster", Subject("acme"))
	withPods(t, entries, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.WithToken(podToken(c, "chosen", false)).Refused("acme", fault.NotAllowed)
		Contains(t, r.LastAudit().Detail, "the caller's profile has a condition that is not met")
	})
}
