package agent

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const relayPath = "/relay/"

// tokenPlaceholder has 64 characters, as Hetzner's clients demand.
func (a *Agent) tokenPlaceholder(info *pb.CredentialInfo) string {
	return a.derived("token " + cmp.Or(info.GetHttp().GetEnv(), info.GetName()))
}

func (a *Agent) tokenVariables(url string, infos []*pb.CredentialInfo) (variables []string) {
	for _, info := range slices.Backward(infos) { // Of two that set one variable, the first must win.
		if name := info.GetHttp().GetEnv(); name != "" {
			variables = append(variables, name+"="+a.tokenPlaceholder(info))
		}
		if name := info.GetHttp().GetEndpointEnv(); name != "" {
			_, path := splitLink(info.GetEndpoints()[0])
			variables = append(variables, name+"="+url+relayPath+info.GetName()+path)
		}
	}
	return variables
}

// carries reports whether a request has a Credential's placeholder where its token belongs.
func (a *Agent) carries(r *http.Request, info *pb.CredentialInfo) bool {
	words := strings.Fields(r.Header.Get(info.GetHttp().GetHeader()))
	if user, password, ok := r.BasicAuth(); ok {
		words = append(words, user, password)
	}
	own := a.tokenPlaceholder(info)
	return slices.ContainsFunc(words, func(word string) bool { return same(word, own) || a.isPlaceholder(word) })
}

// serveAPI relays a request that has a placeholder. Any other goes on as it is, and never to the broker.
func (a *Agent) serveAPI(w http.ResponseWriter, r *http.Request, infos []*pb.CredentialInfo, t route) error {
	var carried, paired []*pb.CredentialInfo
	for _, info := range infos {
		if !a.carries(r, info) {
			continue
		}
		carried = append(carried, info)
		if slices.ContainsFunc(info.GetEndpoints(), func(url string) bool { return strings.HasPrefix(t.origin+t.path+"/", url+"/") }) {
			paired = append(paired, info)
		}
	}
	if len(carried) == 0 {
		return a.passOn(w, r, t)
	}
	if len(paired) == 0 {
		paired = carried[:1] // The broker will refuse, and record it.
	}
	info, err := a.first(paired)
	if err != nil {
		return err
	}
	r.Header.Del(info.GetHttp().GetHeader())
	return a.relay(w, r, info.GetName(), t)
}

func (a *Agent) passOn(w http.ResponseWriter, r *http.Request, t route) error {
	release, err := a.memory.claim(r, relayMemory, passedOn)
	if err != nil {
		return err
	}
	defer release()
	if err := forward(w, r, a.direct, t); err != nil {
		return refusal{broken, "UNREACHABLE", "the request has no placeholder, and passing it on failed: " + err.Error(), ""}
	}
	return nil
}

// first returns the one Credential that fits, or the first that --credential names.
func (a *Agent) first(infos []*pb.CredentialInfo) (*pb.CredentialInfo, error) {
	switch {
	case len(infos) == 0:
		return nil, refusal{forbidden, string(fault.NotAllowed), "the agent serves no such Credential; ask the platform's operator", ""}
	case len(infos) > 1 && len(a.References) == 0:
		return nil, ambiguous(infos[0].GetName(), infos[1].GetName())
	}
	return infos[0], nil
}

// serveBaseURL takes /relay/NAME/PATH for PATH at the origin of that Credential's first endpoint.
func (a *Agent) serveBaseURL(w http.ResponseWriter, r *http.Request) error {
	name, _, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), relayPath), "/")
	infos, err := a.listedAs(r.Context(), func(c *catalog) []*pb.CredentialInfo {
		return slices.DeleteFunc(slices.Clone(c.tokens), func(info *pb.CredentialInfo) bool { return info.GetName() != name })
	})
	if err != nil {
		return err
	}
	info, err := a.first(infos)
	if err != nil {
		return err
	}
	origin := originsOf(info)[0]
	return a.serveAPI(w, r, infos, route{origin.String(), strings.TrimPrefix(r.URL.EscapedPath(), relayPath+name), func(link string) string {
		if at, rest := splitLink(link); at == origin {
			return "http://" + r.Host + relayPath + name + rest
		}
		return link
	}})
}

// writeAPIError has the fields that Hetzner's clients read, and those that DigitalOcean's do.
func writeAPIError(w http.ResponseWriter, r refusal) {
	code := strings.ToLower(r.reason)
	writeJSON(w, r.status, map[string]any{"error": map[string]any{"code": code, "message": r.message}, "id": code, "message": r.message})
}
