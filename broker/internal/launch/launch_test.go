package launch

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/endpoint"
)

const (
	data = "#cloud-config\nruncmd: [join ???>>>]\n" // Its base64 has a / and a +.
	stub = "#include-once\nhttps://boot.test/boot/TICKET\n"

	vm   = "/subscriptions/s/resourceGroups/G/providers/Microsoft.Compute/virtualMachines/w"
	set  = "/subscriptions/s/resourceGroups/G/providers/Microsoft.Compute/virtualMachineScaleSets/w"
	zone = "/compute/v1/projects/p/zones/z"
)

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

var spellings = strings.NewReplacer(
	"$DATA64", fmt.Sprintf("%q", inBase64(data)), "$STUB64", fmt.Sprintf("%q", inBase64(stub)),
	"$DATA", fmt.Sprintf("%q", data), "$STUB", fmt.Sprintf("%q", stub),
	"$FORMDATA", url.QueryEscape(inBase64(data)), "$FORMSTUB", url.QueryEscape(inBase64(stub)),
)

// requestOf takes a cloud, a method or an operation of AWS's, a path and perhaps a body, with spaces between.
func requestOf(tb testing.TB, text string) (Cloud, Request) {
	tb.Helper()
	words := append(strings.SplitN(spellings.Replace(text), " ", 4), "")
	target, err := endpoint.ParseTarget("https://cloud.test" + words[2])
	if err != nil {
		tb.Fatal(err)
	}
	return clouds[words[0]], Request{Method: words[1], Operation: words[1], Target: target, Body: []byte(words[3])}
}

func read(tb testing.TB, text string) Call {
	tb.Helper()
	cloud, req := requestOf(tb, text)
	return cloud.Read(req)
}

const runOne = "aws ec2:RunInstances / MaxCount=1&UserData=$FORMDATA"

// In launches, want has the machine, the address and the kind of repeat. An empty identity is the whole body.
var launches = []struct{ request, want, identity, reply, instance string }{
	{runOne, "||0", "", "<reservationId>r-1</reservationId><item><instanceId>i-1</instanceId>", "i-1"},
	{
		runOne + "&ClientToken=t&TagSpecification.1.Tag.1.Key=a&TagSpecification.1.Tag.1.Value=Name" +
			"&TagSpecification.1.Tag.2.Value=w+1&TagSpecification.1.Tag.2.Key=Name",
		"w 1||2", "t", "<html>", "",
	},
	{runOne + "&ClientToken=t&NetworkInterface.1.SubnetId=s&Placement.AvailabilityZone=a", "||2", "t a s", "", ""},
	{runOne + "&InstanceMarketOptions.SpotOptions.SpotInstanceType=one-time", "||0", "", "", ""},
	{
		`openstack POST /v2.1/servers {"server": {"name": "w", "max_count": "1", "min_count": null, "user_data": $DATA64}}`,
		"w||0", "", `{"server": {"links": [{"id": 1}], "id": "a-b"}}`, "a-b",
	},
	{`openstack POST /v2.1/p/os-volumes_boot {"server": {"user_data": $DATA64}}`, "||0", "", `{"reservation_id": "r"}`, ""},
	{
		`hetzner POST /v1/servers {"name": "w", "user_data": $DATA}`, "w||1", "w",
		`{"action": {"id": 1}, "server": {"id": 9007199254740993, "labels": {"a": "cut sh`, "9007199254740993",
	},
	{
		`hetzner POST /v1/servers {"user_data": "", "user_data": "", "user_data": "", "user_data": null, "user_data": $DATA}`,
		"||1", "-", "", "",
	},
	{`digitalocean POST /v2/droplets {"name": "w", "user_data": $DATA}`, "w||0", "", `{"droplet": {"id": 7}}`, "7"},
	{`digitalocean POST /v2/droplets {"names": ["w"], "user_data": $DATA}`, "w||0", "", `{"droplets": [{"id": 7}]}`, "7"},
	{
		"azure PUT " + vm + ` {"Properties": {"OSProfile": {"customdata": $DATA64}}}`,
		"w|" + strings.ToLower(vm) + "|1", strings.ToLower(vm), `{"id": "` + vm + `"}`, vm,
	},
	{
		"azure PUT " + vm + ` {"properties": {"osProfile": {"customData": $STUB64}, "userData": $DATA64}}`,
		"w|" + strings.ToLower(vm) + "|1", strings.ToLower(vm), "", "",
	},
	{
		"gcp POST " + zone + `/instances {"name": "w", "metadata": {"items": [{"value": $DATA, "key": "user-data"}]}}`,
		"w|projects/p/zones/z/instances/w|1", "projects/p/zones/z/instances/w", `{"id": "1", "targetId": "2"}`, "2",
	},
	{
		"gcp POST " + zone + `/instances?requestId=r {"name": "w", "metadata": {"items": [` +
			`{"key": "user-data", "value": $DATA64}, {"key": "user-data-encoding", "value": "base64"}]}}`,
		"w|projects/p/zones/z/instances/w|2", "r", "", "",
	},
}

func TestLaunches(t *testing.T) {
	for _, c := range launches {
		cloud, req := requestOf(t, c.request)
		l := cloud.Read(req).Launch
		if l == nil || l.Obstacle != "" || string(l.Data) != data {
			t.Errorf("%s: got %+v", c.request, l)
			continue
		}
		identity := strings.TrimPrefix(c.identity, "-")
		if c.identity == "" {
			identity = string(req.Body)
		}
		if got := fmt.Sprintf("%s|%s|%d", l.Machine, l.Address, l.Repeat); got != c.want || l.Identity != identity {
			t.Errorf("%s: got %s and %q, want %s", c.request, got, l.Identity, c.want)
		}
		if got := l.Instance([]byte(c.reply)); got != c.instance {
			t.Errorf("%s: the instance is %q, want %q", c.reply, got, c.instance)
		}
		_, want := requestOf(t, strings.ReplaceAll(strings.ReplaceAll(c.request, "$DATA", "$STUB"), "$FORMDATA", "$FORMSTUB"))
		if got := l.With([]byte(stub)); !slices.Equal(got, want.Body) {
			t.Errorf("got %s, want %s", got, want.Body)
		}
	}
}

const (
	googleItem   = `{"items": [{"key": "user-data", "value": $DATA}]}`
	googleBash   = `{"items": [{"key": "startup-script", "value": $DATA}]}`
	azureProfile = `{"osProfile": {"customData": $DATA64}}`
)

var obstacles = map[string][]string{
	severalInstances: {
		"aws ec2:RunInstances / MaxCount=2&MinCount=1&UserData=$FORMDATA",
		"aws ec2:RunInstances / UserData=$FORMDATA",
		`openstack POST /servers {"server": {"min_count": 2, "user_data": $DATA64}}`,
		`openstack POST /servers {"server": {"max_count": "2", "user_data": $DATA64}}`,
		`openstack POST /servers {"server": {"max_count": true, "user_data": $DATA64}}`,
		`digitalocean POST /v2/droplets {"names": ["a", "b"], "user_data": $DATA}`,
		"gcp POST " + zone + `/instances/bulkInsert {"instanceProperties": {"metadata": ` + googleItem + `}}`,
		`gcp POST /compute/v1/projects/p/regions/r/instances/bulkInsert {"instanceProperties": {"metadata": ` + googleBash + `}}`,
	},
	spotMayWait: {
		runOne + "&InstanceMarketOptions.SpotOptions.SpotInstanceType=persistent",
		"aws ec2:RequestSpotInstances / LaunchSpecification.UserData=$FORMDATA",
		"aws ec2:RequestSpotFleet / SpotFleetRequestConfig.LaunchSpecifications.2.UserData=$FORMDATA",
	},
	mayWait: {
		"gcp POST " + zone + `/instances {"params": {"requestValidForDuration": {"seconds": "7200"}}, "metadata": ` + googleItem + `}`,
	},
	forTemplate: {
		"aws ec2:CreateLaunchTemplate / LaunchTemplateData.UserData=$FORMDATA",
		"aws ec2:CreateLaunchTemplateVersion / LaunchTemplateData.UserData=$FORMDATA",
		"aws autoscaling:CreateLaunchConfiguration / UserData=$FORMDATA",
		`digitalocean POST /v2/droplets/autoscale {"droplet_template": {"user_data": $DATA}}`,
		`digitalocean PUT /v2/droplets/autoscale/1 {"droplet_template": {"user_data": $DATA}}`,
		"azure PUT " + set + ` {"properties": {"virtualMachineProfile": ` + azureProfile + `}}`,
		"azure PATCH " + set + ` {"properties": {"virtualMachineProfile": {"userData": $DATA64}}}`,
		`gcp POST /compute/v1/projects/p/global/instanceTemplates {"properties": {"metadata": ` + googleItem + `}}`,
		"gcp POST /compute/v1/projects/p/setCommonInstanceMetadata " + googleItem,
	},
	forExisting: {
		"aws ec2:ModifyInstanceAttribute / UserData.Value=$FORMDATA",
		"aws ec2:ModifyInstanceAttribute / Value=$FORMDATA&Attribute=userData",
		`openstack POST /servers/1/action {"rebuild": {"user_data": $DATA64}}`,
		`openstack POST /servers/1/action {"forceDelete": null, "rebuild": {"user_data": $DATA64}}`,
		`hetzner POST /v1/servers/1/actions/rebuild {"user_data": $DATA}`,
		"azure PATCH " + vm + ` {"properties": {"userData": $DATA64}}`,
		"azure POST " + vm + "/reimage " + azureProfile,
		"azure POST " + set + "/reimage " + azureProfile,
		"azure POST " + set + "/virtualMachines/0/reimage " + azureProfile,
		"azure PUT " + set + `/virtualMachines/0 {"properties": {"userData": $DATA64}}`,
		"gcp PUT " + zone + `/instances/w {"metadata": ` + googleItem + `}`,
		"gcp POST " + zone + "/instances/w/setMetadata " + googleItem,
	},
	twoPieces: {
		runOne + "&Other.UserData=$FORMDATA",
		`hetzner POST /v1/servers {"user_data": $DATA, "USER_DATA": $DATA}`,
		`hetzner POST /v1/servers {` + strings.Repeat(`"user_data": $STUB, `, maxFound) + `"user_data": $DATA}`,
		"azure PUT " + vm + ` {"properties": {"userData": $DATA64, "osProfile": {"customData": $DATA64}}}`,
	},
	notBase64: {
		"aws ec2:RunInstances / MaxCount=1&UserData=%23cloud-config",
		`openstack POST /servers {"server": {"user_data": $DATA}}`,
		`openstack POST /servers {` + strings.Repeat(`"server": {}, `, maxFound) + `"server": {"user_data": $DATA}}`,
	},
	"in the URL":     {"aws ec2:RunInstances /?MaxCount=1&UserData=$FORMDATA"},
	"not a string":   {`hetzner POST /v1/servers {"user_data": [$DATA]}`},
	"not plain JSON": {`hetzner POST /v1/servers {"user_data": $DATA},`, "hetzner POST /v1/servers \ufeff{}"},
	"startup-script": {
		"gcp POST " + zone + `/instances {"metadata": ` + googleBash + `}`,
		"gcp POST " + zone + `/instances {"metadata": {"items": [{"key": "user-data", "value": " "}, ` +
			`{"key": "startup-script", "value": $DATA}]}}`,
	},
}

func TestObstacles(t *testing.T) {
	for want, requests := range obstacles {
		for _, request := range requests {
			if l := read(t, request).Launch; l == nil || !strings.Contains(l.Obstacle, want) {
				t.Errorf("%s: got %+v, want %q", request, l, want)
			}
		}
	}
}

func TestCallsWithNothingToProtect(t *testing.T) {
	for _, request := range []string{
		"aws ec2:RunInstances / MaxCount=1",
		"aws ec2:RunInstances / MaxCount=1&UserData=",
		"aws ec2:RunInstances / MaxCount=9&UserData=$FORMSTUB",
		"aws ec2:DescribeInstanceAttribute / Attribute=userData&Value=$FORMDATA",
		"aws ec2:ModifyInstanceAttribute / Attribute=kernel&Value=$FORMDATA",
		"aws ec2:CreateTags / Tag.1.Key=UserData&Tag.1.Value=$FORMDATA",
		`openstack POST /servers {"server": {"user_data": null, "metadata": {"user_data": $DATA64}}}`,
		`openstack POST /servers/1/action {"reboot": {}}`,
		`openstack POST /servers/1/action {"createImage": {"metadata": {"forceDelete": ""}}}`,
		`openstack GET /servers {"server": {"user_data": $DATA64}}`,
		`hetzner POST /v1/servers {"user_data": " \n"}`,
		`hetzner POST /v1/servers [$DATA]`,
		`hetzner POST /v1/servers`,
		`hetzner POST /v1/volumes {"user_data": $DATA}`,
		`hetzner DELETE /v1/volumes/7`,
		`digitalocean POST /v2/droplets {"names": ["a", "b"], "user_data": $STUB}`,
		"azure PATCH " + vm + ` {"properties": {"userData": $STUB64}}`,
		"azure DELETE " + vm + "/extensions/e",
		"gcp POST " + zone + `/instances {"metadata": {"items": [{"key": "User-Data", "value": $DATA}]}}`,
		"gcp DELETE " + zone + "/disks/w",
	} {
		if call := read(t, request); call.Launch != nil || call.Gone != nil {
			t.Errorf("%s: got %+v", request, call.Launch)
		}
	}
}

func TestDeletions(t *testing.T) {
	operation := func(kind, code string) string {
		return fmt.Sprintf(`{"operationType": %q, "targetId": "7", "error": {"errors": [{"code": %q}]}}`, kind, code)
	}
	for _, c := range []struct{ request, reply, want string }{
		{"aws ec2:TerminateInstances / InstanceId.1=i-1&Force=true&InstanceId.2=i%2D2", "", "i-1 i-2"},
		{"aws ec2:TerminateInstances /?InstanceId.1=i-1", "", "i-1"},
		{"openstack DELETE /v2.1/p/servers/a-b", "", "a-b"},
		{`openstack POST /v2.1/servers/a-b/action {"forceDelete": ""}`, "", "a-b"},
		{`openstack POST /v2.1/servers/a-b/action {"forceDelete": null}`, "", "a-b"},
		{"hetzner DELETE /v1/servers/7", "", "7"},
		{"digitalocean DELETE /v2/droplets/7", "", "7"},
		{"digitalocean DELETE /v2/droplets/7/destroy_with_associated_resources/dangerous", "", "7"},
		{"azure DELETE " + strings.ToUpper(vm), "", strings.ToLower(vm)},
		{"gcp DELETE " + zone + "/instances/w", "", "projects/p/zones/z/instances/w"},
		{"gcp DELETE " + zone + "/instances/7", "", "7"},
		{"gcp GET " + zone + "/operations/o", operation("insert", "ZONE_RESOURCE_POOL_EXHAUSTED"), "7"},
		{"gcp POST " + zone + "/operations/o/wait", operation("insert", "QUOTA_EXCEEDED"), "7"},
		{"gcp GET " + zone + "/operations/o", operation("insert", "RESOURCE_ALREADY_EXISTS"), ""},
		{"gcp GET " + zone + "/operations/o", operation("attachDisk", "QUOTA_EXCEEDED"), ""},
		{"gcp GET " + zone + "/operations/o", `{"operationType": "insert", "targetId": "7", "status": "DONE"}`, ""},
	} {
		call := read(t, c.request)
		if call.Gone == nil {
			t.Errorf("%s is no deletion", c.request)
		} else if got := strings.Join(call.Gone([]byte(c.reply)), " "); got != c.want {
			t.Errorf("%s with %s: got %q, want %q", c.request, c.reply, got, c.want)
		}
	}
}

func TestWhichRepliesProveARefusal(t *testing.T) {
	const onHetzner = `hetzner POST /v1/servers {"user_data": $DATA}`
	for _, c := range []struct {
		request string
		status  int
		code    string
		want    bool
	}{
		{runOne, 200, "", false},
		{runOne, 400, "InvalidAMIID.NotFound", true},
		{runOne, 500, "InternalError", false},
		{runOne, 500, "InsufficientInstanceCapacity", true},
		{runOne, 503, "RequestLimitExceeded", true},
		{onHetzner, 201, "", false},
		{onHetzner, 412, "", true},
		{onHetzner, 503, "RequestLimitExceeded", false},
	} {
		if got := read(t, c.request).Launch.Refused(c.status, []byte("<Code>"+c.code+"</Code>")); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// Whatever a launch's body is, the one with a stub must have nothing left to protect.
func FuzzRead(f *testing.F) {
	var requests []string
	for _, c := range launches {
		requests = append(requests, c.request)
	}
	for _, some := range obstacles {
		requests = append(requests, some...)
	}
	requests = append(requests, "gcp GET "+zone+"/operations/o {}", "aws ec2:TerminateInstances / InstanceId.1=i")
	slices.Sort(requests)
	for i, request := range requests {
		_, req := requestOf(f, request)
		f.Add(uint(i), req.Body)
	}
	f.Fuzz(func(t *testing.T, which uint, body []byte) {
		cloud, req := requestOf(t, requests[which%uint(len(requests))])
		req.Body = body
		call := cloud.Read(req)
		if call.Gone != nil {
			call.Gone(body)
		}
		l := call.Launch
		if l == nil || l.Obstacle != "" {
			return
		}
		l.Instance(body)
		req.Body = l.With([]byte(stub))
		again := cloud.Read(req).Launch
		_, isEC2 := cloud.(ec2) // There, the provider refuses a repeated parameter.
		if again != nil && !isEC2 && !strings.Contains(again.Obstacle, "startup-script") {
			t.Errorf("%s became %s, which is read as %+v", body, req.Body, again)
		}
	})
}

// The bodies have the most members, items and parameters that fit. Each size must have about the same MB/s.
func BenchmarkDenseBodies(b *testing.B) {
	for name, parts := range map[string][3]string{
		"items":      {"gcp POST " + zone + `/instances {"metadata": {"items": [`, `{},`, `{"key": "user-data", "value": $DATA}]}}`},
		"members":    {`openstack POST /servers {`, `"server":{},`, `"server": {"user_data": $DATA64}}`},
		"parameters": {runOne, "&a", ""},
	} {
		for _, size := range []int{64 << 10, 1 << 20} {
			cloud, req := requestOf(b, parts[0]+strings.Repeat(parts[1], size/len(parts[1]))+parts[2])
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					cloud.Read(req).Launch.With([]byte(stub))
				}
			})
		}
	}
}
