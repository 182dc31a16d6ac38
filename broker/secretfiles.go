package broker

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/source/kubesource"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	maxSecretFiles = 64
	clusterAPIType = "cluster.x-k8s.io/secret"
)

var keyForm = regexp.MustCompile(`^\.?[\w-][\w.-]{0,251}$`)

// A SecretFile is a file for a machine, with the content of a Secret's key.
type SecretFile struct {
	Path, Owner, Mode string
	Secret            ref.Ref
	Key               string
}

// A keySource reads one key of a Secret, byte for byte. The type is empty if the source knows none.
type keySource interface {
	ReadKey(ctx context.Context, from ref.Ref, key string) (value secret.Value, kind string, err error)
}

func (b *Broker) secretFiles(ctx context.Context, s *state, doc *config.Bootstrap, wanted []SecretFile, line *audit.Entry) (files []bootstrap.File, err error) {
	if len(wanted) > maxSecretFiles {
		return nil, fault.New(fault.InvalidRequest, "the request is over the limit of %d files", maxSecretFiles)
	}
	size := 0
	for _, w := range wanted {
		f, err := bootstrap.NewFile(w.Path, w.Owner, w.Mode)
		switch {
		case err != nil:
			return nil, err
		case w.Secret.Check() != nil || !keyForm.MatchString(w.Key):
			return nil, fault.New(fault.InvalidRequest, "a file needs a Secret's namespace and name, and a key of letters, digits, _, - and .")
		case slices.ContainsFunc(files, func(other bootstrap.File) bool { return other.Path == f.Path }):
			return nil, fault.New(fault.InvalidRequest, "two files have one path; keep one")
		}
		line.Secrets = append(line.Secrets, w.Secret.Namespace+"/"+w.Secret.Name+"/"+w.Key)
		if f.Content, err = b.bootSecret(ctx, s, doc, w); err != nil {
			return nil, err
		} else if size += len(f.Content.Reveal()); size > bootstrap.MaxData {
			return nil, fault.New(fault.InvalidRequest, "the files are over the limit of %d MiB", bootstrap.MaxData>>20)
		}
		files = append(files, f)
	}
	return files, b.refuseRoots(s, doc.Tenant, wanted, files)
}

func (b *Broker) bootSecret(ctx context.Context, s *state, doc *config.Bootstrap, w SecretFile) (secret.Value, error) {
	i := slices.IndexFunc(doc.Spec.Secrets, func(r config.SecretRef) bool { return r.Namespace == w.Secret.Namespace && r.Name == w.Secret.Name })
	if i < 0 {
		return secret.Value{}, fault.New(fault.NotAllowed, "Bootstrap %q does not list %s", doc.Name, w.Secret)
	} else if s.policy.IsSource(w.Secret) {
		return secret.Value{}, isRoot(w)
	}
	value, kind, err := b.sources[ref.Secret].(keySource).ReadKey(ctx, w.Secret, w.Key)
	switch named := doc.Spec.Secrets[i].Type; {
	case err != nil:
		failure := fault.New(fault.SourceUnavailable, "the key %s of %s cannot be read; the audit log says why", w.Key, w.Secret).Because("%v", err)
		if errors.Is(err, root.ErrPassing) {
			failure = failure.Retry(time.Second)
		}
		return secret.Value{}, failure
	case kind == kubesource.Type:
		return secret.Value{}, isRoot(w)
	case kind != "" && kind != clusterAPIType && kind != named:
		return secret.Value{}, fault.New(fault.RequestNotAllowed, "%s has the type %.100q, not %s; run 'credctl secrets migrate', or name the type in spec.secrets",
			w.Secret, kind, cmp.Or(named, clusterAPIType))
	}
	return value, nil
}

func isRoot(w SecretFile) *fault.Error {
	return fault.New(fault.RequestNotAllowed, "%s is or holds a Credential's root, which the machine's owner could then read; give machines a key of their own", w.Secret)
}

// refuseRoots looks for copies of the roots that are near: the tenant's own, and those in a file's namespace.
func (b *Broker) refuseRoots(s *state, tenant string, wanted []SecretFile, files []bootstrap.File) error {
	if len(files) == 0 {
		return nil
	}
	var contents []string
	for _, f := range files {
		contents = append(contents, f.Content.Reveal())
	}
	for _, doc := range s.set.Credentials {
		if doc.Tenant != tenant && !slices.ContainsFunc(wanted, func(w SecretFile) bool { return w.Secret.Namespace == doc.Source.Namespace }) {
			continue
		}
		keys, err := b.readParts(s.entries[doc.Name])
		if errors.Is(err, root.ErrPassing) {
			return fault.New(fault.SourceUnavailable, "the files cannot be compared with the roots at present; try again").Because("%v", err).Retry(time.Second)
		} else if err != nil {
			return fault.New(fault.SourceUnavailable, "the files cannot be compared with a root that is unreadable; an operator can see why with 'credctl status'").
				Because("Credential %q: %v", doc.Name, err)
		}
		if i, found := keys.In(contents...); found {
			return isRoot(wanted[i]).Because("%s holds the root of Credential %q", wanted[i].Secret, doc.Name)
		}
	}
	return nil
}

// readParts returns what there is of a root, which need not be whole to be worth stealing.
func (b *Broker) readParts(e *entry) (root.Root, error) {
	if e.doc.Spec.From.Ambient != nil {
		return root.Ambient, nil
	}
	fields := slices.Clone(e.minter.Fields())
	for i := range fields {
		fields[i].Optional = true
	}
	keys, err := b.sources[e.doc.Source.Kind].Read(e.doc, fields)
	if errors.Is(err, fs.ErrNotExist) {
		return root.Root{}, nil
	}
	return keys, err
}
