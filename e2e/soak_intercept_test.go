//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// relayed is the tenant whose controllers hold placeholders.
const relayed = "hooli"

// A callKind is one way to call the ledgerCloud.
type callKind struct {
	name string
	// service is AWS's signing name, or empty for the API token.
	service, method, target string
	body                    string
	// streams has a long body sent in place of that one.
	streams, writes bool
}

const ec2Tags = "Action=CreateTags&Version=2016-11-15&ResourceId.1=i-1&Tag.1.Key=soak"

var (
	soakReads = []callKind{
		{name: "token GET", method: http.MethodGet, target: "/v1/servers"},
		{name: "EC2 read", service: "ec2", method: http.MethodPost, target: "/", body: "Action=DescribeInstances&Version=2016-11-15"},
	}
	soakWrites = []callKind{
		{name: "token POST", writes: true, method: http.MethodPost, target: "/v1/servers", body: `{"name": "worker"}`},
		{name: "token DELETE", writes: true, method: http.MethodDelete, target: "/v1/servers/7"},
		{name: "token upload", writes: true, method: http.MethodPut, target: "/v1/images/7", streams: true},
		{name: "EC2 write", writes: true, service: "ec2", method: http.MethodPost, target: "/", body: ec2Tags},
		{name: "EC2 write by GET", writes: true, service: "ec2", method: http.MethodGet, target: "/?" + ec2Tags},
		{name: "S3 upload", writes: true, service: "s3", method: http.MethodPut, target: "/images/7", streams: true},
	}
)

// A soakPod is an intercepting agent, and its controller's HTTP client.
type soakPod struct {
	name, metricsURL string
	transport        *http.Transport
}

// relayedPlaceholders are what the controllers hold.
type relayedPlaceholders struct {
	token string
	keys  aws.Credentials
}

func (s *soak) relayedDocuments() string {
	const document = `---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %[1]s-%[2]s}
spec:
  tenant: %[1]s
  from: {secretRef: {namespace: cluster-%[1]s, name: %[2]s}}
  callers: [{issuer: platform, subject: %[3]q}]
  endpoints: [%[4]q]
  caBundle: %[5]q
  %[6]s
`
	const awsSpec = "aws: {regions: [" + home + "]}\n  rules: [{actions: [ec2:DescribeInstances, ec2:CreateTags, s3:PutObject]}]"
	return fmt.Sprintf(document, relayed, "token", Subject(relayed), s.cloud.tokenURL+"/v1", s.CA.PEM, "http: {auth: bearer}") +
		fmt.Sprintf(document, relayed, "cloud", Subject(relayed), s.cloud.awsURL, s.CA.PEM, awsSpec)
}

func (s *soak) mountRelayedRoots() {
	s.mountRoot(relayed, Root(relayed))
	s.Mount("secrets/cluster-"+relayed+"/token", map[string]string{"token": APIToken(relayed)})
	s.Write("config/operator.yaml", rigOperatorDocument)
}

// startPods starts an agent for each way to find the replicas. All but the first know only those that restart.
func (s *soak) startPods() {
	fields := map[string]string{}
	for _, name := range []string{relayed + "-token", relayed + "-cloud"} {
		reply := s.run(s.as(rigOperator), "credctl", "--addr", s.addrs[0], "placeholder", name, "-o", "json")
		s.Must(json.Unmarshal([]byte(reply), &fields))
	}
	s.held.token = fields["TOKEN"]
	s.held.keys = aws.Credentials{AccessKeyID: fields["ACCESS_KEY_ID"], SecretAccessKey: fields["SECRET_ACCESS_KEY"]}

	s.promptService, s.lateService = s.startService(s.addrs[1]), s.startService(s.addrs[1])
	s.startPod("three-addresses", strings.Join(s.addrs, ","))
	s.startPod("two-addresses", strings.Join(s.addrs[1:], ","))
	s.startPod("prompt-service", s.promptService.addr)
	s.startPod("late-service", s.lateService.addr)
}

func (s *soak) startPod(name, brokerAddr string) {
	shared, state := s.Path(name+"/intercept"), s.Path(name+"/state")
	s.Must(os.MkdirAll(shared, 0o700))
	s.Must(os.MkdirAll(state, 0o700))
	agent := s.start(s.as(Subject(relayed)), "CREDBROKER_ADDR="+brokerAddr, "HTTPS_PROXY="+s.cloud.proxyURL,
		"credbroker-agent", "--intercept", shared, "--state-dir", state, "--listen", "127.0.0.1:0")
	url := "http://" + s.await(agent, `msg=serving .*addr=(\S+)`)
	s.poll("the agent to intercept", func() bool { return s.status(url+"/readyz") == http.StatusOK })

	roots, err := pemfile.ReadPool(shared + "/ca.crt")
	s.Must(err)
	transport := &http.Transport{
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: 4,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			address, err := lookUpIn(shared+"/hosts", address)
			if err != nil {
				return nil, err
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}
	s.t.Cleanup(transport.CloseIdleConnections)
	s.pods = append(s.pods, soakPod{name: name, metricsURL: url, transport: transport})
}

func (p soakPod) served() string { return "served: intercepted/" + p.name }

// callCloud makes one call, of one of the kinds, and holds its outcome against the cloud's ledger.
func (s *soak) callCloud(ctx context.Context, pod soakPod, kinds []callKind, delay time.Duration, r *rand.Rand) {
	kind := kinds[r.IntN(len(kinds))]
	body := []byte(kind.body)
	if kind.streams { // The longest are more than gRPC keeps for a second try.
		body = bytes.Repeat([]byte("streams "), 3<<10+r.IntN(32<<10))
	}
	header := http.Header{delayHeader: {delay.String()}}
	mark := fmt.Sprintf("%s, %s, %x", pod.name, kind.name, r.Uint64())
	if kind.writes {
		header.Set(markHeader, mark)
	}

	restarts := s.restarts.Load()
	reply, err := s.sendOnce(ctx, pod, kind, header, body)
	rolling := restarts%2 == 1 && s.restarts.Load() == restarts
	arrived, _ := s.cloud.arrived.Load(mark)
	hash := sigv4.Hash(body)
	switch {
	case ctx.Err() != nil:
	case err != nil && rolling && !kind.writes:
		s.ledger.violation("a read failed in a rolling restart: %s: %v", mark, err)
	case err != nil && rolling && containsAny(err.Error(), []string{"BROKER_UNAVAILABLE", "broker was lost"}):
		s.ledger.violation("a write lost its broker in a rolling restart: %s: %v", mark, err)
	case err != nil:
		s.ledger.count("failed: " + kind.name)
	case reply != hash:
		s.ledger.violation("the wrong reply: %s got %.100q", mark, reply)
	case kind.writes && arrived != hash:
		s.ledger.violation("acknowledged, and has not arrived whole: the write %s", mark)
	default:
		s.ledger.count(pod.served())
		if rolling {
			s.ledger.count(kind.servedWhileRolling())
		}
	}
}

func (k callKind) servedWhileRolling() string { return "served in a rolling restart: " + k.name }

// sendOnce gives each request a body that cannot be rewound, even an empty one, so that net/http repeats none.
func (s *soak) sendOnce(ctx context.Context, pod soakPod, kind callKind, header http.Header, body []byte) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	origin := s.cloud.awsURL
	if kind.service == "" {
		origin = s.cloud.tokenURL
	}
	req, err := http.NewRequestWithContext(ctx, kind.method, origin+kind.target, io.NopCloser(bytes.NewReader(body)))
	if err != nil {
		return "", err
	}
	req.Header, req.ContentLength = header, int64(len(body))
	switch kind.service {
	case "":
		req.Header.Set("Authorization", "Bearer "+s.held.token)
		req.Header.Set("Idempotency-Key", "soak") // The broker must not take it as leave to repeat a write.
		if kind.streams {
			req.ContentLength = -1
		}
	case "s3":
		req.Header.Set(sigv4.PayloadHeader, sigv4.Hash(body))
	default:
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if kind.service != "" {
		if err := sigv4.Sign(req, s.held.keys, sigv4.Hash(body), kind.service, home, time.Now()); err != nil {
			return "", err
		}
	}
	_, reply, err := roundTrip(pod.transport, req)
	return reply, err
}
