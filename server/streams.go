package server

import (
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
)

// streams counts the open streams of one method, for each caller.
type streams struct {
	most    int
	limited bool

	mu   sync.Mutex
	open map[identity]int
}

func newStreams(most int, limited bool) *streams {
	return &streams{most: most, limited: limited, open: map[identity]int{}}
}

// enter counts a stream, also if it refuses it.
func (s *streams) enter(call *broker.Call, advice string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := identityOf(call)
	if s.open[key]++; s.limited && s.open[key] > s.most {
		return fault.New(fault.RateLimited, "the caller is over the limit of %d open streams; %s", s.most, advice).Retry(time.Second)
	}
	return nil
}

func (s *streams) leave(call *broker.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := identityOf(call)
	if s.open[key]--; s.open[key] == 0 {
		delete(s.open, key)
	}
}
