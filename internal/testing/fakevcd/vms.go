package fakevcd

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

const (
	vAppPath     = "/vApp/vapp-" + ID
	templatePath = "/vAppTemplate/vappTemplate-" + ID
	// These are values of a VM's status.
	poweredOn, poweredOff = 4, 8
)

// task has always ended well.
var task = `<Task ` + href("/task/"+ID) + ` status="success"/>`

type vm struct {
	org, name, id string
	number        int64
	status        int
}

// VMs counts those of all organizations.
func (d *Director) VMs() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.vms)
}

func (d *Director) serveVMs() {
	d.handle("GET /api"+vAppPath, d.getVApp)
	d.handle("POST /api"+vAppPath+"/action/recomposeVApp", d.addVM)
	d.handleVM("GET", "", func(v *vm) (int, string) { return http.StatusOK, v.render() })
	d.handleVM("DELETE", "", d.deleteVM)
	for action, status := range map[string]int{
		"/power/action/powerOn": poweredOn, "/power/action/powerOff": poweredOff, "/action/undeploy": poweredOff,
	} {
		d.handleVM("POST", action, func(v *vm) (int, string) {
			v.status = status
			return http.StatusAccepted, task
		})
	}
	accept := func(*vm) (int, string) { return http.StatusAccepted, task }
	d.handleVM("POST", "/action/reconfigureVm", accept)
	d.handleVM("PUT", "/metadata/{key}", accept)
	for path, body := range map[string]string{
		"/productSections": "<ProductSectionList/>", "/guestCustomizationSection": "<GuestCustomizationSection/>",
	} {
		d.handleVM("GET", path, func(*vm) (int, string) { return http.StatusOK, body })
		d.handleVM("PUT", path, accept)
	}
}

func (d *Director) handleVM(method, path string, answer func(*vm) (int, string)) {
	d.handle(method+" /api/vApp/{vm}"+path, func(c call) (int, string) {
		v := d.vms[c.PathValue("vm")]
		if v == nil || v.org != c.org {
			return http.StatusForbidden, failure(http.StatusForbidden, "No access to entity.")
		}
		return answer(v)
	})
}

func (v *vm) render() string {
	return fmt.Sprintf(`<Vm %s id="urn:vcloud:vm:%s" name=%q status="%d">`+
		`<NetworkConnectionSection><NetworkConnection><IpAddress>203.0.113.%d</IpAddress></NetworkConnection>`+
		`</NetworkConnectionSection><VmSpecSection><MemoryResourceMb/></VmSpecSection></Vm>`,
		href("/vApp/vm-"+v.id), v.id, v.name, v.status, v.number%250+1)
}

func (d *Director) getVApp(c call) (int, string) {
	var children strings.Builder
	for _, v := range d.vms {
		if v.org == c.org {
			children.WriteString(v.render())
		}
	}
	return http.StatusOK, `<VApp ` + href(vAppPath) + ` name="` + VApp + `"><Children>` + children.String() +
		`</Children></VApp>`
}

func (d *Director) addVM(c call) (int, string) {
	var launch struct {
		Source struct {
			Name string `xml:"name,attr"`
			HREF string `xml:"href,attr"`
		} `xml:"SourcedItem>Source"`
	}
	err := xml.NewDecoder(c.Body).Decode(&launch)
	if err != nil || launch.Source.Name == "" || launch.Source.HREF != URL+"/api"+templatePath {
		return http.StatusBadRequest, failure(http.StatusBadRequest, "The source is no template.")
	}
	number := tokenapi.NewID()
	id := fmt.Sprintf("00000000-0000-4000-8000-%012x", number)
	d.vms["vm-"+id] = &vm{org: c.org, name: launch.Source.Name, id: id, number: number, status: poweredOff}
	return http.StatusAccepted, task
}

func (d *Director) deleteVM(v *vm) (int, string) {
	if v.status == poweredOn {
		return http.StatusBadRequest, failure(http.StatusBadRequest, "Stop the VM and try again.")
	}
	delete(d.vms, "vm-"+v.id)
	return http.StatusAccepted, task
}
