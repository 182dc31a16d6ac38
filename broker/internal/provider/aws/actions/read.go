package actions

import (
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/placeholder"
)

const (
	targetHeader = "X-Amz-Target"
	smithyHeader = "Smithy-Protocol"
	formType     = "application/x-www-form-urlencoded"
)

var (
	operationForm = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,95}$`)
	targetForm    = regexp.MustCompile(`^[\w.-]+\.([^.]+)$`)
	parameterForm = regexp.MustCompile(`^[A-Za-z][\w:-]*(\.[\w:-]+)*$`)
	// reserved matches the parameters, in lower case, that could name another action or carry another credential.
	reserved = regexp.MustCompile(`^(action\..*|operation|x-amz-.*|awsaccesskeyid|signature|securitytoken)$`)
)

// A call is a Call with what is needed to judge it.
type call struct {
	Call
	protocol protocol
	// inURL says that the parameters are in the URL, which is sent as it is.
	inURL bool
	// onlyReads is for a REST call that has no name.
	onlyReads bool
	profile   *Profile
}

// read names a request's action. A request may bear the marks of only one protocol, which its service must speak.
func read(r Request, at place) (call, error) {
	c := call{Call: Call{Service: at.service.name, Region: at.region, Body: r.Body}, protocol: protocolOf(r, at.service)}
	if !at.service.speaks(c.protocol) {
		return c, unclear("the request has the form of the %s protocol, which %s does not speak; send it as an AWS SDK does",
			c.protocol, c.Service)
	}
	if len(r.Body) > provider.MaxBody {
		return c, unclear("the body is over the limit of %d bytes", provider.MaxBody)
	}
	for _, name := range []string{targetHeader, smithyHeader, "Content-Type"} {
		if len(r.Header[name]) > 1 {
			return c, unclear("the request has the header %s twice; send it once", name)
		}
	}
	// S3 stores an object's encoding, and does not undo it.
	if r.Header["Content-Encoding"] != nil && c.Service != "s3" {
		return c, unclear("the broker cannot read a body that has a Content-Encoding; turn off request compression")
	}

	var err error
	switch c.protocol {
	case queryProtocol:
		err = c.readQuery(r)
	case jsonProtocol:
		err = c.readJSON(r)
	case cborProtocol:
		err = c.readCBOR(r)
	case restProtocol:
		c.onlyReads = r.Method == http.MethodGet || r.Method == http.MethodHead
		err = c.readREST(r, at)
	}
	return c, err
}

func protocolOf(r Request, s *service) protocol {
	switch {
	case r.Header[smithyHeader] != nil:
		return cborProtocol
	case r.Header[targetHeader] != nil:
		return jsonProtocol
	case s.speaks(restProtocol) && (len(r.Target.Segments) > 0 || !s.speaks(queryProtocol)):
		return restProtocol
	default:
		return queryProtocol
	}
}

func (c *call) setName(operation string) error {
	_, isPlaceholder := placeholder.Find(operation) // The name goes into the audit line.
	if isPlaceholder || !operationForm.MatchString(operation) {
		return unclear("the request names no action; an action is letters and digits, such as DescribeInstances")
	}
	c.Name = c.Service + ":" + operation
	return nil
}

func (c *call) readQuery(r Request) error {
	text := r.Target.Query()
	c.inURL = len(r.Body) == 0
	switch {
	case len(r.Target.Segments) > 0, r.Method != http.MethodPost && r.Method != http.MethodGet:
		return unclear("a call to %s must be a POST or a GET of the path /", c.Service)
	case c.inURL:
	case text != "", r.Method != http.MethodPost:
		return unclear("the request has parameters in its URL or is a GET, and also has a body; POST them all in the body")
	case mediaType(r.Header) != formType:
		return unclear("a call to %s must have the Content-Type %s, in UTF-8", c.Service, formType)
	default:
		text = string(r.Body)
	}

	if strings.Count(text, "&") >= maxFields {
		return unclear("the request is over the limit of %d parameters; split it into several calls", maxFields)
	}
	params, err := url.ParseQuery(text)
	if err != nil {
		return unclear("the parameters have a semicolon or a broken escape; escape them as a form")
	}
	seen := make(map[string]bool, len(params))
	for name, values := range params {
		folded := strings.ToLower(name)
		if len(values) > 1 || seen[folded] {
			return unclear("the request has a parameter twice, perhaps in another case; send each once")
		}
		if len(name) > maxNameLength || !parameterForm.MatchString(name) || reserved.MatchString(folded) {
			return unclear("the request has a parameter whose name is malformed, or that could name a second action " +
				"or credential; send only Action, Version and the action's own parameters")
		}
		seen[folded] = true
	}
	c.Params = params
	return c.setName(params.Get("Action"))
}

func (c *call) readJSON(r Request) error {
	kind := mediaType(r.Header)
	if r.Method != http.MethodPost || len(r.Target.Segments) > 0 || r.Target.Query() != "" ||
		kind != "application/x-amz-json-1.0" && kind != "application/x-amz-json-1.1" {
		return unclear("a call with %s must be a POST of application/x-amz-json-1.0 or 1.1 to the path /, with no query",
			targetHeader)
	}
	target := targetForm.FindStringSubmatch(r.Header.Get(targetHeader))
	if target == nil {
		return unclear("%s must have the form Service.Action", targetHeader)
	}
	if err := c.setName(target[1]); err != nil {
		return err
	}
	return checkJSON(r.Body)
}

func (c *call) readCBOR(r Request) error {
	path := r.Target.Segments
	if r.Method != http.MethodPost || len(path) != 4 || path[0] != "service" || path[2] != "operation" ||
		r.Target.Query() != "" || r.Header[targetHeader] != nil || r.Header.Get(smithyHeader) != "rpc-v2-cbor" ||
		len(r.Body) > 0 && mediaType(r.Header) != "application/cbor" {
		return unclear("a call with %s must be a POST of application/cbor to /service/NAME/operation/ACTION, "+
			"with no query and no %s", smithyHeader, targetHeader)
	}
	return c.setName(path[3])
}

// mediaType returns the body's type. It is empty if the header is malformed, or names a charset other than UTF-8.
func mediaType(header http.Header) string {
	kind, params, err := mime.ParseMediaType(header.Get("Content-Type"))
	if err != nil || !slices.Contains([]string{"", "utf-8"}, strings.ToLower(params["charset"])) {
		return ""
	}
	return kind
}
