package openstack

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

var (
	versionForm = regexp.MustCompile(`^v\d+(\.\d+)?$`)
	typeForm    = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	actionForm  = regexp.MustCompile(`^[\w-]{1,64}$`)
)

const keyPairs = "os-keypairs"

// officialTypes has the types under which catalogs also list a service.
var officialTypes = map[string]string{
	"block-store": "block-storage", "volume": "block-storage", "volumev2": "block-storage", "volumev3": "block-storage",
	"share": "shared-file-system", "sharev2": "shared-file-system",
}

var errUnreadableAction = fault.New(fault.InvalidRequest,
	"the broker cannot tell which action this is; send an uncompressed JSON object with one key, as application/json")

// A reading is what a URL means to one service: the escaped path below that service's version and project.
type reading struct{ service, path string }

// BodyLimit has the body of an action or a new key pair read if a profile must judge it. Every other body streams past.
func (*minter) BodyLimit(call *provider.Call) int {
	if isJudgedByBody(call) {
		return provider.MaxBody
	}
	return 0
}

func isJudgedByBody(call *provider.Call) bool {
	method, target := call.Grant.Request()
	if method != http.MethodPost || len(target.Segments) == 0 || len(call.Grant.Profiles()) == 0 {
		return false
	}
	last := target.Segments[len(target.Segments)-1]
	return last == "action" || last == keyPairs
}

// checkKeyImport refuses a key pair with no public key, since Nova would make one and show its private half.
// It reads into maps, which keep the case of keys and the last of a repeated one, as Nova does.
func checkKeyImport(header http.Header, body []byte) error {
	var request map[string]map[string]any
	if provider.IsPlainJSON(header) && json.Unmarshal(body, &request) == nil {
		if key, _ := request["keypair"]["public_key"].(string); key != "" {
			return nil
		}
	}
	return fault.New(fault.RequestNotAllowed,
		"this call could make a credential; import a key pair by sending keypair.public_key as uncompressed JSON")
}

// operationName returns a name such as "compute DELETE /servers/42". It returns none for a call that is
// no service's of the catalog, or that could be read in two ways.
func (m *minter) operationName(call *provider.Call) (string, error) {
	method, target := call.Grant.Request()
	readings := m.readings(target, call.Session.OpenStack)
	if len(readings) != 1 {
		return "", nil
	}
	r := readings[0]
	if r.asksForPayload(method, call.Header) {
		r.path += "/payload"
	}
	name := profiles.RequestName(r.service, method, r.path)
	if !isJudgedByBody(call) {
		return name, nil
	}
	if strings.HasSuffix(r.path, keyPairs) {
		return name, checkKeyImport(call.Header, call.Body)
	}
	action, ok := actionIn(call.Header, call.Body)
	if !ok {
		return name, errUnreadableAction
	}
	return name + ":" + action, nil
}

// readings returns the different ways in which the catalog's services read a URL.
func (m *minter) readings(target endpoint.Target, s *provider.OpenStack) (all []reading) {
	if path, atKeystone := m.identityPath(target, s); atKeystone {
		below := splitPath(path)
		if len(below) > 0 && versionForm.MatchString(below[0]) {
			below = below[1:]
		}
		all = append(all, reading{"identity", escapePath(below)})
	}
	for _, e := range s.Catalog {
		if (service{Type: e.Type}).isIdentity() || !strings.HasPrefix(e.URL, target.Endpoint.Origin()) {
			continue
		}
		below, ok := belowService(target, e.URL, s.ProjectID)
		r := reading{cmp.Or(officialTypes[e.Type], e.Type), escapePath(below)}
		if ok && typeForm.MatchString(r.service) && !slices.Contains(all, r) {
			all = append(all, r)
		}
	}
	return all
}

// belowService returns what follows the version and the project, if the target is a call to the service at a URL.
// That URL may have neither, as Neutron's has, and a client then adds the version itself.
func belowService(target endpoint.Target, serviceURL, projectID string) (below []string, ok bool) {
	listed, err := endpoint.Parse(serviceURL)
	if err != nil || listed.Origin() != target.Endpoint.Origin() {
		return nil, false
	}
	prefix := splitPath(listed.Path())
	atVersion := slices.IndexFunc(prefix, versionForm.MatchString)
	if atVersion < 0 {
		atVersion = len(prefix)
	}
	segments := target.Segments
	switch {
	case len(segments) < atVersion:
		return nil, false
	case len(segments) <= len(prefix): // Clients look for versions at each level from the unversioned URL on.
		return nil, slices.Equal(segments, prefix[:len(segments)])
	case !slices.Equal(segments[:len(prefix)], prefix), !versionForm.MatchString(segments[atVersion]):
		return nil, false
	case len(prefix) > atVersion+1: // The catalog's URL has the project.
		return segments[len(prefix):], true
	}
	below = segments[atVersion+1:]
	if len(below) > 0 && below[0] == projectID {
		below = below[1:]
	}
	return below, true
}

// asksForPayload knows that Barbican answers a secret's own URL with the payload, unless it is asked for JSON.
func (r reading) asksForPayload(method string, header http.Header) bool {
	id, isSecret := strings.CutPrefix(r.path, "secrets/")
	if r.service != "key-manager" || method != http.MethodGet || !isSecret || strings.Contains(id, "/") {
		return false
	}
	// What follows a dot may be taken for the format of the reply.
	return strings.Contains(id, ".") || !slices.Equal(header.Values("Accept"), []string{"application/json"})
}

// actionIn returns the one key of a JSON object. Nova and Cinder take that for the action.
func actionIn(header http.Header, body []byte) (action string, ok bool) {
	if !provider.IsPlainJSON(header) || !json.Valid(body) {
		return "", false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return "", false
	}
	key, _ := decoder.Token()
	action, _ = key.(string)
	if !actionForm.MatchString(action) || decoder.Decode(new(json.RawMessage)) != nil {
		return "", false
	}
	return action, !decoder.More()
}

func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func escapePath(segments []string) string {
	escaped := make([]string, len(segments))
	for i, segment := range segments {
		escaped[i] = url.PathEscape(segment)
	}
	return strings.Join(escaped, "/")
}
