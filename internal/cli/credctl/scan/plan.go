package scan

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

const (
	clusterLabel  = "cluster.x-k8s.io/cluster-name"
	maxSecretSize = 1 << 20
)

var (
	// A Secret can share its object's ${VARIABLES}: the API server refuses a name that still has one.
	usableName = regexp.MustCompile(`^(?:[\w.-]|\$\{\w+\}){0,253}$`)
	// Variables may be filled in before a manifest is applied. Only cloud-init's own are filled in later.
	anyVariable  = regexp.MustCompile(`\$\{\w|\$\([A-Z_][A-Z0-9_]*\)|\{\{|(?:^|[^\w$./])\$[A-Z_][A-Z0-9_]*\b`)
	lateVariable = regexp.MustCompile(`\{\{-? *(?:(?:ds|v1)[.\[]|(?:local_hostname|instance_id)\b)`)
	notInKey     = regexp.MustCompile(`[^\w.-]+`)
)

type secretObject struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct {
		Name      string
		Namespace string            `yaml:",omitempty"`
		Labels    map[string]string `yaml:",omitempty"`
	}
	Type string
	Data map[string]string

	obstacle string // why nothing can be moved to this Secret
	keys     names
	size     int
}

// names hands out each name once.
type names map[string]int

func (taken names) claim(base string) string {
	name := base
	for taken[name] > 0 {
		taken[base]++
		name = fmt.Sprintf("%s-%d", base, taken[base])
	}
	taken[name] = 1
	return name
}

// A plan is what Fix will do to one file.
type plan struct {
	moves    []move
	secrets  []*secretObject
	byObject map[*yaml.Node]*secretObject
	names    names               // every name in the file, so that a new Secret replaces no earlier one
	shared   map[*yaml.Node]bool // the nodes under an anchor
	keys     map[*yaml.Node]map[string]int
}

// newPlan decides which findings to move. It sets NotMoved in each finding that it leaves out.
func newPlan(s *scanner) *plan {
	p := &plan{
		byObject: map[*yaml.Node]*secretObject{},
		names:    names{},
		shared:   map[*yaml.Node]bool{},
		keys:     map[*yaml.Node]map[string]int{},
	}
	for _, document := range s.documents {
		p.survey(document, false)
	}
	obstacles := map[*slot]string{
		nil: "this field cannot refer to a Secret; remove the value, or put it in a file with contentFrom",
	}
	for i, f := range s.findings {
		obstacle, known := obstacles[f.slot]
		switch {
		case known: // The finding has no slot, or shares one with an earlier finding.
		case s.documents == nil:
			obstacle = "the file is a template that is not YAML until it is rendered; move it by hand"
		case bytes.IndexByte(s.raw, 0) >= 0:
			obstacle = "the file is UTF-16; save it as UTF-8"
		default:
			obstacle = p.add(f.slot)
		}
		obstacles[f.slot] = obstacle
		s.findings[i].NotMoved = obstacle
	}
	return p
}

// survey records the names that are in use, and the nodes that an anchor shares.
func (p *plan) survey(n *yaml.Node, shared bool) {
	shared = shared || n.Anchor != ""
	if shared {
		p.shared[n] = true
	}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 && strings.EqualFold(n.Content[i-1].Value, "name") {
			p.names[child.Value] = 1
		}
		p.survey(child, shared)
	}
}

// count returns how often a mapping sets a key, in any case.
func (p *plan) count(n *yaml.Node, key string) int {
	if p.keys[n] == nil {
		p.keys[n] = map[string]int{}
		for _, pair := range yamltree.Pairs(n) {
			p.keys[n][strings.ToLower(pair.Key.Value)]++
		}
	}
	return p.keys[n][strings.ToLower(key)]
}

// isString reports whether YAML reads a node as a string, or as bytes.
func isString(n *yaml.Node) bool {
	if n.Tag == "!!binary" {
		return true
	}
	return strings.HasPrefix(n.Tag, "!!") && strings.HasPrefix(string(yamltree.JSON(n)), `"`)
}

// add plans a move, or returns why there can be none.
func (p *plan) add(s *slot) (obstacle string) {
	value := textOf(s.Value)
	secret := p.secretFor(s)
	switch {
	case p.shared[s.Value]:
		return "a YAML anchor shares it with other fields; write the value out"
	case p.count(s.parent, s.Key.Value) > 1:
		return "the field is set twice; keep one"
	case !s.within && p.count(s.parent, s.reference)+p.count(s.parent, "configMapKeyRef") > 0:
		return "it has both a value and a reference; keep one"
	case !isString(s.Value):
		return "YAML does not read it as a string; put it in quotes"
	case anyVariable.MatchString(lateVariable.ReplaceAllString(value, "")):
		return "it has template variables, which would not be filled in inside a Secret; " +
			"fix the rendered manifest, or move it by hand"
	case secret.obstacle != "":
		return secret.obstacle
	case secret.size+len(value) > maxSecretSize:
		return "it would take the Secret past the limit of 1 MiB; move it by hand"
	}
	if secret.size == 0 {
		p.secrets = append(p.secrets, secret)
	}
	label := strings.Trim(notInKey.ReplaceAllString(s.label[:min(len(s.label), 200)], "-"), ".-")
	key := secret.keys.claim(cmp.Or(label, "content"))
	secret.Data[key] = base64.StdEncoding.EncodeToString([]byte(value))
	secret.size += len(value)

	// The value is moved as it is written, so a file's encoding stays, and still applies.
	reference := fmt.Sprintf(`{"secret": {"name": %q, "key": %q}}`, secret.Metadata.Name, key)
	if s.reference == keyRef {
		reference = fmt.Sprintf(`{"namespace": %q, "name": %q, "key": %q}`,
			secret.Metadata.Namespace, secret.Metadata.Name, key)
	}
	if s.within {
		reference = fmt.Sprintf(`{%q: %s}`, keyRef, reference)
	}
	p.moves = append(p.moves, move{s, reference})
	return ""
}

// secretFor returns the one Secret of a slot's object.
func (p *plan) secretFor(s *slot) *secretObject {
	if secret := p.byObject[s.object]; secret != nil {
		return secret
	}
	secret := &secretObject{
		APIVersion: "v1", Kind: "Secret", Type: "cluster.x-k8s.io/secret",
		Data: map[string]string{}, keys: names{},
	}
	p.byObject[s.object] = secret
	metadata := get(s.object, "metadata")
	name, namespace, cluster := get(metadata, "name"), get(metadata, "namespace"), get(metadata, "labels", clusterLabel)
	for _, n := range []*yaml.Node{name, namespace, cluster} {
		if n.Kind == yaml.MappingNode || !usableName.MatchString(n.Value) {
			secret.obstacle = "the object's name, namespace or cluster label is no plain name; " +
				"fix the rendered manifest, or move it by hand"
			return secret
		}
	}
	if namespace.Tag != "!!null" {
		secret.Metadata.Namespace = namespace.Value
	}
	if cluster.Value != "" {
		secret.Metadata.Labels = map[string]string{clusterLabel: cluster.Value}
	}
	// Objects of different kinds often have one name, and may be in different files.
	base := name.Value + "-" + strings.ToLower(cmp.Or(strings.TrimSpace(get(s.object, "kind").Value), "secrets"))
	if s.reference == keyRef {
		secret.Type = "credbroker.io/credential"
		if secret.Metadata.Namespace == "" {
			secret.obstacle = "a secretKeyRef needs a namespace, and the object has none; set metadata.namespace"
		}
	}
	if name.Value == "" || len(base) > 245 {
		secret.obstacle = "the Secret is named after the object; set a metadata.name of at most 200 characters"
	}
	secret.Metadata.Name = p.names.claim(base)
	return secret
}

func (p *plan) secretsFile() ([]byte, error) {
	out := bytes.NewBufferString("# Written by credctl scan --fix. " +
		"Apply it before the manifest, and keep it out of version control.\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	for _, secret := range p.secrets {
		if err := encoder.Encode(secret); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}
