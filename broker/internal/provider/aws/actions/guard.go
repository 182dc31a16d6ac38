// Package actions judges relayed AWS calls. It names a request's action, and holds it to the Credential's rules,
// passRoles and metadata limits with no help from a session policy.
package actions

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
)

// AssumeRole passes Check with no rule. Its reply would hold a credential, so it must be answered and never sent.
const AssumeRole = "sts:AssumeRole"

// getCallerIdentity needs no rule, as it needs no permission at AWS.
const getCallerIdentity = "sts:GetCallerIdentity"

// A Request is a relayed request.
type Request struct {
	Method string
	Target endpoint.Target
	// Header has the headers that will be sent, under their canonical names.
	Header http.Header
	// Body is the whole body, unless BodyLimit was zero.
	Body []byte
	// SignedService is the service in the scope of the caller's signature, if it signed. It counts only at a host
	// that is no AWS name, such as a proxy or an emulator. A lie gains nothing, provided that the request is signed
	// for Call.Service: AWS refuses a signature that is for another service.
	SignedService string
	// Profile is nil if the caller has none.
	Profile *Profile
}

// A Call is what a request asks of AWS.
type Call struct {
	// Service is the name to sign for.
	Service string
	// Region is the region in the host's name. It is empty for a global endpoint, and a host that is no AWS name.
	Region string
	// Name is the action, such as ec2:RunInstances. It is empty for a REST call that has no known route.
	Name string
	// Params are the parameters of the query protocol, as they will be sent. They are nil for other protocols.
	Params url.Values
	// Body is the body to send. It differs from the request's only where requireIMDSv2 was applied.
	Body []byte
	// OnlyReads says that the call changes nothing, whatever its method.
	OnlyReads bool
}

// A Guard judges the calls of one Credential. It is safe for concurrent use.
type Guard struct {
	doc *config.Credential
}

// New returns the Guard of an AWS Credential, and reports the rules that could never allow a call.
func New(doc *config.Credential, report *config.Report) *Guard {
	checkRules(doc, report)
	checkProfileFields(doc, report)
	return &Guard{doc: doc}
}

// uploads may be long, and hold nothing that is judged.
var uploads = []string{"s3:PutObject", "s3:UploadPart", "s3:CompleteMultipartUpload", "s3:DeleteObjects"}

// BodyLimit returns how many bytes of the body Check needs. Zero lets an upload stream. It does not read r.Body.
func (g *Guard) BodyLimit(r Request) int {
	at, err := locate(r)
	if err != nil || at.service.name != "s3" {
		return provider.MaxBody
	}
	c, err := read(r, at)
	if err != nil || !slices.Contains(uploads, c.Name) {
		return provider.MaxBody
	}
	return 0
}

// Check names a request's action and judges it. Its error is a *fault.Error, and the Call then has what is known.
func (g *Guard) Check(r Request) (Call, error) {
	at, err := locate(r)
	if err != nil {
		return Call{}, err
	}
	c, err := read(r, at)
	if err == nil {
		c.profile = r.Profile
		c.OnlyReads = c.onlyReads || reads.has(c.Name)
		err = g.judge(&c)
	}
	return c.Call, err
}

func (g *Guard) judge(c *call) error {
	switch c.Name {
	case "":
		return g.checkUnnamed(c)
	case AssumeRole, getCallerIdentity:
		return nil
	}
	if err := checkCredentials(c); err != nil {
		return err
	}
	if err := g.checkListed(c); err != nil {
		return err
	}
	if err := g.checkProfile(c); err != nil {
		return err
	}
	return g.checkLimits(c)
}

// refuse returns the error for a call that the Credential does not allow.
func (g *Guard) refuse(c *call, format string, args ...any) error {
	return fault.New(fault.RequestNotAllowed, "Credential %q does not allow %s: "+format,
		append([]any{g.doc.Name, c.Name}, args...)...)
}

// unclear returns the error for a request that the broker and AWS might read differently.
func unclear(format string, args ...any) error {
	return fault.New(fault.InvalidRequest, format, args...)
}
