// Package wire converts references and HTTP headers to and from the API's messages.
package wire

import (
	"github.com/credbroker/credbroker/internal/ref"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Ref converts a message to a reference. A missing message gives a reference that fails its Check.
func Ref(m *pb.Ref) ref.Ref {
	switch m.GetRef().(type) {
	case *pb.Ref_EnvRef:
		return ref.Ref{Kind: ref.Env, Name: m.GetEnvRef().GetName()}
	case *pb.Ref_SecretRef:
		return ref.Ref{Kind: ref.Secret, Namespace: m.GetSecretRef().GetNamespace(), Name: m.GetSecretRef().GetName()}
	case *pb.Ref_AwsRoleArn:
		return ref.Ref{Kind: ref.Role, Name: m.GetAwsRoleArn()}
	default:
		return ref.Ref{Name: m.GetName()}
	}
}

// Message converts a reference to a message.
func Message(r ref.Ref) *pb.Ref {
	switch r.Kind {
	case ref.Env:
		return &pb.Ref{Ref: &pb.Ref_EnvRef{EnvRef: &pb.EnvRef{Name: r.Name}}}
	case ref.Secret:
		return &pb.Ref{Ref: &pb.Ref_SecretRef{SecretRef: &pb.SecretRef{Namespace: r.Namespace, Name: r.Name}}}
	case ref.Role:
		return &pb.Ref{Ref: &pb.Ref_AwsRoleArn{AwsRoleArn: r.Name}}
	default:
		return &pb.Ref{Ref: &pb.Ref_Name{Name: r.Name}}
	}
}
