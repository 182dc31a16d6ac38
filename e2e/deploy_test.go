//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const deployPostgres = "replicas=3,database.type=postgres,database.postgres.secretName=database"

func deployPath(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "deploy", name))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func deployRead(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(deployPath(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// deployHelm returns the command line of helm on the chart.
func deployHelm(t *testing.T, command string, values ...string) []string {
	t.Helper()
	words := append(strings.Fields("helm "+command), deployPath(t, "helm/credbroker"), "-n", "credbroker")
	for _, value := range values {
		words = append(words, "--set", value)
	}
	return words
}

// A deployCluster is shared by subtests, so its methods take the test to fail.
type deployCluster struct{ *kubetest.Cluster }

func (c deployCluster) run(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	out, err := c.Try(stdin, args...)
	if err != nil {
		t.Fatalf("kubectl %q: %v\n%s", args, err, out)
	}
	return out
}

func (c deployCluster) install(t *testing.T, values ...string) {
	t.Helper()
	newWorld(t).run(append(deployHelm(t, "upgrade --install --reset-values credbroker", values...), "--kubeconfig", c.Admin)...)
}

func (c deployCluster) namespace(t *testing.T, name, labels string, accounts ...string) {
	t.Helper()
	manifests := []string{fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: %s, labels: {%s}}", name, labels)}
	for _, account := range accounts {
		manifests = append(manifests, fmt.Sprintf("apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s, namespace: %s}", account, name))
	}
	c.run(t, strings.Join(manifests, "\n---\n"), "create", "-f", "-")
}

func TestDeployToACluster(t *testing.T) {
	c := deployCluster{kubetest.Start(t)}
	c.namespace(t, "credbroker", "pod-security.kubernetes.io/enforce: restricted")
	t.Run("chart", func(t *testing.T) { deployChart(t, c) })
	t.Run("injection", func(t *testing.T) { admissionInjection(t, c) })
	t.Run("placement", func(t *testing.T) { admissionPlacement(t, c) })
	t.Run("webhook", func(t *testing.T) { admissionWebhook(t, c) }) // It replaces the chart's Service, so it comes last.
}

func deployChart(t *testing.T, c deployCluster) {
	install := func(values ...string) (pod string) {
		t.Helper()
		c.install(t, values...)
		spec := c.run(t, "", "-n", "credbroker", "get", "deployment", "credbroker", "-o", "jsonpath={.spec.template.spec}")
		pod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "credbroker-", "namespace": "credbroker"}, "spec": ` + spec + "}"
		c.run(t, pod, "create", "--warnings-as-errors", "-f", "-")
		return pod
	}
	may := func(want string, questions ...string) {
		t.Helper()
		for _, question := range questions {
			out, _ := c.Try("", append([]string{"auth", "can-i", "--as=system:serviceaccount:credbroker:credbroker"}, strings.Fields(question)...)...)
			if !strings.HasPrefix(out, want) {
				t.Errorf("may the broker %s? Want %s, got %s", question, want, out)
			}
		}
	}
	c.namespace(t, "tenant", "")

	pod := install("tenantNamespaces={tenant}")
	Contains(t, pod, `"claimName":"credbroker"`, "--data-dir=", "--placeholder-key-file=", `"secretName":"credbroker-placeholder-key"`)
	placeholderKey := func() string {
		return c.run(t, "", "-n", "credbroker", "get", "secret", "credbroker-placeholder-key", "-o", "go-template={{base64decode .data.keys}}")
	}
	firstKey := placeholderKey()
	out, _ := c.Try(strings.Replace(pod, `"allowPrivilegeEscalation":false`, `"allowPrivilegeEscalation":true`, 1), "create", "-f", "-")
	Contains(t, out, `violates PodSecurity "restricted`) // So the profile was in force.
	may("yes", "watch secrets -n tenant", "get pods -n tenant", "create tokenreviews -A")
	may("no", "delete secrets -n tenant", "update secrets -n tenant", "list secrets -n credbroker", "list secrets -n default", "get nodes -A", "get pods -A")

	install("rbac.readPods=true")
	may("yes", "get pods -A")
	may("no", "list secrets -n default")

	pod = install(deployPostgres, "rbac.readNodes=true,rbac.allNamespaces=true,networkPolicy.allowEKSPodIdentity=true",
		"envFrom[0].secretRef.name=roots,env[0].name=HTTPS_PROXY,env[0].value=http://proxy.example,extraArgs={--caller-rate=500}",
		"nodeSelector.pool=platform,podLabels.team=platform,networkPolicy.metricsFrom[0].podSelector.matchLabels.app=prometheus")
	Contains(t, pod, `{"name":"CREDBROKER_DATABASE_URL","valueFrom":{"secretKeyRef":{"key":"url","name":"database"}}}`, `"roots"`, "--caller-rate=500")
	if strings.Contains(pod, "--data") {
		t.Errorf("with PostgreSQL, no argument may name a database: %s", pod)
	}
	if len(firstKey) != 64 || placeholderKey() != firstKey {
		t.Error("the chart must make a placeholder key, and keep it through an upgrade")
	}
	may("yes", "list secrets -A", "get nodes -A")
	may("no", "delete secrets -A")
	Contains(t, c.run(t, "", "-n", "credbroker", "get", "poddisruptionbudget,networkpolicy", "-o", "yaml"),
		"maxUnavailable: 1", "- 169.254.0.0/16", "- fd00:ec2::/32", "cidr: 169.254.170.23/32")
}

func TestDeployChartValues(t *testing.T) {
	w := newWorld(t)
	const everything = deployPostgres + ",injection.enabled=true,placementPolicy.enabled=true,serviceMonitor.enabled=true," +
		"tls.certManager.enabled=true,tls.certManager.issuerRef.name=platform-ca"
	w.run(deployHelm(t, "lint --strict")...)
	w.run(deployHelm(t, "lint --strict", everything)...)
	Contains(t, w.run(deployHelm(t, "template credbroker", everything)...), "kind: ServiceMonitor", `dnsNames: ["credbroker.credbroker.svc"]`)

	Contains(t, w.run(deployHelm(t, "template credbroker", "bootEndpoint.url=https://boot.test,bootEndpoint.tlsSecretName=public")...),
		"--bootstrap-url=https://boot.test", `secretName: "public"`, "externalTrafficPolicy: Local", "ports: [{port: 8444}]")

	out := w.run(deployHelm(t, "template credbroker", "injection.enabled=true,injection.targets.gardener=null,podSecurityContext=null")...)
	if strings.Contains(out, "gardener") || strings.Contains(out, "fsGroup") {
		t.Errorf("null must remove a default:\n%s", out)
	}
	out = w.run(deployHelm(t, "template credbroker", "placeholderKey.secretName=own-key")...)
	if strings.Contains(out, "kind: Secret") || !strings.Contains(out, `secretName: "own-key"`) {
		t.Errorf("a placeholder key of the user's own must replace the chart's:\n%s", out)
	}
	for values, refusal := range map[string]string{
		"replicas=2":                   "several replicas cannot share SQLite",
		"database.type=postgres":       "needs database.postgres.secretName",
		"tls.certManager.enabled=true": "needs tls.certManager.issuerRef.name",
		"extraArgs={--database-url=a}": "put the database's URL in the Secret",
		"secretTypes=off":              "secretTypes",
		"tenantNamespace=acme":         "tenantNamespace",
	} {
		Contains(t, w.fails(deployHelm(t, "template credbroker", values)...), refusal)
	}
}

func TestDeploySystemdUnits(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"credbroker.service", "credbroker-machine-controller@.service"} {
		// verify wants the program to exist, and only warns of a misspelt setting.
		text := strings.ReplaceAll(deployRead(t, "systemd/"+name), "/usr/local/bin", deployPath(t, "../bin"))
		unit := w.Write(strings.Replace(name, "@", "@acme", 1), text)
		if out, err := w.command("systemd-analyze", "verify", unit).CombinedOutput(); err != nil || strings.Contains(string(out), "credbroker") {
			t.Errorf("%s: %v\n%s", name, err, out)
		}
		w.run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)

		// The program knows the unit's flags.
		line := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(strings.ReplaceAll(text, "\\\n", ""))[1]
		line, _, _ = strings.Cut(line, " -- ")
		w.run(append(strings.Fields(line), "--help")...)
	}
}

func TestDeployMonitoring(t *testing.T) {
	w := newWorld(t)
	w.run("promtool", "check", "rules", deployPath(t, "monitoring/alerts.yaml"))
	w.run("promtool", "test", "rules", deployPath(t, "monitoring/alerts_test.yaml"))

	var alerts struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	w.Must(yaml.Unmarshal([]byte(deployRead(t, "monitoring/alerts.yaml")), &alerts))
	w.Must(json.Unmarshal([]byte(deployRead(t, "monitoring/dashboard.json")), &dashboard))
	var queries []string
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr)
			if !strings.Contains(deployRead(t, "monitoring/alerts_test.yaml"), "alertname: "+rule.Alert+"\n") {
				t.Errorf("no case makes %s fire", rule.Alert)
			}
		}
	}
	asRules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
			asRules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", len(queries), strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	w.run("promtool", "check", "rules", w.Write("dashboard.yaml", asRules))

	metrics := deployMetrics(w) + "\nup 1" // Prometheus adds that one.
	notMetrics := regexp.MustCompile(`\{.*?\}|\[.*?\]|\bby \(.*?\)|\w+ ?\(|\b(sum|and|or|unless|bool|offset|\d[\w.]*)\b`)
	for _, query := range queries {
		names := regexp.MustCompile(`\w+`).FindAllString(notMetrics.ReplaceAllString(query, " "), -1)
		if len(names) == 0 {
			t.Errorf("found no metric in %s", query)
		}
		for _, name := range names {
			if !strings.Contains(metrics, "\n"+name+" ") && !strings.Contains(metrics, "\n"+name+"{") {
				t.Errorf("no program exports %s, of the query %s", name, query)
			}
		}
	}
}

// deployMetrics returns what a broker and an agent export after some work, once promtool has checked it.
func deployMetrics(w *world) (metrics string) {
	get := func(url string) string {
		response, err := http.Get(url)
		w.Must(err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		w.Must(err)
		return string(body)
	}
	brokerAddr := w.freeAddr()
	addr := w.await(w.start("credbroker", "dev", "--dir", "dev", "--metrics-listen", brokerAddr), `CREDBROKER_ADDR=(\S+)\n`)
	w.env = append(w.env, "CREDBROKER_ADDR="+addr, "CREDBROKER_CA_FILE=dev/ca.crt", "CREDBROKER_TOKEN_FILE=dev/token")
	w.run("credctl", "get", "acme-aws", "--endpoint", "https://ec2.eu-central-1.amazonaws.com")
	agentAddr := w.await(w.start("credbroker-agent", "--listen", "127.0.0.1:0", "--placeholder-file", "placeholder"), `msg=serving .*addr=(\S+)`)
	get("http://" + agentAddr + "/credentials")
	for _, addr := range []string{brokerAddr, agentAddr} {
		text := get("http://" + addr + "/metrics")
		check := w.command("promtool", "check", "metrics")
		check.Stdin = strings.NewReader(text)
		if out, err := check.CombinedOutput(); err != nil {
			w.t.Errorf("promtool check metrics: %v\n%s", err, out)
		}
		metrics += text
	}
	return metrics
}
