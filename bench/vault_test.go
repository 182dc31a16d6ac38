package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A vault is one server that audits to a file.
type vault struct {
	url, token string
	clients    []*http.Transport
	process    *os.Process
}

const vaultConfig = `
storage %q { path = %q }
listener "tcp" {
  address = %[3]q
  cluster_address = %[4]q
  tls_cert_file = %[5]q
  tls_key_file = %[6]q
}
api_addr = "https://%[3]s"
cluster_addr = "https://%[4]s"
disable_mlock = true
`

// startVault takes the storage inmem, or raft. That is a cluster of one, which waits for its disk but for no peer.
func startVault(r *Rig, sts *instantSTS, storage string) *vault {
	addr, dir := freeAddress(r), r.TB.TempDir()
	config := r.Write("vault-"+storage+".hcl", fmt.Sprintf(vaultConfig, storage, dir, addr, freeAddress(r), r.Path("tls.crt"), r.Path("tls.key")))
	v := &vault{url: "https://" + addr + "/v1/"}
	_, v.process = start(r, "Vault server started", []string{"HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true"},
		peer(r, "BENCH_VAULT"), "server", "-config="+config, "-log-level=error")
	for range clients {
		v.clients = append(v.clients, &http.Transport{TLSClientConfig: r.TLS()})
	}
	ctx, cancel := context.WithTimeout(r.TB.Context(), time.Minute)
	defer cancel()
	v.unseal(ctx, r)
	for _, step := range [][2]string{
		{"sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, dir+"/audit.log")},
		{"sys/mounts/static", `{"type": "kv"}`},
		{"static/acme", `{"key": "value"}`},
		{"sys/mounts/aws", `{"type": "aws"}`},
		{"aws/config/root", fmt.Sprintf(`{"access_key": "AKIABENCH", "secret_key": "bench", "region": "eu-central-1", "sts_region": "eu-central-1", "sts_endpoint": %q, "iam_endpoint": %[1]q}`, sts.url)},
		{"aws/roles/acme", fmt.Sprintf(`{"credential_type": "assumed_role", "role_arns": [%q]}`, Role("acme"))},
	} {
		_, err := v.call(ctx, 0, http.MethodPost, step[0], step[1])
		r.Must(err)
	}
	return v
}

// unseal returns once the server is the active one.
func (v *vault) unseal(ctx context.Context, r *Rig) {
	text, err := v.call(ctx, 0, http.MethodPost, "sys/init", `{"secret_shares": 1, "secret_threshold": 1}`)
	r.Must(err)
	var made struct {
		Keys      []string
		RootToken string `json:"root_token"`
	}
	r.Must(json.Unmarshal(text, &made))
	v.token = made.RootToken
	_, err = v.call(ctx, 0, http.MethodPost, "sys/unseal", fmt.Sprintf(`{"key": %q}`, made.Keys[0]))
	r.Must(err)
	for {
		if _, err := v.call(ctx, 0, http.MethodGet, "sys/health", ""); err == nil {
			return
		}
		r.Must(ctx.Err())
		time.Sleep(100 * time.Millisecond)
	}
}

func (v *vault) reading(name, path string) *contender {
	return newContender(name, func(ctx context.Context, client int) error {
		_, err := v.call(ctx, client, http.MethodGet, path, "")
		return err
	}, v.process)
}

func (v *vault) call(ctx context.Context, client int, method, path, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, v.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("X-Vault-Token", v.token)
	reply, err := v.clients[client].RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode/100 != 2 {
		return nil, fmt.Errorf("Vault's %s: %s: %s", path, reply.Status, text)
	}
	return text, err
}
