// Package migrate changes the type of Secrets, which Kubernetes allows only by
// deleting them. At every moment the cluster holds the data, in the Secret or its backup.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/kube"
)

// maxSteps bounds the steps for one Secret. It is enough to start again a few times if someone changes the Secret.
const maxSteps = 20

// A Migration changes the type of Secrets in one namespace.
type Migration struct {
	Client          *kube.Client
	Namespace, Type string
	DryRun          bool
	// Progress is told of each step that was taken.
	Progress func(name, step string)
}

func (m Migration) api() dynamic.ResourceInterface { return m.Client.Secrets(m.Namespace) }

// Select returns the names of the Secrets that match, including those that exist only as a backup just now.
func (m Migration) Select(ctx context.Context, selector labels.Selector) (names []string, err error) {
	for _, query := range []string{selector.String(), backupType} {
		list, err := m.api().List(ctx, metav1.ListOptions{LabelSelector: query})
		if err != nil {
			return nil, err
		}
		for _, o := range list.Items {
			if kube.Text(&o, "type") != backupType {
				if selector.Matches(labels.Set(o.GetLabels())) {
					names = append(names, o.GetName())
				}
				continue
			}
			if s, err := fromBackup(&o); err == nil && selector.Matches(labels.Set(s.Labels)) {
				names = append(names, s.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// CheckRights fails unless the user could finish each migration that is begun.
func (m Migration) CheckRights(ctx context.Context, names []string) error {
	var missing []string
	for _, verb := range []string{"create", "get", "update", "delete"} {
		may, err := m.Client.May(ctx, verb, m.Namespace, "")
		if err == nil && !may && verb != "create" { // A Role may grant the other verbs for named Secrets only.
			may, err = m.mayEach(ctx, verb, names)
		}
		if err != nil {
			return fmt.Errorf("checking your rights: %w", err)
		}
		if !may {
			missing = append(missing, verb)
		}
	}
	if missing != nil {
		return fmt.Errorf("nothing was changed: you need the right to %s Secrets in %s",
			strings.Join(missing, ", "), m.Namespace)
	}
	return nil
}

func (m Migration) mayEach(ctx context.Context, verb string, names []string) (bool, error) {
	for _, name := range names {
		for _, name := range []string{name, backupName(name)} {
			if may, err := m.Client.May(ctx, verb, m.Namespace, name); !may {
				return false, err
			}
		}
	}
	return true, nil
}

// Run migrates one Secret, and says whether there was anything to do. Each step
// is chosen from what the cluster holds, which verifies the step before it, and
// lets a second run take over from one that died at any point.
func (m Migration) Run(ctx context.Context, name string) (changed bool, err error) {
	var lastBackup *kube.Object // the backup, as it was when the original was last seen
	for range maxSteps {
		current, err := m.get(ctx, name)
		if err != nil {
			return changed, err
		}
		backup, err := m.get(ctx, backupName(name))
		if err != nil {
			return changed, err
		}
		if backup == nil && current != nil && kube.Text(current, "type") == m.Type {
			return changed, nil
		}
		if current != nil {
			lastBackup = backup
		} else if backup == nil { // If something has deleted the backup as well, restore from the copy in memory.
			backup = lastBackup
		}
		step, err := m.step(ctx, current, backup)
		switch {
		case apierrors.IsConflict(err): // Someone has changed the Secret, so read it again.
			continue
		case err != nil && backup != nil:
			return changed, fmt.Errorf("%w; the data is safe in the Secret %s, and another run goes on from there",
				err, backup.GetName())
		case err != nil:
			return false, err
		case m.DryRun:
			return true, nil
		}
		changed = true
		m.Progress(name, step)
	}
	return changed, errors.New("it keeps changing; stop what writes it, and run again")
}

func (m Migration) get(ctx context.Context, name string) (*kube.Object, error) {
	o, err := m.api().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return o, err
}

// step takes the next step, and describes it. current or backup is nil if the cluster does not hold it.
func (m Migration) step(ctx context.Context, current, backup *kube.Object) (string, error) {
	switch {
	case current != nil && current.GetDeletionTimestamp() != nil:
		return "", errors.New("it is being deleted")
	case backup == nil && current == nil:
		return "", errors.New("there is no such Secret")
	case backup == nil:
		return "backed up", m.backUp(ctx, current)
	}
	original, err := fromBackup(backup)
	if err != nil || m.DryRun {
		return "", err
	}
	if current == nil {
		_, err := m.api().Create(ctx, original.restore(m.Type), metav1.CreateOptions{})
		return "recreated with the new type", err
	}

	now := snapshotOf(current)
	hadOriginally := func(finalizer string) bool { return slices.Contains(original.Finalizers, finalizer) }
	switch {
	case now.UID != original.UID && original.within(now):
		return "verified; removed the backup", m.delete(ctx, backup)
	case now.UID != original.UID:
		return "", errors.New("someone else has made it anew, and it was left alone; compare the two, and delete the backup")
	case original.isBackupOf(now) && len(now.Finalizers) == 0:
		// Delete the original even if its type is right already. If this run removed the backup
		// instead, another run could delete the original at the same time, and leave nothing.
		err := m.delete(ctx, current)
		if (apierrors.IsForbidden(err) || apierrors.IsInvalid(err)) && len(original.Finalizers) > 0 {
			err = errors.Join(err, m.setFinalizers(ctx, current, original.Finalizers))
		}
		return "verified the backup; deleted the original", err
	case original.isBackupOf(now):
		// Deleting first would set the finalizers' controllers to work.
		return "lifted the finalizers", m.setFinalizers(ctx, current, nil)
	case len(original.Finalizers) > 0 && !slices.ContainsFunc(now.Finalizers, hadOriginally):
		return "put the finalizers back", m.setFinalizers(ctx, current, append(now.Finalizers, original.Finalizers...))
	default:
		return "it has changed since the backup; removed that", m.delete(ctx, backup)
	}
}

// backUp first makes sure that the API server would delete the Secret, and take it with its new type.
func (m Migration) backUp(ctx context.Context, current *kube.Object) error {
	for _, kind := range []string{kube.Text(current, "type"), m.Type} {
		if kind == backupType || kind == "kubernetes.io/service-account-token" {
			return fmt.Errorf("nothing was changed: there is no migrating from or to the type %s", kind)
		}
	}
	s := snapshotOf(current)
	dryRun := []string{metav1.DryRunAll}
	_, err := m.api().Create(ctx, s.restore(m.Type), metav1.CreateOptions{DryRun: dryRun})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("nothing was changed, since the new Secret would be refused: %w", err)
	}
	if err := m.api().Delete(ctx, s.Name, metav1.DeleteOptions{DryRun: dryRun}); err != nil {
		return fmt.Errorf("nothing was changed, since its deletion would be refused: %w", err)
	}
	var options metav1.CreateOptions
	if m.DryRun {
		options.DryRun = dryRun
	}
	if _, err := m.api().Create(ctx, s.backup(), options); err != nil {
		return fmt.Errorf("nothing was changed, since no backup could be made "+
			"(it holds the Secret's annotations in one of its own): %w", err)
	}
	return nil
}

func (m Migration) setFinalizers(ctx context.Context, o *kube.Object, finalizers []string) error {
	o.SetFinalizers(finalizers)
	_, err := m.api().Update(ctx, o, metav1.UpdateOptions{}) // This fails if o has changed since it was read.
	return err
}

// delete removes exactly the version that was read.
func (m Migration) delete(ctx context.Context, o *kube.Object) error {
	return m.api().Delete(ctx, o.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())},
	})
}
