package audit

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

// A slowDisk takes its time over each write.
type slowDisk time.Duration

func (d slowDisk) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(d))
	return len(p), nil
}

// On a busy machine, the watchdog that one write has set off may run only when the next is under way.
func TestAWriteIsJudgedByItsOwnStart(t *testing.T) {
	for takes, want := range map[time.Duration]error{
		stallLimit - time.Millisecond: nil,
		stallLimit + time.Millisecond: errStalled,
	} {
		synctest.Test(t, func(t *testing.T) {
			log := New(slowDisk(takes), slog.New(slog.DiscardHandler))
			defer func() {
				log.Close()
				<-log.done
			}()
			for range 2 {
				time.AfterFunc(stallLimit/2, log.checkStall) // This is the late watchdog.
				began := time.Now()
				err := log.Write(Entry{Action: "Issue"})
				if took := time.Since(began); !errors.Is(err, want) || took != min(takes, stallLimit) {
					t.Errorf("a write of %v: got %v after %v, want %v", takes, err, took, want)
				}
				for log.Err() != nil {
					time.Sleep(retryEvery)
				}
			}
		})
	}
}
