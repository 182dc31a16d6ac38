package brokertest

import (
	"strings"
	"sync"
)

// A Sink collects what is written to it, and can be made to fail or block.
type Sink struct {
	mu     sync.Mutex
	text   strings.Builder
	before func() error
}

// Before makes f run ahead of each write. Its error fails the write. Nil removes it.
func (s *Sink) Before(f func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = f
}

func (s *Sink) Write(p []byte) (int, error) {
	s.mu.Lock()
	before := s.before
	s.mu.Unlock()
	if before != nil {
		if err := before(); err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *Sink) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
