package relay

import (
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/mask"
)

// MaxHeld is how much of a reply is held back for BeforeReply, besides one part.
const MaxHeld = 64 << 10

// BeforeReply has Send call see before the caller gets anything of the reply. It is given the status, and the
// masked body or its start. It is not called if the exchange fails before that.
func (x *Exchange) BeforeReply(see func(status int, body []byte)) { x.see = see }

// A holder is a Writer that holds a reply back until release.
type holder struct {
	next   Writer
	see    func(status int, body []byte) // nil once the reply is released
	status int
	header http.Header
	body   []byte
}

func (h *holder) Head(status int, header http.Header) error {
	h.status, h.header = status, header
	return nil
}

func (h *holder) Part(part []byte) error {
	if h.see == nil {
		return h.next.Part(part)
	}
	h.body = append(h.body, part...)
	if len(h.body) < MaxHeld {
		return nil
	}
	return h.release()
}

func (h *holder) release() error {
	if h.see == nil {
		return nil
	}
	h.see(h.status, h.body)
	h.see = nil
	if err := h.next.Head(h.status, h.header); err != nil {
		return err
	}
	for part := range slices.Chunk(h.body, mask.PartSize) {
		if err := h.next.Part(part); err != nil {
			return err
		}
	}
	return nil
}

// deliver passes a reply on, after BeforeReply's function has seen it.
func (x *Exchange) deliver(reply *http.Response, w Writer) (echoed bool, err error) {
	if x.see == nil {
		return pass(reply, x.call.Mask, w)
	}
	held := &holder{next: w, see: x.see}
	echoed, err = pass(reply, x.call.Mask, held)
	if err == nil {
		err = held.release()
	}
	return echoed, err
}
