// Package memlimit finds out how much memory a program may use.
package memlimit

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/pflag"
)

// The limits that the chart gives, which are assumed where the container has none.
const (
	Broker = 512 << 20
	Agent  = 128 << 20
)

// least leaves an idle program some room to work in.
const least = 32 << 20

var units = map[string]float64{"": 1, "M": 1e6, "G": 1e9, "Mi": 1 << 20, "Gi": 1 << 30}

// A Limit is a flag for a size, such as 512Mi.
type Limit struct {
	given, assumed int64
}

// Assume returns a Limit that holds if neither the flag nor the container gives one.
func Assume(assumed int64) *Limit { return &Limit{assumed: assumed} }

// AddFlag adds --memory-limit.
func (l *Limit) AddFlag(flags *pflag.FlagSet) {
	flags.Var(
		l,
		"memory-limit",
		"the `SIZE` of memory to stay within, such as 2Gi (default: the container's limit, or else "+format(l.assumed)+")",
	)
}

// Bytes returns the limit, and whether it is known rather than assumed.
func (l *Limit) Bytes() (limit int64, known bool) {
	if l.given > 0 {
		return l.given, true
	}
	container, err := memlimit.FromCgroup()
	if err != nil || container > math.MaxInt64/2 {
		return l.assumed, false
	}
	return max(int64(container), least), true
}

// Set implements pflag.Value. It takes the units of Kubernetes, with or without a B.
func (l *Limit) Set(text string) error {
	text = strings.TrimSuffix(strings.TrimSpace(text), "B")
	digits := strings.TrimRight(text, "MGi ")
	unit := units[strings.TrimSpace(text[len(digits):])]
	number, err := strconv.ParseFloat(digits, 64)
	size := number * unit
	if inRange := size >= least && size <= 1<<50; err != nil || !inRange {
		return errors.New("give a size of at least " + format(least) + ", such as 512Mi or 2Gi")
	}
	l.given = int64(size)
	return nil
}

func (l *Limit) String() string {
	if l.given == 0 {
		return ""
	}
	return format(l.given)
}

// Type implements pflag.Value.
func (*Limit) Type() string { return "size" }

func format(size int64) string { return strconv.FormatInt(size>>20, 10) + "Mi" }
