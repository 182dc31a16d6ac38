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
	m, ok := v.(proto.Message)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	if c.CodecV2.Unmarshal(data, m) != nil {
		proto.Reset(m)
		m.ProtoReflect().SetUnknown(malformedMark)
	}
	return nil
}

func isMalformed(request any) bool {
	m, ok := request.(proto.Message)
	return ok && bytes.Equal(m.ProtoReflect().GetUnknown(), malformedMark)
}
