//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	launchS3     = "https://s3." + home + ".amazonaws.com"
	launchSSM    = "https://ssm." + home + ".amazonaws.com"
	launchBucket = "boot-data"
)

// serveStorages returns the documents of a tenant for each storage at AWS.
func (a *launchAWS) serveStorages() (documents string) {
	m := a.moto
	a.frontAt(m.url, realSTS, launchS3, launchSSM, "https://"+launchBucket+".s3."+home+".amazonaws.com")
	a.atStorage("s3", http.MethodPut, "/"+launchBucket, nil,
		"<CreateBucketConfiguration><LocationConstraint>"+home+"</LocationConstraint></CreateBucketConfiguration>")

	a.serveBucketToIgnition()

	const s3 = "storage: [ClusterObjectStore], s3: {PLACE, bucket: " + launchBucket
	const ssm = "storage: [SSMParameterStore], ssm: {PLACE}"
	for tenant, spec := range map[string]string{
		"presigned": s3 + "}", "by-role": s3 + ", instanceProfile: true}", "parameters": ssm, "expiring": ssm + ", ttl: 8s",
	} {
		m.role(tenant, "*")
		a.setRoot(tenant, map[string]string{"accessKeyId": m.root.AccessKeyID, "secretAccessKey": m.root.SecretAccessKey})
		credential := "endpoints: [" + Endpoint + ", " + launchS3 + ", " + launchSSM + "]\n" +
			"aws: {externalID: id-of-" + tenant + ", roleARN: " + motoRole(tenant) + "}"
		documents += a.stagingTenant(tenant, credential, strings.Replace(spec, "PLACE", "credential: "+tenant+", region: "+home, 1))
	}
	return documents
}

// serveBucketToIgnition is for s3:// URLs. Ignition has a role only on EC2, where it asks the metadata service.
// On the platform "file" it signs nothing, so the front signs for it.
func (a *launchAWS) serveBucketToIgnition() {
	proxy := a.proxyTo(a.moto.url)
	a.serveAt(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req.Host, req.URL.Path = strings.TrimPrefix(launchS3, "https://"), "/"+launchBucket+req.URL.Path
		if err := sigv4.Sign(req, a.moto.root, sigv4.UnsignedPayload, "s3", home, time.Now()); err != nil {
			a.t.Error(err)
		}
		proxy.ServeHTTP(w, req)
	}), "https://"+launchBucket+".s3.dualstack."+home+".amazonaws.com")

	// It first asks for the bucket's region, at a host that depends on its version.
	a.serveAt(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amz-Bucket-Region", home)
	}), "https://s3.amazonaws.com", "https://"+launchBucket+".s3.us-east-1.amazonaws.com")
}

// atStorage calls moto as the account's owner.
func (a *launchAWS) atStorage(service, method, path string, header http.Header, body string) string {
	a.t.Helper()
	req, err := http.NewRequestWithContext(a.t.Context(), method, a.moto.url+path, strings.NewReader(body))
	a.Must(err)
	maps.Copy(req.Header, header)
	a.Must(sigv4.Sign(req, a.moto.root, sigv4.Hash([]byte(body)), service, home, time.Now()))
	resp, err := http.DefaultClient.Do(req)
	a.Must(err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		a.t.Fatalf("%s: %s: %s: %v", service, resp.Status, reply, err)
	}
	return string(reply)
}

// expectStored looks for a staging's id in the names of all objects and parameters.
func (a *launchAWS) expectStored(staging audit.Entry, want bool) {
	a.t.Helper()
	describe := http.Header{"X-Amz-Target": {"AmazonSSM.DescribeParameters"}, "Content-Type": {"application/x-amz-json-1.1"}}
	names := a.atStorage("s3", http.MethodGet, "/"+launchBucket, nil, "") + a.atStorage("ssm", http.MethodPost, "/", describe, "{}")
	if got := strings.Contains(names, staging.StagedID); got != want {
		a.t.Errorf("the data of %s is stored: %v, want %v", staging.Machine, got, want)
	}
}

// expectInclude has cloud-init's own processor follow a stub.
func (a *launchAWS) expectInclude(stub, machine string) {
	a.t.Helper()
	Contains(a.t, a.followInclude(a.Write("stub", stub)), joinMarker+"-"+machine)
	a.expectData(stub, cloudConfigOf(machine))
}

// expectBoothook runs a stub as cloud-init does, and has cloud-init read the configuration that it has installed.
func (a *launchAWS) expectBoothook(stub, machine string) {
	a.t.Helper()
	root := a.t.TempDir()
	script := a.cloudInit(writeBoothook, a.Write("stub", stub), root)
	// The keys stand for the instance's role.
	a.run("AWS_ACCESS_KEY_ID=instance", "AWS_SECRET_ACCESS_KEY=instance", "CREDBROKER_ROOT="+root, "CREDBROKER_TRIES=1", script)
	const read = `import sys; from cloudinit import util; print(util.read_conf_d(sys.argv[1]))`
	Contains(a.t, a.cloudInit(read, root+"/etc/cloud/cloud.cfg.d"), "'runcmd': ['"+joinMarker+"-"+machine+"']")
}

func (a *launchAWS) checkStorages() {
	_, stub := a.launchOne(a.refusing, "broker", cloudConfigOf("broker"))
	a.expectInclude(stub, "broker")

	for tenant, boot := range map[string]func(stub, machine string){
		"presigned": a.expectInclude, "by-role": a.expectBoothook, "parameters": a.expectBoothook,
	} {
		client := a.client(a.placeholder(tenant))
		a.checkCleanUp(client, tenant)

		// The first attempt has its data removed, and the second must write it again.
		id, stub, err := a.launchTwice(client, tenant, a.throttle)
		a.Must(err)
		boot(stub, tenant)
		a.expectStored(a.stagingOf(id), tenant != "parameters") // A machine deletes its parameters.

		if tenant == "parameters" {
			_, err := client.launch(launchOrder{name: "flatcar-in-ssm", data: ignitionConfigOf(tenant)})
			Contains(a.t, fmt.Sprint(err), "spec.storage has none", "spec.ifCannotStage") // Ignition cannot read SSM.
			continue
		}
		_, stub = a.launchOne(client, tenant+"-flatcar", ignitionConfigOf(tenant))
		a.expectIgnition(stub, tenant)
	}
	a.checkLostReply(a.client(a.placeholder("presigned")), "presigned-lost")
	a.checkUnfetched(a.placeholder("expiring"))
}

// checkCleanUp wants nothing left in the storage after a deletion, or after a launch that the cloud has refused.
func (a *launchAWS) checkCleanUp(client launchClient, tenant string) {
	id, _ := a.launchOne(client, tenant+"-deleted", cloudConfigOf(tenant))
	a.expectStored(a.stagingOf(id), true)
	a.Must(client.remove("", id))
	a.expectStored(a.stagingOf(id), false)

	_, staging := a.launchInvalid(client, tenant+"-invalid")
	a.expectStored(staging, false)
}

// checkUnfetched wants the metric to count the parameters that no machine has read, and no others.
func (a *launchAWS) checkUnfetched(placeholder map[string]string) {
	client := a.client(placeholder)
	expire := func(id string, want float64) {
		a.t.Helper()
		sweep := a.awaitAllowed("SweepBootData", a.stagingOf(id))
		a.expectStored(sweep, false)
		if got := a.metric(a.broker, "credbroker_boot_data_unfetched_total"); got != want || sweep.Instance != id {
			a.t.Errorf("the metric is %v, want %v, after %+v", got, want, sweep)
		}
	}
	id, stub := a.launchOne(client, "booted", cloudConfigOf("booted"))
	a.stagingOf(id)
	a.stopBroker() // The data must not expire while a slow test boots.
	a.expectBoothook(stub, "booted")
	a.startBroker()
	expire(id, 0)

	a.eventually("the agent to reach the broker again", func() bool {
		_, err := a.sdk.call(placeholder, "ec2", "describe_key_pairs", object{})
		return err == nil
	})
	id, _ = a.launchOne(client, "never-booted", cloudConfigOf("never-booted"))
	expire(id, 1)
}
