package pgtest

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"sync/atomic"
)

// A Proxy stands between a Server and its clients, and can make connections go silent:
// they stay open, and nothing passes in either direction.
type Proxy struct {
	server   *Server
	listener net.Listener

	mu    sync.Mutex
	links []*link
	// cues are the texts that a connection must send, in order, to go silent.
	cues []string
}

type link struct {
	client, server net.Conn
	silent         atomic.Bool
	cuesSeen       int
}

// NewProxy starts a Proxy that lasts until the end of the test.
func (s *Server) NewProxy() *Proxy {
	s.tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	p := &Proxy{server: s, listener: listener}
	var accepting sync.WaitGroup
	accepting.Go(p.accept)
	s.tb.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		for _, l := range p.links {
			l.close()
		}
	})
	return p
}

// URL turns a URL from NewDatabase into one that leads through the Proxy.
func (p *Proxy) URL(direct string) string {
	return strings.Replace(direct, "127.0.0.1:"+p.server.port, p.listener.Addr().String(), 1)
}

// FailOver silences the connections that are open. New ones work.
func (p *Proxy) FailOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.silent.Store(true)
	}
}

// LoseReply silences the first connection that sends these texts, in order. The server still gets the last.
func (p *Proxy) LoseReply(cues ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cues = cues
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", "127.0.0.1:"+p.server.port)
		if err != nil {
			_ = client.Close()
			continue
		}
		l := &link{client: client, server: server}
		p.mu.Lock()
		p.links = append(p.links, l)
		p.mu.Unlock()
		go p.pass(l, server, client)
		go p.pass(l, client, server)
	}
}

func (p *Proxy) pass(l *link, to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.silent.Load() && err == nil {
			continue
		}
		if l.silent.Load() { // The other end must not learn of it.
			_ = from.Close()
			return
		}
		if from == l.client {
			p.followCues(l, buffer[:n])
		}
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			l.close()
			return
		}
	}
}

func (p *Proxy) followCues(l *link, sent []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.cuesSeen >= len(p.cues) || !bytes.Contains(sent, []byte(p.cues[l.cuesSeen])) {
		return
	}
	l.cuesSeen++
	if l.cuesSeen == len(p.cues) {
		l.silent.Store(true)
		p.cues = nil
	}
}

func (l *link) close() { _, _ = l.client.Close(), l.server.Close() }
