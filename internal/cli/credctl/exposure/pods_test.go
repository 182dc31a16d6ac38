package exposure

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/testing/fakelists"
)

var stand = placeholder.New(secret.New("key"), "acme", "acme", 1)

func hour(n int) string { return fmt.Sprintf("2026-01-01T%02d:00:00Z", n) }

func written(o object, created, changed int) object {
	metadata := mapAt(o, "metadata")
	metadata["creationTimestamp"] = hour(created)
	metadata["managedFields"] = []any{
		object{"time": hour(changed), "fieldsV1": object{"f:data": object{}}},
		object{"time": hour(23), "fieldsV1": object{"f:metadata": object{}}},
	}
	return o
}

// podOf has one container with these fields, which has run since an hour. The pod itself is older.
func podOf(name string, started int, container string) object {
	return parsed(fmt.Sprintf(`{metadata: {namespace: a, name: %s}, spec: {containers: [{name: c, %s}], volumes: [
{name: file, secret: {secretName: config}}, {name: part, secret: {secretName: copy, items: [{key: region}]}},
{name: both, projected: {sources: [{secret: {name: copy}}]}}]},
status: {phase: Running, startTime: %q, containerStatuses: [{name: c, state: {running: {startedAt: %q}}}]}}`,
		name, container, hour(1), hour(started)))
}

func TestStalePods(t *testing.T) {
	variable := func(key string) string {
		return "env: [{name: V, valueFrom: {secretKeyRef: {name: copy, key: " + key + "}}}]"
	}
	keys := []string{"accessKeyId", stand.KeyID(), "secretAccessKey", "derived/0123456789", "region", "eu"}
	other := placeholder.New(secret.New("key"), "other", "other", 1).Secret().Reveal()
	garden := home(
		swapped(rootOf("acme", "token", token), "p/acme", hour(10)),
		swapped(rootOf("other", "token", token+"2"), "p/other", hour(20)),
		secretOf("p/acme", keys...), secretOf("p/other", "token", other),
	)
	finished := podOf("finished", 9, variable("secretAccessKey"))
	mapAt(listAt(finished, "status", "containerStatuses")[0])["state"] = object{"terminated": object{}}
	seed := fakelists.Lists{
		secrets.path: fakelists.Of(
			written(secretOf("a/copy", keys...), 1, 10),
			written(secretOf("a/config", "config", gzipped("password = "+stand.Secret().Reveal())), 1, 12),
		),
		pods.path: fakelists.Of(
			podOf("old", 9, variable("secretAccessKey")),
			podOf("restarted", 11, variable("secretAccessKey")),
			podOf("key-id", 9, variable("accessKeyId")),
			podOf("all-keys", 9, "envFrom: [{secretRef: {name: copy}}]"),
			podOf("unmounted", 9, "image: x"),
			podOf("public-file", 9, "volumeMounts: [{name: part}]"),
			podOf("projected", 9, "volumeMounts: [{name: both}]"),
			podOf("before-the-copy", 11, "volumeMounts: [{name: file}]"),
			podOf("after-the-copy", 13, "volumeMounts: [{name: file}]"),
			finished,
		),
	}
	stale := []string{
		"c1: Pod a/old spec.containers[0] (Secret copy) acme",
		"c1: Pod a/all-keys spec.containers[0] (Secret copy) acme",
		"c1: Pod a/projected spec.containers[0] (Secret copy) acme",
		"c1: Pod a/before-the-copy spec.containers[0] (Secret config) acme",
	}
	if summary := finds(t, Search{}, []http.Handler{garden, seed}, stale...); summary.StalePods != 4 || summary.Copies != 0 {
		t.Errorf("got %+v", summary)
	}
	t.Run("without the platform's Secret", func(t *testing.T) {
		finds(t, Search{}, []http.Handler{home(swapped(rootOf("acme", "token", token), "p/acme", hour(10))), seed}, stale...)
	})
	t.Run("sources of the same name in two clusters", func(t *testing.T) {
		early, late := swapped(rootOf("early", "token", token), "a/copy", hour(8)), swapped(rootOf("late", "token", token), "a/copy", hour(10))
		mapAt(early, "metadata", "annotations")[adoption.SourceUID] = "0"
		mapAt(late, "metadata", "annotations")[adoption.SourceUID] = "1"
		clusters := []http.Handler{home(early, late)}
		for _, uid := range []string{"0", "1"} {
			cluster := home(secretOf("a/copy", keys...))
			cluster[namespaces.path] = fakelists.Of(object{"metadata": object{"name": "a", "uid": uid}})
			cluster[pods.path] = fakelists.Of(podOf("p", 9, variable("secretAccessKey")))
			clusters = append(clusters, cluster)
		}
		finds(t, Search{}, clusters, "c2: Pod a/p spec.containers[0] (Secret copy) late")
	})
	t.Run("swapped by hand", func(t *testing.T) {
		var unnamed []string
		for _, line := range stale {
			unnamed = append(unnamed, line[:len(line)-len("acme")])
		}
		finds(t, Search{}, []http.Handler{home(rootOf("acme", "token", token)), seed}, unnamed...)
	})
	t.Run("the platform's Secret is gone", func(t *testing.T) {
		cluster := home(swapped(rootOf("acme", "token", token), "a/config", hour(12)))
		cluster[pods.path] = seed[pods.path]
		finds(t, Search{}, []http.Handler{cluster}, "c0: Pod a/before-the-copy spec.containers[0] (Secret config) acme")
	})
}
