//go:build e2e && acceptance

package e2e

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"
)

// isoMaker stands in for genisoimage, which the controller runs with -o FILE first and a directory last.
const isoMaker = "#!/bin/sh\nfor last; do :; done\ncat \"$last\"/* >\"$2\"\n"

func TestAcceptanceVSphere(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		v := serveVCenter(r)
		owner := rest.NewClient(v.owner.Client)
		r.Must(owner.Login(t.Context(), url.UserPassword(vsphereOwnUser, rootToken(vsphereOwnUser))))
		category, err := tags.NewManager(owner).CreateCategory(t.Context(), &tags.Category{Name: "cluster"})
		r.Must(err)
		_, err = tags.NewManager(owner).CreateTag(t.Context(), &tags.Tag{Name: "acme", CategoryID: category})
		r.Must(err)
		program := r.Write("tools/genisoimage", isoMaker)
		r.Must(os.Chmod(program, 0o700)) //nolint:gosec // It is a program.

		return acceptanceCloud{
			credential: vsphereSpec,
			root:       map[string]string{"USERNAME": vsphereUser, "PASSWORD": rootToken(vsphereUser)},
			variables: func(fields map[string]string) []string {
				return []string{
					"PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH"),
					"VSPHERE_USERNAME=" + fields["USERNAME"], "VSPHERE_PASSWORD=" + fields["PASSWORD"],
				}
			},
			provider: "vsphere",
			spec: object{
				"datacenter": vsphereDatacenter, "datastore": vsphereDatastore, "templateVMName": vsphereTemplate,
				"vsphereURL": vcenterURL, "folder": "/" + vsphereDatacenter + "/vm", "cpus": 2, "memoryMB": 2048,
				"tags": []object{{"name": "acme", "categoryID": category}},
			},
			ownKeys:     object{"username": vsphereOwnUser, "password": rootToken(vsphereOwnUser)},
			serverField: "vsphereURL",
			discovery:   v,
			instances:   v.clones,
		}
	})
}
