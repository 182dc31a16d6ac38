//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const (
	bootSecret = `{"aadClientSecret": "secret-marker"}`
	azureFile  = "/etc/kubernetes/azure.json=cluster-acme/azure-json/worker"
	kubeadm    = "## template: jinja\n#cloud-config\nwrite_files:\n- {path: /run/own, content: '{{ v1.region }}'}\nruncmd: [join data-marker]\n"
)

var encodedSecret = base64.StdEncoding.EncodeToString([]byte(bootSecret))

func newBootWorld(t *testing.T) *world {
	w := newWorld(t)
	w.Mount("secrets/cluster-acme/azure-json", map[string]string{"worker": bootSecret})
	w.env = append(w.env, w.as(Subject("acme")), "REQUESTS_CA_BUNDLE="+w.Path("ca.crt"))
	return w
}

// stage returns the stub's file.
func (w *world) stage(data string, flags ...string) string {
	w.t.Helper()
	stub := w.run(append([]string{"credctl", "bootstrap", "stage", "--machine", "worker/1", "-f", w.Write("data", data), "--file", azureFile}, flags...)...)
	if strings.Contains(stub, "marker") || strings.Contains(stub, encodedSecret) {
		w.t.Errorf("the stub has the data: %s", stub)
	}
	return w.Write("stub", stub)
}

// debiansIgnition reads specs 3.0 to 3.3.
const debiansIgnition = "ignition"

// ignition runs a build's fetch stage, and returns the config that the other stages would get.
func (w *world) ignition(program, stub string) (string, error) {
	dir := w.t.TempDir()
	out, err := w.try("IGNITION_CONFIG_FILE="+stub, "IGNITION_SYSTEM_CONFIG_DIR="+dir, program, "-platform", "file", "-stage", "fetch", "-fetch-timeout", "10s",
		"-root", dir, "-config-cache", dir+"/cache", "-state-file", dir+"/state", "-neednet", dir+"/net", "-log-to-stdout")
	if err != nil {
		return out, err
	}
	config, err := os.ReadFile(dir + "/cache")
	return string(config), err
}

// cloudInit runs statements that use cloud-init's modules. Its own command would probe metadata addresses.
func (w *world) cloudInit(statements string, args ...string) string {
	w.t.Helper()
	wrapper, err := os.ReadFile(filepath.Join(os.Getenv("E2E_PEERS"), "cloud-init"))
	w.Must(err)
	python := regexp.MustCompile(`"[^"]*/cloud-init" `).ReplaceAllString(string(wrapper), "")
	return w.run(append([]string{"sh", "-c", python, "python", "-c", statements}, args...)...)
}

// includeAndMerge has cloud-init follow a stub, render its templates and merge its parts.
const includeAndMerge = `import os, sys
from cloudinit import handlers, helpers, user_data
from cloudinit.handlers import cloud_config, jinja_template
paths = helpers.Paths({"cloud_dir": sys.argv[2], "run_dir": sys.argv[2]}, ds=type("Source", (), {"get_instance_id": lambda _: "i"})())
known, merge = helpers.ContentHandlers(), cloud_config.CloudConfigPartHandler(paths)
known.register(merge)
known.register(jinja_template.JinjaTemplatePartHandler(paths, sub_handlers=[merge]))
state = {"handlers": known, "data": None, "frequency": "always", "handlerdir": sys.argv[2], "handlercount": 0, "excluded": []}
handlers.walk(user_data.UserDataProcessor(paths).process(open(sys.argv[1]).read()), handlers.walker_callback, state)
handlers.call_end(merge, None, "always")
print(open(merge.cloud_fn).read())`

func (w *world) followInclude(stub string) string {
	w.t.Helper()
	dir := "cloud-" + rand.Text()
	for _, name := range []string{"instance-data.json", "instance-data-sensitive.json"} {
		w.Write(dir+"/"+name, `{"v1": {"region": "rendered"}}`)
	}
	merged := w.cloudInit(includeAndMerge, stub, w.Path(dir))
	Contains(w.t, w.run("cloud-init", "schema", "--config-file", w.Write("merged.yaml", merged)), "Valid cloud-config")
	return merged
}

// writeBoothook has cloud-init make a script of a stub, and prints its path.
const writeBoothook = `import sys; from cloudinit.handlers import boot_hook, type_from_starts_with as kind
text = open(sys.argv[1]).read(); assert kind(text) == "text/cloud-boothook"
print(boot_hook.BootHookPartHandler(type("Paths", (), {"get_ipath": lambda *_: sys.argv[2]})(), None)._write_part(text, "hook"), end="")`

// noMarker looks in what brokers write.
func (w *world) noMarker(brokers ...*process) {
	w.t.Helper()
	text := w.auditLog()
	for _, p := range brokers {
		text += p.out.String()
	}
	files, err := filepath.Glob(w.Path(".local/state/credbroker/*"))
	if err != nil || len(files) == 0 {
		w.t.Fatal("there is no database", err)
	}
	for _, file := range files {
		content, err := os.ReadFile(file)
		w.Must(err)
		text += string(content)
	}
	if strings.Contains(text, "marker") || strings.Contains(text, encodedSecret) {
		w.t.Error("the data is in a log or in the database")
	}
}

func TestMachinesFetchFromAnotherReplica(t *testing.T) {
	w := newBootWorld(t)
	w.Configure(Bootstrap("acme") + "  retryWindow: 1s\n")
	addr := w.freeAddr()
	serving, _ := w.serve("--log-level", "debug", "--bootstrap-listen", addr, "--bootstrap-url", "https://"+addr)
	staging, _ := w.serve("--log-level", "debug", "--bootstrap-listen", "127.0.0.1:0", "--bootstrap-url", "https://"+addr)

	for _, version := range []string{"3.0.0", "3.1.0", "3.2.0", "3.3.0"} {
		config, err := w.ignition(debiansIgnition, w.stage(`{"ignition": {"version": "`+version+`"}, "passwd": {"users": [{"name": "data-marker"}]}}`))
		if err != nil {
			t.Fatal(err, config)
		}
		Contains(t, config, `"path":"/etc/kubernetes/azure.json"`, "data:;base64,"+encodedSecret, "data-marker")
	}
	time.Sleep(time.Second)
	if out, err := w.ignition(debiansIgnition, w.Path("stub")); err == nil || !strings.Contains(w.auditLog(), "TICKET_REPLAYED") {
		t.Errorf("a replay: %v\n%s", err, out)
	}

	multipart := "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\nContent-Type: text/jinja2\n\n" + kubeadm + "--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n--b--\n"
	for _, data := range []string{kubeadm, multipart, strings.NewReplacer("## template: jinja\n", "", "{{ v1.region }}", "rendered").Replace(kubeadm)} {
		Contains(t, w.followInclude(w.stage(data, "--file", "/{{ x }}=cluster-acme/azure-json/worker,owner=core:core,mode=0640")),
			"path: /run/own", "content: rendered", "join data-marker", "path: /etc/kubernetes/azure.json", "content: "+encodedSecret, "path: /{{ x }}", "owner: core:core")
	}
	w.noMarker(serving, staging)
}

func TestBootDataAtAWS(t *testing.T) {
	w := newBootWorld(t)
	m := w.startMoto("acme")
	w.env = append(w.env, "AWS_ACCESS_KEY_ID=instance", "AWS_SECRET_ACCESS_KEY=instance") // These stand for the instance's role.
	w.run(m.cli("s3", "mb", "s3://boot-data")...)
	m.iam("PutRolePolicy", "RoleName", "acme", "PolicyName", "own", "PolicyDocument", allow("*"))
	place := fmt.Sprintf("credential: acme, region: eu-central-1, prefix: /clusters/, endpoint: %q", m.url)
	byRole := Bootstrap("acme", "{name: acme}", "{name: by-role}") + "  tenant: acme\n  storage: [ClusterObjectStore]\n  s3: {" + place + ", bucket: boot-data, instanceProfile: true}\n"
	w.Configure(strings.Replace(m.credential("acme"), Endpoint, Endpoint+", "+m.url, 1) + byRole + Bootstrap("acme") +
		"  storage: [ClusterObjectStore, SSMParameterStore]\n  s3: {" + place + ", bucket: boot-data}\n  ssm: {" + place + "}\n")
	broker, _ := w.serve("--log-level", "debug")
	w.env = append(w.env, "CREDBROKER_BOOTSTRAP=acme")
	left := func() string {
		return w.run(m.cli("s3", "ls", "--recursive", "s3://boot-data")...) + w.run(m.cli("ssm", "describe-parameters", "--output", "text", "--query", "Parameters[].[Type,Name]")...)
	}

	config, err := w.ignition(debiansIgnition, w.stage(`{"ignition": {"version": "3.3.0"}}`))
	w.Must(err)
	Contains(t, config, encodedSecret)
	Contains(t, w.followInclude(w.stage(kubeadm)), encodedSecret)

	large := kubeadm
	for range 2500 { // That is over ten chunks.
		large += "# " + rand.Text() + "\n"
	}
	for _, flags := range [][]string{{"--storage", "SSMParameterStore"}, {"--bootstrap", "by-role"}} {
		root := t.TempDir()
		script := w.cloudInit(writeBoothook, w.stage(large, flags...), root)
		for range 2 { // At the next boot it finds nothing to do.
			w.run("CREDBROKER_ROOT="+root, "CREDBROKER_TRIES=1", script)
		}
		if got, err := os.ReadFile(root + "/etc/kubernetes/azure.json"); err != nil || string(got) != bootSecret {
			t.Errorf("%s: got %q, %v", flags, got, err)
		}
		Contains(t, w.cloudInit(`import sys; from cloudinit import util; print(util.read_conf_d(sys.argv[1], instance_data_file=sys.argv[2]))`,
			root+"/etc/cloud/cloud.cfg.d", w.Write("instance.json", `{"v1": {"region": "rendered"}}`)), "'content': 'rendered'", "join data-marker")
	}
	if text := left(); strings.Contains(text, "SecureString") || strings.Count(text, "clusters/acme/") != 3 {
		t.Errorf("after the stubs have run:\n%s", text)
	}
	w.stage(large, "--storage", "SSMParameterStore")
	Contains(t, left(), "SecureString\t/clusters/acme/", "/10\n")
	Contains(t, w.run("credctl", "bootstrap", "release", "--machine", "worker/1"), "Removed 5 stagings")
	if text := strings.TrimSpace(left()); text != "" {
		t.Errorf("after Release:\n%s", text)
	}

	m.checkSignatures() // From here on, moto takes no presigned URL.
	w.stage(kubeadm, "--storage", "SSMParameterStore")
	w.stage(kubeadm)
	Contains(t, w.run("credctl", "bootstrap", "release", "--machine", "worker/1"), "Removed 2 stagings")
	w.noMarker(broker)
}

func TestBootstrapInACluster(t *testing.T) {
	w := newBootWorld(t)
	cluster := kubetest.Start(t)
	cluster.Kubectl("", "create", "-f", deployPath(t, "helm/credbroker/crds"))
	cluster.Kubectl("", "wait", "--for=condition=established", "crd", "--all")
	secret := func(name, kind, data string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: default}, type: %s, stringData: %s}\n", name, kind, data)
	}
	file := fmt.Sprintf("{worker: %q}", bootSecret)
	cluster.Apply(secret("azure-json", "cluster.x-k8s.io/secret", file) + secret("opaque", "Opaque", file) + secret("named", "example.com/own", file) +
		secret("root", "credbroker.io/credential", file) + secret("worker", "cluster.x-k8s.io/secret", fmt.Sprintf("{format: cloud-config, value: %q}", kubeadm)) +
		Bootstrap("acme", "cluster-acme, name: azure-json}", "default, name: azure-json}, {namespace: default, name: opaque}, "+
			"{namespace: default, name: named, type: example.com/own}, {namespace: default, name: root, type: credbroker.io/credential}"))
	addr := w.freeAddr()
	w.serve("--secrets-dir=", "--kubeconfig", cluster.Admin, "--crd-namespace", "default", "--bootstrap-listen", addr, "--bootstrap-url", "https://"+addr)

	convert := func(name, from string) []string {
		return []string{
			"credctl", "bootstrap", "secret", "--machine", "a", "--name", "stub", "--file", "/a=default/" + from + "/worker",
			"-f", w.Write("secret.yaml", cluster.Kubectl("", "get", "secret", name, "-o", "yaml")),
		}
	}
	Contains(t, w.fails(convert("opaque", "azure-json")...), `the Secret has the type "Opaque"`)
	Contains(t, w.fails(convert("worker", "opaque")...), `secret:default/opaque has the type "Opaque"`)
	Contains(t, w.fails(convert("worker", "root")...), "Credential's root")
	w.run(convert("worker", "named")...)
	cluster.Apply(w.run(convert("worker", "azure-json")...))
	if all := cluster.Kubectl("", "get", "secret", "stub", "-o", "yaml"); strings.Contains(all, "marker") {
		t.Error(all)
	}
	stub := cluster.Kubectl("", "get", "secret", "stub", "-o", `go-template={{.data.value | base64decode}}`)
	reply, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: w.TLS()}}).Get(strings.Fields(stub)[1])
	w.Must(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	w.Must(err)
	Contains(t, reply.Status+string(body), "200 OK", "multipart/mixed")
}
