//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// sessionLife is little more than the 10 seconds that an agent wants to have left.
const sessionLife = 16 * time.Second

const throttling, hanging = "STS calls throttled", "STS calls left hanging"

// A moodySTS grants short sessions, and fails on demand.
type moodySTS struct {
	mood     atomic.Value // "", throttling or hanging
	starving atomic.Bool
	signers  sync.Map
}

func newMoodySTS(sts *fakests.STS, l *ledger) *moodySTS {
	m := &moodySTS{}
	m.mood.Store("")
	sts.Set(fakests.Faults{Grant: sessionLife, Before: func(w http.ResponseWriter, r *http.Request, call fakests.Call) bool {
		m.signers.Store(call.KeyID, true)
		if m.starving.Load() && call.Form.Get("RoleArn") == Role(starved) {
			stsxml.Error(w, http.StatusServiceUnavailable, "ServiceUnavailable", "Try again.", "soak")
			return true
		}
		switch m.mood.Load() {
		case throttling:
			l.count(throttling)
			stsxml.Error(w, http.StatusBadRequest, "Throttling", "Rate exceeded", "soak")
			return true
		case hanging:
			l.count(hanging)
			for m.mood.Load() == hanging && r.Context().Err() == nil && l.t.Context().Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
		}
		return false
	}})
	return m
}

// A soakFault is over when inject returns, and has been seen to take effect.
type soakFault struct {
	name   string
	inject func()
}

func (s *soak) faults() []soakFault {
	return []soakFault{
		{"STS throttles", func() { s.upsetSTS(throttling) }},
		{"STS hangs", func() { s.upsetSTS(hanging) }},
		{"the database restarts", func() { s.postgres.Stop(); s.linger(); s.postgres.Restart() }},
		{"a stale session is served", s.fallBackOnStale},
		{"the database outlasts its grace", s.outlastGrace},
		{"the database fails over silently", s.failOverSilently},
		{"a disk is full", s.fillLoneDisk},
		{"sessions are revoked", s.revoke},
		{"a replica is killed", s.killReplica},
		{"the replicas restart in turn", s.rollReplicas},
		{"a root rotates", s.rotateRoot},
		{"the signing key rotates", s.rotateSigningKey},
		{"the certificate rotates", s.rotateCertificate},
		{"a caller is removed", func() { s.withdraw(fault.NotAllowed, Subject(withdrawn), Subject("nobody")) }},
		{"an endpoint is removed", func() { s.withdraw(fault.EndpointNotPaired, Endpoint, "https://ec2.us-east-1.amazonaws.com") }},
	}
}

func (s *soak) linger() { time.Sleep(time.Duration(500+s.random.IntN(1500)) * time.Millisecond) }

// starve returns a time by which the starved tenant's last session has expired.
func (s *soak) starve() time.Time {
	s.sts.starving.Store(true)
	s.ledger.count("fault: sessions run out")
	return time.Now().Add(sessionLife + 2*time.Second)
}

func (s *soak) upsetSTS(mood string) {
	before := s.ledger.counted(mood)
	s.sts.mood.Store(mood)
	defer s.sts.mood.Store("")
	s.eventually(mood, func() bool { return s.ledger.counted(mood) > before })
	s.linger()
}

func (s *soak) killReplica() {
	i := 1 + s.random.IntN(len(s.replicas)-1)
	_ = s.replicas[i].stop(syscall.SIGKILL) // A killed process has an error for a status.
	s.startReplica(i)
}

func (s *soak) rotateRoot() {
	key := fakests.Key{ID: "AKIA" + rand.Text()[:16], Secret: "root/marker+" + rand.Text()}
	s.mountRoot(steady, key)
	s.eventually("a mint with the new root", func() bool { _, ok := s.sts.signers.Load(key.ID); return ok })
}

func (s *soak) rotateSigningKey() {
	old, next := s.Issuer, throwaway.NewIssuer(s.Issuer.URL)
	awaitLogin := func(signer *throwaway.Issuer, want fault.Reason) {
		for _, addr := range s.addrs {
			caller := s.dial(addr, signer.Token(Subject("stranger"), time.Hour))
			s.poll("a signing key to give "+string(want), func() bool { _, err := caller.ask(s.t.Context(), steady, Endpoint); return Reason(err) == want })
			s.Must(caller.Close())
		}
	}
	s.Write("config/jwks.json", string(throwaway.JWKS(old, next)))
	awaitLogin(next, fault.NotAllowed)
	s.Issuer = next
	for _, tenant := range soakTenants {
		s.as(Subject(tenant))
	}
	s.as(Subject(relayed))
	s.Write("config/jwks.json", string(throwaway.JWKS(next)))
	awaitLogin(old, fault.Unauthenticated)
}

func (s *soak) rotateCertificate() {
	cert, key := s.CA.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1")
	s.Write("tls.crt", string(cert))
	s.Write("tls.key", string(key))
	leaf, _ := pem.Decode(cert)
	config := s.TLS()
	config.NextProtos = []string{"h2"}
	for _, addr := range s.addrs {
		s.poll("the new certificate", func() bool {
			conn, err := tls.Dial("tcp", addr, config)
			if err != nil {
				return false
			}
			defer conn.Close()
			return slices.Equal(conn.ConnectionState().PeerCertificates[0].Raw, leaf.Bytes)
		})
	}
}

func (s *soak) withdraw(want fault.Reason, oldNew ...string) {
	s.awaitService(withdrawn) // So that there is a cached session to refuse.
	s.configure(oldNew...)
	for _, addr := range s.addrs {
		caller := s.dial(addr, s.Issuer.Token(Subject(withdrawn), time.Hour))
		s.poll(string(want), func() bool { _, err := caller.ask(s.t.Context(), withdrawn, Endpoint); return Reason(err) == want })
		s.Must(caller.Close())
	}
	if want == fault.NotAllowed { // With another endpoint, the agent rightly serves that one.
		s.poll("the agent to drop its session", func() bool { _, err := s.askAgent(s.t.Context(), withdrawn, ""); return err != nil })
	}
	before := s.ledger.counted(refusedWhileWithdrawn)
	s.withdrawals.Add(1)
	s.eventually(refusedWhileWithdrawn, func() bool { return s.ledger.counted(refusedWhileWithdrawn) >= before+10 || s.t.Failed() })
	s.withdrawals.Add(1)
	s.configure()
}

// poll is eventually for a condition that costs a request.
func (s *soak) poll(what string, holds func() bool) {
	s.t.Helper()
	s.eventually(what, func() bool {
		if holds() {
			return true
		}
		time.Sleep(40 * time.Millisecond)
		return false
	})
}
