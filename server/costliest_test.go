package server_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"iter"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	kib         = 1 << 10
	mib         = 1 << 20
	messageSize = 2 * mib
	fieldLimit  = 8192
)

// rawCodec sends bytes as they are, so that the client allocates next to nothing.
type rawCodec struct{}

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.([]byte))}, nil
}
func (rawCodec) Unmarshal(mem.BufferSlice, any) error { return nil }
func (rawCodec) Name() string                         { return "proto" }

func fullName(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

// sendRaw returns after the first reply.
func sendRaw(ctx context.Context, c *Caller, method string, message []byte, options ...grpc.CallOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method, append(options, grpc.ForceCodecV2(rawCodec{}))...)
	if err != nil {
		return err
	}
	_ = stream.SendMsg(message) // A refusal shows when receiving.
	return stream.RecvMsg(new([]byte))
}

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// costlyTexts are what parsers make the most of. Each fits the limit of 1 MiB that documents in a request have.
func costlyTexts() map[string][]byte {
	dense := func(size int) string { return "{" + strings.Repeat("a,", size/2-100) + "}" }
	cloudConfig := []byte("#cloud-config\na: " + dense(mib))
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(cloudConfig) // A buffer cannot fail.
	_ = packer.Close()
	return map[string][]byte{
		"one long word":    bytes.Repeat([]byte("a"), messageSize-2*kib),
		"dense YAML":       cloudConfig,
		"the same in gzip": packed.Bytes(),
		"dense JSON":       []byte(`{"ignition": {"version": "3.3.0"}, "cloudProvider": "aws", "a": [` + strings.Repeat("0,", mib/2-100) + `0]}`),
		"a dense kubeconfig": fmt.Appendf(nil, `{"cloudProvider": "kubevirt", "cloudProviderSpec": {"auth": {"kubeconfig": %q}}}`,
			base64.StdEncoding.EncodeToString([]byte(dense(mib*2/3)))),
	}
}

// costlyFields yields, for each field at any depth, the encodings that cost the most to decode and to serve.
func costlyFields(message protoreflect.MessageDescriptor, texts map[string][]byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for i := range message.Fields().Len() {
			f := message.Fields().Get(i)
			found := map[string][]byte{}
			switch {
			case f.Message() != nil:
				for name, inner := range costlyFields(f.Message(), texts) {
					found["."+name] = field(f.Number(), inner)
				}
			case f.Kind() == protoreflect.StringKind, f.Kind() == protoreflect.BytesKind:
				for name, text := range texts {
					found[" as "+name] = field(f.Number(), text)
				}
			case f.IsList():
				found[" packed"] = field(f.Number(), make([]byte, messageSize-2*kib))
			}
			if empty := field(f.Number(), nil); f.Message() != nil || f.IsList() {
				found[" repeated to the size limit"] = bytes.Repeat(empty, (messageSize-2*kib)/len(empty))
				found[" repeated to the field limit"] = bytes.Repeat(empty, fieldLimit-100)
			}
			for name, encoded := range found {
				if !yield(string(f.Name())+name, encoded) {
					return
				}
			}
		}
	}
}

// allocated counts every byte that is allocated, which is more than is in use at any one time.
func allocated(do func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc) //nolint:gosec // It is far below 2 GiB.
}

// costOf returns what a call allocates. The count is the whole process's, so it may take in the end of an earlier call,
// or the growth of the rig's logs. Those do not come again, and so a count over most is taken again, with empty pools.
func costOf(call func(), most int) int {
	took := allocated(call)
	for try := 0; took > most && try < 3; try++ {
		runtime.GC()
		runtime.GC() // A pool keeps its buffers through one collection.
		took = allocated(call)
	}
	return took
}

// Each costly field is added to a request that would be served, so that it gets as far as it can.
func TestTheCostliestMessageOfEveryRPC(t *testing.T) {
	const withNoLogin, withALogin = 768 * kib, 48 * mib
	r := New(t, "acme", "globex")
	r.ServerOptions.Boot.URL = "https://boot.broker.test"
	r.Write("config/operator.yaml", strings.Replace(TenantOperator("acme"), "subject: admin-acme", fmt.Sprintf("subject: %q", Subject("acme")), 1))
	r.ServeAPI("acme", http.NotFoundHandler())
	r.Configure(Credential("acme") + r.APICredential("acme") + Bootstrap("acme"))
	r.Start()
	known, texts, tried := r.As(Subject("acme")), costlyTexts(), 0

	for _, method := range methodsOf(t, r) {
		stranger := r.Connect(Addr, r.TLS())
		good, err := proto.Marshal(requestFor(t, method, "broker"))
		r.Must(err)
		_ = sendRaw(t.Context(), stranger, fullName(method), good) // This makes the connection.
		for name, costly := range costlyFields(method.Input(), texts) {
			tried++
			message := slices.Concat(good, costly)
			for c, most := range map[*Caller]int{stranger: withNoLogin, known: withALogin} {
				took := costOf(func() { err = sendRaw(t.Context(), c, fullName(method), message) }, most)
				if took > most || status.Code(err) == codes.Internal || status.Code(err) == codes.Unavailable {
					t.Errorf("%s with %s took %d KiB, of at most %d: %.200v", method.FullName(), name, took/kib, most/kib, err)
				}
			}
		}
	}
	if tried < 200 {
		t.Errorf("only %d messages were tried", tried)
	}
}
