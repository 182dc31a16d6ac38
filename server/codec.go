package server

import (
	"bytes"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// malformedMark is not valid protobuf, so no request that was decoded holds it.
var malformedMark = []byte{0xff}

// gRPC answers a request that it cannot decode with Internal, before any
// interceptor has run. This codec marks the request and lets it through, so that
// the chain authenticates it, records it, and answers InvalidArgument.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(grpcproto.Name)} }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	err := c.CodecV2.Unmarshal(data, v)
	if m, ok := v.(proto.Message); ok && err != nil {
		proto.Reset(m)
		m.ProtoReflect().SetUnknown(malformedMark)
		return nil
	}
	return err
}

func isMalformed(request any) bool {
	m, ok := request.(proto.Message)
	return ok && bytes.Equal(m.ProtoReflect().GetUnknown(), malformedMark)
}
