package vsphere

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
)

const (
	// longestWait is for a wait with no limit of its own, which may always come back empty. It is less than the time
	// that the server gives its calls to end, when it stops or closes a connection.
	longestWait = "20"
	// readAhead is enough for the kind of a fault, or for the reference to a new object.
	readAhead = 8 << 10
	// destroyTimeout is for all the objects that a login has left.
	destroyTimeout = 5 * time.Second
	longestID      = 64
)

// An exchange carries one SOAP call that has passed inspection. It keeps the call to its login's own objects.
type exchange struct {
	minter  *minter
	relayed *provider.Call
	session *session
	call    vimsoap.Call
	found   findings

	caller caller
	login  *login
	edits  []vimsoap.Edit
	// seemsRejected says that the reply is one that a session which has ended would get.
	seemsRejected bool
}

func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	who := x.relayed.Grant.Caller()
	x.caller = caller{who.Issuer(), who.Subject()}
	var answer *reply
	var err error
	switch {
	case x.call.Is("Logout"):
		x.destroy(out.Context(), x.session.objects.logOut(x.caller, loginOf(x.relayed)))
		answer = ownReply(http.StatusOK, vimsoap.Response("Logout", ""))
	case x.call.Use() != 0:
		answer, err = x.sendAsLogin(out)
	default:
		answer, err = x.send(out)
	}
	if err != nil {
		return nil, err
	}
	answer.Request = out
	return answer.Response, nil
}

func ownReply(status int, body []byte) *reply {
	return &reply{body: body, Response: &http.Response{
		StatusCode: status, Header: http.Header{"Content-Type": {vimsoap.ContentType}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}}
}

func ownFault(message string) *reply {
	return ownReply(http.StatusInternalServerError, vimsoap.Fault("RuntimeFault", "credbroker: "+message))
}

func notOwned() *reply {
	return ownFault("the collector, filter or view is not this login's, or has ended with the broker's session; " +
		"create it again")
}

func (x *exchange) replace(at vimsoap.Span, text string) {
	x.edits = append(x.edits, vimsoap.Edit{Span: at, XML: vimsoap.Escape(text)})
}

// send makes the call with its edits. It reads the start of a fault, and of the reply to a create or a wait.
func (x *exchange) send(out *http.Request) (*reply, error) {
	if x.call.Cookie.Text != "" {
		x.replace(x.call.Cookie.Inner, x.session.token.Reveal())
	}
	for _, at := range x.found.userNames {
		x.replace(at, x.session.user)
	}
	body := vimsoap.Apply(x.relayed.Body, x.edits)
	out = out.Clone(out.Context())
	out.Body, out.GetBody, out.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
	out.Header.Set("Soapaction", cmp.Or(x.relayed.Received.Get("Soapaction"), ownAction))
	response, err := x.minter.transport().RoundTrip(out)
	if err != nil {
		return nil, err
	}
	answer := &reply{Response: response}
	isOK, use := response.StatusCode == http.StatusOK, x.call.Use()
	if isOK && use != vimsoap.Creates && use != vimsoap.Waits {
		return answer, nil
	}
	answer.body, err = io.ReadAll(io.LimitReader(response.Body, readAhead))
	if err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(answer.body), response.Body), response.Body}
	if !isOK {
		x.noteFault(answer)
	}
	return answer, nil
}

// noteFault knows that a session's objects and waits end with it. SecurityError is for the policy service.
func (x *exchange) noteFault(answer *reply) {
	x.seemsRejected = answer.hasFault("NotAuthenticated", "SecurityError") ||
		x.call.Use() != 0 && answer.hasFault("ManagedObjectNotFound", "RequestCanceled")
}

// sendAsLogin is for a call that uses a collector, a filter or a view.
func (x *exchange) sendAsLogin(out *http.Request) (*reply, error) {
	objects, known := x.session.objects, x.relayed.Received.Get(vimsoap.StateHeader)
	var dropped []*object
	x.login, dropped = objects.begin(x.caller, loginOf(x.relayed), known == vimsoap.FreshState)
	x.destroy(out.Context(), dropped)
	if x.login == nil {
		return ownFault("this caller has too many logins with calls under way; try again"), nil
	}
	defer objects.end(x.login)

	answer := notOwned()
	if known == "" || known == vimsoap.FreshState || known == x.login.state {
		var err error
		answer, err = x.sendToOwn(out)
		if err != nil {
			return nil, err
		}
	}
	answer.Header.Set(vimsoap.StateHeader, x.login.state)
	return answer, nil
}

func (x *exchange) sendToOwn(out *http.Request) (*reply, error) {
	objects, use := x.session.objects, x.call.Use()
	if use == vimsoap.Creates && !objects.hasRoom(x.caller) {
		return ownFault("this caller has too many collectors, filters and views; destroy some, or log out"), nil
	}
	if !x.translateArguments() {
		return notOwned(), nil
	}
	this, refusal, err := x.translateThis(out.Context())
	if refusal != nil || err != nil {
		return refusal, err
	}
	if use == vimsoap.Waits && !x.prepareWait(this) {
		return notOwned(), nil
	}
	answer, err := x.send(out)
	switch {
	case err != nil:
	case use == vimsoap.Destroys && (answer.StatusCode == http.StatusOK || answer.hasFault("ManagedObjectNotFound")):
		objects.remove(x.login, this)
	case answer.StatusCode != http.StatusOK:
	case use == vimsoap.Waits && bytes.Contains(answer.body, []byte("returnval")): // An empty reply brings no version.
		objects.noteAnswer(this)
	case use == vimsoap.Creates:
		x.noteCreated(out.Context(), answer, this)
	}
	return answer, err
}

// translateArguments puts real references in the place of those that the client has, in which the key is masked.
// It reports false if one is not the login's own.
func (x *exchange) translateArguments() bool {
	for _, e := range x.found.references {
		id := vimsoap.ObjectID(e.Text)
		owned := x.session.objects.find(x.login, id)
		switch {
		case owned != nil:
			x.replace(e.Inner, owned.reference)
		case e.Type == "Task": // Some tasks are a session's own. Every caller may read any task.
			x.replace(e.Inner, "session["+x.session.key.Reveal()+"]"+id)
		default:
			return false
		}
	}
	return true
}

// translateThis returns the login's object that the method is called on, if that is one. It puts the login's own
// collector in the place of the session's.
func (x *exchange) translateThis(ctx context.Context) (this *object, refusal *reply, err error) {
	id := vimsoap.ObjectID(x.call.This.Text)
	switch {
	case x.call.Use() == vimsoap.Creates && !x.call.Is("CreateFilter") && id == "":
		return nil, nil, nil
	case x.call.This.Text == x.session.collector:
		this, refusal, err = x.defaultCollector(ctx)
	case id != "":
		this = x.session.objects.find(x.login, id)
	}
	if this == nil {
		return nil, cmp.Or(refusal, notOwned()), err
	}
	x.replace(x.call.This.Inner, this.reference)
	return this, nil, nil
}

func (x *exchange) defaultCollector(ctx context.Context) (_ *object, refusal *reply, _ error) {
	x.login.creating.Lock()
	defer x.login.creating.Unlock()
	if collector := x.session.objects.find(x.login, defaultCollector); collector != nil {
		return collector, nil, nil
	}
	answer, err := x.minter.callSOAP(ctx, x.session, "CreatePropertyCollector",
		vimsoap.Reference("_this", "PropertyCollector", x.session.collector))
	if err != nil {
		return nil, nil, err
	}
	created := answer.result()
	if created.Reference == "" {
		x.noteFault(answer)
		return nil, ownReply(max(answer.StatusCode, http.StatusBadRequest), answer.body), nil
	}
	collector := &object{kind: created.Type, reference: created.Reference}
	x.session.objects.add(x.login, defaultCollector, collector)
	return collector, nil, nil
}

// prepareWait reports false for a wait that would never end, since the filters that it is for are gone.
func (x *exchange) prepareWait(collector *object) bool {
	hasAnswered, hasFilter := x.session.objects.waitState(x.login, collector)
	if version := x.found.version; version.Text != "" && !hasAnswered {
		if !hasFilter {
			return false
		}
		x.replace(version.Inner, "") // The version is that of the collector which this one has replaced.
	}
	if x.call.Is("WaitForUpdatesEx") && x.found.maxWait.Text == "" {
		options := `<options xmlns="` + vimsoap.Vim + `">` + vimsoap.Text("maxWaitSeconds", longestWait)
		if most := x.found.maxUpdates.Text; most != "" {
			options += vimsoap.Text("maxObjectUpdates", most)
		}
		at := cmp.Or(x.found.options.Outer, vimsoap.Span{Start: x.call.End, End: x.call.End})
		x.edits = append(x.edits, vimsoap.Edit{Span: at, XML: options + "</options>"})
	}
	return true
}

// noteCreated records a new object, under the id that the agent asks for if it is creating one again.
func (x *exchange) noteCreated(ctx context.Context, answer *reply, this *object) {
	created := answer.result()
	made := &object{kind: created.Type, reference: created.Reference}
	if x.call.Is("CreateFilter") {
		made.collector = this
	}
	id := cmp.Or(x.relayed.Received.Get(vimsoap.ObjectHeader), vimsoap.ObjectID(made.reference))
	if id == "" || len(id) > longestID || !x.session.objects.add(x.login, id, made) {
		x.destroy(ctx, []*object{made}) // Nobody could use it, or would ever destroy it.
		return
	}
	answer.Header.Set(vimsoap.ObjectHeader, id)
}

// destroy does its best. What it leaves ends with the session.
func (x *exchange) destroy(ctx context.Context, left []*object) {
	if len(left) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), destroyTimeout)
	defer cancel()
	for _, a := range left {
		method := "Destroy" + a.kind
		if !strings.HasPrefix(a.kind, "Property") {
			method = "DestroyView"
		}
		_, _ = x.minter.callSOAP(ctx, x.session, method, vimsoap.Reference("_this", a.kind, a.reference))
	}
}
