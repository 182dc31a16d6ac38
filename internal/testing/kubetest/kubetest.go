// Package kubetest runs a real kube-apiserver and etcd on loopback, for tests.
// There is no kubelet and no controller manager.
package kubetest

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/testing/freeport"
)

// ServiceAddress is the address of the Service "kubernetes". The API server's certificate names it.
const ServiceAddress = "10.96.0.1"

// A Cluster lasts until the end of its test.
type Cluster struct {
	// URL is the API server's, and Admin the path of a kubeconfig that may do anything.
	URL, Admin string
	// AdminToken is the bearer token in Admin, and ServerCA what vouches for URL.
	AdminToken string
	ServerCA   []byte

	tb        testing.TB
	dir, etcd string
	flags     []string
	server    *exec.Cmd
}

// Start uses the programs in $E2E_PEERS. MutatingAdmissionPolicy is switched on.
// The flags are for the API server, and come before the usual ones.
func Start(tb testing.TB, flags ...string) *Cluster {
	tb.Helper()
	if os.Getenv("E2E_PEERS") == "" {
		tb.Fatal("run this test with 'make e2e', which installs kube-apiserver")
	}
	ca := throwaway.NewCA()
	c := &Cluster{tb: tb, dir: tb.TempDir(), flags: flags, AdminToken: rand.Text(), ServerCA: ca.PEM}
	c.URL, c.etcd = "https://"+freeport.Addr(tb), "http://"+freeport.Addr(tb)
	cert, key := ca.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1", ServiceAddress)
	signerCert, signerKey := ca.Issue(x509.ExtKeyUsageServerAuth)
	for name, content := range map[string][]byte{
		"ca.crt": ca.PEM, "tls.crt": cert, "tls.key": key, "signer.crt": signerCert, "signer.key": signerKey,
		"tokens.csv": []byte(c.AdminToken + ",admin,admin,system:masters\n"),
	} {
		c.must(os.WriteFile(filepath.Join(c.dir, name), content, 0o600))
	}
	c.Admin = c.Kubeconfig(c.AdminToken)

	peer := "http://" + freeport.Addr(tb)
	etcd := c.start("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls="+c.etcd, "--advertise-client-urls="+c.etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	tb.Cleanup(func() {
		c.Stop()
		_, _ = etcd.Process.Kill(), etcd.Wait()
	})
	c.Restart()
	return c
}

func (c *Cluster) must(err error) {
	c.tb.Helper()
	if err != nil {
		c.tb.Fatal(err)
	}
}

func (c *Cluster) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(os.Getenv("E2E_PEERS"), program), args...) //nolint:gosec // The test's own peer.
	cmd.Dir, cmd.Env = c.dir, []string{"HOME=" + c.dir}
	return cmd
}

func (c *Cluster) start(program string, args ...string) *exec.Cmd {
	log, err := os.Create(filepath.Join(c.dir, program+".log")) //nolint:gosec // The test's own directory.
	c.must(err)
	defer log.Close()
	cmd := c.command(program, args...)
	cmd.Stderr = log
	c.must(cmd.Start())
	return cmd
}

// Stop kills the API server. Its data stays.
func (c *Cluster) Stop() {
	if c.server != nil {
		_, _ = c.server.Process.Kill(), c.server.Wait()
		c.server = nil
	}
}

// Restart returns once the API server is ready.
func (c *Cluster) Restart() {
	c.tb.Helper()
	c.Stop()
	c.server = c.start("kube-apiserver", append(slices.Clone(c.flags),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--secure-port="+strings.TrimPrefix(c.URL, "https://127.0.0.1:"), "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key",
		"--etcd-servers="+c.etcd, "--token-auth-file=tokens.csv", "--authorization-mode=Node,RBAC", "--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=signer.crt", "--service-account-signing-key-file=signer.key",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")...)
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(250 * time.Millisecond) {
		if _, err := c.Try("", "get", "--raw", "/readyz"); err == nil {
			return
		} else if time.Now().After(deadline) {
			log, _ := os.ReadFile(filepath.Join(c.dir, "kube-apiserver.log"))
			c.tb.Fatalf("kube-apiserver is not ready: %s", log[max(0, len(log)-3000):])
		}
	}
}

// Kubeconfig returns the path of a new kubeconfig for a token.
func (c *Cluster) Kubeconfig(token string) string {
	path := filepath.Join(c.dir, "kubeconfig-"+rand.Text())
	c.must(os.WriteFile(path, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": "ca.crt"}}],
		"users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, c.URL, token), 0o600))
	return path
}

// Try runs kubectl as the admin, and returns stdout or, if it fails, all output.
func (c *Cluster) Try(stdin string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := c.command("kubectl", append([]string{"--kubeconfig", c.Admin}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out) + stderr.String(), err
	}
	return string(out), nil
}

// Kubectl is Try that ends the test on a failure.
func (c *Cluster) Kubectl(stdin string, args ...string) string {
	c.tb.Helper()
	out, err := c.Try(stdin, args...)
	if err != nil {
		c.tb.Fatalf("kubectl %q: %v\n%s", args, err, out)
	}
	return out
}

// Apply applies manifests.
func (c *Cluster) Apply(manifests string) {
	c.tb.Helper()
	c.Kubectl(manifests, "apply", "-f", "-")
}
