package relay

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
)

// Body returns the body to send, if it was read whole. It must not be changed.
func (x *Exchange) Body() []byte { return x.call.Body }

// SetBody replaces a body that was read whole.
func (x *Exchange) SetBody(body []byte) {
	x.call.Body = body
	x.request.Body, x.request.Length = bytes.NewReader(body), int64(len(body))
	if !bytes.Equal(body, x.received) {
		for _, checksum := range []string{"Content-Md5", "Digest", "Content-Digest", "Repr-Digest"} {
			x.call.Header.Del(checksum)
		}
	}
}

// bufferBody reads the whole body, if the provider or the request asks for that.
func (x *Exchange) bufferBody(ctx context.Context) error {
	most := int64(x.request.WholeBody)
	if reader, ok := x.relayer.(provider.BodyReader); ok && x.request.Length != 0 {
		most = max(most, int64(min(reader.BodyLimit(&x.call), provider.MaxBody)))
	}
	if most <= 0 {
		return nil
	}
	tooLong := func() error {
		return fault.New(fault.InvalidRequest, "the body is over the limit of %d bytes for this kind of request", most)
	}
	size := x.request.Length
	if size > most {
		return tooLong()
	}
	if size < 0 {
		size = most
	}

	ctx, cancel := context.WithTimeout(ctx, usualLimits.time)
	defer cancel()
	// The buffer never grows. Its one spare byte shows that there is more.
	body, err := readInto(make([]byte, size+1), usualLimits.onBody(ctx, x.request.Body))
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		return refusal
	}
	length := int64(len(body))
	switch {
	case err != nil:
		return fault.New(fault.InvalidRequest, "the body broke off or came too slowly, and nothing was sent")
	case length > most:
		return tooLong()
	case x.request.Length >= 0 && length != x.request.Length:
		return fault.New(fault.InvalidRequest, "the body does not have the length that the request states")
	}
	x.call.Body, x.received = body, body
	return nil
}

// checkBodyHash keeps a signature from vouching for another body than the one that it was made for.
func (x *Exchange) checkBodyHash() error {
	if x.request.BodySHA256 == "" {
		return nil
	}
	sum := sha256.Sum256(x.call.Body)
	streams := x.call.Body == nil && x.request.Length != 0
	if streams || hex.EncodeToString(sum[:]) != x.request.BodySHA256 {
		return fault.New(fault.InvalidRequest, "the body does not have the SHA-256 that was signed, or is an upload "+
			"that does not state its hash; nothing was sent")
	}
	return nil
}

// readInto reads until the buffer is full or r ends. Unlike io.ReadFull, it tells a short body from a broken one.
func readInto(buffer []byte, r io.Reader) ([]byte, error) {
	filled := 0
	for filled < len(buffer) {
		n, err := r.Read(buffer[filled:])
		filled += n
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return buffer[:filled], nil
}
