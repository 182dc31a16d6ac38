package resolve

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// maxKubeconfigNodes is enough for some 300 clusters, each with a user and a context.
const maxKubeconfigNodes = 10_000

// localKeys are those of a kubeconfig that make its reader open a file, or run a program.
var localKeys = []string{
	"exec", "auth-provider", "tokenFile", "token-file", "client-certificate", "client-key",
	"certificate-authority",
}

// checkKubeconfig says what is wrong with a tenant's kubeconfig, if anything. It
// goes by every key that is written, so it does not matter which duplicate or merge would win.
func checkKubeconfig(value secret.Value) (problem string) {
	text := []byte(value.Reveal())
	if decoded, err := base64.StdEncoding.DecodeString(value.Reveal()); err == nil { // The controller tries that first.
		text = decoded
	}
	const unreadable = "is not a kubeconfig: one YAML or JSON object, or that in base64"
	problem = unreadable
	for document, err := range yamltree.DocumentsWithin(text, maxKubeconfigNodes) {
		if errors.Is(err, yamltree.ErrTooManyNodes) {
			return fmt.Sprintf("is over the limit of %d keys, values and comments; keep only the cluster that is used",
				maxKubeconfigNodes)
		}
		if err == nil && document.Tag == "!!null" {
			continue
		} else if err != nil || document.Kind != yaml.MappingNode || problem == "" {
			return unreadable
		}
		problem = findLocal(document)
		if problem != "" {
			break
		}
	}
	return problem
}

func findLocal(n *yaml.Node) string {
	for i, child := range n.Content {
		child = yamltree.Resolve(child)
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; isKey &&
			(child.Kind != yaml.ScalarNode || child.Style&yaml.TaggedStyle != 0) {
			return "has a key that is not plain text"
		} else if at := slices.IndexFunc(localKeys,
			func(key string) bool { return strings.EqualFold(key, child.Value) }); isKey && at >= 0 {
			if value := yamltree.Resolve(n.Content[i+1]); value.Kind != yaml.ScalarNode ||
				value.Value != "" && value.Tag != "!!null" || value.Style&yaml.TaggedStyle != 0 {
				return "has " + localKeys[at] + ", which would make the controller read a local file or run a " +
					"command; put the data in the kubeconfig itself"
			}
		}
		if problem := findLocal(child); problem != "" {
			return problem
		}
	}
	return ""
}
