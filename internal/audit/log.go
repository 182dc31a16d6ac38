package audit

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stallLimit is how long a write may block before callers are refused.
	stallLimit = time.Second
	// retryEvery is how often a failed log is tried again. An unready broker
	// gets no requests, so recovery cannot wait for one.
	retryEvery = 250 * time.Millisecond
)

var (
	errStalled = errors.New("a write has been blocked for over a second")
	errClosed  = errors.New("the log is closed")
)

// A Log writes entries in order. Concurrent entries share one write.
type Log struct {
	out    io.Writer
	logger *slog.Logger
	flood  flood
	wake   chan struct{}
	stop   chan struct{}
	done   chan struct{}
	// midLine says that the last write ended in the middle of a line. Only the goroutine of run uses it.
	midLine bool
	// writeBegan is nil unless out is being given a batch.
	writeBegan atomic.Pointer[time.Time]

	mu      sync.Mutex
	pending *batch // the batch that new entries join
	writing *batch // the batch that is being written
	spare   []byte // the last batch's buffer, for the next one to reuse
	failure error
	lost    int // entries refused since the failure
}

// A batch is the entries that share one write.
type batch struct {
	lines []byte
	count int
	err   error
	done  chan struct{}
}

// New starts a Log on out. Close it, or its last summaries are lost.
func New(out io.Writer, logger *slog.Logger) *Log {
	l := &Log{
		out: out, logger: logger, flood: newFlood(),
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
	}
	go l.run()
	return l
}

// Write returns once the operating system has the line. If it returns an error,
// the caller must hand out no credential.
func (l *Log) Write(e Entry) error {
	b, err := l.enqueue(e)
	if err != nil {
		return err
	}
	<-b.done
	return b.err
}

// Err says why the log cannot be written at present.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// Close stops the log. It does not wait for a blocked write.
func (l *Log) Close() {
	close(l.stop)
	select {
	case <-l.done:
	case <-time.After(stallLimit):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fail(errClosed)
}

func (l *Log) enqueue(e Entry) (*batch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		l.lost += max(e.Count, 1)
		return nil, l.failure
	}
	if l.pending == nil {
		l.pending = &batch{lines: l.spare, done: make(chan struct{})}
		l.spare = nil
		l.wakeWriter()
	}
	l.pending.lines = e.appendLine(l.pending.lines, time.Now())
	l.pending.count += max(e.Count, 1)
	return l.pending, nil
}

func (l *Log) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) run() {
	defer close(l.done)
	watchdog := time.AfterFunc(stallLimit, l.checkStall)
	watchdog.Stop()
	sums := time.NewTicker(sumEvery)
	defer sums.Stop()
	for {
		var retry <-chan time.Time
		if l.Err() != nil {
			retry = time.After(retryEvery)
		}
		select {
		case <-l.wake:
			runtime.Gosched() // The calls that are ready to run can then share this write.
			l.flush(watchdog)
		case <-retry:
			l.resume()
		case <-sums.C:
			l.enqueueSums()
		case <-l.stop:
			l.enqueueSums()
			l.flush(watchdog)
			return
		}
	}
}

func (l *Log) flush(watchdog *time.Timer) {
	l.mu.Lock()
	b := l.pending
	l.pending, l.writing = nil, b
	l.mu.Unlock()
	if b == nil {
		return
	}

	l.writeBegan.Store(new(time.Now()))
	watchdog.Reset(stallLimit)
	err := l.write(b.lines)
	l.writeBegan.Store(nil)
	watchdog.Stop()
	if err != nil {
		l.failed(err)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing == b { // Otherwise the watchdog has answered its callers.
		l.writing, l.spare = nil, b.lines[:0]
		close(b.done)
	}
}

// checkStall fails the log if a write is blocked. When thousands of calls are ready to run, a write that has
// returned may only be waiting for its turn on a processor. So this first goes to the back of that queue.
func (l *Log) checkStall() {
	runtime.Gosched()
	if began := l.writeBegan.Load(); began != nil && time.Since(*began) >= stallLimit {
		l.failed(errStalled)
		l.wakeWriter() // If the write has just returned, the writer may be waiting with no timer for a retry.
	}
}

// resume tries to write a line that marks the gap, and takes entries again if it can.
func (l *Log) resume() {
	l.mu.Lock()
	gap := Entry{Action: "AuditResumed", Count: l.lost, Detail: l.failure.Error()}
	l.mu.Unlock()
	if err := l.write(gap.appendLine(nil, time.Now())); err != nil {
		return
	}
	l.mu.Lock()
	if !errors.Is(l.failure, errClosed) {
		l.failure, l.lost = nil, l.lost-gap.Count
	}
	l.mu.Unlock()
	l.logger.Info("the audit log can be written again", "refused", gap.Count)
}

func (l *Log) write(lines []byte) error {
	if l.midLine {
		lines = append([]byte{'\n'}, lines...)
	}
	n, err := l.out.Write(lines)
	if n > 0 {
		l.midLine = lines[n-1] != '\n'
	}
	return err
}

// failed stops the log from taking entries, and reports the first error of an outage.
func (l *Log) failed(err error) {
	l.mu.Lock()
	first := l.failure == nil
	if first {
		l.fail(fmt.Errorf("writing the audit log: %w", err))
	}
	l.mu.Unlock()
	if first {
		l.logger.Error("the audit log cannot be written; nothing is issued until it can", "error", err)
	}
}

// fail answers every waiting caller with err. The caller must hold l.mu.
func (l *Log) fail(err error) {
	for _, b := range []*batch{l.writing, l.pending} {
		if b != nil {
			l.lost += b.count
			b.err = err
			close(b.done)
		}
	}
	l.failure, l.writing, l.pending = err, nil, nil
}
