//go:build e2e && acceptance

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/testing/fakeopenstack"
)

// csiProto is as much of the Container Storage Interface as the test calls. A driver offers no reflection.
const csiProto = `syntax = "proto3";
package csi.v1;

service Controller {
  rpc CreateVolume(Create) returns (Created);
  rpc ControllerPublishVolume(Publish) returns (Empty);
  rpc ControllerExpandVolume(Expand) returns (Empty);
  rpc ControllerUnpublishVolume(Unpublish) returns (Empty);
  rpc ListVolumes(Empty) returns (Empty);
  rpc DeleteVolume(Delete) returns (Empty);
}

message Create { string name = 1; Capacity capacity_range = 2; repeated Capability volume_capabilities = 3; }
message Created { Volume volume = 1; }
message Publish { string volume_id = 1; string node_id = 2; Capability volume_capability = 3; }
message Expand { string volume_id = 1; Capacity capacity_range = 2; }
message Unpublish { string volume_id = 1; string node_id = 2; }
message Delete { string volume_id = 1; }

message Volume { string volume_id = 2; }
message Capacity { int64 required_bytes = 1; }
message Capability { Empty mount = 2; AccessMode access_mode = 3; }
message AccessMode { enum Mode { UNKNOWN = 0; SINGLE_NODE_WRITER = 1; } Mode mode = 1; }
message Empty {}
`

// A cinderDriver is the controller of the stock CSI driver. The test plays the sidecars that call it.
type cinderDriver struct {
	*wholeOpenStack
	socket string
	meter  *meter
}

func TestAcceptanceOpenStackCSI(t *testing.T) {
	program := stockProgram(t, "CINDER_CSI")
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		o := serveWholeOpenStack(r)
		server := o.owner.launch("node")
		fields := r.startUnder(profiles.CSI, o.account.passwordRoot(), wholeOpenStackCredential)

		d := cinderDriver{o, r.Path("csi.sock"), &meter{world: r.world}}
		r.Write("csi.proto", csiProto)
		r.start(r.inPod(program, "--endpoint", "unix://"+d.socket, "--cloud-config", o.cloudConfig(fields),
			"--provide-node-service=false")...)
		r.until("the driver to listen", func() bool {
			_, err := os.Stat(d.socket)
			return err == nil
		})
		d.meter.count("at the start")
		d.liveAVolumesLife(server)
		r.expectNoRefusal(profiles.CSI)

		err := servers.Delete(t.Context(), o.user(fields).compute, server).Err
		o.expectStatus("deleting a server as the CSI driver", err, http.StatusForbidden,
			"compute DELETE /servers/"+server+" is not in the profile csi")
		if len(o.Servers(o.account.project)) != 1 {
			t.Fatal("the CSI driver's caller has deleted a server")
		}
		t.Logf("the driver's caller could not delete a server: %v", err)

		// Only the profile stood in the way: the same placeholder does it for another caller.
		r.startAgent(callerWith(profiles.MachineController))
		r.Must(servers.Delete(t.Context(), o.user(fields).compute, server).Err)
		if len(o.Servers(o.account.project)) != 0 {
			t.Error("machine-controller's caller has not deleted the server")
		}
	})
}

func (d cinderDriver) liveAVolumesLife(server string) {
	capability := object{"mount": object{}, "accessMode": object{"mode": "SINGLE_NODE_WRITER"}}
	gibibytes := func(n int64) object { return object{"requiredBytes": n << 30} }

	var created struct{ Volume struct{ VolumeID string } }
	reply := d.call("CreateVolume", object{
		"name": "data", "capacityRange": gibibytes(10), "volumeCapabilities": []object{capability},
	})
	d.Must(json.Unmarshal([]byte(reply), &created))
	id := created.Volume.VolumeID
	d.expectVolumes(fakeopenstack.Volume{ID: id, Name: "data", Size: 10})

	d.call("ControllerPublishVolume", object{"volumeId": id, "nodeId": server, "volumeCapability": capability})
	d.meter.count("to create and attach a volume")
	d.meter.rest("an attached volume")
	d.call("ListVolumes", object{}) // The attacher asks once a minute.
	d.meter.count("to list the volumes")

	d.call("ControllerExpandVolume", object{"volumeId": id, "capacityRange": gibibytes(20)})
	d.expectVolumes(fakeopenstack.Volume{ID: id, Name: "data", Size: 20, Server: server})
	d.meter.count("to expand the volume")

	d.call("ControllerUnpublishVolume", object{"volumeId": id, "nodeId": server})
	d.call("DeleteVolume", object{"volumeId": id})
	d.expectVolumes()
	d.meter.count("to detach and delete the volume")
	d.t.Log("a volume was created, attached, expanded, detached and deleted")
}

func (d cinderDriver) call(method string, request object) string {
	d.t.Helper()
	body, err := json.Marshal(request)
	d.Must(err)
	return d.run("grpcurl", "-plaintext", "-max-time", "120", "-proto", "csi.proto", "-d", string(body),
		"unix://"+d.socket, "csi.v1.Controller/"+method)
}

func (d cinderDriver) expectVolumes(want ...fakeopenstack.Volume) {
	d.t.Helper()
	if got := d.Volumes(d.account.project); !slices.Equal(got, want) {
		d.t.Fatalf("the volumes are %+v, want %+v", got, want)
	}
}
