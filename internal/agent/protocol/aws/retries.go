package aws

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
)

// AWS's SDKs repeat a call that fails with status 500, 502, 503 or 504. machine-controller lets them try 100 times,
// on its only worker, and so one such call would hold up every Machine for minutes, with no event.
const (
	// lastAttempt is the SDKs' default. Their pauses before it come to 6 seconds at most.
	lastAttempt = 3
	// slowAttempt is how long an attempt may take and still be worth repeating.
	slowAttempt = 2 * time.Second
)

// survivable gives a Handler's refusals a status that an SDK repeats only if that may help, and only briefly.
func survivable(handler protocol.Handler) protocol.Handler {
	serve := handler.Serve
	handler.Serve = func(w http.ResponseWriter, r *http.Request) error {
		start := time.Now()
		err := serve(w, r)
		if err == nil {
			return nil
		}
		refused := refusal.From(err)
		worthRepeating := !refused.NeedsOperator() && !hasTriedEnough(r, time.Since(start))
		if refused.Status < http.StatusInternalServerError || worthRepeating {
			return err
		}
		refused.Status = http.StatusFailedDependency
		return restated{cause: err, refused: refused}
	}
	return handler
}

// hasTriedEnough reports whether an SDK that would go on for long should stop after this attempt.
func hasTriedEnough(r *http.Request, took time.Duration) bool {
	// The header is like "attempt=1; max=100". Any other client counts as one that stops by itself.
	counts := map[string]int{}
	for part := range strings.SplitSeq(r.Header.Get("Amz-Sdk-Request"), ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		counts[name], _ = strconv.Atoi(value)
	}
	return counts["max"] > lastAttempt && (counts["attempt"] >= lastAttempt || took > slowAttempt)
}

// A restated error gives the controller its refusal, and the log its cause.
type restated struct {
	cause   error
	refused refusal.Error
}

func (e restated) Error() string { return e.cause.Error() }
func (e restated) Unwrap() error { return e.refused }
