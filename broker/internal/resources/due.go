package resources

import (
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
)

// longestRecheck is how soon the conditions follow a changed file or variable that no request has read.
const longestRecheck = 30 * time.Second

// A dueSet names the resources whose conditions need another look.
type dueSet struct {
	added chan struct{} // has a value when there may be keys

	mu   sync.Mutex
	keys map[key]bool
}

func (d *dueSet) add(k key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keys[k] = true
	notify(d.added)
}

func (d *dueSet) take() map[key]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys := d.keys
	d.keys = map[key]bool{}
	return keys
}

// notify leaves a value in a channel of capacity one, unless it has one already.
func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A recheck brings a Credential back whose source does not report changes. The longer
// its root has stayed the same, the rarer that is. Only the Reporter's loop touches it.
type recheck struct {
	timer     *time.Timer
	version   root.Version
	sameSince time.Time
}

func (r *recheck) schedule(version root.Version, markDue func()) {
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.sameSince.IsZero() || version != r.version {
		r.version, r.sameSince = version, time.Now()
	}
	r.timer = time.AfterFunc(min(time.Since(r.sameSince)/4, longestRecheck), markDue)
}
