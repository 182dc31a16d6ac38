//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	realAutoScaling = "https://autoscaling." + home + ".amazonaws.com"
	launchImage     = "ami-12345678"

	// With no rules, a bare key would not get as far as staging with most of these calls.
	launchAWSSpec = "endpoints: [" + Endpoint + ", " + realAutoScaling + "]\naws: {}\n" +
		"rules: [{actions: [ec2:RunInstances, ec2:TerminateInstances, ec2:CreateTags, ec2:RequestSpotInstances, " +
		"ec2:CreateLaunchTemplate, ec2:CreateLaunchTemplateVersion, autoscaling:CreateLaunchConfiguration]}]"
)

// A launchAWS is moto, with the rules of RunInstances that it lacks.
type launchAWS struct {
	*launchCloud
	moto *moto
	sdk  *botocore
}

func TestLaunchAtAWS(t *testing.T) {
	t.Parallel()
	intercepted(t, func(rig *interceptRig) {
		r := newLaunchRig(rig)
		m := r.startMoto()
		r.serveAt(r.front.before(&ec2Rules{moto: r.proxyTo(m.url)}), Endpoint, realAutoScaling)
		owner := m.newUser("platform", "*")
		a := &launchAWS{moto: m}
		a.launchCloud = &launchCloud{
			launchRig: r, spec: launchAWSSpec, connect: a.client,
			root: map[string]string{"accessKeyId": owner.AccessKeyID, "secretAccessKey": owner.SecretAccessKey},
			held: func(name string) []string { return m.userDataOf(owner, name) },

			throttle: ec2Error(http.StatusServiceUnavailable, "RequestLimitExceeded"), invalid: "InvalidParameterValue",
		}
		a.start(a.serveStorages())
		a.checkStorages()

		m.checkSignatures() // The broker must sign the body that it has changed. From here on, moto takes no presigned URL.
		a.checkAll()
		a.checkCLI()
	})
}

// checkCLI sends gzip, as machine-controller does, in a one-time spot request, which EC2 fulfils or refuses at once.
func (a *launchAWS) checkCLI() {
	keys := a.placeholder(refusingTenant)
	a.run("gzip", a.Write("user-data", cloudConfigOf("cli")))
	command := func(more ...string) []string {
		return a.inPod(append([]string{
			"AWS_ACCESS_KEY_ID=" + keys["ACCESS_KEY_ID"], "AWS_SECRET_ACCESS_KEY=" + keys["SECRET_ACCESS_KEY"],
			"aws", "ec2", "run-instances", "--region", home, "--image-id", launchImage, "--user-data", "fileb://user-data.gz",
		}, more...)...)
	}
	a.run(command("--instance-market-options", "MarketType=spot,SpotOptions={SpotInstanceType=one-time}",
		"--tag-specifications", "ResourceType=instance,Tags=[{Key=Name,Value=cli}]")...)
	a.expectData(a.held("cli")[0], cloudConfigOf("cli"))
	Contains(a.t, a.fails(command("--count", "2")...), "when calling the RunInstances operation", "spec.ifCannotStage")
}

func (a *launchAWS) client(placeholder map[string]string) launchClient {
	if a.sdk == nil {
		a.sdk = a.startBotocore()
	}
	run := func(o launchOrder, more object) (string, error) {
		parameters := object{
			"ImageId": launchImage, "InstanceType": o.sizeFor("t3.small"), "MinCount": 1, "MaxCount": 1, "UserData": o.data,
			"TagSpecifications": []object{{"ResourceType": "instance", "Tags": []object{{"Key": "Name", "Value": o.name}}}},
		}
		maps.Copy(parameters, more)
		return a.sdk.call(placeholder, "ec2", "run_instances", parameters)
	}
	runWith := func(more object) func(string) error {
		return func(data string) error {
			_, err := run(launchOrder{name: "unserved", data: data}, more)
			return err
		}
	}
	// nested is for the calls that have a launch's fields in a member. botocore does not encode user data there.
	nested := func(method, member string, parameters object) func(string) error {
		return func(data string) error {
			parameters[member] = object{"ImageId": launchImage, "InstanceType": "t3.small", "UserData": []byte(data)}
			_, err := a.sdk.call(placeholder, "ec2", method, parameters)
			return err
		}
	}
	persistent := object{"MarketType": "spot", "SpotOptions": object{"SpotInstanceType": "persistent"}}

	return launchClient{
		launch: func(o launchOrder) (string, error) { return run(o, nil) },
		remove: func(_, id string) error {
			_, err := a.sdk.call(placeholder, "ec2", "terminate_instances", object{"InstanceIds": []string{id}})
			return err
		},
		unservable: []unservableCall{
			{"several", causeSeveral, runWith(object{"MaxCount": 2})},
			{"persistent-spot", causeSpot, runWith(object{"InstanceMarketOptions": persistent})},
			{"spot-request", causeSpot, nested("request_spot_instances", "LaunchSpecification", object{})},
			{"template", causeTemplate, nested("create_launch_template", "LaunchTemplateData", object{"LaunchTemplateName": "pool"})},
			{"version", causeTemplate, nested("create_launch_template_version", "LaunchTemplateData", object{"LaunchTemplateName": "pool"})},
			{"configuration", causeTemplate, func(data string) error {
				_, err := a.sdk.call(placeholder, "autoscaling", "create_launch_configuration", object{
					"LaunchConfigurationName": "pool", "ImageId": launchImage, "InstanceType": "t3.small", "UserData": data,
				})
				return err
			}},
		},
	}
}

// callBotocore makes a call for each line of its input, and prints the error or the first instance's id.
const callBotocore = `import functools, json, sys, botocore.session
session = botocore.session.get_session()
client = functools.cache(lambda service, key, secret:
    session.create_client(service, aws_access_key_id=key, aws_secret_access_key=secret))
for line in sys.stdin:
    service, key, secret, method, parameters = json.loads(line)
    try:
        reply = getattr(client(service, key, secret), method)(**parameters)
        result = {"ID": reply.get("Instances", [{}])[0].get("InstanceId")}
    except Exception as error:
        result = {"Error": str(error)}
    print(json.dumps(result), flush=True)`

// botocore is the aws CLI's library, beside the agent. One process makes all calls, since each start takes a second.
// It retries by itself, with the ClientToken that it has made up.
type botocore struct {
	w       *world
	calls   *json.Encoder
	results *json.Decoder
}

func (r launchRig) startBotocore() *botocore {
	cmd := r.command(r.inPod("AWS_DEFAULT_REGION="+home, "python", "-c", callBotocore)...)
	in, err := cmd.StdinPipe()
	r.Must(err)
	out, err := cmd.StdoutPipe()
	r.Must(err)
	r.launch(cmd)
	return &botocore{r.world, json.NewEncoder(in), json.NewDecoder(out)}
}

func (b *botocore) call(keys map[string]string, service, method string, parameters object) (instance string, _ error) {
	b.w.t.Helper()
	b.w.Must(b.calls.Encode([]any{service, keys["ACCESS_KEY_ID"], keys["SECRET_ACCESS_KEY"], method, parameters}))
	var result struct{ ID, Error string }
	b.w.Must(b.results.Decode(&result))
	if result.Error != "" {
		return "", errors.New(result.Error)
	}
	return result.ID, nil
}

// userDataOf returns that of each instance with a name.
func (m *moto) userDataOf(keys aws.Credentials, name string) (all []string) {
	find := func(element string, form url.Values) [][]string {
		form.Set("Version", "2016-11-15")
		reply, err := m.call(m.w.t.Context(), keys, "ec2", form)
		m.w.Must(err)
		return regexp.MustCompile("<"+element+">([^<]*)<").FindAllStringSubmatch(reply, -1)
	}
	named := url.Values{"Action": {"DescribeInstances"}, "Filter.1.Name": {"tag:Name"}, "Filter.1.Value.1": {name}}
	for _, id := range find("instanceId", named) {
		var data []byte
		attribute := url.Values{"Action": {"DescribeInstanceAttribute"}, "InstanceId": {id[1]}, "Attribute": {"userData"}}
		if values := find("value", attribute); values != nil {
			var err error
			data, err = base64.StdEncoding.DecodeString(values[0][1])
			m.w.Must(err)
		}
		all = append(all, string(data))
	}
	return all
}

// ec2Rules checks the user data and the instance type of RunInstances, and holds its ClientToken. moto does neither.
type ec2Rules struct {
	moto http.Handler
	// launches has a pastLaunch for each token.
	launches sync.Map
}

type pastLaunch struct {
	form  url.Values
	reply string
}

func ec2Error(status int, code string) disturbance {
	return answerWith(status, "text/xml", fmt.Sprintf(
		"<Response><Errors><Error><Code>%s</Code><Message>refused</Message></Error></Errors></Response>", code))
}

func (e *ec2Rules) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	form, _ := url.ParseQuery(string(peekBody(req))) // moto refuses a broken one.
	if form.Get("Action") != "RunInstances" {
		e.moto.ServeHTTP(w, req)
		return
	}
	data, err := base64.StdEncoding.DecodeString(form.Get("UserData"))
	stored, _ := e.launches.Load(form.Get("ClientToken"))
	past, isRepeat := stored.(pastLaunch)
	switch {
	case form.Get("ClientToken") == "": // EC2 would take it, but a retry would then show nothing.
		ec2Error(http.StatusBadRequest, "MissingParameter")(w, req, nil)
	case err != nil, len(data) > 16<<10, form.Get("InstanceType") == noSuchSize:
		ec2Error(http.StatusBadRequest, "InvalidParameterValue")(w, req, nil)
	case isRepeat && !maps.EqualFunc(past.form, form, slices.Equal):
		ec2Error(http.StatusBadRequest, "IdempotentParameterMismatch")(w, req, nil)
	case isRepeat:
		answerWith(http.StatusOK, "text/xml", past.reply)(w, req, nil)
	default:
		reply := httptest.NewRecorder()
		e.moto.ServeHTTP(reply, req)
		if reply.Code == http.StatusOK {
			e.launches.Store(form.Get("ClientToken"), pastLaunch{form, reply.Body.String()})
		}
		answerWith(reply.Code, "text/xml", reply.Body.String())(w, req, nil)
	}
}
