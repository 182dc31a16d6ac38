package vsphere

import (
	"cmp"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// soapPaths has the namespace of the API at each path.
var soapPaths = map[string]string{
	"/sdk": vimsoap.Vim, "/sdk/": vimsoap.Vim, "/sdk/vimService": vimsoap.Vim,
	"/pbm": "urn:pbm", "/pbm/sdk": "urn:pbm",
	"/vsanHealth": "urn:vsan",
	"/vslm/sdk":   "urn:vslm",
}

// versionAction matches a SOAPAction that names only a version. Other servers read a method there.
var versionAction = regexp.MustCompile(`^"?(urn:(vim25|pbm|vsan|vslm)(/((vSAN )?\d[\w.]*)?)?)?"?$`)

// readableTypes are those whose properties may be read. The others include every type that shows a session, a
// ticket or a lease, or events, which name sessions: SessionManager, HttpNfcLease, EventManager and the collectors.
var readableTypes = strings.Fields(`
	ManagedEntity Folder Datacenter VirtualMachine VirtualMachineSnapshot VirtualApp ResourcePool
	HostSystem HostVsanSystem ComputeResource ClusterComputeResource EnvironmentBrowser Datastore StoragePod
	Network OpaqueNetwork DistributedVirtualPortgroup DistributedVirtualSwitch VmwareDistributedVirtualSwitch
	Task ContainerView ListView ManagedObjectView CustomFieldsManager`)

// currentSessionQuery is what govmomi asks, to see whether it is logged in. Each part is NAME=TEXT or NAME=TYPE.
var currentSessionQuery = []string{"type=SessionManager", "pathSet=currentSession", "obj=SessionManager"}

// findings are what the arguments of a call have.
type findings struct {
	// user is the placeholder's, or empty.
	user string
	// userNames are the elements that have that user. The CSI driver asks for its privileges, and labels volumes.
	userNames []vimsoap.Span
	// references are those to a session's own objects.
	references []vimsoap.Element
	// unreadable is the first type that is not one of readableTypes.
	unreadable string
	// query has the first parts of a query for properties.
	query []string
	// These are the arguments of a wait.
	version, options, maxWait, maxUpdates vimsoap.Element
}

func (f *findings) visit(call *vimsoap.Call, e vimsoap.Element) {
	if f.user != "" && e.Text == f.user && (e.Name == "userName" || e.Name == "vSphereUser") {
		f.userNames = append(f.userNames, e.Inner)
	}
	if call.Use() == 0 {
		return
	}
	named := []string{e.Type}
	if e.Name == "type" {
		named = append(named, e.Text)
	}
	for _, name := range named {
		if name != "" && f.unreadable == "" && !slices.Contains(readableTypes, name) {
			f.unreadable = name
		}
	}
	if vimsoap.ObjectID(e.Text) != "" {
		f.references = append(f.references, e)
	}
	switch e.Name {
	case "type", "pathSet", "path":
		f.addToQuery(e.Name + "=" + e.Text)
	case "obj":
		f.addToQuery(e.Name + "=" + e.Type)
	case "all":
		if e.Text != "false" {
			f.addToQuery(e.Name)
		}
	case "version":
		f.version = e
	case "options":
		f.options = e
	case "maxWaitSeconds":
		f.maxWait = e
	case "maxObjectUpdates":
		f.maxUpdates = e
	}
}

func (f *findings) addToQuery(part string) {
	if len(f.query) <= len(currentSessionQuery) {
		f.query = append(f.query, part)
	}
}

func (m *minter) inspectSOAP(call *provider.Call, namespace string) (provider.Operation, error) {
	if err := checkSOAPHeaders(call.Header); err != nil {
		return provider.Operation{}, err
	}
	x := &exchange{minter: m, relayed: call, session: sessionOf(call.Session)}
	if !call.Placeholder.IsZero() {
		x.found.user = userOf(call.Placeholder, m.isInfra)
	}
	var err error
	x.call, err = vimsoap.Parse(call.Body, x.found.visit)
	if err != nil {
		return provider.Operation{}, ambiguous("the body " + err.Error())
	}
	if x.call.Namespace != namespace {
		return provider.Operation{}, ambiguous("the method is not in " + namespace + ", the namespace of this path")
	}

	operation := provider.Operation{
		Name: strings.TrimPrefix(namespace, "urn:") + ":" + x.call.Method, Long: x.call.Use() == vimsoap.Waits,
	}
	if err := checkListed(operation.Name); err != nil {
		return operation, err
	}
	retrieves := x.call.Is("RetrieveProperties") || x.call.Is("RetrievePropertiesEx")
	switch {
	case retrieves && slices.Equal(x.found.query, currentSessionQuery):
		operation.Answer, operation.AnswerType = x.currentSession(), vimsoap.ContentType
	case x.found.unreadable != "":
		return operation, fault.New(fault.RequestNotAllowed,
			"the properties of %s could show a session or a ticket, so they are never relayed; "+
				"of a SessionManager, ask for currentSession alone", printable.Clip(x.found.unreadable, 64))
	}
	call.State = x
	call.ExpectsEcho = x.call.Use() != 0 // The session's key is in the reference to each of its objects.
	return operation, nil
}

func ambiguous(why string) error {
	return fault.New(fault.InvalidRequest, "%s, so vCenter might read another call than the broker does; "+
		"send one method in plain XML, as govmomi does", why)
}

func checkSOAPHeaders(header http.Header) error {
	mediaType, parameters, err := mime.ParseMediaType(strings.Join(header.Values("Content-Type"), ","))
	if strings.EqualFold(parameters["charset"], "utf-8") {
		delete(parameters, "charset")
	}
	switch {
	case err != nil, mediaType != "text/xml" && mediaType != "application/xml", len(parameters) > 0:
		return ambiguous("the Content-Type is not text/xml in UTF-8")
	case len(header.Values("Content-Encoding")) > 0:
		return ambiguous("the body has a Content-Encoding")
	case !versionAction.MatchString(strings.Join(header.Values("Soapaction"), ",")):
		return ambiguous("the SOAPAction has more than an API and its version")
	}
	return nil
}

// currentSession answers with the caller's login. The real session may have ended, but the next call would mend that.
func (x *exchange) currentSession() []byte {
	user := cmp.Or(x.found.user, x.session.user)
	content := vimsoap.Reference("obj", "SessionManager", x.session.sessionManager) +
		`<propSet><name>currentSession</name><val xsi:type="UserSession">` +
		vimsoap.UserSession(cmp.Or(loginOf(x.relayed), "shared"), user) + `</val></propSet>`
	if x.call.Is("RetrievePropertiesEx") {
		content = "<objects>" + content + "</objects>"
	}
	return vimsoap.Response(x.call.Method, "<returnval>"+content+"</returnval>")
}
