package credctl

import (
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/credbroker/credbroker/internal/providers"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestGetShowsEveryProviderThatIsHandedOutAndNoOther(t *testing.T) {
	for _, p := range providers.Served() {
		credential := &pb.Credential{}
		message := credential.ProtoReflect()
		if field := message.Descriptor().Fields().ByName(protoreflect.Name(p.SpecField)); field != nil {
			message.Set(field, message.NewField(field))
		}
		view, known := viewOf(credential)
		if known != p.HandedOut || known != (len(view.variables) > 0) {
			t.Errorf("%s: handed out is %v, but known is %v with the variables %v", p.Name, p.HandedOut, known, view.variables)
		}
	}
}
