// Package fakelists stands in for the lists and the discovery of a Kubernetes API server. It pages as the real one
// does, and makes each object when it is asked for, so that a list can be of any length.
package fakelists

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type object = map[string]any

// A List is what one path serves.
type List struct {
	// Kind is needed for discovery.
	Kind   string
	Length int
	Item   func(i int) any
	// Status, if it is set, is the answer to each page that would have the item FailAt, or a later one.
	Status, FailAt int
}

// Of returns a List of the items.
func Of(items ...any) List {
	return List{Length: len(items), Item: func(i int) any { return items[i] }}
}

// Lists are by their paths, such as /api/v1/secrets. Kubernetes' own lists are empty unless they are given.
type Lists map[string]List

// Serve starts a server on loopback, and returns the path of a kubeconfig for it.
func Serve(tb testing.TB, handler http.Handler) string {
	tb.Helper()
	server := httptest.NewServer(handler)
	tb.Cleanup(server.Close)
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	err := os.WriteFile(path, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test"}}]}`, server.URL), 0o600)
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

func (all Lists) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, answer := all.answer(r)
	if status != http.StatusOK {
		answer = object{
			"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": http.StatusText(status),
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // The client may have gone.
}

func (all Lists) answer(r *http.Request) (int, object) {
	path := r.URL.Path
	if list, found := all[path]; found {
		return list.page(r)
	}
	if path == "/apis" {
		return http.StatusOK, all.groups()
	}
	var resources []object
	for other, list := range all {
		if name, isBelow := strings.CutPrefix(other, path+"/"); isBelow {
			resources = append(resources, object{"name": name, "kind": list.Kind, "verbs": []string{"list"}})
		}
	}
	switch {
	case strings.HasPrefix(path, "/api/v1/"), strings.HasPrefix(path, "/apis/apps/v1/"):
		return List{}.page(r)
	case resources != nil:
		return http.StatusOK, object{"resources": resources}
	}
	return http.StatusNotFound, nil
}

func (all Lists) groups() object {
	versions := map[string][]object{}
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if steps := strings.Split(path, "/"); steps[1] == "apis" && len(steps) > 3 {
			versions[steps[2]] = append(versions[steps[2]], object{"version": steps[3]})
		}
	}
	groups := []object{}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		groups = append(groups, object{"name": name, "versions": versions[name]})
	}
	return object{"groups": groups}
}

func (l List) page(r *http.Request) (int, object) {
	first, _ := strconv.Atoi(r.URL.Query().Get("continue"))
	end, metadata := l.Length, object{}
	if limit, _ := strconv.Atoi(r.URL.Query().Get("limit")); limit > 0 && first+limit < end {
		end = first + limit
		metadata["continue"] = strconv.Itoa(end)
	}
	if l.Status != 0 && (end > l.FailAt || end == l.Length) {
		return l.Status, nil
	}
	items := []any{}
	for i := first; i < end; i++ {
		items = append(items, l.Item(i))
	}
	return http.StatusOK, object{"metadata": metadata, "items": items}
}
