package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	derived "github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const localhost = "https://localhost:"

const awsCredential = `---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-aws}
spec:
  from: {envRef: {name: MACHINE_ALL}}
  callers: [{issuer: platform, subject: %q, profile: machine-controller}]
  endpoints: [%s]
  caBundle: %q
  aws: {}
---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: bench}
spec: {callers: [{issuer: platform, subject: bench}], verbs: [placeholder]}
`

// A relayed API is on loopback, behind the built broker and the built agent.
type relayed struct {
	*Rig
	port, awsPort        string
	brokerAddr, agentURL string
	broker, agent        *os.Process
}

// serveKiB answers with as many KiB as the header Kib says. Each has a link, which the agent must look at under a base URL.
func serveKiB() http.HandlerFunc {
	server := `{"name": "` + strings.Repeat("x", 900) + `", "links": [{"href": "https://127.0.0.1/v1/servers/1"}]},`
	servers := []byte(strings.Repeat(server+strings.Repeat(" ", 1024-len(server)), 32))
	return func(w http.ResponseWriter, req *http.Request) {
		proof := req.Header.Get("Authorization")
		if proof != "Bearer "+APIToken("acme") && !strings.Contains(proof, "Credential=AKIABENCH/") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		kib, _ := strconv.Atoi(req.Header.Get("Kib"))
		for left := kib << 10; left > 0; left -= len(servers) {
			_, _ = w.Write(servers[:min(left, len(servers))])
		}
	}
}

func startRelay(b *testing.B) *relayed {
	r := &relayed{Rig: New(b)}
	r.port, r.awsPort = serveAtLocalhost(r.Rig, serveKiB()), serveAtLocalhost(r.Rig, serveKiB())
	r.Configure(r.APICredential("acme", API, localhost+r.port+"/v1") +
		fmt.Sprintf(awsCredential, Subject("acme"), localhost+r.awsPort, r.CA.PEM))
	r.brokerAddr, r.broker = startBroker(r.Rig, append([]string{"MACHINE_ACME_API_TOKEN=" + APIToken("acme")}, theRoot...),
		append([]string{"--placeholder-key-file", r.Path("placeholder.key")}, noRateLimit...)...)
	r.agentURL, r.agent = startAgent(r.Rig, r.brokerAddr, "msg=intercepting", "--credential", "acme-api",
		"--intercept", r.Path("shared"), "--state-dir", r.Path("state"), "--intercept-address", interceptAddress)
	return r
}

func (r *relayed) request(method, url, body string, kib int) *http.Request {
	req, err := http.NewRequestWithContext(r.TB.Context(), method, url, strings.NewReader(body))
	r.Must(err)
	req.Header.Set("Kib", strconv.Itoa(kib))
	return req
}

// repeating makes one request again and again, and checks the reply's length.
func repeating(transport *http.Transport, req *http.Request, kib int) func(context.Context, int) error {
	return func(context.Context, int) error {
		again := *req
		again.Body, _ = req.GetBody() // It is a string's.
		reply, err := transport.RoundTrip(&again)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(reply.Body)
			return fmt.Errorf("%s: %s: %.300s", req.URL, reply.Status, text)
		}
		n, err := io.Copy(io.Discard, reply.Body)
		if err == nil && n != int64(kib)<<10 {
			return fmt.Errorf("%s: the reply has %d bytes", req.URL, n)
		}
		return err
	}
}

func (r *relayed) getting(transport *http.Transport, base, token string, kib int) func(context.Context, int) error {
	req := r.request(http.MethodGet, base+"/v1/servers", "", kib)
	req.Header.Set("Authorization", "Bearer "+token)
	return repeating(transport, req, kib)
}

func plain() *http.Transport { return &http.Transport{MaxIdleConnsPerHost: clients} }

func (r *relayed) atBaseURL(kib int) *contender {
	return newContender("the base URL", r.getting(plain(), r.agentURL+"/relay/acme-api", placeholder, kib), r.agent, r.broker)
}

func (r *relayed) byInterception(kib int) *contender {
	token := derived.New(secret.New(PlaceholderKey), "acme", "acme-api", 1).Secret().Reveal()
	return newContender("interception", r.getting(intercepted(r.Rig, r.port), localhost+r.port, token, kib), r.agent, r.broker)
}

// onAWS signs its request once, so the load does no more than for the others. The broker verifies and signs each time.
func (r *relayed) onAWS(kib int) *contender {
	operator := dial(r.Rig, r.brokerAddr, tokenOf(r.Rig, "bench"))
	reply, err := pb.NewAdminServiceClient(operator).GetPlaceholder(r.TB.Context(), &pb.GetPlaceholderRequest{Ref: Ref("acme-aws")})
	r.Must(err)
	const form = "Action=DescribeInstances&Version=2016-11-15&Filter.1.Name=tag%3AName&Filter.1.Value.1=worker-1"
	req := r.request(http.MethodPost, localhost+r.awsPort+"/", form, kib)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	keys := aws.Credentials{AccessKeyID: reply.GetFields()["ACCESS_KEY_ID"], SecretAccessKey: reply.GetFields()["SECRET_ACCESS_KEY"]}
	r.Must(sigv4.Sign(req, keys, sigv4.Hash([]byte(form)), "ec2", "eu-central-1", time.Now()))
	return newContender("interception, AWS with its signing", repeating(intercepted(r.Rig, r.awsPort), req, kib), r.agent, r.broker)
}

// BenchmarkRelay compares the agent and the broker with two hops of nginx. Only under the base URL do both
// take plain HTTP in. An intercepting agent also ends the controller's TLS.
func BenchmarkRelay(b *testing.B) {
	for _, work := range []struct {
		name         string
		kib, clients int
		least        float64
	}{
		{"1KiB", 1, 1, 0.45},
		{"1KiB-32-at-once", 1, clients, 0.45},
		{"100MiB", 100 << 10, 1, 0.5},
	} {
		b.Run(work.name, func(b *testing.B) {
			r := startRelay(b)
			url, first, second := startNginx(r.Rig, "127.0.0.1:"+r.port, APIToken("acme"))
			nginx := newContender("two hops of nginx", r.getting(plain(), url, placeholder, work.kib), first, second)
			ours := []*contender{r.atBaseURL(work.kib), r.byInterception(work.kib), r.onAWS(work.kib)}
			compare(r.Rig, work.clients, slices.Concat([]*contender{nginx}, ours)...)
			for _, c := range ours {
				atLeast(work.name+" over nginx: "+c.name, c.over(nginx), work.least)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkRelayMemory shows that memory does not grow with a reply. It needs Linux.
func BenchmarkRelayMemory(b *testing.B) {
	r := startRelay(b)
	fmt.Println()
	var peaks []float64
	for _, mib := range []int{100, 1000} {
		r.Must(r.atBaseURL(mib<<10).call(b.Context(), 0))
		r.Must(r.byInterception(mib<<10).call(b.Context(), 0))
		agent, broker := memoryMiB(r.Rig, r.agent, "VmHWM"), memoryMiB(r.Rig, r.broker, "VmHWM")
		fmt.Printf("peak resident after replies of %4d MiB: agent %.0f MiB, broker %.0f MiB\n", mib, agent, broker)
		peaks = append(peaks, agent+broker)
	}
	growth := peaks[1] / peaks[0]
	target("their memory with replies ten times as large", growth, growth < 1.5, "under 1.5")
	b.ReportMetric(0, "ns/op")
}
