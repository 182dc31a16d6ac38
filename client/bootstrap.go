package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/credbroker/credbroker/internal/secret"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const maxBootData = 1 << 20

// A Boot says for which machine data is staged, and how.
type Boot struct {
	Machine string
	// Storage is "Broker", "ClusterObjectStore", "SSMParameterStore" or "UnencryptedUserData". It may be empty.
	Storage string
	Files   []SecretFile
	// Bootstrap names the operator's document, if several list this caller.
	Bootstrap string
}

// A SecretFile is a file for the machine. The broker reads its content from a Secret's key.
type SecretFile struct {
	Path                 string
	Namespace, Name, Key string
	// Owner is USER or USER:GROUP, by default root. Mode is in octal, by default "0600".
	Owner, Mode string
}

// A Stub is the user data for one machine. It is safe to log.
type Stub struct {
	UserData Secret
	// Format is "ignition" or "cloud-config".
	Format, Storage string
	// ID and ExpiresAt are zero for UnencryptedUserData.
	ID        string
	ExpiresAt time.Time
	Warnings  []string
}

// Stage stores Ignition or cloud-init data, and returns what to use as the machine's user data.
func (c *Client) Stage(ctx context.Context, boot Boot, data []byte) (*Stub, error) {
	if len(data) > maxBootData {
		return nil, invalid(fmt.Errorf("the boot data is over the limit of %d MiB", maxBootData>>20))
	}
	request := &pb.StageRequest{Machine: boot.Machine, Data: data, Storage: boot.Storage, Bootstrap: boot.Bootstrap}
	texts := []string{boot.Machine, boot.Storage, boot.Bootstrap}
	for _, f := range boot.Files {
		request.Files = append(request.Files, &pb.SecretFile{
			Path: f.Path, Owner: f.Owner, Mode: f.Mode,
			Secret: &pb.SecretRef{Namespace: f.Namespace, Name: f.Name}, Key: f.Key,
		})
		texts = append(texts, f.Path, f.Namespace, f.Name, f.Key, f.Owner, f.Mode)
	}
	if err := checkUTF8(texts...); err != nil {
		return nil, err
	}
	reply, err := pb.NewBootstrapServiceClient(c.conn).Stage(ctx, request)
	if err != nil {
		return nil, err
	}
	stub := &Stub{
		UserData: secret.New(string(reply.GetUserData())),
		Format:   reply.GetFormat(),
		Storage:  reply.GetStorage(),
		ID:       reply.GetId(),
		Warnings: reply.GetWarnings(),
	}
	if reply.GetExpiresAt() != nil {
		stub.ExpiresAt = reply.GetExpiresAt().AsTime()
	}
	return stub, nil
}

func checkUTF8(texts ...string) error {
	if !utf8.ValidString(strings.Join(texts, " ")) {
		return invalid(errors.New("a name or a path is not UTF-8"))
	}
	return nil
}

// StageSecret takes the type and the data of a Cluster API bootstrap Secret, and
// returns data for one that holds the stub.
func (c *Client) StageSecret(
	ctx context.Context, boot Boot, secretType string, data map[string][]byte,
) (map[string][]byte, *Stub, error) {
	format := cmp.Or(string(data["format"]), "cloud-config")
	isIgnition := strings.HasPrefix(strings.TrimLeft(string(data["value"]), "\ufeff \t\r\n"), "{")
	switch {
	case secretType != "cluster.x-k8s.io/secret": //nolint:gosec // A type, and no secret.
		return nil, nil, invalid(fmt.Errorf(
			"the Secret has the type %.100q, and a bootstrap Secret has cluster.x-k8s.io/secret",
			cmp.Or(secretType, "Opaque")))
	case len(data["value"]) == 0:
		return nil, nil, invalid(errors.New("the Secret has no key named value"))
	case format != "ignition" && format != "cloud-config", isIgnition && format != "ignition":
		return nil, nil, invalid(errors.New("the Secret's format must be cloud-config or ignition, as its value is"))
	}
	stub, err := c.Stage(ctx, boot, data["value"])
	if err != nil {
		return nil, nil, err
	}
	data = maps.Clone(data)
	data["value"] = []byte(stub.UserData.Reveal())
	data["format"] = []byte(stub.Format)
	return data, stub, nil
}

// Release removes all that is staged for a machine, and says how many stagings
// that was. It can be repeated. Of boot, it reads Machine and Bootstrap.
func (c *Client) Release(ctx context.Context, boot Boot) (int, error) {
	if err := checkUTF8(boot.Machine, boot.Bootstrap); err != nil {
		return 0, err
	}
	request := &pb.ReleaseRequest{Machine: boot.Machine, Bootstrap: boot.Bootstrap}
	reply, err := pb.NewBootstrapServiceClient(c.conn).Release(ctx, request)
	return int(reply.GetRemoved()), err
}
