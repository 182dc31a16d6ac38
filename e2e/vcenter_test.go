//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/vmware/govmomi"
	_ "github.com/vmware/govmomi/pbm/simulator" // It adds the policy service.
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/simulator"
	_ "github.com/vmware/govmomi/vapi/simulator" // It adds the REST API.
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
)

const (
	vcenterURL  = "https://vcenter.cloud.example"
	vsphereSpec = "endpoints: [" + vcenterURL + "]\nvsphere: {}"

	// These are in the simulator's inventory.
	vsphereDatacenter, vsphereDatastore, vsphereTemplate = "DC0", "LocalDS_0", "DC0_C0_RP0_VM0"

	vsphereUser, vsphereInfraUser, vsphereOwnUser = "platform@vsphere.local", "infra@vsphere.local", "own@vsphere.local"
)

// A vcenter is govmomi's simulator at vcenterURL. Each user's password is its rootToken.
type vcenter struct {
	*interceptRig
	model *simulator.Model
	// owner is logged in as vsphereOwnUser, with no agent.
	owner *govmomi.Client
}

func serveVCenter(r *interceptRig) *vcenter {
	v := &vcenter{interceptRig: r, model: simulator.VPX()}
	v.model.Host, v.model.ClusterHost, v.model.Machine = 0, 1, 1
	r.Must(v.model.Create())
	r.t.Cleanup(v.model.Remove)
	// With any user but its default, the simulator checks passwords.
	v.model.Service.Listen = &url.URL{Host: "127.0.0.1:0", User: url.UserPassword("nobody", "nothing")}
	v.model.Service.RegisterEndpoints = true
	v.model.Map().SessionManager().ValidLogin = func(login *types.Login) bool {
		isKnown := slices.Contains([]string{vsphereUser, vsphereInfraUser, vsphereOwnUser}, login.UserName)
		return isKnown && login.Password == rootToken(login.UserName)
	}
	v.model.Map().Handler = bootGuests()
	r.t.Cleanup(v.model.Service.NewServer().Close)
	r.serveAt(v, vcenterURL)

	var err error
	v.owner, err = v.logIn(r.directClient(), vsphereOwnUser, rootToken(vsphereOwnUser))
	r.Must(err)
	return v
}

// ServeHTTP demands a session for a datastore's files, as the simulator does not.
func (v *vcenter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if vimsoap.IsFile(r.URL.Path) && !v.isSession(vimsoap.Tokens(r.Header, r.URL.Path)...) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	v.model.Service.ServeMux.ServeHTTP(w, r)
}

// bootGuests gives each VM that is powered on its tools and an address.
func bootGuests() func(*simulator.Context, *simulator.Method) (mo.Reference, types.BaseMethodFault) {
	var booted atomic.Int32
	return func(ctx *simulator.Context, method *simulator.Method) (mo.Reference, types.BaseMethodFault) {
		if vm, isVM := ctx.Map.Get(method.This).(*simulator.VirtualMachine); isVM && method.Name == "PowerOnVM_Task" {
			ctx.WithLock(vm, func() {
				vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
				vm.Guest.Net = []types.GuestNicInfo{{IpAddress: []string{fmt.Sprint("10.7.0.", booted.Add(1))}}}
			})
		}
		return nil, nil
	}
}

// ask sends the simulator a request with a token as its session for both APIs, and reports whether that succeeded.
func (v *vcenter) ask(token, method, path string, body []byte) bool {
	request := httptest.NewRequestWithContext(v.t.Context(), method, path, bytes.NewReader(body))
	request.Header.Set("Cookie", vimsoap.Cookie+"="+token)
	request.Header.Set(vimsoap.RESTHeader, token)
	reply := httptest.NewRecorder()
	v.model.Service.ServeMux.ServeHTTP(reply, request)
	return reply.Code == http.StatusOK
}

// isSession reports whether any of the tokens opens either API.
func (v *vcenter) isSession(tokens ...string) bool {
	currentTime := vimsoap.Request("CurrentTime", vimsoap.Reference("_this", "ServiceInstance", "ServiceInstance"))
	return slices.ContainsFunc(tokens, func(token string) bool {
		return v.ask(token, http.MethodPost, "/sdk", currentTime) ||
			v.ask(token, http.MethodPost, "/rest/com/vmware/cis/session?~action=get", nil)
	})
}

var sentSession = regexp.MustCompile(`(?i)(?:vmware_soap_session=|vmware-api-session-id: )"?([\w-]+)`)

// brokersSessions returns those that the broker has used, and that are still open.
func (v *vcenter) brokersSessions() (open []string) {
	for _, found := range sentSession.FindAllStringSubmatch(v.received.String(), -1) {
		open = append(open, found[1])
	}
	slices.Sort(open)
	return slices.DeleteFunc(slices.Compact(open), func(token string) bool { return !v.isSession(token) })
}

// expireSessions ends the broker's sessions behind its back.
func (v *vcenter) expireSessions() {
	v.t.Helper()
	open := v.brokersSessions()
	logout := vimsoap.Request("Logout", vimsoap.Reference("_this", "SessionManager", "SessionManager"))
	for _, token := range open {
		v.ask(token, http.MethodPost, "/sdk", logout)
		v.ask(token, http.MethodDelete, "/rest/com/vmware/cis/session", nil)
	}
	if len(open) == 0 || len(v.brokersSessions()) > 0 {
		v.t.Fatalf("of %d sessions, %d are still open", len(open), len(v.brokersSessions()))
	}
}

// clones counts the VMs besides the template.
func (v *vcenter) clones() int { return len(v.model.Map().All("VirtualMachine")) - 1 }

// logIn sets govmomi up as machine-controller does, with the hosts and the CAs of a client.
func (v *vcenter) logIn(web *http.Client, user, password string) (*govmomi.Client, error) {
	address, err := url.Parse(vcenterURL + "/sdk")
	v.Must(err)
	soapClient := soap.NewClient(address, false)
	own, given := soapClient.DefaultTransport(), web.Transport.(*http.Transport)
	own.DialTLSContext, own.DialContext, own.TLSClientConfig.RootCAs = nil, given.DialContext, given.TLSClientConfig.RootCAs
	v.t.Cleanup(own.CloseIdleConnections)
	vim, err := vim25.NewClient(v.t.Context(), soapClient)
	if err != nil {
		return nil, err
	}
	client := &govmomi.Client{Client: vim, SessionManager: session.NewManager(vim)}
	return client, client.Login(v.t.Context(), url.UserPassword(user, password))
}

// usersOf returns the users of the broker's SOAP sessions.
func (v *vcenter) usersOf(tokens []string) string {
	var manager mo.SessionManager
	v.Must(v.owner.RetrieveOne(v.t.Context(), *v.owner.ServiceContent.SessionManager, []string{"sessionList"}, &manager))
	var users []string
	for _, s := range manager.SessionList {
		if slices.Contains(tokens, s.Key) {
			users = append(users, s.UserName)
		}
	}
	slices.Sort(users)
	return strings.Join(users, " ")
}
