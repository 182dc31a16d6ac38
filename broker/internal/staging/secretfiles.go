package staging

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/roots"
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

// secretFiles reads the wanted files, and refuses any that would give a machine a root.
func (s *Service) secretFiles(
	ctx context.Context, j *job, wanted []SecretFile, line *audit.Entry,
) (files []bootstrap.File, _ error) {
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
			return nil, fault.New(fault.InvalidRequest,
				"a file needs a Secret's namespace and name, and a key of letters, digits, _, - and .")
		case slices.ContainsFunc(files, func(other bootstrap.File) bool { return other.Path == f.Path }):
			return nil, fault.New(fault.InvalidRequest, "two files have one path; keep one")
		}
		line.Secrets = append(line.Secrets, w.Secret.Namespace+"/"+w.Secret.Name+"/"+w.Key)
		f.Content, err = s.readSecret(ctx, j, w)
		if err != nil {
			return nil, err
		}
		size += len(f.Content.Reveal())
		if size > bootstrap.MaxData {
			return nil, fault.New(fault.InvalidRequest, "the files are over the limit of %d MiB", bootstrap.MaxData>>20)
		}
		files = append(files, f)
	}
	return files, refuseRoots(ctx, j, wanted, files)
}

func (s *Service) readSecret(ctx context.Context, j *job, w SecretFile) (secret.Value, error) {
	i := slices.IndexFunc(j.doc.Spec.Secrets, func(r config.SecretRef) bool {
		return r.Namespace == w.Secret.Namespace && r.Name == w.Secret.Name
	})
	if i < 0 {
		return secret.Value{}, fault.New(fault.NotAllowed, "Bootstrap %q does not list %s", j.doc.Name, w.Secret)
	}
	if j.state.Policy.IsSource(w.Secret) {
		return secret.Value{}, isRoot(w)
	}
	namedType := j.doc.Spec.Secrets[i].Type
	value, secretType, err := s.opts.Roots.ReadKey(ctx, w.Secret, w.Key)
	switch {
	case err != nil:
		failure := fault.New(fault.SourceUnavailable,
			"the key %s of %s cannot be read; the audit log says why", w.Key, w.Secret).Because("%v", err)
		if errors.Is(err, root.ErrTransient) {
			failure = failure.Retry(time.Second)
		}
		return secret.Value{}, failure
	case secretType == roots.SecretType:
		return secret.Value{}, isRoot(w)
	case secretType != "" && secretType != clusterAPIType && secretType != namedType:
		return secret.Value{}, fault.New(fault.RequestNotAllowed,
			"%s has the type %.100q, not %s; run 'credctl secrets migrate', or name the type in spec.secrets",
			w.Secret, secretType, cmp.Or(namedType, clusterAPIType))
	}
	return value, nil
}

func isRoot(w SecretFile) *fault.Error {
	return fault.New(fault.RequestNotAllowed, "%s is or holds a Credential's root, "+
		"which the machine's owner could then read; give machines a key of their own", w.Secret)
}

// refuseRoots looks for copies of the roots that are near: the tenant's own, and those in a file's namespace.
func refuseRoots(ctx context.Context, j *job, wanted []SecretFile, files []bootstrap.File) error {
	if len(files) == 0 {
		return nil
	}
	var contents []string
	for _, f := range files {
		contents = append(contents, f.Content.Reveal())
	}
	for e := range j.state.Entries("") {
		doc := e.Doc
		sameNamespace := func(w SecretFile) bool { return w.Secret.Namespace == doc.Source.Namespace }
		if doc.Tenant != j.doc.Tenant && !slices.ContainsFunc(wanted, sameNamespace) {
			continue
		}
		keys, err := e.Root.ReadParts(ctx)
		if errors.Is(err, root.ErrTransient) {
			return fault.New(fault.SourceUnavailable, "the files cannot be compared with the roots at present; try again").
				Because("%v", err).Retry(time.Second)
		}
		if err != nil {
			return fault.New(fault.SourceUnavailable,
				"the files cannot be compared with a root that is unreadable; an operator can see why with 'credctl status'").
				Because("Credential %q: %v", doc.Name, err)
		}
		if i, found := keys.In(contents...); found {
			return isRoot(wanted[i]).Because("%s holds the root of Credential %q", wanted[i].Secret, doc.Name)
		}
	}
	return nil
}
