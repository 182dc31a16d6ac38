package providerspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

// A Reference names one key of a Secret or a ConfigMap in the tenant's cluster.
type Reference struct{ Kind, Namespace, Name, Key string }

// A Value is what a field says. At most one of its parts is set.
type Value struct {
	Text secret.Value
	// EnvRef is a variable of the platform's.
	EnvRef    string
	Reference Reference
}

var (
	envRefKeys    = []string{"machineControllerEnvRef", "staticRef"}
	referenceKeys = []string{"secretKeyRef", "configMapKeyRef"}
	// unusedReferenceKeys are the rest of an ObjectReference, which the controller accepts.
	unusedReferenceKeys = []string{"kind", "apiVersion", "uid", "resourceVersion", "fieldPath"}
)

func (n *node) first(names []string) *node {
	for _, name := range names {
		if child := n.get(name); child != nil {
			return child
		}
	}
	return nil
}

// only refuses what is not an object with some of the given keys.
func (n *node) only(names ...string) error {
	if !n.isObject() {
		return n.malformed("must be an object with %s", strings.Join(names, ", "))
	}
	for _, child := range n.children {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, child.name) }) {
			if child.isNull() { // In YAML, {text} is that, and the text may be a secret.
				return n.malformed("has an unknown key with no value; quote a value that begins with {")
			}
			return child.malformed("is an unknown key, which the controller would ignore; the keys here are %s",
				strings.Join(names, ", "))
		}
	}
	return n.checkFolding()
}

func (n *node) text() (string, error) {
	if n.isNull() {
		return "", nil
	} else if n.delim != 0 {
		return "", n.malformed("must be a single value")
	}
	return fmt.Sprint(n.scalar), nil
}

// reference reads a namespace, a name and a key, or none of them.
func (n *node) reference() (values []string, err error) {
	names := []string{"namespace", "name", "key"}
	if n.isNull() {
		return nil, nil
	} else if err := n.only(slices.Concat(names, unusedReferenceKeys)...); err != nil {
		return nil, err
	}
	values = make([]string, len(names))
	for i, name := range names {
		values[i], err = n.get(name).text()
		if err != nil {
			return nil, err
		}
	}
	if missing := slices.Index(values, ""); strings.Join(values, "") == "" {
		return nil, nil
	} else if missing >= 0 {
		return nil, n.malformed("has no %s, so the controller would ignore it in silence; it needs %s", names[missing],
			strings.Join(names, ", "))
	}
	return values, nil
}

// value reads a field in the controller's order: Secret, ConfigMap, value. For a kubeconfig, the value is first.
func (n *node) value(role Role) (Value, error) {
	if n.isNull() || !n.isObject() {
		text, err := n.text()
		return Value{Text: secret.New(text)}, err
	}
	if err := n.only(slices.Concat([]string{"value"}, referenceKeys, envRefKeys)...); err != nil {
		return Value{}, err
	}
	text, err := n.get("value").text()
	if err != nil {
		return Value{}, err
	}
	v := Value{Text: secret.New(text)}
	for _, kind := range []string{"ConfigMap", "Secret"} {
		parts, err := n.get(kind + "KeyRef").reference()
		if err != nil {
			return Value{}, err
		}
		if parts != nil && (!ref.IsName(parts[0]) || !ref.IsName(parts[1])) {
			return Value{}, n.get(kind+"KeyRef").malformed("needs a namespace and a name, each of %s", ref.NameRule)
		} else if parts != nil && (role != Kubeconfig || text == "") {
			v = Value{Reference: Reference{kind, parts[0], parts[1], parts[2]}}
		}
	}
	name, err := n.envRef()
	if err != nil || name == "" {
		return v, err
	} else if !v.Text.Empty() || v.Reference.Kind != "" {
		return Value{}, n.malformed("has both an env-ref and a value or reference of the tenant's; keep one")
	}
	return Value{EnvRef: name}, nil
}

func (n *node) envRef() (string, error) {
	at := n.first(envRefKeys)
	if at == nil {
		return "", nil
	} else if static := n.get("staticRef"); static != nil && static != at {
		return "", n.malformed("has both machineControllerEnvRef and staticRef; keep one")
	} else if static != nil {
		if err := static.only("envVarName"); err != nil {
			return "", err
		}
	}
	name, err := at.text()
	if at.isObject() && at == n.get("staticRef") {
		name, err = at.get("envVarName").text()
	}
	if err == nil && (ref.Ref{Kind: ref.Env, Name: name}).Check() != nil {
		return "", at.malformed("must name a variable, such as MACHINE_ACME")
	}
	return name, err
}
