package actions

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A route is how one action of a REST API is called.
type route struct {
	action, method string
	// path has * for any one segment, and a last ** for one or more.
	path []string
	// required has the parameters that select the action, as NAME or NAME=VALUE.
	required []string
	optional []string
	// headers select the action too.
	headers []string
}

// parseRoute reads a row of routes.txt.
func parseRoute(row []string) route {
	r := route{action: row[0], method: row[1]}
	r.path = strings.FieldsFunc(row[2], func(c rune) bool { return c == '/' })
	for _, word := range row[3:] {
		switch word[0] {
		case '?':
			r.required = append(r.required, word[1:])
		case '@':
			r.headers = append(r.headers, http.CanonicalHeaderKey(word[1:]))
		default:
			r.optional = append(r.optional, word)
		}
	}
	return r
}

// readREST leaves the name empty unless exactly one route fits best.
func (c *call) readREST(r Request, at place) error {
	query, err := url.ParseQuery(r.Target.Query())
	if err != nil {
		return unclear("the query has a semicolon or a broken escape; escape it as a form")
	}
	path := r.Target.Segments
	isForm := strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "urlencoded")
	if c.Service == "s3" {
		var ok bool
		path, ok = s3Path(r, at)
		if !ok {
			return nil
		}
	} else if isForm {
		return unclear("a call to %s cannot be a form; send it as an AWS SDK does", c.Service)
	}
	// Some SDKs repeat the action's name in x-id.
	stated := query["x-id"]
	delete(query, "x-id")

	best := -1
	for _, route := range at.service.routes {
		if route.method != r.Method || !route.fitsPath(path) || !route.fitsQuery(query) || !route.fitsHeader(r.Header) {
			continue
		}
		switch rank := route.rank(); {
		case rank > best:
			c.Name, best = route.action, rank
		case rank == best:
			c.Name = ""
		}
	}
	if c.Name != "" && slices.ContainsFunc(stated, func(id string) bool { return c.Service+":"+id != c.Name }) {
		return unclear("the request has the form of %s, but its x-id names another action; correct or remove it", c.Name)
	}
	return nil
}

// s3Path returns the path with the bucket first, wherever the request names it. It fails for
// a call to S3 Control or an access point, which share S3's signing name and its VPC endpoints.
func s3Path(r Request, at place) (path []string, ok bool) {
	if r.Header["X-Amz-Account-Id"] != nil {
		return nil, false
	}
	bucket := at.before
	if strings.Contains(r.Target.Endpoint.Host(), ".vpce.amazonaws.") {
		// The name is [BUCKET.]bucket.vpce-ID.s3.REGION.vpce.amazonaws.com.
		kind := len(bucket) - 2
		if kind < 0 || bucket[kind] != "bucket" {
			return nil, false
		}
		bucket = bucket[:kind]
	}
	if len(bucket) == 0 {
		return r.Target.Segments, true
	}
	return append([]string{strings.Join(bucket, ".")}, r.Target.Segments...), true
}

func (r route) fitsPath(path []string) bool {
	for i, want := range r.path {
		switch {
		case i == len(path):
			return false
		case want == "**":
			return true
		case want != "*" && want != path[i]:
			return false
		}
	}
	return len(path) == len(r.path)
}

// fitsQuery fails for a parameter that the action does not have, since that may select an action that is not known.
func (r route) fitsQuery(query url.Values) bool {
	known := 0
	for _, parameter := range r.required {
		name, value, fixed := strings.Cut(parameter, "=")
		if !query.Has(name) || fixed && !slices.Equal(query[name], []string{value}) {
			return false
		}
		known++
	}
	for _, name := range r.optional {
		if query.Has(name) {
			known++
		}
	}
	return known == len(query)
}

func (r route) fitsHeader(header http.Header) bool {
	return !slices.ContainsFunc(r.headers, func(name string) bool { return header[name] == nil })
}

// rank is higher for a route that says more about a request.
func (r route) rank() int {
	rank := len(r.required) + len(r.headers)
	for _, segment := range r.path {
		if segment[0] != '*' {
			rank++
		}
	}
	return rank
}
