package adopt

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/credbroker/credbroker/internal/kube"
)

const (
	gardenerCore     = "core.gardener.cloud"
	gardenerSecurity = "security.gardener.cloud"
	capiInfra        = "infrastructure.cluster.x-k8s.io"
	capiControlPlane = "controlplane.cluster.x-k8s.io"

	// capaOwnSecret has the key of the AWS provider itself, which serves the clusters that name no other identity.
	capaOwnSecret = "capa-manager-bootstrap-credentials"
)

// versionsOf are tried in turn.
var versionsOf = map[string][]string{
	gardenerCore: {"v1beta1"}, gardenerSecurity: {"v1alpha1"},
	capiInfra: {"v1beta2", "v1beta1"}, capiControlPlane: {"v1beta2", "v1beta1"},
}

// A survey reads the platforms' own resources. It keeps the first error, and then finds nothing.
type survey struct {
	*try
	err error
}

// checkPlatforms objects to the uses of the Secret that no relay can serve.
// It returns the namespaces to which Gardener copies the Secret.
func (t *try) checkPlatforms(ctx context.Context) ([]string, error) {
	s := &survey{try: t}
	namespaces := s.gardener(ctx)
	switch t.credential.ProfileCloud() {
	case "aws":
		s.presignedURLs(ctx)
	case "vsphere":
		s.thumbprints(ctx)
	}
	return namespaces, s.err
}

// list finds nothing in a cluster that lacks the resource.
func (s *survey) list(ctx context.Context, group, resource string) (found []*kube.Object) {
	if s.err != nil {
		return nil
	}
	found, s.err = s.resources.get(resource+"."+group, func() (all []*kube.Object, _ error) {
		for _, version := range versionsOf[group] {
			l := listing{resource: schema.GroupVersionResource{Group: group, Version: version, Resource: resource}}
			err := s.each(ctx, s.Platform, l, func(o *kube.Object) {
				o.SetManagedFields(nil)
				all = append(all, o)
			})
			if !apierrors.IsNotFound(err) {
				return all, err
			}
		}
		return nil, nil
	})
	return found
}

// items returns the objects of a list in a resource.
func items(o *kube.Object, path ...string) (found []*kube.Object) {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	list, _ := value.([]any)
	for _, item := range list {
		if fields, ok := item.(map[string]any); ok {
			found = append(found, &kube.Object{Object: fields})
		}
	}
	return found
}

// isSource reports whether the reference in a field names the platform's Secret. Its namespace has a default.
func (s *survey) isSource(o *kube.Object, field, namespace string) bool {
	if own := kube.Text(o, field, "namespace"); own != "" {
		namespace = own
	}
	kind := kube.Text(o, field, "kind")
	return (kind == "" || kind == "Secret") && s.From == Name{namespace, kube.Text(o, field, "name")}
}

func (s *survey) bindings(ctx context.Context, group, resource, field string) map[Name]bool {
	names := map[Name]bool{}
	for _, o := range s.list(ctx, group, resource) {
		if s.isSource(o, field, o.GetNamespace()) {
			names[nameOf(o)] = true
		}
	}
	return names
}

func (s *survey) gardener(ctx context.Context) (namespaces []string) {
	if role := s.source.labels["gardener.cloud/role"]; role == "default-domain" || role == "internal-domain" {
		s.object("dns", "%s serves Gardener's %s, whose DNS controllers have no agent; leave it", s.From, role)
	}
	shoots := s.list(ctx, gardenerCore, "shoots")
	if len(shoots) == 0 {
		return nil
	}
	bySecret := s.bindings(ctx, gardenerCore, "secretbindings", "secretRef")
	byCredentials := s.bindings(ctx, gardenerSecurity, "credentialsbindings", "credentialsRef")
	for _, shoot := range shoots {
		named := func(field string) Name { return Name{shoot.GetNamespace(), kube.Text(shoot, "spec", field)} }
		isBound := bySecret[named("secretBindingName")] || byCredentials[named("credentialsBindingName")]
		if s.servesDNS(shoot, isBound) {
			s.object("dns", "the Shoot %s also uses the Secret for a DNS provider or an extension, which has no agent; "+
				"give that a Secret and a key of its own", nameOf(shoot))
		}
		if namespace := kube.Text(shoot, "status", "technicalID"); isBound && namespace != "" {
			s.findSeed(ctx, shoot, namespace)
			s.cloudProfile(ctx, shoot)
			namespaces = append(namespaces, namespace)
		}
	}
	return namespaces
}

func (s *survey) servesDNS(shoot *kube.Object, isBound bool) bool {
	namespace := shoot.GetNamespace()
	for _, provider := range items(shoot, "spec", "dns", "providers") {
		name := kube.Text(provider, "secretName")
		// A primary provider that names no Secret gets the shoot's.
		inherits := provider.Object["primary"] == true && kube.Text(provider, "type") != "unmanaged" &&
			name == "" && provider.Object["credentialsRef"] == nil
		if inherits && isBound || s.From == (Name{namespace, name}) || s.isSource(provider, "credentialsRef", namespace) {
			return true
		}
	}
	return slices.ContainsFunc(items(shoot, "spec", "resources"), func(resource *kube.Object) bool {
		return s.isSource(resource, "resourceRef", namespace)
	})
}

// findSeed objects unless a shoot's pods are among those that are searched.
func (s *survey) findSeed(ctx context.Context, shoot *kube.Object, namespace string) {
	for _, cluster := range s.podClusters() {
		if s.err != nil {
			return
		}
		var uid string
		uid, s.err = s.uidOfNamespace(ctx, cluster, namespace)
		if uid != "" {
			return
		}
	}
	s.object("seed", "the Shoot %s uses the Secret, and no given cluster has its namespace %s; "+
		"give --pods-kubeconfig for the seed %s", nameOf(shoot), namespace, kube.Text(shoot, "spec", "seedName"))
}

// cloudProfile objects to a CA that Gardener's OpenStack extension adds to each copy of the Secret.
func (s *survey) cloudProfile(ctx context.Context, shoot *kube.Object) {
	if s.credential.Spec.OpenStack == nil {
		return
	}
	resource, path := "cloudprofiles", []string{"spec", "providerConfig"}
	var name Name
	name.Name = cmp.Or(kube.Text(shoot, "spec", "cloudProfile", "name"), kube.Text(shoot, "spec", "cloudProfileName"))
	if kube.Text(shoot, "spec", "cloudProfile", "kind") == "NamespacedCloudProfile" {
		resource, path = "namespacedcloudprofiles", []string{"status", "cloudProfileSpec", "providerConfig"}
		name.Namespace = shoot.GetNamespace()
	}
	pinsRegion := func(url *kube.Object) bool {
		return kube.Text(url, "region") == kube.Text(shoot, "spec", "region") && kube.Text(url, "caCert") != ""
	}
	for _, profile := range s.list(ctx, gardenerCore, resource) {
		pinsAll := kube.Text(profile, slices.Concat(path, []string{"keystoneCACert"})...) != ""
		urls := items(profile, slices.Concat(path, []string{"keystoneURLs"})...)
		if nameOf(profile) == name && (pinsAll || slices.ContainsFunc(urls, pinsRegion)) {
			s.object("pinned-ca", "the cloud profile %s of the Shoot %s pins Keystone's CA, so controllers would not trust "+
				"their agents; remove it there, or add a CA that all the agents sign with", name.Name, nameOf(shoot))
		}
	}
}

// An identity is one of Cluster API's, which belong to no namespace.
type identity struct{ kind, name string }

func identityIn(o *kube.Object, field string) identity {
	return identity{kube.Text(o, "spec", field, "kind"), kube.Text(o, "spec", field, "name")}
}

// awsIdentities returns those that sign with the Secret's key, or with a role that it assumes.
func (s *survey) awsIdentities(ctx context.Context) map[identity]bool {
	found := map[identity]bool{}
	if s.From.Name == capaOwnSecret {
		found[identity{}], found[identity{"AWSClusterControllerIdentity", "default"}] = true, true
	}
	for _, o := range s.list(ctx, capiInfra, "awsclusterstaticidentities") {
		if kube.Text(o, "spec", "secretRef") == s.From.Name {
			found[identity{"AWSClusterStaticIdentity", o.GetName()}] = true
		}
	}
	for known := 0; known < len(found); { // Roles can form a chain.
		known = len(found)
		for _, o := range s.list(ctx, capiInfra, "awsclusterroleidentities") {
			if found[identityIn(o, "sourceIdentityRef")] {
				found[identity{"AWSClusterRoleIdentity", o.GetName()}] = true
			}
		}
	}
	return found
}

func (s *survey) presignedURLs(ctx context.Context) {
	identities := s.awsIdentities(ctx)
	if len(identities) == 0 {
		return
	}
	for _, o := range s.list(ctx, capiControlPlane, "awsmanagedcontrolplanes") {
		if identities[identityIn(o, "identityRef")] {
			s.object("presigned-url", "the AWSManagedControlPlane %s logs in to EKS with a presigned URL, which no relay sees; "+
				"give it another identity", nameOf(o))
		}
	}
	for _, o := range s.list(ctx, capiInfra, "awsclusters") {
		if identities[identityIn(o, "identityRef")] && kube.Text(o, "spec", "s3Bucket", "presignedURLDuration") != "" {
			s.object("presigned-url", "the AWSCluster %s gives its machines presigned URLs of S3, which no relay sees; "+
				"use instance profiles in place of spec.s3Bucket.presignedURLDuration", nameOf(o))
		}
	}
}

func (s *survey) thumbprints(ctx context.Context) {
	identities := map[identity]bool{}
	for _, o := range s.list(ctx, capiInfra, "vsphereclusteridentities") {
		identities[identity{"VSphereClusterIdentity", o.GetName()}] = kube.Text(o, "spec", "secretName") == s.From.Name
	}
	for _, o := range s.list(ctx, capiInfra, "vsphereclusters") {
		own := identityIn(o, "identityRef")
		isDirect := own.kind == "Secret" && s.From == Name{o.GetNamespace(), own.name}
		if (isDirect || identities[own]) && kube.Text(o, "spec", "thumbprint") != "" {
			s.object("thumbprint", "the VSphereCluster %s pins a thumbprint, which no agent's certificate has; remove it "+
				"there and from its machines' templates, and put the vCenter's CA in spec.caBundle", nameOf(o))
		}
	}
}
