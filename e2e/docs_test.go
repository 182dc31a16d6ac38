//go:build e2e

package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

// A terminal runs blocks of commands in one directory, and keeps what they export.
type terminal struct {
	w   *world
	dir string
	env []string
}

// newTerminal has an empty directory, and neither our programs nor Go on its PATH.
func (w *world) newTerminal() *terminal {
	return &terminal{w, w.t.TempDir(), []string{"PATH=" + os.Getenv("E2E_PEERS") + ":/usr/bin:/bin", "HOME=" + w.Dir}}
}

// command stops at the first line that fails. 'sh -e' alone would pass over the left side of &&.
func (term *terminal) command(script string) *exec.Cmd {
	var strict strings.Builder
	for line := range strings.Lines(script) {
		strict.WriteString(line)
		goesOn := strings.HasSuffix(line, "\\\n") || strings.HasSuffix(line, "|\n")
		if strings.HasSuffix(line, "\n") && !goesOn {
			strict.WriteString("[ $? = 0 ] || exit 1\n")
		}
	}
	cmd := term.w.command("sh", "-ec", strict.String())
	cmd.Dir, cmd.Env = term.dir, term.env
	return cmd
}

// run returns all output.
func (term *terminal) run(script string) string {
	w := term.w
	w.t.Helper()
	out, err := term.command(strings.TrimSpace(script) + "\nenv -0 >'" + w.Path("exported") + "'").CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	exported, err := os.ReadFile(w.Path("exported"))
	w.Must(err)
	term.env = strings.Split(strings.TrimSuffix(string(exported), "\x00"), "\x00")
	return string(out)
}

// followGuide does all that comes after installing, against a real API server and a
// stand-in for STS. It leaves the broker running, and the clients' variables set.
func (term *terminal) followGuide(guide *page) {
	w, t := term.w, term.w.t
	cluster := kubetest.Start(t)
	cluster.Apply(tenantAccount)
	cluster.Apply(strings.NewReplacer("cluster-acme", "ops", "machine-controller", "on-call").Replace(tenantAccount))
	term.env = append(term.env, "KUBECONFIG="+cluster.Admin)
	sts, root := httptest.NewServer(w.STS), Root("acme")
	t.Cleanup(sts.Close)
	w.STS.AddKey(root)
	w.STS.AddRole(Role("machines"), fakests.Role{})

	Contains(t, term.run(guide.take(t, "mkdir config")), `"issuer":"https://kubernetes.default.svc"`)
	documents := guide.take(t, "kind: Credential", "  aws:\n", "  aws:\n    stsEndpoint: "+sts.URL+"\n")
	Contains(t, guide.prose, "`config/acme.yaml`")
	w.Must(os.WriteFile(filepath.Join(term.dir, "config/acme.yaml"), []byte(documents), 0o600))
	template := guide.take(t, "kind: CredentialTemplate", "    aws:\n", "    aws:\n      stsEndpoint: "+sts.URL+"\n")
	Contains(t, guide.prose, "`config/fleet.yaml`")
	w.Must(os.WriteFile(filepath.Join(term.dir, "config/fleet.yaml"), []byte(template), 0o600))
	Contains(t, term.run(guide.take(t, "credctl validate")),
		"valid: 1 Issuer, 1 Credential, 1 Operator, 1 CredentialTemplate, 0 warnings", "acme-aws")
	term.run(guide.take(t, "openssl req"))
	term.run(guide.take(t, "kubectl create namespace"))

	addr, probes := w.freeAddr(), w.freeAddr()
	serve := term.command("exec " + guide.take(t, "credbroker serve", "127.0.0.1:8443", addr, "127.0.0.1:9090", probes))
	serve.Env = slices.Concat(serve.Env, []string{"MACHINE_ACME_ACCESS_KEY_ID=" + root.ID, "MACHINE_ACME_SECRET_ACCESS_KEY=" + root.Secret})
	broker := w.launch(serve)
	t.Cleanup(func() { w.Must(broker.stop(syscall.SIGTERM)) })
	w.await(broker, "msg=serving")
	w.eventually("a ready broker", func() bool { return w.status("http://"+probes+"/readyz") == http.StatusOK })

	_, port, _ := net.SplitHostPort(addr)
	term.checkIssued(term.run(guide.take(t, "credctl get", "localhost:8443", "localhost:"+port)))

	fields := term.run(guide.take(t, "credctl placeholder"))
	Contains(t, fields, "ACCESS_KEY_ID", "CRBK", "SECRET_ACCESS_KEY")
	if strings.Contains(fields, root.ID) || strings.Contains(fields, root.Secret) {
		t.Errorf("the placeholder has a part of the root:\n%s", fields)
	}

	cluster.Apply(strings.ReplaceAll(tenantAccount, "cluster-acme", "cluster-globex"))
	term.addSecondTenant(guide)
}

// addSecondTenant gives the running broker nothing but the guide's one Secret.
func (term *terminal) addSecondTenant(guide *page) {
	w, t, root := term.w, term.w.t, Root("globex")
	w.STS.AddKey(root)
	w.STS.AddRole(Role("machines-cluster-globex"), fakests.Role{})
	Contains(t, guide.prose, "`globex.env`", "`accessKeyId=...`", "`secretAccessKey=...`")
	key := "accessKeyId=" + root.ID + "\nsecretAccessKey=" + root.Secret + "\n"
	w.Must(os.WriteFile(filepath.Join(term.dir, "globex.env"), []byte(key), 0o600))

	isKnown := func() bool {
		return term.command("credctl show cluster-globex --token-file operator-token").Run() == nil
	}
	if isKnown() {
		t.Fatal("the broker has the second tenant before its Secret")
	}
	term.run(guide.take(t, "kubectl create secret"))
	w.eventually("the second tenant's Credential", isKnown)
	out := term.run(guide.take(t, "credctl show"))
	term.checkIssued(out)
	Contains(t, out, "subject: system:serviceaccount:cluster-globex:machine-controller")
	if strings.Contains(out, root.Secret) {
		t.Errorf("the output has the second tenant's root:\n%s", out)
	}
	refusal, _ := term.command("credctl get cluster-globex --endpoint " + Endpoint).CombinedOutput() // As acme.
	Contains(t, string(refusal), "NOT_ALLOWED")
}

// checkIssued wants the session that the broker released last in a command's output, and no root.
func (term *terminal) checkIssued(out string) {
	t := term.w.t
	t.Helper()
	var released string
	for _, line := range ParseAudit(t, term.run("cat audit.log")) {
		if line.AccessKeyID != "" {
			released = line.AccessKeyID
		}
	}
	if released == "" || !strings.Contains(out, released) || strings.Contains(out, Root("acme").Secret) {
		t.Errorf("want the session %q and no root in:\n%s", released, out)
	}
}

// standInController asks for a session as machine-controller does.
const standInController = `#!/bin/sh
exec curl -q -sS --fail-with-body --aws-sigv4 aws:amz:eu-central-1:sts --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
	-d Action=AssumeRole -d Version=2011-06-15 -d RoleSessionName=controller --data-urlencode "RoleArn=$AWS_ASSUME_ROLE_ARN" "$AWS_ENDPOINT_URL_STS/"
`

// runAgent runs a preset, and then the guide's agent, against its broker.
func (term *terminal) runAgent(guide *page) {
	w := term.w
	w.run("chmod", "a+rx", w.Write("controller/machine-controller", standInController), "controller", ".", "..")
	term.run(`export PATH="$PATH:` + w.Path("controller") + `"`)
	user := "--user nobody"
	if os.Getuid() != 0 { // Only root can change users.
		user = ""
	}
	term.checkIssued(term.run("credbroker-agent --preset machine-controller " + user + " -- machine-controller"))

	intercepting := guide.take(w.t, "credbroker-agent", "/run/intercept", "intercept", "/var/lib/credbroker-agent", "agent-state",
		"-- machine-controller", "-- cat /etc/hosts")
	if os.Getuid() != 0 {
		Contains(w.t, term.run("! "+intercepting), "needs root on Linux")
		return
	}
	Contains(w.t, term.run(intercepting), "ec2.eu-central-1.amazonaws.com")
}
