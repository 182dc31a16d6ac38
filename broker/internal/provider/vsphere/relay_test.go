package vsphere_test

import (
	"bytes"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/placeholder"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestNoCallThatGivesATicketOrASessionPasses(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		for method := range strings.FieldsSeq(`AcquireCloneTicket AcquireGenericServiceTicket AcquireLocalTicket
			AcquireTicket AcquireMksTicket AcquireCimServicesTicket AcquireCredentialsInGuest CloneSession ImpersonateUser
			Login LoginByToken LoginBySSPI LoginExtensionByCertificate SetExtensionCertificate CreateUser UpdateUser
			ChangePassword InitiateFileTransferFromGuest ExportVm ExportVApp ExportSnapshot ImportVApp TerminateSession
			SessionIsActive SetLocale QueryEvents CreateCollectorForEvents Fetch retrievePropertiesEx`) {
			Contains(t, r.send("free", r.soap("/sdk", vimsoap.Request(method, vm))), "vim25:"+method, "never relayed")
		}
		for _, call := range []string{
			"POST /rest/com/vmware/cis/session", "DELETE /rest/com/vmware/cis/session", "POST /api/session", "POST /api",
			"POST /api/vcenter/vm/vm-1/console/tickets", "POST /api/vcenter/authentication/token", "POST /sts/STSService",
			"POST /rest/com/vmware/cis/session?~action=create", "GET /mob", "PUT /host/ssl_key", "GET /sdk",
			"POST /sdk/vim25/8.0.1.0/SessionManager/SessionManager/AcquireCloneTicket",
		} {
			method, path, _ := strings.Cut(call, " ")
			Contains(t, r.send("free", r.request(method, path, http.NoBody)), "never relayed")
		}
		// The server would ignore this query, and create a session.
		Contains(t, r.send("free", r.request("POST", "/rest/com/vmware/cis/session?action=get", http.NoBody)), "the query could change")
		Contains(t, r.send("csi", r.soap("/sdk", vimsoap.Request("Destroy_Task", vm))), "not in the profile csi")
		r.passes("machine-controller", vimsoap.Request("Destroy_Task", vm))
	})
}

func query(method, propSet, objectSet string) []byte {
	return vimsoap.Request(method, collector,
		"<specSet><propSet>"+propSet+"</propSet><objectSet>"+objectSet+"</objectSet></specSet>")
}

func TestNoSessionIsReadAsAProperty(t *testing.T) {
	const (
		manager = `<obj type="SessionManager">SessionManager</obj>`
		folder  = `<obj type="Folder">group-d1</obj>`
		current = `<type>SessionManager</type><pathSet>currentSession</pathSet>`
	)
	withVCenter(t, func(t *testing.T, r *rig) {
		for _, body := range [][]byte{
			query("RetrievePropertiesEx", `<type>SessionManager</type><all>true</all>`, manager),
			query("RetrievePropertiesEx", current+`<all>1</all>`, manager),
			query("RetrievePropertiesEx", current+`<pathSet>sessionList</pathSet>`, manager),
			query("RetrieveProperties", `<type>Folder</type><type>&#83;essionManager</type>`, folder),
			query("RetrieveProperties", `<type> SessionManager</type>`, folder),
			query("RetrieveProperties", `<type>HttpNfcLease</type>`, folder),
			query("RetrieveProperties", `<type>EventManager</type>`, folder),
			query("RetrieveProperties", `<type>Folder</type>`, folder+`<selectSet><type>ViewManager</type></selectSet>`),
			query("CreateFilter", current, manager),
			vimsoap.Request("CreateListView", collector, manager),
		} {
			Contains(t, r.send("free", r.soap("/sdk", body)), "could show a session")
		}
		Contains(t, r.passes("csi", query("RetrieveProperties", current, manager)), "<userName>"+acme.Name()+"@")
		Contains(t, r.passes("csi", query("RetrieveProperties", `<type>Folder</type><all>true</all>`, folder)), "group-d1")
	})
}

func TestARequestThatCouldBeReadInTwoWaysIsRefused(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		for _, header := range [][2]string{
			{"Content-Type", "text/xml; charset=utf-7"},
			{"Content-Type", "application/soap+xml"},
			{"Content-Encoding", "gzip"},
			{"Soapaction", "urn:vim25/AcquireCloneTicket"},
			{"Soapaction", "urn:vim25#AcquireCloneTicket"},
		} {
			request := r.soap("/sdk", currentTime)
			request.Header.Set(header[0], header[1])
			Contains(t, r.send("free", request), "might read another call")
		}
		Contains(t, r.send("free", r.soap("/pbm", currentTime)), "namespace of this path")
		Contains(t, r.send("free", r.soap("/sdk", append(currentTime, "<!---->"...))), "a comment")
		Contains(t, r.send("free", r.soap("/sdk?method=Login", currentTime)), "the query")
		Contains(t, r.send("free", r.request(http.MethodGet, "/sdk/vimServiceVersions.xml", bytes.NewReader(currentTime))),
			"may have a body")
		large := vimsoap.Request("CloneVM_Task", vm, vimsoap.Text("name", strings.Repeat("a", 64<<10)))
		Contains(t, r.send("free", r.soap("/sdk", large)), "over the limit")
	})
}

func TestTheRealSessionAndUserGoOnlyWhereTheyBelong(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		user, token := acme.Name()+"@credbroker.invalid", acme.Secret().Reveal()
		body := strings.NewReplacer(
			vimsoap.Vim, "urn:vsan",
			"<soapenv:Body>", "<soapenv:Header>"+vimsoap.Text("vcSessionCookie", token)+"</soapenv:Header><soapenv:Body>",
		).Replace(string(vimsoap.Request("CnsCreateVolume", vm, vimsoap.Text("vSphereUser", user), vimsoap.Text("name", token))))
		Contains(t, r.send("csi", r.soap("/vsanHealth", []byte(body))),
			"200 OK", "vcSessionCookie&gt;*****", `vSphereUser&gt;VSPHERE.LOCAL\platform`, "name&gt;"+token, " with *****")
	})
}

func TestALoginUsesOnlyItsOwnObjects(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		own, other := placeholder.NewLoginToken(acme.Secret().Reveal()), placeholder.NewLoginToken(acme.Secret().Reveal())
		as := func(caller, token string, body []byte) string {
			request := r.soap("/sdk", body)
			request.Header.Set("Cookie", vimsoap.Cookie+"="+token)
			return r.send(caller, request)
		}
		reference := regexp.MustCompile(`session\[\*+\]\w+`)
		created := reference.FindString(as("csi", own, vimsoap.Request("CreatePropertyCollector", collector)))
		wait := vimsoap.Request("WaitForUpdatesEx", vimsoap.Reference("_this", "PropertyCollector", created))
		Contains(t, as("csi", own, wait), "200 OK", "maxWaitSeconds&gt;20")
		Contains(t, as("csi", other, wait), "500", "create it again")
		Contains(t, as("free", own, wait), "500", "create it again")

		cancel := vimsoap.Request("CancelWaitForUpdates", collector)
		first, second := reference.FindString(as("csi", own, cancel)), reference.FindString(as("csi", other, cancel))
		if first == "" || first == second || first != reference.FindString(as("csi", own, cancel)) {
			t.Errorf("two logins have the default collectors %q and %q", first, second)
		}

		got := ""
		for made := 0; made < 2000 && !strings.Contains(got, "too many"); made++ {
			got = as("csi", own, vimsoap.Request("CreatePropertyCollector", collector))
		}
		Contains(t, got, "too many")
		Contains(t, as("free", own, vimsoap.Request("CreatePropertyCollector", collector)), "200 OK")
	})
}
