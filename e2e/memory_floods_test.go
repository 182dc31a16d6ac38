//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protowire"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func denseYAML(size int) string { return "{" + strings.Repeat("a,", size/2-100) + "}" }

// floods returns inputs that each, at a tenth of this concurrency, would take an unbounded broker past the chart's limit.
func (s *siege) floods() []func() {
	ctx, overBudget := s.t.Context(), "memory budget"
	anonymous, err := grpc.NewClient(s.addr, grpc.WithTransportCredentials(credentials.NewTLS(s.TLS())))
	s.Must(err)
	s.t.Cleanup(func() { _ = anonymous.Close() })
	unlisted := s.dial(s.addr, s.Issuer.Token("nobody", time.Hour))
	acme := s.dial(s.addr, s.Issuer.Token(Subject("acme"), time.Hour))
	direct := s.client(s.addr, Subject("acme-direct")).Relay("acme-direct-api")
	toAgent := &http.Transport{DisableKeepAlives: true}

	emptyFiles := &pb.StageRequest{}
	entry := protowire.AppendTag(nil, emptyFiles.ProtoReflect().Descriptor().Fields().ByName("files").Number(), protowire.BytesType)
	emptyFiles.ProtoReflect().SetUnknown([]byte(strings.Repeat(string(append(entry, 0)), mib-kib)))
	kubeconfig := &pb.ResolveProviderSpecRequest{ProviderSpec: fmt.Sprintf(`{"cloudProvider": "kubevirt", "cloudProviderSpec": {"auth": {"kubeconfig": %q}}}`,
		denseYAML(mib))}
	packed := &pb.StageRequest{Machine: "worker", Data: gzipped(s.t, []byte("#cloud-config\na: "+denseYAML(mib)))}
	partitions := &pb.StageRequest{Machine: "worker", Data: []byte(`{"ignition": {"version": "3.3.0"}, "storage": {"disks": [{"device": "/dev/sda", "partitions": [` +
		strings.Repeat(`{"label": "a", "sizeMiB": 1, "startMiB": 1},`, 23_000) + `{}]}]}}`)}
	stage := func(conn grpc.ClientConnInterface, request *pb.StageRequest) func() error {
		return func() error {
			_, err := pb.NewBootstrapServiceClient(conn).Stage(ctx, request)
			return err
		}
	}
	s.Write("dense/dense.yaml", denseYAML(8*mib))

	return []func(){
		func() { // The listener is full, so it may close this stranger's connection to make room.
			s.atOnce("Stage with no token", 80, []string{"Unauthenticated", "Unavailable"}, stage(anonymous, emptyFiles))
		},
		func() { s.atOnce("Stage of dense gzip", 40, []string{overBudget, "limit"}, stage(acme, packed)) },
		func() {
			s.atOnce("Stage of many partitions", 10, []string{overBudget, "limit"}, stage(acme, partitions))
		},
		func() {
			s.atOnce("a dense kubeconfig", 40, []string{overBudget, "kubeconfig"}, func() error {
				_, err := pb.NewCredentialServiceClient(unlisted).ResolveProviderSpec(ctx, kubeconfig)
				return err
			})
		},
		func() { s.atOnce("validate", 10, []string{" nodes"}, s.validateDense) },
		func() {
			if s.atOnce("downloads", 2000, []string{overBudget}, func() error { return download(ctx, direct, s.api, 4*mib, 0) }) == 0 {
				s.t.Error("no download succeeded")
			}
		},
		func() {
			if s.atOnce("downloads to a slow controller", 2000, []string{overBudget}, func() error {
				return download(ctx, toAgent, "http://"+s.agentAddr+"/relay/acme-api/v1", 4*mib, 6*time.Second)
			}) == 0 {
				s.t.Error("no slow download succeeded")
			}
		},
		func() { s.idleConnections(s.addr, "h2", 10_000) },
		func() { s.idleConnections(s.addr, "", 25_000) },
		func() { s.idleConnections(s.boot, "http/1.1", 2500) },
		func() { s.idleConnections(s.metrics, "", 5000) },
		func() { s.idleConnections(s.agentAddr, "", 2500) },
		func() { s.idleConnections(s.agentMetrics, "", 5000) },
	}
}

func (s *siege) validateDense() error {
	// Without nice, ten at once would leave the test's own servers no processor.
	out, _ := s.try(capped(384*mib, "nice", "-n", "19", "credctl", "validate", "dense")...)
	return errors.New(out)
}

// idleConnections opens n connections with no token, over TLS if there is a protocol. Each stays until the server closes it.
func (s *siege) idleConnections(addr, protocol string, n int) {
	const preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	config := s.TLS()
	config.ServerName, config.NextProtos, config.CurvePreferences = "127.0.0.1", []string{protocol}, []tls.CurveID{tls.X25519}
	var dialers sync.WaitGroup
	var opened atomic.Int32
	for range 8 {
		dialers.Go(func() {
			for int(opened.Add(1)) <= n {
				raw, err := net.DialTimeout("tcp", addr, time.Minute)
				if err != nil {
					s.t.Errorf("an idle connection to %s: %v", addr, err)
					return
				}
				_ = raw.(*net.TCPConn).SetLinger(0) // Its port is then free as soon as it is closed.
				conn := raw
				if protocol != "" {
					conn = tls.Client(raw, config)
					_, _ = io.WriteString(conn, map[string]string{"h2": preface}[protocol]) // The server may have closed it already.
				}
				go func() {
					stop := context.AfterFunc(s.t.Context(), func() { _ = raw.Close() })
					defer stop()
					for buffer := make([]byte, 64); err == nil; {
						_, err = conn.Read(buffer)
					}
					_ = raw.Close()
				}()
			}
		})
	}
	dialers.Wait()
}
