package fakeazure

import (
	"crypto/rand"
	"net/http"
	"strings"
)

// An operation is long-running. Its effect is immediate, but it reports its end only at the second poll.
type operation struct {
	// signature is in the query of its URL, which at ARM has a whole certificate.
	signature string
	polled    bool
}

// begin answers a change to a resource with the URL at which to poll.
func (c *Cloud) begin(r *resource, status int, body any) answer {
	segments := strings.Split(r.ID, "/")
	subscription, namespace := segments[2], segments[6]
	path := "/subscriptions/" + subscription + "/providers/" + namespace + "/locations/" + Location +
		"/operations/" + rand.Text()
	started := &operation{signature: strings.Repeat(rand.Text()+"-_", 100)}
	c.operations[strings.ToLower(path)] = started
	return answer{status: status, body: body, header: http.Header{
		"Azure-Asyncoperation": {Manager + path + "?api-version=2024-07-01&c=" + started.signature},
		"Retry-After":          {"0"},
	}}
}

func (o *operation) poll(r *http.Request) answer {
	switch {
	case r.URL.Query().Get("c") != o.signature:
		return failure(http.StatusBadRequest, "InvalidSignature", "The operation's URL has been changed.")
	case o.polled:
		return ok(object{"status": "Succeeded"})
	}
	o.polled = true
	return answer{status: http.StatusOK, body: object{"status": "InProgress"}, header: http.Header{"Retry-After": {"0"}}}
}
