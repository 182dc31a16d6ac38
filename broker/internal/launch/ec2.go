package launch

import (
	"cmp"
	"encoding/base64"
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
	// userDataName matches the parameters that hold user data.
	userDataName = regexp.MustCompile(`(?i)userdata(\.value|\.data)?$`)
	tagKeyName   = regexp.MustCompile(`(?i)^tagspecification\.\d+\.tag\.\d+\.key$`)
	zoneName     = regexp.MustCompile(`(?i)^((networkinterface\.\d+\.)?subnetid|placement\.availabilityzone(id)?)$`)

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
	f := form(cmp.Or(string(req.Body), req.Target.Query()))
	if req.Operation == "ec2:TerminateInstances" {
		return deleted(f.under("InstanceId.")...)
	}
	// The older form of ModifyInstanceAttribute has the data in Value.
	inValue := f.get("Attribute").value() == "userData"
	var data []byte
	var holders []string
	for p := range f.parameters {
		if !userDataName.MatchString(p.name) && (!inValue || !strings.EqualFold(p.name, "Value")) {
			continue
		}
		decoded, err := base64.StdEncoding.DecodeString(p.value())
		if err != nil {
			return hindered(notBase64)
		}
		if !bootstrap.IsEmptyOrStub(decoded) {
			data, holders = decoded, append(holders, strings.ToLower(p.name))
		}
	}
	if len(holders) == 0 {
		return Call{}
	}
	if obstacle := ec2Obstacle(req, f, holders); obstacle != "" {
		return hindered(obstacle)
	}

	with := func(data []byte) []byte {
		return f.get("UserData").replaceIn(req.Body, base64.StdEncoding.EncodeToString(data))
	}
	l := &Launch{
		Data: data, Machine: nameTag(f), Identity: string(req.Body),
		With: with, Instance: firstInstance, refusedBy: noRoom.Match,
	}
	if token := f.get("ClientToken").value(); token != "" {
		l.Repeat, l.Identity = OnlyOnce, token+zoneOf(f)
	}
	return Call{Launch: l}
}

func ec2Obstacle(req Request, f form, holders []string) string {
	switch {
	case strings.HasPrefix(req.Operation, "ec2:RequestSpot"):
		return spotMayWait
	case req.Operation == "ec2:ModifyInstanceAttribute":
		return forExisting
	case req.Operation != "ec2:RunInstances":
		return forTemplate
	case !slices.Equal(holders, []string{"userdata"}):
		return twoPieces
	case f.get("MaxCount").value() != "1":
		return severalInstances
	// RunInstances fulfils a one-time spot request at once, or refuses it.
	case strings.EqualFold(f.get("InstanceMarketOptions.SpotOptions.SpotInstanceType").value(), "persistent"):
		return spotMayWait
	case len(req.Body) == 0:
		return "the parameters are in the URL, and not in the body of a POST"
	}
	return ""
}

// zoneOf returns the parameters that choose a zone. Where there are any, a token holds only within that zone.
func zoneOf(f form) string {
	var found []string
	for p := range f.parameters {
		if zoneName.MatchString(p.name) {
			found = append(found, " "+p.value())
		}
	}
	slices.Sort(found)
	return strings.Join(found, "")
}

func firstInstance(reply []byte) string {
	if found := instanceID.FindSubmatch(reply); found != nil {
		return string(found[1])
	}
	return ""
}

func nameTag(f form) string {
	for p := range f.parameters {
		if tagKeyName.MatchString(p.name) && p.value() == "Name" {
			tag := p.name[:strings.LastIndex(p.name, ".")]
			return f.get(tag + ".Value").value()
		}
	}
	return ""
}
