package authz

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/internal/config"
)

// An issuer is one Issuer document for as long as it stays the same. A remembered login points to it.
type issuer struct {
	doc *config.Issuer
	jwt *jwtIssuer // nil unless the document has spec.jwt
}

// An issuerIndex has the Issuers of a Policy. Each tenant may have a jwt Issuer, so those are in trees.
type issuerIndex struct {
	issuers        *btree.Map[string, *issuer] // by name
	jwtIssuers     *btree.BTreeG[claimed]
	clusterIssuers []*jwtIssuer
	certIssuers    []certIssuer
}

// claimed is a jwt Issuer under the claims of its tokens. Many tenants' clusters have the same iss, so a tenant's
// Issuer is also filed under its audience. For the platform's Issuers that is empty.
type claimed struct {
	iss, audience, name string
	issuer              *jwtIssuer
}

func claimedBy(i *jwtIssuer) claimed {
	c := claimed{iss: i.doc.Spec.JWT.Issuer, name: i.doc.Name, issuer: i}
	if i.doc.Spec.Tenant != "" {
		c.audience = i.audience()
	}
	return c
}

func newIssuerIndex() issuerIndex {
	less := func(a, b claimed) bool {
		return cmp.Or(cmp.Compare(a.iss, b.iss), cmp.Compare(a.audience, b.audience), cmp.Compare(a.name, b.name)) < 0
	}
	return issuerIndex{
		issuers: &btree.Map[string, *issuer]{}, jwtIssuers: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}),
	}
}

func (x *issuerIndex) issuerNamed(name string) *issuer {
	found, _ := x.issuers.Get(name)
	return found
}

func (x *issuerIndex) jwtIssuersOf(iss, audience string) (found []*jwtIssuer) {
	x.jwtIssuers.Ascend(claimed{iss: iss, audience: audience}, func(c claimed) bool {
		matches := c.iss == iss && c.audience == audience
		if matches {
			found = append(found, c.issuer)
		}
		return matches
	})
	return found
}

// issuersWithout returns an index that can be added to while x is read.
func (x *issuerIndex) issuersWithout(docs []*config.Issuer) issuerIndex {
	next := issuerIndex{issuers: x.issuers.Copy(), jwtIssuers: x.jwtIssuers.Copy()}
	for _, doc := range docs {
		if old, _ := next.issuers.Delete(doc.Name); old != nil && old.jwt != nil {
			next.jwtIssuers.Delete(claimedBy(old.jwt))
		}
	}
	next.clusterIssuers = slices.DeleteFunc(slices.Clone(x.clusterIssuers),
		func(i *jwtIssuer) bool { return next.issuerNamed(i.doc.Name) == nil })
	next.certIssuers = slices.DeleteFunc(slices.Clone(x.certIssuers),
		func(i certIssuer) bool { return next.issuerNamed(i.name) == nil })
	return next
}

func (p *Policy) addIssuer(doc *config.Issuer, previous *Policy, report *config.Report) {
	added := &issuer{doc: doc}
	switch {
	case doc.Spec.JWT != nil:
		added.jwt = newJWTIssuer(doc, previous, p.outside.Dial, report)
		p.jwtIssuers.Set(claimedBy(added.jwt))
	case doc.Spec.Tenant != "": // It is invalid, and vouches for nobody.
	case doc.Spec.Kubernetes != nil:
		p.clusterIssuers = append(p.clusterIssuers, newClusterIssuer(doc, previous, p.outside, report))
	case doc.Spec.X509 != nil:
		p.certIssuers = append(p.certIssuers, newCertIssuer(doc, report))
	}
	p.issuers.Set(doc.Name, added)
}
