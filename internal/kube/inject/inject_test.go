package inject_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/kube/inject"
)

const ownTarget = `
controller:
  runsIn: control-plane
  podLabels: {app: controller}
  containers: [main, migrate]
  caFlags: [ca-bundle]
  caFiles: [/config/cloud.crt]
  addLabels: {egress: allowed}
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newInjector(t *testing.T) *inject.Injector {
	t.Helper()
	targets, err := inject.Targets{}.With([]byte(ownTarget))
	must(t, err)
	return &inject.Injector{
		Targets: targets, Image: "agent", Broker: "broker.system.svc:8443", CA: "the CA", Audience: "credbroker",
		Resources: map[string]any{"limits": map[string]any{"memory": "128Mi"}},
	}
}

func decode(t *testing.T, text string) (pod map[string]any) {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "\t", " ")))
	must(t, err)
	must(t, kubejson.UnmarshalCaseSensitivePreserveInts(encoded, &pod))
	return pod
}

func podWith(t *testing.T, spec string) map[string]any {
	t.Helper()
	return decode(t, "{metadata: {labels: {app: controller}}, spec: {"+spec+"}}")
}

// parts returns a pod's parts as JSON without quotes: each container by its name, and the rest as "pod".
func parts(t *testing.T, pod map[string]any) map[string]string {
	t.Helper()
	show := func(value any) string {
		encoded, err := json.Marshal(value)
		must(t, err)
		return strings.ReplaceAll(string(encoded), `"`, "")
	}
	found := map[string]string{"pod": show(pod)}
	for _, field := range []string{"initContainers", "containers"} {
		list, _ := pod["spec"].(map[string]any)[field].([]any)
		for _, container := range list {
			name := strings.TrimPrefix(container.(map[string]any)["name"].(string), "credbroker-")
			found[name] = show(container)
			found["order"] += name + " "
		}
	}
	return found
}

func covered(path, file string) string {
	return "main {mountPath:" + path + ",name:credbroker-intercept,readOnly:true,subPath:" + file + "}"
}

// Each want is a part's name, and a text that it has. After a !, it is one that it lacks.
var podCases = map[string]struct {
	spec string
	want []string
}{
	"a plain pod": {`automountServiceAccountToken: false, hostAliases: [{ip: 192.0.2.1}], future: [9007199254740993],
		initContainers: [{name: copy}, {name: migrate}], containers: [{name: logs}, {name: main, future: true}]`, []string{
		"order agent copy migrate logs main", covered("/etc/hosts", "hosts"), covered("/etc/credbroker-agent/ca.crt", "ca.crt"),
		"main {name:SSL_CERT_FILE,value:/etc/credbroker-agent/ca.crt}", "main future:true", "main !/etc/ssl",
		"main !identity", "main !state", "migrate /etc/hosts", "logs {name:logs}", "copy {name:copy}",
		"agent restartPolicy:Always", "agent path:/readyz,port:9912", "agent runAsUser:64911", "agent memory:128Mi",
		"agent --ca-file=/identity/ca.crt", "agent !env:", "pod credbroker.io/ca:the CA", "pod egress:allowed",
		"pod audience:credbroker", "pod ip_unprivileged_port_start,value:0", "pod ip:192.0.2.1", "pod 9007199254740993",
		"pod !secret", "pod !configMap", "pod !dnsPolicy",
	}},
	"renamed containers": {`containers: [{name: new}, {name: newer}]`, []string{"new /etc/hosts", "newer /etc/hosts"}},
	"a flag inside JSON": {`containers: [{name: main, args: [-command, '{"args": ["-ca-bundle", "/pki/all.pem"]}'],
		volumeMounts: [{name: pki, mountPath: /pki/}]}]`, []string{
		covered("/pki/all.pem", "ca.crt"), "main {mountPath:/pki/,name:pki}",
		"agent --extra-ca-file=/trusted/1/all.pem", "agent {mountPath:/trusted/1,name:pki,readOnly:true}",
	}},
	"a flag with a variable": {`containers: [{name: main, command: [run, "--ca-bundle=$(DIR)/a,b"],
		env: [{name: DIR, value: /pki}], volumeMounts: [{name: pki, mountPath: /pki}]}]`, []string{
		covered("/pki/a,b", "ca.crt"), `agent --extra-ca-file=\/trusted/1/a,b\`,
	}},
	"a variable that names a mount of one file": {`containers: [{name: main, env: [{name: SSL_CERT_FILE, value: /all.pem}],
		volumeMounts: [{name: pki, subPath: bundle, mountPath: /all.pem}]}]`, []string{
		covered("/all.pem", "ca.crt"), "main !name:pki", "main value:/all.pem", "main !SSL_CERT_DIR",
		"agent {mountPath:/trusted/1,name:pki,readOnly:true,subPath:bundle}", "agent --extra-ca-file=/trusted/1]",
	}},
	"files of the image": {`containers: [{name: main,
		env: [{name: SSL_CERT_FILE, value: /own.pem}, {name: AWS_CA_BUNDLE, value: /aws.pem}]}]`, []string{
		"main value:/own.pem", "main !mountPath:/own.pem", "main SSL_CERT_DIR,value:/etc/credbroker-agent:/etc/ssl/certs",
		covered("/aws.pem", "ca.crt"), "agent !extra-ca-file", "warnings lies in the image",
	}},
	"a path that the spec does not show": {`containers: [{name: main, env: [{name: OS_CACERT, valueFrom: {}}]}]`, []string{
		"warnings path in OS_CACERT",
	}},
	"a file that a configuration names, and only root may read": {`containers: [{name: main,
		volumeMounts: [{name: config, mountPath: /config}]}],
		volumes: [{name: config, secret: {secretName: cloud, defaultMode: 256}}]`, []string{
		covered("/config/cloud.crt", "ca.crt"), "agent {mountPath:/trusted/1,name:credbroker-trusted-0,",
		"pod {name:config,secret:{defaultMode:256,", "pod {name:credbroker-trusted-0,secret:{defaultMode:260,",
	}},
	"a bundle that an init container makes": {
		`initContainers: [{name: first},
		{name: make, volumeMounts: [{name: made, mountPath: /out}]}, {name: last}],
		containers: [{name: main, volumeMounts: [{name: made, mountPath: /config}]}], volumes: [{name: made, emptyDir: {}}]`,
		[]string{"order first make agent last main"},
	},
	"a bundle that is made for renamed containers": {
		`initContainers: [{name: first}, {name: make, volumeMounts: [{name: made, mountPath: /out}]},
		{name: last, volumeMounts: [{name: made, mountPath: /in, readOnly: true}, {name: work, mountPath: /work}]}],
		containers: [{name: new, env: [{name: SSL_CERT_FILE, value: /pki/all.pem}],
		volumeMounts: [{name: made, mountPath: /pki}, {name: work, mountPath: /work}]}],
		volumes: [{name: made, emptyDir: {}}, {name: work, emptyDir: {}}]`,
		[]string{"order first make agent last new", "first !credbroker", "make !credbroker", "last /etc/hosts", `warnings "make"`},
	},
	"a bundle that a client makes": {
		`initContainers: [{name: migrate, volumeMounts: [{name: made, mountPath: /out}]}],
		containers: [{name: main, volumeMounts: [{name: made, mountPath: /etc/ssl/certs}]}], volumes: [{name: made, emptyDir: {}}]`,
		[]string{"order migrate agent main", "migrate !credbroker", `warnings "migrate" starts before the agent`},
	},
	"a bundle that is made after a client": {
		`initContainers: [{name: migrate}, {name: make, volumeMounts: [{name: made, mountPath: /out}]}],
		containers: [{name: main, volumeMounts: [{name: made, mountPath: /config}]}], volumes: [{name: made, emptyDir: {}}]`,
		[]string{"order migrate make agent main", "migrate !credbroker", `warnings "migrate" starts before the agent`},
	},
	"a bundle that is made before a client": {
		`initContainers: [{name: make, volumeMounts: [{name: made, mountPath: /out}]},
		{name: migrate, volumeMounts: [{name: made, mountPath: /config}]}, {name: last, volumeMounts: [{name: made, mountPath: /in}]}],
		containers: [{name: main}], volumes: [{name: made, emptyDir: {}}]`,
		[]string{"order make agent migrate last main", "migrate /etc/hosts"},
	},
	"the host's CAs": {`containers: [{name: main, volumeMounts: [{name: ssl, mountPath: /etc/ssl},
		{name: keys, mountPath: /etc/ssl/private}, {name: etc, mountPath: /etc}]}]`, []string{
		"agent {mountPath:/etc/ssl,name:ssl,readOnly:true}", "agent !name:keys", "agent !name:etc",
	}},
	"directories of CAs": {`containers: [{name: main, env: [{name: SSL_CERT_DIR, value: "/certs:/state:/opt/in/image"}],
		volumeMounts: [{name: certs, mountPath: /certs}, {name: one, subPath: ca, mountPath: /state/one.pem}]}]`, []string{
		"main SSL_CERT_DIR,value:/certs:/state:/opt/in/image:/etc/ssl/certs:/etc/pki/tls/certs}", // These have the image's bundle.
		"agent {mountPath:/trusted/1,name:certs,", "agent {mountPath:/trusted/files-4/one.pem,name:one,", "agent !/state/one",
		"agent SSL_CERT_DIR,value:/etc/ssl/certs:/etc/pki/tls/certs:/trusted/1:/trusted/files-4}",
	}},
	"variables for CAs that may come from elsewhere": {`containers: [{name: main, envFrom: [{configMapRef: {name: a}}]}]`, []string{
		"main !SSL_CERT_FILE", "main SSL_CERT_DIR,value:/etc/credbroker-agent:/etc/ssl/certs:/etc/pki/tls/certs:$(SSL_CERT_DIR)}",
	}},
	"a hosts file of its own": {`containers: [{name: main,
		volumeMounts: [{name: own, mountPath: /etc/hosts, mountPropagation: Bidirectional}]}]`, []string{
		covered("/etc/hosts", "hosts"), "main !name:own", "agent {mountPath:/etc/hosts,name:own,readOnly:true}",
	}},
	"a proxy with a name": {`containers: [{name: main, env: [{name: KEY, value: root}, {name: LOGIN, value: me},
		{name: HTTPS_PROXY, value: "http://$(LOGIN)@proxy:3128"}, {name: no_proxy, value: inside}]}]`, []string{
		"main value:http://$(LOGIN)@proxy:3128", "main {name:no_proxy,value:inside}", "agent !KEY", "agent !answer-for-proxy",
		"agent env:[{name:LOGIN,value:me},{name:HTTPS_PROXY,value:http://$(LOGIN)@proxy:3128}," +
			"{name:POD_no_proxy,value:inside},{name:NO_PROXY,value:$(POD_no_proxy),broker.system.svc}]",
	}},
	"a proxy at an address": {`containers: [{name: main, env: [{name: https_proxy, value: "192.0.2.1:3128"}]}]`, []string{
		"main https_proxy,value:http://127.0.0.1:9911", "agent value:192.0.2.1:3128", "agent --listen=127.0.0.1:9911",
	}},
	"a proxy on one of the pod's ports": {`containers: [{name: main, args: ["--listen=:9911"],
		ports: [{containerPort: 8888}, {containerPort: 9912}], env: [{name: HTTPS_PROXY, value: "http://proxy:8888"}]}]`, []string{
		"agent --answer-for-proxy=false", "agent --metrics-listen=:9913", "main value:http://127.0.0.1:9914",
	}},
	"a proxy on the host's network": {`hostNetwork: true,
		containers: [{name: main, env: [{name: HTTPS_PROXY, value: "http://proxy:3128"}]}]`, []string{
		"agent --answer-for-proxy=false", "main value:http://127.0.", "main !127.0.0.",
	}},
	"a proxy from elsewhere": {`containers: [{name: main, envFrom: [{secretRef: {name: settings}}]}]`, []string{
		"agent {name:HTTPS_PROXY,valueFrom:{secretKeyRef:{key:HTTPS_PROXY,name:settings,optional:true}}}", "agent !envFrom",
		"agent {name:NO_PROXY,value:$(POD_NO_PROXY),$(POD_no_proxy),broker.system.svc}",
	}},
	"a proxy in a later client": {`containers: [{name: a, envFrom: [{secretRef: {name: keys}}]},
		{name: b, env: [{name: NO_PROXY, value: inside}]}, {name: c, env: [{name: HTTPS_PROXY, value: "http://proxy:3128"}]}]`, []string{
		"agent env:[{name:HTTPS_PROXY,value:http://proxy:3128},", "c value:http://proxy:3128", "agent !answer-for-proxy",
	}},
	"a proxy from a later client's source": {`containers: [{name: a, env: [{name: NO_PROXY, value: inside}]},
		{name: b, envFrom: [{secretRef: {name: keys}}]}, {name: c, envFrom: [{configMapRef: {name: proxy}}]}]`, []string{
		"agent key:HTTPS_PROXY,name:keys", "agent key:HTTPS_PROXY,name:proxy", "c !HTTPS_PROXY",
		"agent {name:POD_NO_PROXY,value:inside},{name:NO_PROXY,",
	}},
	"a proxy by valueFrom": {`containers: [{name: main,
		env: [{name: HTTPS_PROXY, valueFrom: {secretKeyRef: {name: proxy, key: url}}}]}]`, []string{
		"main {name:HTTPS_PROXY,value:http://127.0.0.1:9911}", "agent --listen=127.0.0.1:9911", "agent --answer-for-proxy=false",
		"agent {name:HTTPS_PROXY,valueFrom:{secretKeyRef:{key:url,name:proxy}}}",
	}},
	"a proxy by valueFrom, and perhaps by envFrom": {`containers: [{name: a, envFrom: [{secretRef: {name: proxy}}]},
		{name: b, env: [{name: https_proxy, valueFrom: {secretKeyRef: {name: proxy, key: url}}}]}]`, []string{
		"b https_proxy,value:http://127.0.0.1:9911", "a !127.0.0.1", "agent !answer-for-proxy",
	}},
	"a proxy whose host is a variable": {`containers: [{name: main, env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: status.hostIP}}},
		{name: HTTPS_PROXY, value: "http://$(NODE):3128"}]}]`, []string{
		"main HTTPS_PROXY,value:http://127.0.0.1:9911", "agent status.hostIP", "agent value:http://$(NODE):3128",
	}},
	"a proxy whose host is in a source": {`containers: [{name: main, envFrom: [{configMapRef: {name: proxy}}],
		env: [{name: HTTPS_PROXY, value: "http://$(HOST):3128"}]}]`, []string{
		"agent {name:HOST,valueFrom:{configMapKeyRef:{key:HOST,name:proxy,optional:true}}},{name:HTTPS_PROXY,value:http://$(HOST):3128}",
	}},
	"a proxy in lower case, and perhaps in capitals by envFrom": {`containers: [{name: main,
		envFrom: [{configMapRef: {name: proxy}}], env: [{name: https_proxy, value: $(HTTPS_PROXY)}]}]`, []string{
		"agent key:HTTPS_PROXY,name:proxy", "main {name:HTTPS_PROXY,value:http://127.0.0.1:9911}", "agent --answer-for-proxy=false",
	}},
	"a proxy in lower case on a controller's port, beside sources": {`containers: [{name: b, envFrom: [{secretRef: {name: keys}}]},
		{name: c, envFrom: [{secretRef: {name: keys}}], env: [{name: https_proxy, value: "http://proxy:8080"}]}]`, []string{
		"c {name:https_proxy,value:http://127.0.0.1:9911}", "agent --answer-for-proxy=false", "warnings bypasses the agent",
	}},
	"more parts than the agent takes": {`containers: [{name: main, envFrom: [{configMapRef: {name: proxy}}],
		env: [{name: NO_PROXY, value: "$(A)$(B)$(C)$(D)$(E)$(F)$(G)$(H)"}, {name: HTTP_PROXY, value: "http://$(HOST):3128"},
			{name: HTTPS_PROXY, value: $(HTTP_PROXY)}]}]`, []string{
		"agent key:HOST,", "agent key:G,", "agent !key:H,", "warnings at most 8 parts",
	}},
	"proxy variables that extend a source's": {`containers: [{name: main, envFrom: [{configMapRef: {name: proxy}}],
		env: [{name: HTTPS_PROXY, value: "$(HTTPS_PROXY):3128"}, {name: NO_PROXY, value: "$(NO_PROXY),.svc"}]}]`, []string{
		"agent key:HTTPS_PROXY,", "agent {name:POD_NO_PROXY,valueFrom:{configMapKeyRef:{key:NO_PROXY,",
		"agent {name:POD_NO_PROXY,value:$(POD_NO_PROXY),.svc}",
	}},
	"a list of hosts that grows in two steps": {`containers: [{name: main, envFrom: [{configMapRef: {name: proxy}}],
		env: [{name: no_proxy, value: "$(NO_PROXY),a"}, {name: NO_PROXY, value: "$(no_proxy),b"}]}]`, []string{
		"agent {name:POD_NO_PROXY,valueFrom:{configMapKeyRef:{key:NO_PROXY,name:proxy,optional:true}}}," +
			"{name:POD_no_proxy,value:$(POD_NO_PROXY),a},{name:POD_NO_PROXY,value:$(POD_no_proxy),b}," +
			"{name:NO_PROXY,value:$(POD_NO_PROXY),$(POD_no_proxy),broker.system.svc}]",
	}},
	"more parts in one value than the agent takes": {`containers: [{name: main,
		env: [{name: NO_PROXY, value: "$(A)$(B)$(C)$(D)$(E)$(F)$(G)$(H)$(I)"}]}]`, []string{"warnings at most 8 parts"}},
	"an escaped reference in a proxy's password": {`containers: [{name: main, envFrom: [{secretRef: {name: keys}}],
		env: [{name: HTTPS_PROXY, value: "http://me:$$(KEY)@proxy:3128"}]}]`, []string{"agent !key:KEY"}},
	"proxy variables that are made from a source in two steps": {`containers: [{name: main, envFrom: [{configMapRef: {name: proxy}}],
		env: [{name: HTTP_PROXY, value: "http://$(HOST):3128"}, {name: HTTPS_PROXY, value: $(HTTP_PROXY)},
		{name: NO_PROXY, value: $(RANGES)}, {name: OTHER, value: $(KEY)}]}]`, []string{
		"agent key:HOST,", "agent key:RANGES,", "agent !KEY",
	}},
	"two proxies": {`containers: [{name: a, env: [{name: HTTPS_PROXY, value: "one:3128"}]},
		{name: b, env: [{name: HTTPS_PROXY, value: "two:3128"}]}]`, []string{
		"a value:one:3128", "b value:http://127.0.0.1:9911", "agent value:one:3128", "agent !answer-for-proxy",
	}},
	"the host's network": {`hostNetwork: true, securityContext: {runAsNonRoot: true}, containers: [{name: main}]`, []string{
		"pod !sysctls", "pod dnsPolicy:ClusterFirstWithHostNet", "agent !ports", "agent !metrics-listen", "agent --listen=127.0.0.1:0",
		"agent add:[NET_BIND_SERVICE]", "agent runAsNonRoot:false,runAsUser:0", "agent command:[credbroker-agent,ready,/state/ready]",
	}},
	"the node's resolver":    {`dnsPolicy: Default, containers: [{name: main}]`, []string{"pod dnsPolicy:ClusterFirst,"}},
	"a resolver of its own":  {`dnsPolicy: None, containers: [{name: main}]`, []string{"pod dnsPolicy:None", "warnings dnsPolicy"}},
	"resources for the pod":  {`resources: {}, containers: [{name: main}]`, []string{"agent !resources", "agent --memory-limit"}},
	"a sysctl with slashes":  {`securityContext: {sysctls: [{name: net/ipv4/ip_unprivileged_port_start, value: "500"}]}, containers: [{name: main}]`, []string{"pod sysctls:[{name:net/ipv4/ip_unprivileged_port_start,value:0}]"}},
	"shared with root":       {`shareProcessNamespace: true, containers: [{name: main}]`, []string{"pod shareProcessNamespace:false", "warnings switched off"}},
	"shared with other user": {`shareProcessNamespace: true, securityContext: {runAsUser: 64911}, containers: [{name: main}]`, []string{"pod shareProcessNamespace:true", "agent runAsUser:64912"}},
	"Windows":                {`os: {name: windows}, containers: [{name: main}]`, []string{"pod !credbroker", "warnings Windows"}},
	"a Windows node":         {`nodeSelector: {kubernetes.io/os: windows}, containers: [{name: main}]`, []string{"pod !credbroker"}},
	"a preset's agent":       {`initContainers: [{name: credbroker-agent}], containers: [{name: main}]`, []string{"main {name:main}", "warnings preset"}},
}

func TestPod(t *testing.T) {
	injector := newInjector(t)
	for name, test := range podCases {
		t.Run(name, func(t *testing.T) {
			pod := podWith(t, test.spec)
			if inject.HasAgent(pod) {
				t.Error("the pod has an agent before it got one")
			}
			outcome, err := injector.Pod(pod)
			must(t, err)
			got := parts(t, pod)
			got["warnings"] = strings.Join(outcome.Warnings, "\n")
			for _, want := range test.want {
				part, text, _ := strings.Cut(want, " ")
				text, lacks := strings.CutPrefix(text, "!")
				if got[part] == "" || strings.Contains(got[part], text) == lacks {
					t.Errorf("want %s, got %s", want, got[part])
				}
			}
			again, err := injector.Pod(pod)
			must(t, err)
			if again.Changed || parts(t, pod)["pod"] != got["pod"] || inject.HasAgent(pod) != outcome.Changed {
				t.Errorf("a second run has changed the pod, or HasAgent is wrong: %+v", again)
			}
		})
	}
}

func TestBrokerOutsideTheCluster(t *testing.T) {
	injector := newInjector(t)
	injector.Broker = "broker.example:8443"
	pod := podWith(t, `hostNetwork: true, containers: [{name: main, env: [{name: HTTPS_PROXY, value: proxy}]}]`)
	_, err := injector.Pod(pod)
	must(t, err)
	if got := parts(t, pod)["pod"]; strings.Contains(got, "dnsPolicy") || strings.Contains(got, "NO_PROXY") {
		t.Errorf("the pod's resolver and proxy must lead to the broker: %s", got)
	}
}

func TestPodThatIsRefused(t *testing.T) {
	var flags []string
	for i := range 40 {
		flags = append(flags, fmt.Sprint("-ca-bundle=/", i))
	}
	for spec, want := range map[string]string{
		`containers: []`:                                                       "no containers",
		`containers: [{name: main}, null]`:                                     "containers must be a list of objects",
		`containers: [{name: main, env: {A: b}}]`:                              "env must be a list of objects",
		`containers: [{name: main}], securityContext: [a]`:                     "securityContext must be an object",
		`containers: [{name: main}], volumes: [{name: credbroker-identity}]`:   "a volume named credbroker-identity",
		`containers: [` + strings.Repeat("{name: a},", 65) + `]`:               "limit of 64 containers",
		`containers: [{name: main, args: [` + strings.Join(flags, ",") + `]}]`: "limit of 32 files",
	} {
		if _, err := newInjector(t).Pod(podWith(t, spec)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

func TestMatch(t *testing.T) {
	targets, err := inject.BuiltIn("kubermatic")
	must(t, err)
	const gcp = "app: gcp-compute-persistent-disk-csi-driver"
	for pod, want := range map[string]string{
		`{metadata: {labels: {app: machine-controller, more: a}}}`:                              "kubermatic-machine-controller",
		`{metadata: {labels: {app: machine-controller, app.kubernetes.io/name: credbroker}}}`:   "",
		`{metadata: {labels: {app: [machine-controller]}}}`:                                     "",
		`{metadata: {labels: {app: openstack-cinder-csi, component: nodeplugin}}}`:              "",
		`{metadata: {labels: {` + gcp + `}}, spec: {serviceAccount: csi-gce-pd-controller-sa}}`: "kubermatic-gcp-csi",
		`{metadata: {labels: {` + gcp + `}}, spec: {serviceAccountName: csi-gce-pd-node-sa}}`:   "",
		`{}`: "",
	} {
		got := ""
		if target := targets.Match(decode(t, pod)); target != nil {
			got = target.Name
		}
		if got != want {
			t.Errorf("%s is the target %q, want %q", pod, got, want)
		}
	}
}

func TestTargetsThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`[a]`: "must map names to targets",
		`a: {runsIn: platform, podLabel: {a: b}}`:                             `unknown field "a.podLabel"`,
		`a: {runsIn: platform}`:                                               "needs podLabels",
		`a: {runsIn: seed, podLabels: {a: b}}`:                                "runsIn must be",
		`A: {runsIn: platform, podLabels: {a: b}}`:                            "small letters",
		`a: {runsIn: platform, podLabels: {a: "*"}}`:                          "not one that Kubernetes allows",
		`a: {runsIn: platform, podLabels: {a: b}, caFlags: [-ca]}`:            "no leading dash",
		`a: {runsIn: platform, podLabels: {a: b}, matchServiceAccount: true}`: "needs a serviceAccount",
	} {
		if _, err := (inject.Targets{}).With([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestBuiltInTargets(t *testing.T) {
	profiles := []string{"machine-controller", "cloud-controller", "csi", "platform"}
	for _, platform := range inject.Platforms {
		own, err := os.ReadFile("targets/" + platform + ".yaml")
		must(t, err)
		charts, err := os.ReadFile("../../../deploy/helm/credbroker/targets/" + platform + ".yaml")
		must(t, err)
		if string(own) != string(charts) {
			t.Errorf("the chart's targets/%s.yaml differs; copy this package's there", platform)
		}
		targets, err := inject.BuiltIn(platform)
		must(t, err)
		for _, target := range targets {
			if !strings.HasPrefix(target.Name, platform+"-") || target.ServiceAccount == "" || !slices.Contains(profiles, target.Profile) {
				t.Errorf("%s needs its platform's name, a service account and a profile", target.Name)
			}
		}
	}
}
