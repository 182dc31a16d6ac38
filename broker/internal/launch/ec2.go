package launch

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/endpoint"
)

const spotMayWait = "a spot request may wait or be fulfilled again, and a stub serves one machine, for a short time"

var (
	// ec2Write matches the actions that may have user data. All of them are forms.
	ec2Write = regexp.MustCompile(`^(ec2|autoscaling):(Run|Request|Create|Modify|Import|Terminate)`)
	// userDataName matches the parameters that hold user data, in lower case.
	userDataName = regexp.MustCompile(`userdata(\.value|\.data)?$`)
	tagKeyName   = regexp.MustCompile(`^tagspecification\.\d+\.tag\.\d+\.key$`)

	instanceID = regexp.MustCompile(`<instanceId>([\w-]+)</instanceId>`)
	// noRoom matches the errors with which EC2 refuses a launch, though their status is 500 or 503.
	noRoom = regexp.MustCompile(`<Code>(Server\.)?(Insufficient\w*Capacity|RequestLimitExceeded)</Code>`)
)

// ec2 reads calls that the AWS provider has checked, so each parameter is well-formed and is there once.
type ec2 struct{}

// WantsBody is false, since the provider reads every form.
func (ec2) WantsBody(string, endpoint.Target) bool { return false }

func (ec2) Read(req Request) Call {
	if !ec2Write.MatchString(req.Operation) {
		return Call{}
	}
	form := readForm(cmp.Or(string(req.Body), req.Target.Query()))
	if req.Operation == "ec2:TerminateInstances" {
		return deleted(form.under("instanceid.")...)
	}
	var data []byte
	var holders []string
	for _, name := range form.userDataNames() {
		decoded, err := base64.StdEncoding.DecodeString(form[name].value)
		if err != nil {
			return hindered(notBase64)
		}
		if !bootstrap.IsEmptyOrStub(decoded) {
			data, holders = decoded, append(holders, name)
		}
	}
	if len(holders) == 0 {
		return Call{}
	}
	if obstacle := ec2Obstacle(req, form, holders); obstacle != "" {
		return hindered(obstacle)
	}

	l := &Launch{
		Data: data, Machine: form.nameTag(), Identity: string(req.Body),
		With: form["userdata"].replacerIn(req.Body), Instance: firstInstance, refusedBy: noRoom.Match,
	}
	if token := form["clienttoken"].value; token != "" {
		l.Repeat, l.Identity = OnlyOnce, token
	}
	return Call{Launch: l}
}

func ec2Obstacle(req Request, form form, holders []string) string {
	switch {
	case strings.HasPrefix(req.Operation, "ec2:RequestSpot"):
		return spotMayWait
	case req.Operation == "ec2:ModifyInstanceAttribute":
		return forExisting
	case req.Operation != "ec2:RunInstances":
		return forTemplate
	case !slices.Equal(holders, []string{"userdata"}):
		return twoPieces
	case form["maxcount"].value != "1":
		return severalInstances
	// RunInstances fulfils a one-time spot request at once, or refuses it.
	case strings.EqualFold(form["instancemarketoptions.spotoptions.spotinstancetype"].value, "persistent"):
		return spotMayWait
	case len(req.Body) == 0:
		return "the parameters are in the URL, and not in the body of a POST"
	}
	return ""
}

func firstInstance(reply []byte) string {
	if found := instanceID.FindSubmatch(reply); found != nil {
		return string(found[1])
	}
	return ""
}

// A form has parameters by their names in lower case.
type form map[string]parameter

// A parameter has its decoded value, and where that is written.
type parameter struct {
	value      string
	start, end int
}

func readForm(text string) form {
	all, end := form{}, -len("&")
	for pair := range strings.SplitSeq(text, "&") {
		end += len("&") + len(pair)
		escapedName, escaped, _ := strings.Cut(pair, "=")
		name, _ := url.QueryUnescape(escapedName)
		value, _ := url.QueryUnescape(escaped)
		all[strings.ToLower(name)] = parameter{value, end - len(escaped), end}
	}
	return all
}

func (p parameter) replacerIn(body []byte) func([]byte) []byte {
	return func(data []byte) []byte {
		escaped := url.QueryEscape(base64.StdEncoding.EncodeToString(data))
		return slices.Concat(body[:p.start], []byte(escaped), body[p.end:])
	}
}

func (f form) names() []string { return slices.Sorted(maps.Keys(f)) }

func (f form) under(prefix string) (values []string) {
	for _, name := range f.names() {
		if strings.HasPrefix(name, prefix) {
			values = append(values, f[name].value)
		}
	}
	return values
}

func (f form) userDataNames() []string {
	names := slices.DeleteFunc(f.names(), func(name string) bool { return !userDataName.MatchString(name) })
	if f["attribute"].value == "userData" { // This is the older form of ModifyInstanceAttribute.
		names = append(names, "value")
	}
	return names
}

func (f form) nameTag() string {
	for _, name := range f.names() {
		if f[name].value == "Name" && tagKeyName.MatchString(name) {
			return f[strings.TrimSuffix(name, "key")+"value"].value
		}
	}
	return ""
}
