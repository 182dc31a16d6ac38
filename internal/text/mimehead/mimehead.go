// Package mimehead reads the header of a MIME message, within a limit.
package mimehead

import (
	"fmt"
	"io"
	"math"
	"net/mail"
)

// MaxSize is the limit on the headers, in bytes. Once parsed, they take about twenty times as much memory.
const MaxSize = 64 << 10

// ErrTooLarge is worded to follow the message's name.
var ErrTooLarge = fmt.Errorf("has MIME headers over the limit of %d KiB", MaxSize>>10)

// ReadMessage is mail.ReadMessage, which itself has no limit.
func ReadMessage(r io.Reader) (*mail.Message, error) {
	const readAhead = 4 << 10 // The parser's buffer may hold that much of the body.
	limited := &io.LimitedReader{R: r, N: MaxSize + readAhead}
	message, err := mail.ReadMessage(limited)
	if limited.N == 0 {
		return nil, ErrTooLarge
	}
	limited.N = math.MaxInt64
	return message, err
}
