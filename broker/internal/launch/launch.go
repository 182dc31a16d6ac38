// Package launch reads what the clouds' APIs say about machines: the user data in a request that launches one,
// the instance's id in the reply, and the instances that a call deletes. It keeps nothing and sends nothing.
//
// Five clouds speak JSON, and are rows of one table (routes.go). EC2 speaks forms and XML (ec2.go).
package launch

import (
	"net/http"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// A Request is a relayed request that its provider has allowed.
type Request struct {
	Method string
	Target endpoint.Target
	// Operation is the provider's name for the request.
	Operation string
	Body      []byte
}

// A Cloud knows one API's calls about machines.
type Cloud interface {
	// WantsBody reports whether Read needs a body that the provider may not read by itself.
	WantsBody(method string, target endpoint.Target) bool
	// Read returns what a request means for boot data. At most one field of the Call is set.
	Read(Request) Call
}

// A Call is what a request means for boot data. The zero Call means nothing.
type Call struct {
	// Launch is set if the request has user data that is neither empty nor a stub.
	Launch *Launch
	// Gone is set if the reply may show that instances are gone, or will never be made. It returns
	// their ids or addresses, given the body of a reply with a status of success.
	Gone func(reply []byte) []string
}

// A Launch is a request with user data.
type Launch struct {
	// Obstacle, unless empty, says why no stub can take the data's place. The rest may then be unset.
	Obstacle string

	// Data is the user data, as the machine would get it.
	Data []byte
	// Machine is the name that the request gives, if any. Address is how a deletion
	// will name the instance, if the request says.
	Machine, Address string
	// Identity is the same in each retry. Repeat says what the cloud does when it sees that again.
	Identity string
	Repeat   Repeat

	// With returns the body with other user data. All its other bytes are the same.
	With func(data []byte) []byte
	// Instance finds the instance's id in the body of a reply with a status of success.
	Instance func(reply []byte) string
	// refusedBy, unless nil, recognizes the refusals that come with the status of a server's error.
	refusedBy func(reply []byte) bool
}

// Refused reports whether a reply proves that the request made no instance.
func (l *Launch) Refused(status int, reply []byte) bool {
	if status >= http.StatusInternalServerError {
		return l.refusedBy != nil && l.refusedBy(reply)
	}
	return status >= http.StatusMultipleChoices
}

// A Repeat is what a cloud does with a launch that it has seen before.
type Repeat int

// The kinds of Repeat.
const (
	// MakesAnother is a second instance.
	MakesAnother Repeat = iota
	// OneAtATime is no second instance while the first one has its name.
	OneAtATime
	// OnlyOnce is never a second instance, since the request has an idempotency token.
	OnlyOnce
)

// The obstacles that several clouds share.
const (
	severalInstances = "the call launches several instances, and a stub serves one"
	forTemplate      = "the user data is for a template or a pool of machines, and a stub serves one"
	mayWait          = "the launch may wait for capacity, and a stub serves only for a short time"
	forExisting      = "the call changes the user data of an instance that exists"
	notBase64        = "the user data is not valid base64"
	twoPieces        = "the request has user data in two places"
)

func hindered(obstacle string) Call { return Call{Launch: &Launch{Obstacle: obstacle}} }

func deleted(instances ...string) Call {
	return Call{Gone: func([]byte) []string { return instances }}
}

// CloudOf returns a Credential's Cloud and its name. The Cloud is nil if its launches cannot be staged.
func CloudOf(doc *config.Credential) (_ Cloud, name string) {
	name = doc.Provider()
	if doc.Spec.HTTP != nil {
		name = doc.Spec.HTTP.API
	}
	return clouds[name], name
}

// Check reports a Credential that names a Bootstrap, but is for a cloud whose launches cannot be staged.
func Check(doc *config.Credential, report *config.Report) {
	if cloud, _ := CloudOf(doc); cloud == nil && doc.Spec.Bootstrap != "" && doc.Provider() != "" {
		report.Errorf(doc.Origin, "spec.bootstrap", "needs aws, openstack, azure, gcp, or http with the api hetzner "+
			"or digitalocean, since the broker knows no other launches; remove it, or set spec.http.api")
	}
}
