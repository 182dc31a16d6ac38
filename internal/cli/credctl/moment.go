package credctl

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

const day = 24 * time.Hour

// A moment is a flag that takes a time, or how long ago that was.
type moment struct{ at *timestamppb.Timestamp }

func (m *moment) String() string { return when(m.at) }

func (*moment) Type() string { return "time" }

func (m *moment) Set(text string) error {
	if m.at != nil {
		return errors.New("it is given twice; keep one")
	}
	at, err := parseMoment(strings.TrimSpace(text), time.Now())
	if err == nil {
		m.at = timestamppb.New(at)
	}
	return err
}

func parseMoment(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	number, inDays := strings.CutSuffix(text, "d")
	if days, err := strconv.ParseUint(number, 10, 16); err == nil && inDays {
		return now.Add(-time.Duration(days) * day), nil
	}
	return time.Time{}, errors.New("give a time such as 2026-03-01T09:00:00Z, a date such as 2026-03-01, " +
		"or how long ago, such as 90m or 7d")
}

// age says how long ago a time was, in its largest unit. It returns "" if there is no time.
func age(t *timestamppb.Timestamp) string {
	switch ago := max(time.Since(t.AsTime()), 0); {
	case t == nil:
		return ""
	case ago >= day:
		return fmt.Sprintf("%dd", ago/day)
	case ago >= time.Hour:
		return fmt.Sprintf("%dh", ago/time.Hour)
	default:
		return fmt.Sprintf("%dm", ago/time.Minute)
	}
}
