//go:build e2e

package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestAWSCLIAndGRPCurl(t *testing.T) {
	w := newWorld(t)
	m := w.startMoto("acme", "globex")
	m.checkSignatures()
	w.Configure(strings.Replace(m.credential("acme"), FromSecret("acme")[1], FromSecret("acme")[0], 1) +
		strings.Replace(m.credential("globex"), "id-of-globex", "wrong", 1))
	shared := slices.Clone(w.env)
	w.env = append(w.env, "MACHINE_ACME_ACCESS_KEY_ID="+m.root.AccessKeyID, "MACHINE_ACME_SECRET_ACCESS_KEY="+m.root.SecretAccessKey)
	broker, addr := w.serve()
	w.env = slices.Concat(shared, []string{"CREDBROKER_ADDR=" + addr, w.as(Subject("acme"))}) // Only the broker has the root.

	w.Write(".aws/config", `[default]
credential_process = credctl get env:MACHINE_ACME --endpoint `+Endpoint+` -o credential-process
[profile tricked]
credential_process = credctl get env:MACHINE_ACME --endpoint https://tenant.example -o credential-process
`)
	Contains(t, w.run(m.cli("ec2", "create-key-pair", "--key-name", "made-as-the-role")...), "made-as-the-role")
	Contains(t, w.run(m.cli("sts", "get-caller-identity")...), "assumed-role/acme/acme@cluster-acme.machine-controller-")
	Contains(t, w.fails(m.cli("ec2", "describe-instances", "--profile", "tricked")...), "ENDPOINT_NOT_PAIRED")
	Contains(t, w.fails(w.as(Operator), "credctl", "probe", "globex"), "UPSTREAM_REFUSED", "externalID")

	reply := w.run("TOKEN="+w.Issuer.Token(Subject("acme"), time.Hour), "grpcurl", "-cacert", "ca.crt",
		"-expand-headers", "-H", "authorization: Bearer ${TOKEN}",
		"-d", `{"ref": {"env_ref": {"name": "MACHINE_ACME"}}, "endpoint": "`+Endpoint+`"}`, addr, "credbroker.v1.CredentialService/Issue")
	first := ParseAudit(t, w.auditLog())[0]
	Contains(t, reply, `"accessKeyId": "`+first.AccessKeyID+`"`, `"sessionToken"`)

	w.Must(broker.stop(syscall.SIGTERM))
	if strings.Contains(reply+broker.out.String()+w.auditLog(), m.root.SecretAccessKey) {
		t.Error("the root has leaked")
	}
}

func TestHangupReopensTheAuditLog(t *testing.T) {
	w := newWorld(t)
	broker, _ := w.serve()
	w.Must(os.Rename(w.Path("audit.log"), w.Path("audit.log.1")))
	w.Must(broker.Process.Signal(syscall.SIGHUP))
	w.eventually("a line in the new file", func() bool {
		w.run(w.as("someone"), "credctl", "whoami")
		text, _ := os.ReadFile(w.Path("audit.log"))
		return strings.Contains(string(text), `"caller":"someone"`)
	})
}

func TestAuditToAFullDiskOrAClosedPipe(t *testing.T) {
	w := newWorld(t)
	w.serve("--audit-log", "/dev/full")
	Contains(t, w.fails(w.as("someone"), "credctl", "whoami"), "AUDIT_UNAVAILABLE")

	reader, writer, err := os.Pipe()
	w.Must(err)
	defer writer.Close()
	w.Must(reader.Close())
	cmd := w.brokerCommand("127.0.0.1:0", "--audit-log", "-")
	cmd.Stdout = writer
	addr := w.await(w.launch(cmd), `msg=serving .*addr=(\S+)`)
	Contains(t, w.fails(w.as("someone"), "credctl", "whoami", "--addr", addr), "AUDIT_UNAVAILABLE")
}
