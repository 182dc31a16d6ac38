package openstack

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// shortestLife leaves a token some use before the last moments, in which the broker serves none.
	shortestLife = 45 * time.Second
	// ofRoot is the name of a session that is a token of the root itself.
	ofRoot = "token"
)

func (m *minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	if isPassword(r) {
		return m.fromPassword(ctx, r)
	}
	return m.fromCredential(ctx, r)
}

// fromPassword uses the password's own token, which could do anything, only to make an application credential.
func (m *minter) fromPassword(ctx context.Context, r root.Root) (*provider.Session, error) {
	owner, err := m.login(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := checkNames(r, owner); err != nil {
		return nil, err
	}
	options := applicationcredentials.CreateOpts{
		Name:        m.namePrefix() + ownerMark(owner) + strings.ToLower(rand.Text()[:16]),
		Description: "A lease of the Credential " + m.doc.Name + ". credbroker deletes it when it has expired.",
		ExpiresAt:   new(owner.IssuedAt.Add(min(m.doc.TTL, owner.life()))),
	}
	for _, role := range m.spec.Roles {
		options.Roles = append(options.Roles, applicationcredentials.Role{Name: role})
	}
	for _, rule := range m.spec.AccessRules {
		options.AccessRules = append(options.AccessRules,
			applicationcredentials.AccessRule{Service: rule.Service, Method: rule.Method, Path: rule.Path})
	}
	id, key, err := m.create(ctx, owner, options)
	if err != nil {
		return nil, err
	}

	var s *provider.Session
	t, err := owner.issuer.login(ctx, leaseLogin,
		&tokens.AuthOptions{ApplicationCredentialID: id, ApplicationCredentialSecret: key.Reveal()})
	if err == nil {
		// Older Keystones let a token outlast its application credential. The sweep ends it.
		if t.ExpiresAt.After(*options.ExpiresAt) {
			t.ExpiresAt.Time = *options.ExpiresAt
		}
		s, err = m.session(r, t, id, options.Name, r.Get(password), owner.value, key)
	}
	if err != nil {
		return nil, m.undo(ctx, owner, options.Name, id, err)
	}
	return s, nil
}

// namePrefix begins the name of each application credential of this installation.
func (c *cloud) namePrefix() string { return "credbroker-" + c.installation() + "-" }

// ownerMark follows the prefix. It tells End whether a lease is of the user that the root is now.
func ownerMark(owner *token) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(owner.User.ID)))
}

func (m *minter) fromCredential(ctx context.Context, r root.Root) (*provider.Session, error) {
	t, err := m.login(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := checkNames(r, t); err != nil {
		return nil, err
	}
	if t.life() > maxTTL {
		return nil, refused.Because(
			"Keystone's tokens last %v, and the limit is 24h; use a password as the root, so that spec.ttl applies", t.life())
	}
	if !m.isItsProject(t.Project) {
		return nil, refused.Because(
			"the root is an application credential of another project than spec.openstack names; correct one of them")
	}
	keyID := rand.Text()
	if len(t.AuditIDs) > 0 && idForm.MatchString(t.AuditIDs[0]) {
		keyID = t.AuditIDs[0]
	}
	s, err := m.session(r, t, keyID, ofRoot, r.Get(credentialSecret), r.Get(password))
	if err != nil {
		return nil, err
	}
	m.held.add(keyID, t)
	return s, nil
}

func (m *minter) isItsProject(p named) bool {
	return agrees(m.spec.ProjectID, p.ID) && agrees(m.spec.ProjectName, p.Name) &&
		agrees(m.spec.ProjectDomainName, p.domain().Name)
}

// session checks a token before anyone can have it. None of hidden may be in what it returns.
func (m *minter) session(
	r root.Root, t *token, keyID, name string, hidden ...secret.Value,
) (*provider.Session, error) {
	switch {
	case !t.Credential.Restricted:
		return nil, refused.Because(
			"the application credential is unrestricted, or Keystone does not say, so its tokens could create " +
				"lasting ones; replace it with one that was created without --unrestricted")
	case m.spec.AccessRules != nil && len(t.Credential.AccessRules) == 0:
		return nil, refused.Because(
			"Keystone did not apply spec.openstack.accessRules; " +
				"remove them, and narrow the Credential with roles and spec.rules")
	case t.life() < shortestLife:
		return nil, refused.Because("Keystone's token lasts only %v; renew the root if it is about to expire", t.life())
	}
	d := t.description
	d.Catalog = m.reduce(t.Catalog)
	d.IssuedAt.Time, d.ExpiresAt.Time = t.asked.UTC().Truncate(time.Second), t.local(t.ExpiresAt).UTC().Truncate(time.Second)
	text, err := json.Marshal(map[string]description{"token": d})
	if err != nil {
		return nil, err
	}
	if mask.Reveals([]string{t.value.Reveal(), keyID, string(text)}, hidden...) {
		return nil, refused.Because("Keystone's reply holds the root itself; check spec.openstack.authURL")
	}
	if mask.Reveals([]string{keyID, string(text)}, t.value) {
		return nil, refused.Because("Keystone's reply holds the token in its body; check spec.openstack.authURL")
	}
	return &provider.Session{
		KeyID: keyID, Name: name, Expires: d.ExpiresAt.Time, Warning: m.warning(r, t, d.Catalog), Description: text,
		Header:    &provider.Header{Name: "X-Auth-Token", Value: t.value, Secrets: []secret.Value{t.value}},
		Transport: t.issuer.relay,
		OpenStack: &provider.OpenStack{
			Token: t.value, ProjectID: t.Project.ID, UserID: t.User.ID, Catalog: flatten(d.Catalog),
			Identity: identityURLs(t.Catalog),
		},
	}, nil
}

func (m *minter) warning(r root.Root, t *token, reduced []service) string {
	var warnings []string
	if overruled := m.overruled(r, t); overruled != nil {
		warnings = append(warnings, fmt.Sprintf(
			"the token does not agree with the root's %s, which the login does not use; correct or remove that",
			strings.Join(overruled, ", ")))
	}
	if t.life() > m.doc.TTL {
		warnings = append(warnings, fmt.Sprintf(
			"tokens last %v, not spec.ttl: Keystone decides that when the root is an application credential", t.life()))
	}
	if m.spec.AccessRules == nil && len(t.Credential.AccessRules) > 0 {
		warnings = append(warnings,
			"the root has access rules, so Keystone may refuse to revoke its tokens; "+
				"use a password with spec.openstack.accessRules")
	}
	if slices.ContainsFunc(t.Roles, func(role named) bool { return strings.EqualFold(role.Name, "admin") }) {
		warnings = append(warnings,
			"tokens have the role admin, which reaches beyond their project; give them member only")
	}
	if len(reduced) == 0 {
		warnings = append(warnings,
			"spec.endpoints covers nothing in Keystone's catalog; compare it with 'openstack catalog list'")
	}
	return strings.Join(warnings, "; ")
}
