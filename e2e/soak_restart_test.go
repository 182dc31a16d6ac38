//go:build e2e

package e2e

import (
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	soakDrain = 300 * time.Millisecond
	// slowCall outlasts the drain, so that each replica stops with calls under way.
	slowCall = 2 * soakDrain
	// shortConnectionAge is that of one replica, so that connections end of old age in each rolling restart.
	shortConnectionAge = time.Second
	// serviceLag is how long the late Service sends connections to a replica that has stopped listening.
	serviceLag = 200 * time.Millisecond
)

// A soakService is one address for several replicas. Like a Kubernetes Service, it chooses one
// for each new connection, and leaves alone the connections that it has made.
type soakService struct {
	addr   string
	choice atomic.Value // a replica's address
}

func (s *soak) startService(replica string) *soakService {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	s.t.Cleanup(func() { _ = listener.Close() })
	service := &soakService{addr: listener.Addr().String()}
	service.choice.Store(replica)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go service.pass(conn)
		}
	}()
	return service
}

func (v *soakService) pass(agent net.Conn) {
	defer agent.Close()
	replica, err := net.Dial("tcp", v.choice.Load().(string))
	if err != nil {
		return
	}
	defer replica.Close()
	go func() {
		_, _ = io.Copy(replica, agent)
		_ = replica.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(agent, replica)
}

// rollReplicas restarts the two replicas that may be restarted, the second as soon as the first is ready.
// The Services have the worst luck: they always choose the replica that stops next.
func (s *soak) rollReplicas() {
	for _, replica := range s.replicas { // The last fault must be over.
		s.awaitStore(replica, true)
	}
	s.awaitPods()
	hangUps := s.ledger.counted(hungUp)
	s.restarts.Add(1)
	defer s.restarts.Add(1)

	for _, turn := range []struct{ stops, stays int }{{1, 2}, {2, 1}} {
		s.promptService.choice.Store(s.addrs[turn.stays])
		s.Must(s.replicas[turn.stops].Process.Signal(syscall.SIGTERM))
		time.Sleep(soakDrain + serviceLag)
		s.lateService.choice.Store(s.addrs[turn.stays])
		s.Must(s.replicas[turn.stops].wait())

		s.startReplica(turn.stops)
		readyz := "http://" + s.await(s.replicas[turn.stops], `metrics=(\S+)`) + "/readyz"
		s.poll("the replica to be ready", func() bool { return s.status(readyz) == http.StatusOK })
	}
	time.Sleep(shortConnectionAge)
	s.awaitPods()
	s.eventually(hungUp, func() bool { return s.ledger.counted(hungUp) > hangUps })
	for _, kind := range slices.Concat(soakReads, soakWrites) {
		s.eventually(kind.servedWhileRolling(), func() bool { return s.ledger.counted(kind.servedWhileRolling()) > 0 || s.t.Failed() })
	}
}

// awaitPods returns once each intercepting agent has served more calls.
func (s *soak) awaitPods() {
	s.t.Helper()
	wanted := map[string]int{}
	for _, pod := range s.pods {
		wanted[pod.served()] = s.ledger.counted(pod.served()) + 5
	}
	for path, n := range wanted {
		s.eventually(path, func() bool { return s.ledger.counted(path) >= n })
	}
}
