package server

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/credbroker/credbroker/internal/fault"
)

const (
	maxMessageSize = 2 << 20
	// maxAnonymousSize is for the health and reflection services, which need no login.
	maxAnonymousSize = 4 << 10
	// maxFields counts the fields of a message at every depth, and each entry of a list.
	maxFields = 8192

	// A message is in memory as it came, in one piece, and decoded. Each field can make a struct.
	messageCopies = 3
	fieldMemory   = 128
	// smallMessageMemory is in every call's claim already. A part of a relayed body fits in it.
	smallMessageMemory = 100 << 10

	// peerTimeout is how long a caller may leave the broker waiting, to send or to receive.
	peerTimeout = 30 * time.Second
)

var (
	errStalled   = fault.New(fault.Canceled, "the caller left the broker waiting for over %v", peerTimeout)
	errMalformed = fault.New(fault.InvalidRequest, "the request is not valid protobuf, or has text that is not UTF-8")
	errFields    = fault.New(fault.InvalidRequest, "the request is over the limit of %d fields and list entries",
		maxFields)
	errNotOne = fault.New(fault.InvalidRequest, "this method takes exactly one message")
)

// A messageSource is gRPC's stream, below its decoding. RecvMsg would buffer and decode a
// message before anyone could ask how large it is, so the server reads messages itself.
type messageSource interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// receive reads a call's next message into m. With only, that must be the call's one message.
// It returns io.EOF if the caller has no more to send.
func (r *rpc) receive(ctx context.Context, m proto.Message, only bool) error {
	source, ok := grpc.ServerTransportStreamFromContext(ctx).(messageSource)
	if !ok {
		return errors.New(
			"this version of gRPC does not give a message's size before its bytes; build with the one in go.mod",
		)
	}
	if r.access != anyone { // Reflection's streams lie idle between questions.
		defer time.AfterFunc(peerTimeout, r.stall).Stop()
	}
	err := r.readMessage(ctx, source, m)
	switch {
	case !only:
		return stalledOr(ctx, err)
	case errors.Is(err, io.EOF):
		return errNotOne
	case err != nil:
		return stalledOr(ctx, err)
	}
	err = source.ReadMessageHeader(make([]byte, 1))
	if err == nil {
		return errNotOne
	} else if !errors.Is(err, io.EOF) {
		return stalledOr(ctx, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.window = 0 // The caller has closed its side.
	return nil
}

func (r *rpc) stall() { r.cancel(errStalled) }

// stalledOr returns err, unless that is only the effect of stall.
func stalledOr(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

func (r *rpc) readMessage(ctx context.Context, source messageSource, m proto.Message) error {
	var header [5]byte // whether the message is compressed, and its length
	if err := source.ReadMessageHeader(header[:]); err != nil {
		return cutShort(err, io.ErrUnexpectedEOF)
	}
	compressed, size := header[0] != 0, int(binary.BigEndian.Uint32(header[1:]))
	limit := maxMessageSize
	if r.access == anyone {
		limit = maxAnonymousSize
	}
	if size > limit || size < 0 {
		return tooLarge(limit)
	}
	memory := messageCopies * int64(size)
	if compressed {
		memory = messageCopies * int64(limit)
	}
	if err := r.claimMessage(ctx, memory); err != nil {
		return err
	}

	frames, err := source.Read(size)
	if err != nil {
		return cutShort(err, io.EOF, io.ErrUnexpectedEOF)
	}
	whole := frames.MaterializeToBuffer(buffers)
	frames.Free()
	defer whole.Free()
	data := whole.ReadOnlyData()
	if compressed {
		data, err = decompress(source.RecvCompress(), whole, limit)
		if err != nil {
			return err
		}
	}

	fields, err := countFields(data, m.ProtoReflect().Descriptor(), 0)
	if err != nil {
		return err
	}
	if err := r.claimMessage(ctx, messageCopies*int64(len(data))+fieldMemory*int64(fields)); err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, m); err != nil {
		return errMalformed
	}
	return r.claimMessage(ctx, int64(len(data))+fieldMemory*int64(fields)) // Only the decoded copy is left.
}

// cutShort turns the errors that mean a message broke off into errMalformed.
func cutShort(err error, meanings ...error) error {
	for _, meaning := range meanings {
		if errors.Is(err, meaning) {
			return errMalformed
		}
	}
	return err
}

func tooLarge(limit int) error {
	return fault.New(fault.MessageTooLarge, "the message is over the limit of %d bytes", limit)
}

func decompress(name string, packed mem.Buffer, limit int) ([]byte, error) {
	compressor := encoding.GetCompressor(name)
	if compressor == nil {
		return nil, errMalformed
	}
	source := mem.BufferSlice{packed}.Reader()
	defer source.Close()
	reader, err := compressor.Decompress(source)
	if err != nil {
		return nil, errMalformed
	}
	data, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	if err != nil {
		return nil, errMalformed
	} else if len(data) > limit {
		return nil, tooLarge(limit)
	}
	return data, nil
}

// countFields adds the fields of an encoded message to count, and stops at the limit. It allocates nothing.
func countFields(data []byte, message protoreflect.MessageDescriptor, count int) (int, error) {
	for len(data) > 0 {
		count++
		if count > maxFields {
			return 0, errFields
		}
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 || kind == protowire.StartGroupType { // Groups can nest deeply, and proto3 has none.
			return 0, errMalformed
		}
		data = data[tagSize:]
		size := protowire.ConsumeFieldValue(number, kind, data)
		if size < 0 {
			return 0, errMalformed
		}
		field := message.Fields().ByNumber(number)
		if field != nil && field.Message() != nil && kind == protowire.BytesType {
			inner, _ := protowire.ConsumeBytes(data)
			var err error
			count, err = countFields(inner, field.Message(), count)
			if err != nil {
				return 0, err
			}
		}
		data = data[size:]
	}
	return count, nil
}
