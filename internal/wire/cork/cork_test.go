package cork

import (
	"bytes"
	"errors"
	"net"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/credbroker/credbroker/internal/testing/seeded"
)

type recorder struct {
	net.Conn
	written bytes.Buffer
	writes  int
	err     error
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	r.writes++
	return r.written.Write(p)
}

func TestAllBytesArriveInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		below := &recorder{}
		conn, corked := &Conn{Conn: below}, false
		var want []byte
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{-1, -1, 0, 1, maxHeld / 2, maxHeld, maxHeld + 1}), 0, 8).Draw(t, "steps") {
			var err error
			switch {
			case size >= 0:
				part := bytes.Repeat([]byte{byte(i)}, size)
				want = append(want, part...)
				_, err = conn.Write(part)
			case corked:
				corked, err = false, conn.Uncork()
			default:
				corked = true
				conn.Cork()
			}
			if err != nil || !bytes.HasPrefix(want, below.written.Bytes()) || !corked && below.written.Len() != len(want) {
				t.Fatalf("step %d: %d of %d bytes are written, with the error %v", i, below.written.Len(), len(want), err)
			}
		}
	})
}

func TestCorkedWritesAreOneAndReportTheirError(t *testing.T) {
	for _, failure := range []error{nil, net.ErrClosed} {
		below := &recorder{err: failure}
		conn := &Conn{Conn: below}
		conn.Cork()
		for range 3 {
			if _, err := conn.Write(make([]byte, maxHeld/3)); err != nil {
				t.Fatal(err)
			}
		}
		if err := conn.Uncork(); !errors.Is(err, failure) || failure == nil && below.writes != 1 {
			t.Errorf("got %d writes and %v, want one and %v", below.writes, err, failure)
		}
	}
}
