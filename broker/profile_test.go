package broker_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// withProfiles is the replacement that lists acme's controller once for each profile. An empty one is none.
// The subject "unbound" has no profile.
func withProfiles(names ...string) []string {
	entries := "callers: [{issuer: platform, subject: unbound}"
	for _, name := range names {
		entries += fmt.Sprintf(", {issuer: platform, subject: %q, profile: %q}", Subject("acme"), name)
	}
	return []string{fmt.Sprintf("callers: [{issuer: platform, subject: %q}", Subject("acme")), entries}
}

// acceptAll serves a host at which every call works.
func (r *awsRig) acceptAll(host string) {
	r.Serve(host+":443", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func (r *awsRig) ec2Action(action string) string {
	return r.byName(r.request(r.t.Context(), "POST", Endpoint, "Action="+action))
}

func TestProfileLimitsOperations(t *testing.T) {
	withAWS(t, bareKey(withProfiles("csi")...), func(t *testing.T, r *awsRig) {
		r.acceptAll("ec2.eu-central-1.amazonaws.com")
		Contains(t, r.ec2Action("CreateVolume"), "200 OK")
		Contains(t, r.ec2Action("TerminateInstances"),
			"REQUEST_NOT_ALLOWED: ec2:TerminateInstances is not in the profile csi", "spec.addToProfiles.csi")
		if line := r.LastDecision(); line.Profile != "csi" || line.Operation != "ec2:TerminateInstances" || line.Verdict != "deny" {
			t.Errorf("the audit line is %+v", line)
		}

		// An entry with no profile does not free the caller from its others.
		r.configure(bareKey(withProfiles("csi", "", "machine-controller")...))
		Contains(t, r.ec2Action("CreateVolume"), "200 OK")
		Contains(t, r.ec2Action("TerminateInstances"), "200 OK")
		Contains(t, r.ec2Action("DeleteVpc"), "is not in the profiles csi and machine-controller")

		r.configure(bareKey(withProfiles("csi")...) + `  addToProfiles: {csi: ["ec2:Create*"]}` + "\n")
		Contains(t, r.ec2Action("CreateVpc"), "200 OK")
		Contains(t, r.ec2Action("CreateKeyPair"), "makes or shows a credential")

		r.configure(bareKey(withProfiles("csi")...) + `  rules: [{actions: ["ec2:Create*"]}]` + "\n")
		Contains(t, r.ec2Action("CreateVolume"), "200 OK")
		Contains(t, r.ec2Action("DeleteVolume"), "no rule lists it")
		Contains(t, r.ec2Action("CreateVpc"), "is not in the profile csi")
	})
}

func TestProfileBindsACallThatWasHeldBack(t *testing.T) {
	withAWS(t, bareKey(withProfiles("csi")...), func(t *testing.T, r *awsRig) {
		r.acceptAll("ec2.eu-central-1.amazonaws.com")
		body, writer := io.Pipe()
		req := r.request(t.Context(), "POST", Endpoint, "")
		req.Body, req.GetBody, req.ContentLength = body, nil, -1
		outcome := make(chan string)
		go func() { outcome <- r.byName(req) }()
		_, err := io.WriteString(writer, "Action=CreateVolume")
		r.Must(err)
		synctest.Wait()

		r.configure(bareKey(withProfiles("cloud-controller")...))
		r.Must(writer.Close())
		Contains(t, <-outcome, "ec2:CreateVolume is not in the profile cloud-controller")
	})
}

func TestCallerWithAProfileIsOnlyRelayed(t *testing.T) {
	withAWS(t, Credential("acme", withProfiles("machine-controller")...), func(t *testing.T, r *awsRig) {
		const spec = `{"cloudProvider": "aws", "cloudProviderSpec": {"region": "eu-central-1"}}`
		for subject, onlyRelayed := range map[string]bool{Subject("acme"): true, "unbound": false} {
			caller := r.As(subject)
			want := map[bool]fault.Reason{true: fault.RelayOnly}[onlyRelayed]
			if _, err := caller.Try("acme", Endpoint); Reason(err) != want {
				t.Errorf("Issue for %s: %v", subject, err)
			}
			stream, err := caller.Watch(t.Context(), &pb.WatchRequest{Ref: Ref("acme"), Endpoint: Endpoint})
			r.Must(err)
			if _, err := stream.Recv(); Reason(err) != want {
				t.Errorf("Watch for %s: %v", subject, err)
			}
			resolved, err := caller.ResolveProviderSpec(t.Context(), &pb.ResolveProviderSpecRequest{ProviderSpec: spec})
			r.Must(err)
			if (resolved.GetCredential() == nil) != onlyRelayed {
				t.Errorf("ResolveProviderSpec for %s: %v", subject, resolved.GetOutcome())
			}
			listed, err := caller.ListCredentials(t.Context(), &pb.ListCredentialsRequest{})
			r.Must(err)
			if listed.GetCredentials()[0].GetRelayOnly() != onlyRelayed {
				t.Errorf("ListCredentials for %s: %v", subject, listed)
			}
		}
		r.actsAs(r.keys, "assumed-role/acme")
	})
}

func TestPlatformMayTrustTheAccountOfItsBareKey(t *testing.T) {
	const iam = "https://iam.amazonaws.com"
	document := bareKey(append(withProfiles("platform"), Endpoint, Endpoint+", "+iam)...)
	withAWS(t, document+"    iamPrefixes: [kubernetes-]\n", func(t *testing.T, r *awsRig) {
		r.acceptAll("iam.amazonaws.com")
		create := func(name, account string) string {
			policy := `{"Statement": [{"Effect": "Allow", "Principal": {"AWS": "arn:aws:iam::ID:root"}}]}`
			form := url.Values{
				"Action": {"CreateRole"}, "RoleName": {name},
				"AssumeRolePolicyDocument": {strings.Replace(policy, "ID", account, 1)},
			}
			return r.byName(r.request(t.Context(), "POST", iam, form.Encode()))
		}
		Contains(t, create("kubernetes-a", "111122223333"), "200 OK")
		Contains(t, create("kubernetes-a", "999999999999"), "REQUEST_NOT_ALLOWED", "spec.aws.trustedPrincipals")
		Contains(t, create("admin", "111122223333"), "REQUEST_NOT_ALLOWED", "spec.aws.iamPrefixes")
	})
}

func TestProfileCannotBeLeftByAMethodInTheBody(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		const create = "POST " + knownHost + "/v1/volumes "
		a.Must(relayAs(a.Rig, "csi", "acme-api", create+`{"name": "a"}`))
		Contains(t, fmt.Sprint(relayAs(a.Rig, "csi", "acme-api", create+`{"_method": "DELETE"}`)), "_method")
	}, "auth: bearer, env: API_TOKEN", "api: hetzner", "["+API+"]", "["+knownHost+"]",
		"  rules:", "  # rules:", "- {methods:", "# {methods:", "callers: [", "callers: ["+callerForEachProfile())
}

func TestNewProfileEndsAWatch(t *testing.T) {
	withAWS(t, Credential("acme"), func(t *testing.T, r *awsRig) {
		stream, err := r.As(Subject("acme")).Watch(t.Context(), &pb.WatchRequest{Ref: Ref("acme"), Endpoint: Endpoint})
		r.Must(err)
		_, err = stream.Recv()
		r.Must(err)
		r.configure(Credential("acme", withProfiles("csi")...))
		if _, err := stream.Recv(); Reason(err) != fault.RelayOnly {
			t.Errorf("the stream gave %v", err)
		}
	})
}
