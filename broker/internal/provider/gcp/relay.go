package gcp

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
)

var _ provider.BodyReader = (*minter)(nil)

// These match an origin. With Private Service Connect, a host is SERVICE-ENDPOINT.p.googleapis.com.
var (
	credentialHost = regexp.MustCompile(`^https?://(content-)?(iamcredentials|sts|oauth2|accounts|apikeys|oslogin)[.-]`)
	sharedHost     = regexp.MustCompile(`^https?://(www|content|private|restricted)(\.mtls|-[^.]+\.p)?\.googleapis\.com`)
	computeHost    = regexp.MustCompile(`^https?://(content-)?compute[.-]`)
)

// These match what pathOf returns. They hold on every host, since a private endpoint can have any name.
var (
	// credentialPath also has setIamPolicy, with which a caller could give the rights to a key of its own.
	credentialPath = regexp.MustCompile(`(?i)/serviceAccounts/[^/]+/keys[/:]|/projects/[^/]+/hmacKeys/` +
		`|:(generate(Access|Id)Token|sign(Jwt|Blob))/|[/:]setIamPolicy/$` +
		`|^/(v\d\w*/|(o/)?oauth2/(v\d/)?)?(oauth)?token/$`)
	// bucketPolicyPath is where Cloud Storage has setIamPolicy.
	bucketPolicyPath = regexp.MustCompile(`(?i)/storage/[^/]+/b/[^/]+/(managedFolders/[^/]+/)?iam/$`)
	// wrappedPath is a batch, or a call in gRPC or another form that does not have the operation in its path.
	wrappedPath = regexp.MustCompile(`(?i)^/(batch/|rpc/|\$|google\.)|/batch/compute/`)
	// sharedPath leaves out APIs such as Deployment Manager, which launches VMs in a way of its own.
	sharedPath  = regexp.MustCompile(`^/(compute|dns|(upload/|download/)?storage)/`)
	computePath = regexp.MustCompile(`(?i)/compute/[^/]+/(projects|locations|folders|organizations)/`)
)

// overriding matches the folded names of query parameters that stand for another credential or method.
// With action, Cloud Storage's XML API makes HMAC keys.
var overriding = regexp.MustCompile(`^((access|oauth|bearer)token|key|action|x?(http)?method(override)?)$`)

// harmlessSystemParameters are those that only shape the reply. Others with a $ replace the method, headers or body.
var harmlessSystemParameters = map[string]bool{"$alt": true, "$fields": true, "$prettyPrint": true, "$.xgafv": true}

func (m *minter) Transport() http.RoundTripper { return m.transport() }

func (*minter) Observe(_ *provider.Call, status int, _ http.Header) bool {
	return status == http.StatusUnauthorized
}

// BodyLimit has every body for Compute Engine read, and lets others, such as uploads, stream.
func (*minter) BodyLimit(call *provider.Call) int {
	if _, target := call.Grant.Request(); isCompute(target) {
		return provider.MaxBody
	}
	return 0
}

// Inspect names a call by its method and path, and checks it.
func (m *minter) Inspect(call *provider.Call) (_ provider.Operation, err error) {
	accounts := vmAccounts{listed: m.doc.Spec.GCP.VMServiceAccounts}
	if !call.Placeholder.IsZero() {
		accounts.placeholder = emailOf(call.Placeholder)
	}
	method, target := call.Grant.Request()
	call.Body, err = check(request{method, target, call.Header, call.Body}, accounts)
	return provider.Operation{Name: operationName(method, target)}, err
}

// A request is a call to one of Google's APIs. Only one to Compute Engine has its body here.
type request struct {
	method string
	target endpoint.Target
	header http.Header
	body   []byte
}

// check refuses the calls that could make or show a credential, and holds VMs to the listed service accounts.
// It returns the body to send.
func check(r request, accounts vmAccounts) ([]byte, error) {
	query, err := url.ParseQuery(r.target.Query())
	if err != nil {
		return nil, fault.New(fault.InvalidRequest,
			"the query has a semicolon or a broken escape, which servers read in different ways; escape it")
	}
	if err := checkPath(r); err != nil {
		return nil, err
	}
	if err := checkQuery(query); err != nil {
		return nil, err
	}
	if !isCompute(r.target) {
		return r.body, nil
	}
	return accounts.enforce(r, query)
}

func checkPath(r request) error {
	origin, path := r.target.Endpoint.Origin(), pathOf(r.target)
	contentType := strings.ToLower(strings.Join(r.header.Values("Content-Type"), ","))
	// Cloud Storage's XML API also takes the action that makes an HMAC key from a form.
	writes := r.method != http.MethodGet && r.method != http.MethodHead
	postsToRoot := writes && path == "/"
	setsBucketPolicy := writes && bucketPolicyPath.MatchString(path)
	switch {
	case credentialHost.MatchString(origin), credentialPath.MatchString(path), postsToRoot, setsBucketPolicy:
		return fault.New(fault.RequestNotAllowed,
			"the call could create or reveal a credential, or grant lasting access, so it is never relayed")
	case wrappedPath.MatchString(path), strings.Contains(contentType, "multipart/mixed"):
		return fault.New(fault.RequestNotAllowed,
			"a batch or an RPC cannot be checked against spec.gcp.vmServiceAccounts; make each call by itself, in REST")
	case sharedHost.MatchString(origin) && !sharedPath.MatchString(path):
		return fault.New(fault.RequestNotAllowed,
			"at this host, only Compute Engine, Cloud DNS and Cloud Storage are relayed; call the API's own host")
	}
	return nil
}

func checkQuery(query url.Values) error {
	for name := range query {
		isSystem := strings.HasPrefix(strings.TrimSpace(name), "$")
		if overriding.MatchString(fold(name)) || isSystem && !harmlessSystemParameters[name] {
			return fault.New(fault.RequestNotAllowed,
				"the query has a parameter that replaces the credential, the operation, a header or the body; "+
					"leave it out")
		}
	}
	return nil
}

func isCompute(target endpoint.Target) bool {
	path := pathOf(target)
	return computeHost.MatchString(target.Endpoint.Origin()) || computePath.MatchString(path) ||
		strings.HasPrefix(strings.ToLower(path), "/compute/")
}

// pathOf returns the decoded path, with a slash at its end.
func pathOf(target endpoint.Target) string {
	if len(target.Segments) == 0 {
		return "/"
	}
	return "/" + strings.Join(target.Segments, "/") + "/"
}

// fold makes the spellings of a name equal, such as serviceAccounts and service_accounts.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(strings.ToUpper(name)))
}
