package authz

import (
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

// claimed is a jwt Issuer under the iss claim of its tokens.
type claimed struct {
	iss, name string
	issuer    *jwtIssuer
}

func newIssuerIndex() issuerIndex {
	less := func(a, b claimed) bool { return a.iss < b.iss || a.iss == b.iss && a.name < b.name }
	return issuerIndex{
		issuers: &btree.Map[string, *issuer]{}, jwtIssuers: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}),
	}
}

func (x *issuerIndex) issuerNamed(name string) *issuer {
	found, _ := x.issuers.Get(name)
	return found
}

func (x *issuerIndex) jwtIssuersOf(iss string) (found []*jwtIssuer) {
	x.jwtIssuers.Ascend(claimed{iss: iss}, func(c claimed) bool {
		if c.iss == iss {
			found = append(found, c.issuer)
		}
		return c.iss == iss
	})
	return found
}

// issuersWithout returns an index that can be added to while x is read.
func (x *issuerIndex) issuersWithout(docs []*config.Issuer) issuerIndex {
	next := issuerIndex{issuers: x.issuers.Copy(), jwtIssuers: x.jwtIssuers.Copy()}
	for _, doc := range docs {
		if old, _ := next.issuers.Delete(doc.Name); old != nil && old.jwt != nil {
			next.jwtIssuers.Delete(claimed{iss: old.doc.Spec.JWT.Issuer, name: doc.Name})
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
		p.jwtIssuers.Set(claimed{doc.Spec.JWT.Issuer, doc.Name, added.jwt})
	case doc.Spec.Kubernetes != nil:
		p.clusterIssuers = append(p.clusterIssuers, newClusterIssuer(doc, previous, p.outside, report))
	case doc.Spec.X509 != nil:
		p.certIssuers = append(p.certIssuers, newCertIssuer(doc, report))
	}
	p.issuers.Set(doc.Name, added)
}
