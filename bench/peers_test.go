package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/text/pemfile"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// TestMain lets the test binary be the floor: a gRPC server that does nothing, with its defaults or tuned.
func TestMain(m *testing.M) {
	if len(os.Args) != 4 || os.Args[1] != "floor" && os.Args[1] != "tuned" {
		m.Run()
		return
	}
	identity, err := credentials.NewServerTLSFromFile(os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	options := []grpc.ServerOption{grpc.Creds(identity)}
	if os.Args[1] == "tuned" { // As in package server.
		options = append(options, grpc.StaticStreamWindowSize(128<<10), grpc.StaticConnWindowSize(1<<20), grpc.NumStreamWorkers(64))
	}
	server := grpc.NewServer(options...)
	pb.RegisterCredentialServiceServer(server, empty{})
	log.Print("msg=serving addr=", listener.Addr())
	log.Fatal(server.Serve(listener))
}

type empty struct {
	pb.UnimplementedCredentialServiceServer
}

func (empty) Issue(context.Context, *pb.IssueRequest) (*pb.IssueResponse, error) {
	return &pb.IssueResponse{}, nil
}

// A vault keeps its data in memory, and audits to a file.
type vault struct {
	url, token string
	clients    []*http.Transport
	process    *os.Process
}

func startVault(r *Rig, sts *instantSTS) *vault {
	if os.Getenv("BENCH_VAULT") == "" {
		r.TB.Fatal("run this with 'make bench', which installs Vault")
	}
	free := listen(r)
	r.Must(free.Close())
	v, dir := &vault{url: "https://" + free.Addr().String() + "/v1/", token: rand.Text()}, r.TB.TempDir()
	_, v.process = start(r, "Development mode should NOT", []string{"VAULT_DEV_ROOT_TOKEN_ID=" + v.token, "HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true"},
		os.Getenv("BENCH_VAULT"), "server", "-dev", "-dev-tls", "-dev-tls-cert-dir="+dir, "-dev-no-store-token", "-dev-listen-address="+free.Addr().String(), "-log-level=error")
	config := r.TLS()
	var err error
	config.RootCAs, err = pemfile.ReadPool(dir + "/vault-ca.pem")
	r.Must(err)
	for range clients {
		v.clients = append(v.clients, &http.Transport{TLSClientConfig: config})
	}
	for _, step := range [][2]string{
		{"sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, dir+"/audit.log")},
		{"sys/mounts/static", `{"type": "kv"}`},
		{"static/acme", `{"key": "value"}`},
		{"sys/mounts/aws", `{"type": "aws"}`},
		{"aws/config/root", fmt.Sprintf(`{"access_key": "AKIABENCH", "secret_key": "bench", "region": "eu-central-1", "sts_region": "eu-central-1", "sts_endpoint": %q, "iam_endpoint": %[1]q}`, sts.url)},
		{"aws/roles/acme", fmt.Sprintf(`{"credential_type": "assumed_role", "role_arns": [%q]}`, Role("acme"))},
	} {
		ctx, cancel := context.WithTimeout(r.TB.Context(), 10*time.Second)
		err := v.call(ctx, 0, http.MethodPost, step[0], step[1])
		cancel()
		r.Must(err)
	}
	return v
}

func (v *vault) call(ctx context.Context, client int, method, path, body string) error {
	req, err := http.NewRequestWithContext(ctx, method, v.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("X-Vault-Token", v.token)
	reply, err := v.clients[client].RoundTrip(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("Vault's %s: %s: %s", path, reply.Status, text)
	}
	return err
}
