package exposure

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/cli/credctl/scan"
	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/providers/rootform"
	"github.com/credbroker/credbroker/internal/secret"
)

// rootType is the type of the Secrets that the broker reads, unless a Credential names another.
const rootType = "credbroker.io/credential"

var (
	privateKey = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)-----END`)
	// publicName matches the keys whose values say who logs in, or where.
	publicName = regexp.MustCompile(`(?i)(user|name|id|login|email|project|tenant|domain|region|zone|url|endpoint|` +
		`host|server|port|organization|datacenter|insecure|cacert|bundle|\.crt)$`)
)

// A root is one Secret of the roots' namespace.
type root struct {
	name, uid string
	// swappedAt is zero unless the platform's Secret has been given a placeholder.
	swappedAt time.Time
	// source is that Secret's NAMESPACE/NAME. sourceUID is its namespace's uid, if that is known.
	source, sourceUID string
	// isSourceSeen says that the platform's Secret was read, so that the root's placeholder is known.
	isSourceSeen bool
}

// A remark is about a Secret in the roots' namespace. It waits until names can be made safe to print.
type remark struct {
	about    *root
	text     string
	isUnread bool
}

// A rootSet is all that is known of the roots.
type rootSet struct {
	types   []string
	byName  map[string]*root
	swapped []*root
	needles []*needle
	byText  map[string]*needle
	remarks []remark
	// opaque has the Secrets that are roots by their form alone, until all those with a root's type are known.
	opaque []*kube.Object
}

func readRoots(ctx context.Context, cluster Cluster, namespace string, moreTypes []string) (*rootSet, error) {
	set := &rootSet{
		types:  append([]string{rootType}, moreTypes...),
		byName: map[string]*root{}, byText: map[string]*needle{},
	}
	err := cluster.Reader.Each(ctx, "/api/v1/namespaces/"+namespace+"/secrets", set.sort)
	if err != nil {
		return nil, fmt.Errorf("the roots in %s cannot be read: %w", cluster.Name, err)
	}
	for _, o := range slices.DeleteFunc(set.opaque, set.isCopy) {
		set.add(o)
	}
	if len(set.needles) == 0 {
		return nil, fmt.Errorf("%w: in %s, the namespace %s has no Secret that holds one; "+
			"check --roots-namespace and --type, and give the roots' cluster as the first --kubeconfig",
			ErrNoRoots, cluster.Name, namespace)
	}
	return set, nil
}

// sort decides whether a Secret is a root. The broker also serves Opaque ones, when mounted or during a migration.
func (set *rootSet) sort(o *kube.Object) {
	kind := kube.Text(o, "type")
	if slices.Contains(set.types, kind) {
		set.add(o)
		return
	}
	data, _ := dataOf(o)
	provider, isKnown := rootform.Recognize(data)
	switch {
	case !isKnown || holdsPlaceholder(provider, data):
	case kind == "Opaque" || kind == "kubernetes.io/basic-auth":
		set.opaque = append(set.opaque, o)
	default:
		set.note(&root{name: o.GetName(), uid: string(o.GetUID())},
			"looks like a root, but is not searched for, since its type is not "+rootType+"; see --type")
	}
}

// isCopy reports whether a Secret has a secret of a root that is known already.
func (set *rootSet) isCopy(o *kube.Object) bool {
	data, _ := dataOf(o)
	provider, _ := rootform.Recognize(data)
	return slices.ContainsFunc(secretsOf(provider, data), func(s string) bool { return set.byText[s] != nil })
}

func (set *rootSet) add(o *kube.Object) {
	r := &root{name: o.GetName(), uid: string(o.GetUID())}
	inForce, onTrial := dataOf(o)
	set.byName[r.name] = r
	annotations := o.GetAnnotations()
	if at, isSwapped := adoption.SwapTime(annotations); isSwapped {
		r.swappedAt, r.source, r.sourceUID = at, annotations[adoption.Source], annotations[adoption.SourceUID]
		set.swapped = append(set.swapped, r)
	}
	if len(inForce) > 0 || len(onTrial) == 0 {
		set.addLogin(r, inForce)
	}
	if len(onTrial) > 0 {
		set.addLogin(r, onTrial)
	}
}

// dataOf returns the keys of a root, and those of the next one if adoption is trying that.
func dataOf(o *kube.Object) (inForce, onTrial rootform.Data) {
	inForce, onTrial = rootform.Data{}, rootform.Data{}
	for key, value := range mapAt(o.Object, "data") {
		data := inForce
		key, isNext := strings.CutPrefix(key, adoption.NextPrefix)
		if isNext {
			data = onTrial
		}
		if text, ok := value.(string); ok && !strings.HasPrefix(key, adoption.Prefix) {
			data[key], _ = base64.StdEncoding.DecodeString(text) // The API server holds data to base64.
		}
	}
	return inForce, onTrial
}

func (set *rootSet) note(r *root, text string) {
	set.remarks = append(set.remarks, remark{about: r, text: text})
}

func (set *rootSet) fail(r *root, text string) {
	set.remarks = append(set.remarks, remark{about: r, text: text, isUnread: true})
}

func (set *rootSet) addLogin(r *root, data rootform.Data) {
	provider, isKnown := rootform.Recognize(data)
	values := secretsOf(provider, data)
	_, err := rootform.Read(provider, data, "")
	switch {
	case holdsPlaceholder(provider, data):
		set.fail(r, "holds a placeholder, so its root cannot be searched for")
		return
	case len(values) == 0:
		set.fail(r, "holds nothing that looks like a secret, so its root cannot be searched for")
	case err != nil && !errors.Is(err, rootform.ErrEntry): // Every cloud or profile of a file is searched for.
		set.fail(r, "is damaged, so a copy of its secret may be missed; 'credctl status' says what is wrong with it")
	case !isKnown && slices.ContainsFunc(values, isStructured):
		set.fail(r, "has a file in no known form, so a copy of a secret inside it may be missed")
	case !isKnown:
		set.note(r, "is in no known form, so only copies of its whole values are found")
	}
	if slices.ContainsFunc(values, isWeak) {
		set.note(r, "has a short or word-like secret, which is found only under a name such as password; rotate it")
	}
	for _, value := range values {
		set.addNeedles(r, value)
	}
}

// isStructured reports whether a value may be a file, with the secret as only a part of it.
func isStructured(value string) bool {
	return strings.Contains(value, "\n") && !privateKey.MatchString(value) || strings.ContainsAny(value[:1], "{<")
}

func holdsPlaceholder(provider string, data rootform.Data) bool {
	for key, value := range data {
		if !rootform.Wants(provider, key) {
			continue
		}
		for _, text := range []string{string(value), string(rootform.Decoded(secret.New(string(value))))} {
			if _, found := placeholder.Find(text); found {
				return true
			}
		}
	}
	return false
}

// secretsOf returns the secret values of a root. The provider is empty if its form is not known.
func secretsOf(provider string, data rootform.Data) []string {
	var values []string
	for _, value := range rootform.Secrets(provider, data) {
		values = append(values, strings.TrimSpace(value.Reveal()))
		// A token may be a user and a password, which others keep apart.
		if _, password, isPair := strings.Cut(value.Reveal(), ":"); isPair && provider == "http" && !isWeak(password) {
			values = append(values, password)
		}
	}
	isKnown := len(values) > 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		// A known form may have more logins beside it, as vSphere's has in infraManagementUserPassword.
		isSought := scan.NamesSecret(key) || !isKnown && !publicName.MatchString(key)
		if isSought && !rootform.Wants(provider, key) {
			values = append(values, strings.TrimSpace(string(data[key])))
		}
	}
	slices.Sort(values)
	return slices.DeleteFunc(slices.Compact(values), func(value string) bool { return value == "" })
}

// addNeedles adds a secret, and the forms of it that undoing an encoding would not lead back from.
func (set *rootSet) addNeedles(r *root, value string) {
	weak := isWeak(value)
	set.addNeedle(needle{text: value, root: r, isWeak: weak})
	if weak {
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		set.addNeedle(needle{text: encoded, root: r, isWeak: true, isEncoded: true})
		return
	}
	const longestPassword = 256
	if len(value) <= longestPassword {
		set.addNeedle(needle{text: strings.ReplaceAll(value, " ", "+"), root: r}) // as in a URL's query
	} else if decoded := string(rootform.Decoded(secret.New(value))); !isWeak(decoded) {
		set.addNeedle(needle{text: decoded, root: r}) // a file that was given in base64
		value = decoded
	}
	// A private key is the same however its lines are broken, and whatever is in the file beside it.
	for _, block := range privateKey.FindAllStringSubmatch(value, -1) {
		if der, ok := unpack.Base64(block[1]); ok && !isWeak(der) {
			set.addNeedle(needle{text: der, root: r})
		}
	}
}

func (set *rootSet) addNeedle(n needle) {
	known := set.byText[n.text]
	switch {
	case known == nil:
		n.last = n.root
		set.byText[n.text] = &n
		set.needles = append(set.needles, &n)
	case known.last != n.root:
		known.last = n.root
		known.others++
	}
}
