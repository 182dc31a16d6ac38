package kubesource

import (
	"context"
	"encoding/base64"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

// ReadKey returns one key of a Secret byte for byte, and the Secret's type. It keeps
// nothing. It lists by name, and so needs no right that a root's Secret does not.
func (s *Source) ReadKey(ctx context.Context, from ref.Ref, key string) (_ secret.Value, kind string, _ error) {
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + from.Name}
	list, err := s.client.Secrets(from.Namespace).List(ctx, byName)
	switch {
	case apierrors.IsForbidden(err):
		return secret.Value{}, "", fmt.Errorf("the broker may not list %s; add a RoleBinding in its namespace", from)
	case err != nil:
		return secret.Value{}, "", fmt.Errorf("%s %w: %w", from, root.ErrTransient, err)
	case len(list.Items) == 0:
		return secret.Value{}, "", fmt.Errorf("%s %w", from, errMissing)
	}
	v := valueOf(&list.Items[0])
	encoded, ok := v.get(key)
	if !ok {
		return secret.Value{}, "", fmt.Errorf("%s has no key %s", from, key)
	}
	content, err := base64.StdEncoding.DecodeString(encoded.Reveal())
	return secret.New(string(content)), v.kind, err
}
