package bench

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	. "github.com/credbroker/credbroker/internal/brokertest"
)

const placeholder = "placeholder-0123456789"

// startAgent runs the built agent, and returns its URL once it holds a credential.
func startAgent(r *Rig, preset string) (string, *os.Process) {
	listener, log := listen(r), &Sink{}
	r.StartOn(listener)
	agent := exec.Command("../bin/credbroker-agent", "--preset", preset, "--listen", "127.0.0.1:0", "--addr", listener.Addr().String(),
		"--ca-file", r.Path("ca.crt"), "--token-file", r.Write("token", r.Issuer.Token(Subject("acme"), time.Hour)))
	agent.Env, agent.Stderr = []string{"CREDBROKER_PLACEHOLDER=" + placeholder}, log
	r.Must(agent.Start())
	r.TB.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	for range 1000 {
		if addr := regexp.MustCompile(`addr=(\S+)`).FindStringSubmatch(log.String()); addr != nil && strings.Contains(log.String(), "holding") {
			return "http://" + addr[1], agent.Process
		}
		time.Sleep(10 * time.Millisecond)
	}
	r.TB.Fatal(log)
	return "", nil
}

func request(r *Rig, preset, base string) *http.Request {
	method, path, body := http.MethodPost, "/", "RoleArn="+url.QueryEscape(Role("acme"))+"&Action=AssumeRole"
	switch preset {
	case "sdk":
		method, path, body = http.MethodGet, "/credentials", ""
	case "gardener":
		body += "WithWebIdentity&WebIdentityToken=" + placeholder
	}
	req, err := http.NewRequestWithContext(r.TB.Context(), method, base+path, strings.NewReader(body))
	r.Must(err)
	req.Header.Set("Authorization", placeholder)
	if sum := sha256.Sum256([]byte(body)); preset == "machine-controller" {
		keys := aws.Credentials{AccessKeyID: "CREDBROKER", SecretAccessKey: placeholder}
		r.Must(v4.NewSigner().SignHTTP(r.TB.Context(), keys, req, hex.EncodeToString(sum[:]), "sts", "eu-central-1", time.Now()))
	}
	return req
}

// BenchmarkAgent has one controller ask the built binary, call after call. It needs Linux.
func BenchmarkAgent(b *testing.B) {
	for _, preset := range []string{"sdk", "machine-controller", "gardener"} {
		b.Run(preset, func(b *testing.B) {
			r := New(b, "acme")
			base, process := startAgent(r, preset)
			var times []time.Duration
			for b.Loop() {
				req, start := request(r, preset, base), time.Now()
				resp, err := http.DefaultClient.Do(req)
				r.Must(err)
				body, err := io.ReadAll(resp.Body)
				if _ = resp.Body.Close(); err != nil || resp.StatusCode != http.StatusOK {
					b.Fatal(err, string(body))
				}
				times = append(times, time.Since(start))
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")

			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
			r.Must(err)
			peak, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
			r.Must(err)
			b.ReportMetric(peak/1024, "peak-MiB")
		})
	}
}
