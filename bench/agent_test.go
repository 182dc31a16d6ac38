package bench

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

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
			listener := listen(r)
			r.StartOn(listener)
			base, process := startAgent(r, listener.Addr().String(), "holding", "--preset", preset)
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
			b.ReportMetric(percentile(times, 99), "p99-ms")
			b.ReportMetric(memoryMiB(r, process, "VmHWM"), "peak-MiB")
		})
	}
}
