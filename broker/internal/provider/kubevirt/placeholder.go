package kubevirt

import (
	"encoding/base64"
	"encoding/json"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/kubeconfig"
	"github.com/credbroker/credbroker/internal/placeholder"
)

type object = map[string]any

// Placeholder returns a kubeconfig with the root's namespace, and in base64 if the root is.
// It names no CA, so its client trusts the system's, where an intercepting agent has put its own.
func (m *minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	r, err := readRoot()
	if err != nil {
		return nil, err
	}
	login, err := kubeconfig.Read(r.Decoded(kubeconfigField))
	if err != nil {
		return nil, err
	}
	const name = "credbroker"
	only := func(kind string, entry object) []object { return []object{{"name": name, kind: entry}} }
	text, err := json.Marshal(object{
		"apiVersion": "v1", "kind": "Config", "current-context": name,
		"clusters": only("cluster", object{"server": m.server.String()}),
		"users":    only("user", object{"token": p.Secret().Reveal()}),
		"contexts": only("context", object{"cluster": name, "user": name, "namespace": login.Namespace}),
	})
	if err != nil {
		return nil, err
	}
	if isInBase64 := string(r.Decoded(kubeconfigField)) != r.Get(kubeconfigField).Reveal(); isInBase64 {
		text = base64.StdEncoding.AppendEncode(nil, text)
	}
	return map[string]string{kubeconfigField.Name: string(text)}, nil
}

func (*minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	token, ok := provider.BearerToken(proof.Header)
	return ok && p.HasSecret(token)
}
