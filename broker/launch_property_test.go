package broker_test

import (
	"net/http"
	"net/url"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/testing/launchgen"
	"github.com/credbroker/credbroker/internal/testing/seeded"
)

// The head of each launch is compared with that of one with no user data, which the broker leaves alone.
func TestOnlyTheUserDataDiffersAtTheCloud(t *testing.T) {
	seeded.Fewer(t, 15)
	r := newLaunchRig(t, "maxStaged: 10000")
	r.Start()
	r.replyWith(http.StatusOK, "")
	for _, cloud := range launchgen.Clouds {
		c, relay := launchClouds[cloud], r.relayTo(cloud)
		t.Run(cloud, rapid.MakeCheck(func(t *rapid.T) {
			drawn, call := launchgen.Draw(t, cloud), c.call
			note := rapid.StringMatching(`[a-z][ -~]{0,20}[a-z]`).Draw(t, "note")
			if strings.Contains(call, "?") {
				call += "&note=" + url.QueryEscape(note)
			} else if cloud != "aws" { // A form has all its parameters in one place.
				call += "?user_data=" + url.QueryEscape(note)
			}
			for _, body := range []string{c.with(""), drawn.Body} {
				if err := r.send(relay, call+" "+body, "X-Note", note); err != nil {
					t.Fatal(err)
				}
			}
			bodies := r.received()
			last := len(bodies) - 1
			plain, staged := r.got[last-1], r.got[last]
			for _, req := range []*http.Request{plain, staged} {
				for _, name := range []string{"Content-Length", "Authorization", "X-Amz-Date"} { // AWS signs the body.
					req.Header[name] = make([]string, len(req.Header[name]))
				}
			}
			if diff := cmp.Diff(plain.Header, staged.Header); diff != "" || staged.Header.Get("X-Note") != note {
				t.Fatalf("the headers are %v: %s", staged.Header, diff)
			}
			if got := staged.Method + " https://" + staged.Host + staged.RequestURI; got != call {
				t.Fatalf("the cloud got %s, want %s", got, call)
			}

			ticket := ticketIn(drawn.UserDataIn(t, bodies[last]))
			data, err := r.Broker.Fetch(t.Context(), broker.NewCall("FetchBootData", machine+":1"), secret.New(ticket))
			if err != nil || string(data) != drawn.Data {
				t.Fatalf("the machine gets %q, want %q: %v", data, drawn.Data, err)
			}
		}))
	}
}

var budgetUsed = regexp.MustCompile(`(?m)^credbroker_memory_budget_used_bytes (\S+)`)

// All that is allocated until the cloud has the launch is counted, also by the client and by the cloud.
// Left out is a body of many small tokens for Google: its provider allocates for each, and keeps none.
func TestALaunchReservesWhatItAllocates(t *testing.T) {
	fill := func(part string, size int) string { return strings.Repeat(part, (size-1000)/len(part)) }
	nova, google, ec2 := launchClouds["openstack"], launchClouds["gcp"], launchClouds["aws"]
	r := newLaunchRig(t, "")
	r.Start()
	for name, c := range map[string][2]string{
		"long data":     {"hetzner", launchClouds["hetzner"].with(bootData + "#" + fill("x", 1<<20))},
		"escaped data":  {"hetzner", launchClouds["hetzner"].with(bootData + fill("#\n", 680<<10))},
		"base64":        {"openstack", nova.with(bootData + "#" + fill("x", 768<<10))},
		"a long name":   {"openstack", strings.Replace(nova.with(bootData), `"w"`, `"\n`+fill("w", 1<<20)+`"`, 1)},
		"many members":  {"openstack", "{" + fill(`"server":{"\n":0},`, 1<<20) + nova.with(bootData)[1:]},
		"many items":    {"gcp", strings.Replace(google.with(bootData), "[", "["+fill(`{},`, 1<<20), 1)},
		"a long form":   {"aws", ec2.with(bootData + "#" + fill("?", 30<<10))},
		"a small thing": {"azure", launchClouds["azure"].with(bootData)},
	} {
		relay, request := r.relayTo(c[0]), launchClouds[c[0]].call+" "+c[1]
		r.replyWith(http.StatusOK, "")
		r.Must(r.send(relay, launchClouds[c[0]].deletion)) // This logs in and connects.
		var before, after runtime.MemStats
		metrics := make(chan string, 1)
		r.answerWith(func(http.ResponseWriter, *http.Request) {
			runtime.ReadMemStats(&after)
			metrics <- r.Metrics()
		})
		runtime.ReadMemStats(&before)
		r.Must(r.send(relay, request))
		reserved, err := strconv.ParseFloat(budgetUsed.FindStringSubmatch(<-metrics)[1], 64)
		r.Must(err)
		took := float64(after.TotalAlloc - before.TotalAlloc)
		t.Logf("%s took %.0f KiB, and reserved %.0f", name, took/1024, reserved/1024)
		if took > reserved {
			t.Errorf("%s took more than it reserved", name)
		}
	}
}
