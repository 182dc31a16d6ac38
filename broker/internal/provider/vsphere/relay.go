package vsphere

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

var (
	// actionQuery matches the only query that a call to the REST API may have. It is a part of the operation.
	actionQuery = regexp.MustCompile(`^action=([a-z-]+)$`)
	// oldActionQuery is that query under /rest/com/vmware, where the server would ignore the other spelling.
	oldActionQuery = regexp.MustCompile(`^(?:~|%7[Ee])action=([a-z-]+)$`)
	fileQuery      = regexp.MustCompile(`^((dcPath|dsName)=[^&;]*(&|$)){0,2}$`)
)

// BodyLimit lets only a file stream.
func (*minter) BodyLimit(call *provider.Call) int {
	method, target := call.Grant.Request()
	if method == http.MethodPut && vimsoap.IsFile(target.Path()) {
		return 0
	}
	return provider.MaxBody
}

func (m *minter) Inspect(call *provider.Call) (provider.Operation, error) {
	method, target := call.Grant.Request()
	path, query := target.Path(), target.Query()
	if method == http.MethodPost && soapPaths[path] != "" && query == "" {
		return m.inspectSOAP(call, soapPaths[path])
	}

	operation := provider.Operation{Name: profiles.RequestName("", method, path), Long: vimsoap.IsFile(path)}
	action := actionQuery.FindStringSubmatch(query)
	if strings.HasPrefix(path, "/rest/com/vmware/") {
		action = oldActionQuery.FindStringSubmatch(query)
	}
	switch {
	case vimsoap.IsREST(path) && action != nil:
		operation.Name += ":" + action[1]
	case query != "" && (!vimsoap.IsFile(path) || !fileQuery.MatchString(query)):
		return operation, fault.New(fault.InvalidRequest,
			"the query could change what the call does; it may only be one action, or a file's dcPath and dsName")
	}
	if err := checkListed(operation.Name); err != nil {
		return operation, err
	}
	if len(call.Body) > 0 && (!m.isREST || !provider.IsPlainJSON(call.Header)) {
		return operation, fault.New(fault.InvalidRequest,
			"only a call to the REST API may have a body here, and only of plain JSON in UTF-8")
	}
	return operation, nil
}

// passedHeaders are all of a caller's headers that vCenter gets. Some others name a session or an operation.
var passedHeaders = regexp.MustCompile(`^(Accept|Accept-Encoding|Content-Type|Overwrite|User-Agent|X-Request-Id)$`)

func (m *minter) Authorize(call *provider.Call, out *http.Request) error {
	s := sessionOf(call.Session)
	call.Mask = s.mask
	for name := range out.Header {
		if !passedHeaders.MatchString(name) {
			delete(out.Header, name)
		}
	}
	if m.isREST {
		out.Header.Set(vimsoap.RESTHeader, s.token.Reveal())
		return nil
	}
	s.addCookie(out)
	if x, isSOAP := call.State.(*exchange); isSOAP {
		call.Transport = x
	}
	return nil
}

func (*minter) Observe(call *provider.Call, status int, _ http.Header) bool {
	x, isSOAP := call.State.(*exchange)
	return status == http.StatusUnauthorized || isSOAP && x.seemsRejected
}
