//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// These tenants differ only in spec.ifCannotStage, which the first leaves at its default.
const refusingTenant, passingTenant = "refusing", "passing"

// These are parts of the reasons why one stub cannot serve a call.
const (
	causeSeveral  = "launches several instances"
	causeTemplate = "for a template or a pool"
	causeSpot     = "a spot request may wait"
	causeExisting = "an instance that exists"
)

// A launchOrder asks for one machine. The cloud refuses it if it is invalid.
type launchOrder struct {
	name, data string
	invalid    bool
}

// A launchClient is a cloud's client library beside the agent, with one tenant's placeholder.
type launchClient struct {
	// launch tries again after a throttle or a gateway's error.
	launch func(launchOrder) (id string, err error)
	remove func(name, id string) error
	// unservable has the calls that one stub cannot serve.
	unservable []unservableCall
}

type unservableCall struct {
	name, cause string
	call        func(data string) error
}

// A launchCloud is all that the cases below need to know of a cloud.
type launchCloud struct {
	launchRig
	spec    string
	root    map[string]string
	connect func(placeholder map[string]string) launchClient
	// held returns the user data of each instance with a name, as the machine would get it.
	held func(name string) []string

	throttle disturbance
	// invalid is a part of the cloud's error for an invalid order.
	invalid string
	// When a launch that has made an instance is sent again, the cloud answers as before, unless one of these is set.
	repeatError        string
	repeatMakesAnother bool

	refusing, passing launchClient
}

// start takes any further documents.
func (c *launchCloud) start(documents string) *launchCloud {
	c.setRoot(refusingTenant, c.root)
	c.setRoot(passingTenant, c.root)
	c.Configure(documents + c.stagingTenant(refusingTenant, c.spec, "") +
		c.stagingTenant(passingTenant, c.spec, "ifCannotStage: PassThrough"))
	c.startBroker()
	c.startAgent(interceptedPod)
	c.refusing, c.passing = c.connect(c.placeholder(refusingTenant)), c.connect(c.placeholder(passingTenant))
	return c
}

// checkAll runs the cases that are the same on every cloud.
func (c *launchCloud) checkAll() {
	c.checkLife()
	c.checkIgnition()
	c.checkNothingToStage()
	c.checkThrottled(c.refusing, "throttled")
	c.checkLostReply(c.refusing, "lost")
	c.checkRefusedByTheCloud()
	for i, refused := range c.refusing.unservable {
		c.checkRefusedByTheBroker(refused)
		c.checkPassedThrough(c.passing.unservable[i])
	}
}

// launchOne returns the id of an instance, and the stub that is all the user data that the cloud has seen or holds.
func (c *launchCloud) launchOne(client launchClient, name, data string) (id, stub string) {
	c.t.Helper()
	var err error
	sent := c.front.watch(nil, func() { id, err = client.launch(launchOrder{name: name, data: data}) })
	c.Must(err)
	if held := c.held(name); len(sent) != 1 || !slices.Equal(held, sent) || strings.Contains(sent[0], joinMarker) {
		c.t.Fatalf("%s: the cloud was sent %q and holds %q, want one stub", name, sent, held)
	}
	return id, sent[0]
}

func (c *launchCloud) checkLife() {
	counted := c.counts("staged")
	id, stub := c.launchOne(c.refusing, "first", cloudConfigOf("first"))
	counted()
	// Replicas may well have the same user data.
	twinID, twinStub := c.launchOne(c.refusing, "twin", cloudConfigOf("first"))
	if twinStub == stub {
		c.t.Error("two machines share a stub")
	}

	// The twin is deleted before it has booted.
	c.Must(c.refusing.remove("twin", twinID))
	c.expectGone(twinStub)
	if release := c.awaitAllowed("Release", c.stagingOf(twinID)); release.Instance != twinID {
		c.t.Errorf("the release of %s has the line %+v", twinID, release)
	}

	c.expectData(stub, cloudConfigOf("first"))
	staging := c.stagingOf(id)
	fetch := c.awaitAllowed("FetchBootData", staging)
	if staging.Machine != "first" || staging.Tenant != refusingTenant || staging.Caller != interceptedPod ||
		fetch.Instance != id {
		c.t.Errorf("the instance %s leads to the staging %+v and the fetch %+v", id, staging, fetch)
	}
}

// checkIgnition also shows that PassThrough changes nothing for data that can be staged.
func (c *launchCloud) checkIgnition() {
	id, stub := c.launchOne(c.passing, "flatcar", ignitionConfigOf("flatcar"))
	c.expectIgnition(stub, "flatcar")
	c.awaitAllowed("FetchBootData", c.stagingOf(id))
}

func (c *launchCloud) checkNothingToStage() {
	for name, data := range map[string]string{"empty": "", "stubbed": "#include-once\nhttps://boot.example/a\n"} {
		_, err := c.refusing.launch(launchOrder{name: name, data: data})
		c.Must(err)
		if held := c.held(name); !slices.Equal(held, []string{data}) {
			c.t.Errorf("%s: the cloud holds %q, want %q", name, held, data)
		}
	}
}

// launchTwice disturbs a launch, so that the client sends it again. It wants the same stub both times.
func (c *launchCloud) launchTwice(client launchClient, name string, first disturbance) (id, stub string, err error) {
	c.t.Helper()
	counted := c.counts("retried")
	sent := c.front.watch(first, func() { id, err = client.launch(launchOrder{name: name, data: cloudConfigOf(name)}) })
	if len(sent) != 2 || sent[0] != sent[1] {
		c.t.Fatalf("%s: the cloud was sent %q, want one stub twice; the client got %v", name, sent, err)
	}
	counted()
	return id, sent[0], err
}

// checkThrottled has the data removed by a refusal, and brought back by the retry.
func (c *launchCloud) checkThrottled(client launchClient, name string) {
	id, stub, err := c.launchTwice(client, name, c.throttle)
	c.Must(err)
	c.awaitAllowed("Release", c.stagingOf(id))
	if held := c.held(name); !slices.Equal(held, []string{stub}) {
		c.t.Errorf("%s: the cloud holds %q", name, held)
	}
	c.expectData(stub, cloudConfigOf(name))
}

// checkLostReply wants the instance of the first attempt to boot, whatever the cloud says to the second.
func (c *launchCloud) checkLostReply(client launchClient, name string) {
	id, stub, err := c.launchTwice(client, name, loseReply)
	want := []string{stub}
	if c.repeatMakesAnother {
		want = append(want, stub)
	}
	if held := c.held(name); !slices.Equal(held, want) {
		c.t.Errorf("%s: the cloud holds %q, want %q", name, held, want)
	}
	c.expectData(stub, cloudConfigOf(name))
	if c.repeatError != "" {
		Contains(c.t, fmt.Sprint(err), c.repeatError)
		return
	}
	c.Must(err)
	c.Must(client.remove(name, id))
	c.awaitAllowed("Release", c.stagingOf(id))
}

// launchInvalid returns the stub of a launch that the cloud has refused, and that the broker has released.
func (c *launchCloud) launchInvalid(client launchClient, name string) (stub string, staging audit.Entry) {
	c.t.Helper()
	var err error
	sent := c.front.watch(nil, func() { _, err = client.launch(launchOrder{name, cloudConfigOf(name), true}) })
	if len(sent) != 1 || len(c.held(name)) != 0 {
		c.t.Fatalf("%s: the cloud was sent %q and holds %q; the client got %v", name, sent, c.held(name), err)
	}
	Contains(c.t, fmt.Sprint(err), c.invalid)
	staging = c.awaitLine("Stage", func(line audit.Entry) bool { return line.Machine == name })
	c.awaitAllowed("Release", staging)
	return sent[0], staging
}

func (c *launchCloud) checkRefusedByTheCloud() {
	stub, _ := c.launchInvalid(c.refusing, "invalid")
	c.expectGone(stub)
}

func (c *launchCloud) checkRefusedByTheBroker(u unservableCall) {
	var err error
	counted := c.counts("refused")
	if sent := c.front.watch(nil, func() { err = u.call(cloudConfigOf(u.name)) }); len(sent) != 0 {
		c.t.Errorf("%s: the cloud was sent %q", u.name, sent)
	}
	Contains(c.t, u.name+": "+fmt.Sprint(err),
		u.cause, "spec.ifCannotStage of Bootstrap", refusingTenant, "to PassThrough")
	counted()
}

func (c *launchCloud) checkPassedThrough(u unservableCall) {
	var err error
	data := cloudConfigOf(u.name)
	counted, earlier := c.counts("passed_through"), c.auditLog()
	if sent := c.front.watch(nil, func() { err = u.call(data) }); err != nil || !slices.Equal(sent, []string{data}) {
		c.t.Fatalf("%s: the cloud was sent %q, and the client got %v", u.name, sent, err)
	}
	counted()
	line := c.awaitLine("Stage", func(line audit.Entry) bool { return !strings.Contains(earlier, line.RequestID) })
	Contains(c.t, line.Detail, "passed through", u.cause)
	if line.Tenant != passingTenant || line.Storage != "UnencryptedUserData" || line.Operation == "" {
		c.t.Errorf("%s has the line %+v", u.name, line)
	}
}

const noSuchSize = "no-such-size"

// sizeFor returns a size of machine that the cloud has, unless the order is to be invalid.
func (o launchOrder) sizeFor(valid string) string {
	if o.invalid {
		return noSuchSize
	}
	return valid
}
