//go:build e2e

package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/find"
	vim "github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/pbm"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A vspherePod is govmomi on a placeholder, behind the agent, with the profile platform.
type vspherePod struct {
	*vcenter
	fields map[string]string
	// saw has every reply that a client of the pod has got.
	saw Sink
	// watched is the VM that the owner renames.
	watched *vim.VirtualMachine
}

func TestInterceptVSphere(t *testing.T) {
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		p := &vspherePod{vcenter: serveVCenter(r)}
		r.setRoot("acme", map[string]string{
			"username": vsphereUser, "password": rootToken(vsphereUser),
			"infraManagementUserUsername": vsphereInfraUser, "infraManagementUserPassword": rootToken(vsphereInfraUser),
		})
		r.Configure(strings.Replace(r.credential("acme", vsphereSpec), `"}]`, `", profile: platform}]`, 1))
		r.startBroker()
		r.startAgent(interceptedPod)
		p.fields = r.placeholder("acme")

		c := p.client()
		p.liveAVMsLife(c, "first", func() {})
		p.liveAVMsLife(c, "second", p.expireSessions)
		p.getsNoTicketOrSession(c)
		p.logsOutAlone(c)
		p.waitsAlone()
		p.waitsThroughARestart()
		p.sawNothingThatWorks()
		p.hasTwoUsers()
		p.isLoggedOutByTheBroker(c)
	})
}

func (p *vspherePod) client() *govmomi.Client {
	p.t.Helper()
	c, err := p.logIn(p.podClient(), p.fields["USERNAME"], p.fields["PASSWORD"])
	p.Must(err)
	p.record(c.Client.Client)
	return c
}

func (p *vspherePod) record(c *soap.Client) { c.Transport = recordingReplies{c.Transport, &p.saw} }

type recordingReplies struct {
	http.RoundTripper
	to io.Writer
}

func (r recordingReplies) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := r.RoundTripper.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	text, err := httputil.DumpResponse(reply, true)
	_, _ = r.to.Write(text) // Nothing makes this Sink fail.
	return reply, err
}

func (p *vspherePod) finder(c *govmomi.Client) *find.Finder {
	p.t.Helper()
	finder := find.NewFinder(c.Client)
	datacenter, err := finder.Datacenter(p.t.Context(), vsphereDatacenter)
	p.Must(err)
	return finder.SetDatacenter(datacenter)
}

func (p *vspherePod) vm(c *govmomi.Client, name string) *vim.VirtualMachine {
	p.t.Helper()
	vm, err := p.finder(c).VirtualMachine(p.t.Context(), name)
	p.Must(err)
	return vm
}

func (p *vspherePod) await(task *vim.Task, err error) {
	p.t.Helper()
	p.Must(err)
	p.Must(task.WaitEx(p.t.Context()))
}

func (p *vspherePod) tags(c *govmomi.Client, user, password string) *tags.Manager {
	p.t.Helper()
	client := rest.NewClient(c.Client)
	if c != p.owner {
		p.record(client.Client)
	}
	p.Must(client.Login(p.t.Context(), url.UserPassword(user, password)))
	return tags.NewManager(client)
}

// liveAVMsLife calls between before each step. The owner checks what came of the steps.
func (p *vspherePod) liveAVMsLife(c *govmomi.Client, name string, between func()) {
	ctx, template := p.t.Context(), p.vm(c, vsphereTemplate)
	folder, err := p.finder(c).DefaultFolder(ctx)
	p.Must(err)
	datastore, err := p.finder(c).Datastore(ctx, vsphereDatastore)
	p.Must(err)
	tagging := p.tags(c, p.fields["USERNAME"], p.fields["PASSWORD"])
	category, err := tagging.CreateCategory(ctx, &tags.Category{Name: name, Cardinality: "MULTIPLE"})
	p.Must(err)

	between()
	p.await(template.Clone(ctx, folder, name, types.VirtualMachineCloneSpec{}))
	between()
	vm := p.vm(c, name)
	task, err := vm.PowerOn(ctx)
	between()
	p.await(task, err)
	if state, err := p.vm(p.owner, name).PowerState(ctx); state != types.VirtualMachinePowerStatePoweredOn {
		p.t.Errorf("the VM is %s: %v", state, err)
	}

	between()
	iso := bytes.Repeat([]byte("an ISO, "), 1<<17)
	upload := soap.DefaultUpload
	upload.ContentLength = int64(len(iso))
	p.Must(datastore.Upload(ctx, bytes.NewReader(iso), name+"/cloud-init.iso", &upload))
	file, _, err := p.owner.Download(ctx, datastore.NewURL(name+"/cloud-init.iso"), &soap.DefaultDownload)
	p.Must(err)
	defer file.Close()
	if stored, err := io.ReadAll(file); !bytes.Equal(stored, iso) {
		p.t.Errorf("the datastore has %d bytes of %d: %v", len(stored), len(iso), err)
	}

	between()
	tag, err := tagging.CreateTag(ctx, &tags.Tag{Name: name, CategoryID: category})
	p.Must(err)
	p.Must(tagging.AttachTag(ctx, tag, vm))
	attached, err := p.tags(p.owner, vsphereOwnUser, rootToken(vsphereOwnUser)).ListAttachedTags(ctx, vm)
	if !slices.Equal(attached, []string{tag}) {
		p.t.Errorf("the VM has the tags %v: %v", attached, err)
	}

	between()
	policies, err := pbm.NewClient(ctx, c.Client) // It has the session in its calls' bodies.
	p.Must(err)
	_, err = policies.ProfileIDByName(ctx, "vSAN Default Storage Policy")
	p.Must(err)

	between()
	p.await(vm.PowerOff(ctx))
	p.await(vm.Destroy(ctx))
	if p.clones() != 0 {
		p.t.Errorf("%d VMs are left", p.clones())
	}
}

func (p *vspherePod) refuses(err error, wants ...string) {
	p.t.Helper()
	if err == nil {
		p.t.Fatalf("a call passed, and should have failed with %q", wants)
	}
	Contains(p.t, err.Error(), wants...)
}

func (p *vspherePod) getsNoTicketOrSession(c *govmomi.Client) {
	ctx, manager := p.t.Context(), *c.ServiceContent.SessionManager
	_, err := c.SessionManager.AcquireCloneTicket(ctx)
	p.refuses(err, "REQUEST_NOT_ALLOWED", "vim25:AcquireCloneTicket", "never relayed")
	_, err = p.vm(c, vsphereTemplate).AcquireTicket(ctx, "webmks")
	p.refuses(err, "never relayed")
	for _, properties := range [][]string{nil, {"sessionList"}, {"currentSession", "sessionList"}} {
		p.refuses(c.RetrieveOne(ctx, manager, properties, &mo.SessionManager{}), "could show a session")
	}
	p.refuses(c.RetrieveOne(ctx, *c.ServiceContent.EventManager, nil, &mo.EventManager{}), "could show a session")
	_, err = p.vm(c, vsphereTemplate).Reset(ctx)
	p.refuses(err, "not in the profile platform")

	if current, err := c.SessionManager.UserSession(ctx); current == nil || current.UserName != p.fields["USERNAME"] {
		p.t.Errorf("the current session is %+v: %v", current, err)
	}
	_, err = p.logIn(p.podClient(), p.fields["USERNAME"], p.fields["PASSWORD"][:63]+"1")
	p.refuses(err, "NOT_ALLOWED")
	_, err = p.logIn(p.podClient(), vsphereOwnUser, p.fields["PASSWORD"])
	p.refuses(err, "NOT_ALLOWED")
}

func (p *vspherePod) logsOutAlone(stays *govmomi.Client) {
	ctx, before := p.t.Context(), p.brokersSessions()
	destroyed := strings.Count(p.received.String(), "<DestroyView")
	leaves := p.client()
	_, err := view.NewManager(leaves.Client).CreateContainerView(ctx, leaves.ServiceContent.RootFolder, nil, true)
	p.Must(err)
	cookies := leaves.Jar.Cookies(leaves.URL())
	p.Must(leaves.Logout(ctx))
	leaves.Jar.SetCookies(leaves.URL(), cookies)
	_, err = methods.GetCurrentTime(ctx, leaves)
	p.refuses(err, "LOGGED_OUT")

	_, err = methods.GetCurrentTime(ctx, stays)
	p.Must(err)
	if !slices.Equal(p.brokersSessions(), before) {
		p.t.Error("a client's login or logout has changed the broker's sessions")
	}
	if strings.Count(p.received.String(), "<DestroyView") != destroyed+1 {
		p.t.Error("the view of a client that has logged out was not destroyed")
	}
}

// A watcher follows a property of a VM with the default collector, as machine-controller follows a task.
type watcher struct {
	*vspherePod
	collector *property.Collector
	filter    *property.Filter
	version   string
}

func (p *vspherePod) watch(c *govmomi.Client, path string) *watcher {
	p.t.Helper()
	ctx, w := p.t.Context(), &watcher{vspherePod: p, collector: property.DefaultCollector(c.Client)}
	// The filter goes through a list, as the CSI driver's does.
	list, err := view.NewManager(c.Client).CreateListView(ctx, nil)
	p.Must(err)
	_, err = list.Add(ctx, []types.ManagedObjectReference{p.watched.Reference()})
	p.Must(err)
	members := &types.TraversalSpec{Type: "ListView", Path: "view"}
	spec := new(property.WaitFilter).Add(list.Reference(), "VirtualMachine", []string{path}, members)
	w.filter, err = w.collector.CreateFilter(ctx, spec.CreateFilter)
	p.Must(err)
	if changes, err := w.next(); !strings.HasPrefix(changes, path) || strings.Count(changes, "=") > 1 {
		p.t.Fatalf("a wait for %s gave %q: %v", path, changes, err)
	}
	return w
}

func (w *watcher) next() (changes string, _ error) {
	set, err := w.collector.WaitForUpdates(w.t.Context(), w.version) //nolint:staticcheck // Clients still call it.
	if set == nil {
		return "", err
	}
	w.version = set.Version
	for _, filter := range set.FilterSet {
		for _, update := range filter.ObjectSet {
			for _, change := range update.ChangeSet {
				text, _ := change.Val.(string)
				changes += change.Name + "=" + text
			}
		}
	}
	return changes, nil
}

// sees begins a long poll, and calls meanwhile once vCenter has that. The poll must then bring a change by the owner.
func (w *watcher) sees(name string, meanwhile func()) {
	w.t.Helper()
	waits := func() int { return strings.Count(w.received.String(), "<WaitForUpdatesEx") }
	before, got := waits(), make(chan string)
	go func() {
		changes, err := w.next()
		if err == nil && !strings.Contains(changes, name) { // New objects begin with the whole state.
			changes, err = w.next()
		}
		if err != nil {
			changes = err.Error()
		}
		got <- changes
	}()
	w.eventually("the wait to reach vCenter", func() bool { return waits() > before })
	meanwhile()
	w.await(w.watched.Rename(w.t.Context(), name))
	if changes := <-got; changes != "name="+name {
		w.t.Errorf("the wait gave %q, want %s", changes, name)
	}
}

func (p *vspherePod) waitsAlone() {
	ctx := p.t.Context()
	p.watched = p.vm(p.owner, vsphereTemplate)
	other := p.client()
	w, others := p.watch(p.client(), "name"), p.watch(other, "config.uuid")
	w.sees("despite another login", func() {
		p.Must(others.collector.CancelWaitForUpdates(ctx))
		_, err := methods.DestroyPropertyFilter(ctx, other, &types.DestroyPropertyFilter{This: w.filter.Reference()})
		p.refuses(err, "not this login's")
	})
	p.expireSessions()
	w.sees("after the session's end", func() {})
	p.Must(w.filter.Destroy(ctx))
}

func (p *vspherePod) waitsThroughARestart() {
	p.watch(p.client(), "name").sees("after a restart", p.startBroker)
}

var anyToken = regexp.MustCompile(`[\w-]{20,}`)

func (p *vspherePod) sawNothingThatWorks() {
	saw := p.saw.String()
	Contains(p.t, saw, "session[*****")
	for _, found := range sentSession.FindAllStringSubmatch(p.received.String(), -1) {
		if strings.Contains(saw, found[1]) {
			p.t.Fatal("a client saw one of the broker's sessions")
		}
	}
	tokens := slices.Compact(slices.Sorted(slices.Values(anyToken.FindAllString(saw, -1))))
	if p.isSession(tokens...) || containsAny(saw, p.rootSecrets) || !p.isSession(p.brokersSessions()...) {
		p.t.Error("something that a client saw opens vCenter, or the broker's own sessions do not")
	}
	for _, user := range []string{p.fields["USERNAME"], vsphereUser} {
		_, err := p.logIn(p.directClient(), user, p.fields["PASSWORD"])
		p.refuses(err, "Login failure")
	}
}

func (p *vspherePod) hasTwoUsers() {
	p.expireSessions()
	infra, err := p.logIn(p.podClient(), p.fields["INFRA_USERNAME"], p.fields["INFRA_PASSWORD"])
	p.Must(err)
	p.finder(infra)
	if users := p.usersOf(p.brokersSessions()); users != vsphereInfraUser {
		p.t.Errorf("the second user's call was made as %q", users)
	}
	_, err = p.logIn(p.podClient(), p.fields["INFRA_USERNAME"], p.fields["PASSWORD"])
	p.refuses(err, "NOT_ALLOWED")
}

func (p *vspherePod) isLoggedOutByTheBroker(c *govmomi.Client) {
	for name, end := range map[string]func(){
		"a revoke":          func() { p.credctl("revoke", "--credential", "acme") },
		"the broker's stop": func() { p.Must(p.broker.stop(syscall.SIGTERM)); p.startBroker() },
	} {
		p.finder(c)
		_, err := p.tags(c, p.fields["USERNAME"], p.fields["PASSWORD"]).ListTags(p.t.Context())
		p.Must(err)
		before := len(p.brokersSessions())
		end()
		if left := len(p.brokersSessions()); before < 2 || left > 0 {
			p.t.Errorf("after %s, %d of %d sessions are open", name, left, before)
		}
	}

	own, err := p.logIn(p.podClient(), vsphereOwnUser, rootToken(vsphereOwnUser))
	p.Must(err)
	p.stopBroker()
	p.finder(own) // A tenant's own login needs no broker.
}
