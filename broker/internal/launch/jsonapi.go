package launch

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// A jsonAPI is a cloud whose requests and replies are JSON.
type jsonAPI struct {
	// base64 says that user data is always in base64. Otherwise it is only if a field of base64If says "base64".
	base64   bool
	base64If fields
	// Of the routes that a request fits, the first one with data to protect counts.
	routes    []route
	deletions []deletion
}

// A call is methods, with commas between them, and how a path ends. The path is one of knownapi.Paths.
type call string

// A route is a call that can carry user data.
type route struct {
	call call
	data fields
	// obstacle, unless empty, says why one stub can never serve this call. The rest is then unset.
	obstacle string

	// name is the machine's. With no fields, that is the path's last segment.
	name fields
	// count has the numbers and lists that say how many instances to launch.
	count fields
	// waits has the settings with which the instance may be made much later.
	waits   fields
	address naming
	// instance is where the reply has the id.
	instance fields
	// repeat holds unless the query has the parameter that token names.
	repeat Repeat
	token  string
}

// A deletion is a call that ends an instance, or shows that its launch has failed. It has one of the two functions.
type deletion struct {
	call call
	// action, unless empty, is a member that the body must have. A route must have the same call, so that it is read.
	action string
	naming naming
	failed func(reply value) (instance string)
}

// A naming returns an instance's id or address, given a request's path and the machine's name.
type naming func(path []string, name string) string

func (c call) fits(method string, path []string) bool {
	methods, ending, _ := strings.Cut(string(c), " ")
	start := len(path) - strings.Count(ending, "/")
	return start >= 0 && slices.Contains(strings.Split(methods, ","), method) &&
		knownapi.Paths{ending}.Match(path[start:])
}

func (a jsonAPI) WantsBody(method string, target endpoint.Target) bool {
	return slices.ContainsFunc(a.routes, func(r route) bool { return r.call.fits(method, target.Segments) })
}

// Read looks for user data first, so that none passes in a request that also deletes.
func (a jsonAPI) Read(req Request) Call {
	if call := a.readLaunch(req); call.Launch != nil {
		return call
	}
	for _, d := range a.deletions {
		if d.fits(req) {
			return d.read(req)
		}
	}
	return Call{}
}

func (a jsonAPI) readLaunch(req Request) Call {
	if len(req.Body) == 0 || !a.WantsBody(req.Method, req.Target) {
		return Call{}
	}

	if !json.Valid(req.Body) {
		return hindered("the request's body is not plain JSON")
	}
	body := parse(req.Body)
	encoded := a.base64 || body.text(a.base64If) == "base64"
	for _, r := range a.routes {
		if !r.call.fits(req.Method, req.Target.Segments) {
			continue
		}
		places := body.find(r.data)
		if len(places) < maxFound { // Otherwise there may be more, unseen.
			places = slices.DeleteFunc(places, func(place value) bool { return isHarmless(place, encoded) })
		}
		if len(places) > 0 {
			return r.read(req, body, places, encoded)
		}
	}
	return Call{}
}

func (d deletion) fits(req Request) bool {
	return d.call.fits(req.Method, req.Target.Segments) && (d.action == "" || gjson.GetBytes(req.Body, d.action).Exists())
}

func (d deletion) read(req Request) Call {
	if d.failed == nil {
		return deleted(d.naming(req.Target.Segments, ""))
	}
	return Call{Gone: func(reply []byte) []string { return strings.Fields(d.failed(parse(reply))) }}
}

// read is for a request that has data to protect at some places.
func (r route) read(req Request, body value, places []value, encoded bool) Call {
	if len(places) > 1 {
		return hindered(cmp.Or(r.obstacle, twoPieces))
	}
	place := places[0]
	data, obstacle := decode(place, encoded)
	if slices.ContainsFunc(body.find(r.count), isSeveral) {
		obstacle = severalInstances
	}
	if len(body.find(r.waits)) > 0 {
		obstacle = mayWait
	}
	if obstacle = cmp.Or(r.obstacle, obstacle); obstacle != "" {
		return hindered(obstacle)
	}

	path := req.Target.Segments
	l := &Launch{
		Data: data, Machine: body.text(r.name),
		With:     func(data []byte) []byte { return place.replaceIn(req.Body, encode(data, encoded)) },
		Instance: func(reply []byte) string { return parse(reply).text(r.instance) },
	}
	if r.name == nil {
		l.Machine = path[len(path)-1]
	}
	if r.address != nil {
		l.Address = r.address(path, l.Machine)
	}
	query, _ := url.ParseQuery(req.Target.Query()) // It skips what it cannot read.
	switch {
	case r.token != "" && query.Get(r.token) != "":
		l.Repeat, l.Identity = OnlyOnce, query.Get(r.token)
	case r.repeat == OneAtATime:
		l.Repeat, l.Identity = OneAtATime, cmp.Or(l.Address, l.Machine)
	default:
		l.Repeat, l.Identity = MakesAnother, string(req.Body)
	}
	return Call{Launch: l}
}

func isHarmless(place value, encoded bool) bool {
	data, obstacle := decode(place, encoded)
	return obstacle == "" && bootstrap.IsEmptyOrStub(data)
}

func decode(place value, encoded bool) (data []byte, obstacle string) {
	if place.Type != gjson.String {
		return nil, "the user data is not a string"
	}
	if !encoded {
		return []byte(place.Str), ""
	}
	data, err := base64.StdEncoding.DecodeString(place.Str)
	if err != nil {
		return nil, notBase64
	}
	return data, ""
}

// encode returns a JSON string.
func encode(data []byte, encoded bool) []byte {
	text := string(data)
	if encoded {
		text = base64.StdEncoding.EncodeToString(data)
	}
	quoted, _ := json.Marshal(text) // A string cannot fail.
	return quoted
}

// isSeveral takes a list, a number, or a number in a string, as Nova does. What it cannot read counts as several.
func isSeveral(count value) bool {
	if count.isList() {
		return len(count.find(fields{"*"})) > 1
	}
	n, err := strconv.ParseFloat(count.scalar(), 64)
	return err != nil || n > 1
}
