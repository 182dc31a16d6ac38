package adopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakekube"
)

func account(namespace, name string) string {
	return fmt.Sprintf(`{issuer: platform, subject: "system:serviceaccount:%s:%s"}`, namespace, name)
}

// wantRefusals takes pairs of a check and a name, in order.
func (r *rig) wantRefusals(checksAndNames ...string) {
	r.t.Helper()
	r.failOnWrites()
	defer r.passCalls()
	refusals := r.adopt(Refused).Refusals
	if 2*len(refusals) != len(checksAndNames) {
		r.t.Fatalf("got %q, want %q", refusals, checksAndNames)
	}
	for i, refusal := range refusals {
		if refusal.Check != checksAndNames[2*i] || !strings.Contains(refusal.Message, checksAndNames[2*i+1]) {
			r.t.Errorf("got %q, want %q", refusal, checksAndNames[2*i:2*i+2])
		}
	}
}

func TestWhichPodsNeedAnAgent(t *testing.T) {
	withRig(t, func(r *rig) {
		r.saveKey("acme")
		r.template(controller+","+account("$(name)", "default")+","+account("tools", "backup"), awsSpec)
		c := r.cluster
		c.addPod("cluster-acme/ready", "kubermatic-machine-controller", "app: machine-controller", true)
		c.addPod("cluster-acme/bare", "kubermatic-machine-controller", "app: machine-controller", false)
		c.addPod("cluster-acme/unlisted", "usercluster-webhook", "app: usercluster-webhook", true)
		c.addPod("cluster-acme/ccm", "default", "app: aws-cloud-controller-manager", false)
		c.addPod("tools/own", "backup", "", false)
		c.addPod("kubermatic/seed", "kubermatic-seed", "app.kubernetes.io/name: kubermatic-seed-controller-manager", true)
		// These never call the cloud with this key.
		c.addPod("cluster-acme/scheduler", "default", "app: scheduler", false)
		c.addPod("cluster-acme/other-cloud", "default", "app: azure-cloud-controller-manager", false)
		c.addPod("cluster-acme/optional", "default", "job-name: kubeone-import", false)
		c.addPod("cluster-globex/other-tenant", "kubermatic-machine-controller", "app: machine-controller", false)
		c.addPod("capa-system/other-platform", "capa-controller-manager", "cluster.x-k8s.io/provider: infrastructure-aws", false)
		c.add("pods", "{metadata: {namespace: tools, name: done}, spec: {serviceAccountName: backup}, status: {phase: Succeeded}}")
		r.wantRefusals("agent", "cluster-acme/bare", "caller", "cluster-acme/unlisted", "agent", "cluster-acme/ccm",
			"agent", "tools/own", "caller", "kubermatic/seed")

		for _, text := range []string{"cluster-acme/*", "*/own", "kubermatic/seed"} {
			pattern, err := ParsePattern(text)
			r.Must(err)
			r.adopter.IgnorePods = append(r.adopter.IgnorePods, pattern)
		}
		r.adopter.Targets = nil
		c.refused = "pods"
		r.adopt(Failed, "listing pods in the seed")
		c.refused = ""
		r.adopt(Adopted, "no pod was found")
	})
}

func TestAgentsThatCannotServe(t *testing.T) {
	withRig(t, func(r *rig) {
		r.serveClouds()
		r.template(controller+","+account("kubermatic", "kubermatic-seed"), openStackSpec)
		r.cluster.set(from, values{"clouds.yaml": cloudsYAML})
		r.cluster.addPod("kubermatic/seed", "kubermatic-seed", "app.kubernetes.io/name: kubermatic-seed-controller-manager", true)
		for name, isReady := range map[string]bool{"up": true, "down": false} {
			r.cluster.add("pods", fmt.Sprintf(`{metadata: {namespace: cluster-acme, name: %s},
  spec: {serviceAccountName: kubermatic-machine-controller, initContainers: [{name: credbroker-agent, args: [--intercept=/i]}]},
  status: {initContainerStatuses: [{name: credbroker-agent, ready: %v}], containerStatuses: [{name: c, ready: false}]}}`, name, isReady))
		}
		r.wantRefusals("agent-ready", "cluster-acme/down")
		r.adopter.Ignore, r.adopter.DryRun = []string{"agent-ready"}, true
		r.adopt(Adopted, "kubermatic/credbroker-authority")
		r.cluster.set(Name{"kubermatic", "credbroker-authority"}, values{"tls.crt": "a CA"})
		if warnings := r.adopt(Adopted).Warnings; strings.Contains(fmt.Sprint(warnings), "lasting CA") {
			t.Errorf("got %q", warnings)
		}
	})
}

func TestConditionsAndTheTenantsCluster(t *testing.T) {
	withRig(t, func(r *rig) {
		r.saveKey("acme")
		r.configure(`{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: seed}, spec: {kubernetes: {}}}
---
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: fleet}
spec:
  forEachSecret: {namespace: roots}
  issuer: {jwt: {issuer: "https://$(name).test", audience: $(name), jwksFile: jwks.json}}
  credential: {` + awsSpec + `, callers: [
    {issuer: seed, subject: "system:serviceaccount:$(name):default", podLabels: {role: cloud}, noHostNetwork: true},
    {issuer: $(name), subject: "system:serviceaccount:kube-system:csi", profile: csi}]}`)
		c := r.cluster
		c.addPod("cluster-acme/labelled", "default", "role: cloud", false)
		c.addPod("cluster-acme/unlabelled", "default", "app: aws-cloud-controller-manager", true)
		c.add("pods", `{metadata: {namespace: cluster-acme, name: on-host, labels: {role: cloud, app: aws-cloud-controller-manager}},
  spec: {hostNetwork: true, containers: [{name: credbroker-agent, args: [--intercept=/i]}]}}`)
		c.addPod("kube-system/the-seeds-own", "csi", "", false)
		r.wantRefusals("agent", "/labelled", "caller", "/unlabelled", "caller", "/on-host", "tenant-cluster", "kube-system:csi")
		r.job.TenantKubeconfigs = []string{r.Path("missing")}
		r.adopt(Failed, "--tenant-kubeconfig")
	})
}

func TestOneSecretOfGardenerServesManySeeds(t *testing.T) {
	withRig(t, func(r *rig) {
		garden, gardenCluster := r.newAPI(fakekube.New(r.t), "the garden")
		seed, seedCluster := r.newAPI(fakekube.New(r.t), "the second seed")
		roots := r.cluster
		r.cluster, r.adopter.Platform, r.adopter.Others = garden, gardenCluster, []Cluster{r.adopter.Roots}
		r.job.From, r.job.Labels = Name{"garden-shop", "aws"}, values{"project": "shop"}
		key := r.saveKey("acme")
		r.template(account("shoot--$(labels.project)--*", "machine-controller-manager"), awsSpec)

		garden.add("secretbindings", "{metadata: {namespace: garden-shop, name: old}, secretRef: {name: aws}}")
		garden.add("credentialsbindings", "{metadata: {namespace: garden-blog, name: shared}, credentialsRef: {kind: Secret, namespace: garden-shop, name: aws}}")
		shoot := func(project, name, spec string) {
			garden.add("shoots", fmt.Sprintf("{metadata: {namespace: garden-%s, name: %s}, spec: {%s}, status: {technicalID: shoot--%[1]s--%[2]s}}", project, name, spec))
		}
		shoot("shop", "a", "secretBindingName: old")
		shoot("blog", "b", "credentialsBindingName: shared")
		shoot("blog", "other", "secretBindingName: old, dns: {providers: [{primary: true}, {secretName: aws}]}")
		const manager = "app: kubernetes, role: machine-controller-manager"
		roots.add("namespaces", "{metadata: {name: shoot--shop--a, uid: a}}")
		roots.addPod("shoot--shop--a/manager", "machine-controller-manager", manager, true)
		seed.add("namespaces", "{metadata: {name: shoot--blog--b, uid: b}}")
		seed.addPod("shoot--blog--b/manager", "machine-controller-manager", manager, true)
		seed.addPod("shoot--shop--c/manager", "machine-controller-manager", manager, false)
		r.wantRefusals("seed", "garden-blog/b")
		r.adopter.Others = append(r.adopter.Others, seedCluster)
		r.wantRefusals("caller", "shoot--blog--b/manager in the second seed", "agent", "shoot--shop--c/manager")
		seed.objects["pods"] = nil

		shoots := garden.objects["shoots"]
		for _, spec := range []string{
			"dns: {providers: [{secretName: aws}]}", "dns: {providers: [{credentialsRef: {kind: Secret, name: aws}}]}",
			"secretBindingName: old, dns: {providers: [{primary: true, type: aws-route53}]}",
			"resources: [{resourceRef: {kind: Secret, name: aws}}]",
		} {
			shoot("shop", "a", spec)
			r.wantRefusals("dns", "garden-shop/a")
			garden.objects["shoots"] = shoots
		}
		garden.refused = "secretbindings"
		r.adopt(Failed, "listing secretbindings")
		garden.refused = ""
		r.adopt(Adopted)
		r.wantInForce(key)

		r.job.From.Name, r.job.To.Name = "openstack", "cluster-openstack"
		r.template(account("shoot--$(labels.project)--*", "machine-controller-manager"), openStackSpec)
		garden.set(r.job.From, values{"clouds.yaml": cloudsYAML})
		garden.add("secretbindings", "{metadata: {namespace: garden-shop, name: private}, secretRef: {name: openstack}}")
		garden.add("cloudprofiles", "{metadata: {name: private}, spec: {providerConfig: {keystoneURLs: [{region: one, caCert: a CA}]}}}")
		shoot("shop", "a", "secretBindingName: private, region: one, cloudProfile: {name: private}")
		r.wantRefusals("pinned-ca", "cloud profile private")
	})
}

func TestPresignedURLs(t *testing.T) {
	withRig(t, func(r *rig) {
		r.saveKey("acme")
		add := func(resource, name, spec string) {
			r.cluster.add(resource, fmt.Sprintf("{metadata: {namespace: shop, name: %s}, spec: {%s}}", name, spec))
		}
		const static, bucket = "{kind: AWSClusterStaticIdentity, name: acme}", ", s3Bucket: {presignedURLDuration: 1h}"
		add("awsclusterstaticidentities", "acme", "secretRef: "+from.Name)
		add("awsclusterroleidentities", "second", "sourceIdentityRef: {kind: AWSClusterRoleIdentity, name: first}")
		add("awsclusterroleidentities", "first", "sourceIdentityRef: "+static)
		add("awsmanagedcontrolplanes", "eks", "identityRef: {kind: AWSClusterRoleIdentity, name: second}")
		add("awsmanagedcontrolplanes", "the-providers-own", "")
		add("awsclusters", "ignition", "identityRef: "+static+bucket)
		add("awsclusters", "plain", "identityRef: "+static)
		r.wantRefusals("presigned-url", "shop/eks", "presigned-url", "shop/ignition")
		r.job.From.Name = capaOwnSecret
		r.saveKey("acme")
		r.wantRefusals("presigned-url", "shop/the-providers-own")
	})
}

func TestThumbprints(t *testing.T) {
	withRig(t, func(r *rig) {
		r.cluster.add("vsphereclusteridentities", "{metadata: {name: shared}, spec: {secretName: credential-acme}}")
		for _, rest := range []string{
			"kubermatic, name: direct}, spec: {thumbprint: AB, identityRef: {kind: Secret, name: credential-acme}}",
			"shop, name: indirect}, spec: {thumbprint: AB, identityRef: {kind: VSphereClusterIdentity, name: shared}}",
			"shop, name: other}, spec: {thumbprint: AB, identityRef: {kind: Secret, name: credential-acme}}",
			"kubermatic, name: unpinned}, spec: {identityRef: {kind: Secret, name: credential-acme}}",
		} {
			r.cluster.add("vsphereclusters", "{metadata: {namespace: "+rest+"}")
		}
		s := &survey{try: &try{Adopter: &r.adopter, Job: r.job}}
		s.thumbprints(r.t.Context())
		got := fmt.Sprint(s.result.Refusals)
		if len(s.result.Refusals) != 2 || !strings.Contains(got, "kubermatic/direct") || !strings.Contains(got, "shop/indirect") {
			t.Errorf("got %s, %v", got, s.err)
		}
	})
}
