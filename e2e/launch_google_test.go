//go:build e2e

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/credbroker/credbroker/internal/testing/fakegce"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

func TestLaunchAtGoogle(t *testing.T) {
	t.Parallel()
	intercepted(t, func(rig *interceptRig) {
		r, logins := newLaunchRig(rig), &fakeoauth.Clouds{}
		standIn := fakegce.New(logins)
		r.serveAt(logins, googleLoginOrigin)
		r.serveAt(r.front.before(standIn), computeOrigin)
		cloud := launchCloud{
			launchRig: r, spec: googleSpec(""),
			root:    map[string]string{"SERVICE_ACCOUNT": fakeoauth.ProjectKey("broker", "acme-prod")},
			connect: func(placeholder map[string]string) launchClient { return r.computeCaller(placeholder).client() },
			held: func(name string) []string {
				metadata := standIn.Metadata(name)
				if metadata == nil {
					return nil
				}
				if metadata["user-data-encoding"] != "base64" {
					return []string{metadata["user-data"]}
				}
				data, err := base64.StdEncoding.DecodeString(metadata["user-data"])
				r.Must(err)
				return []string{string(data)}
			},
			throttle: answerWith(http.StatusTooManyRequests, "application/json", `{"error": {"code": 429, "message": "slow down"}}`),
			invalid:  "resource.machineType",
		}
		cloud.start("").checkAll()

		caller := r.computeCaller(r.placeholder(refusingTenant))
		caller.inBase64 = true
		_, stub := cloud.launchOne(caller.client(), "encoded", cloudConfigOf("encoded"))
		r.expectData(stub, cloudConfigOf("encoded"))

		// Google accepts a launch for which it has no room, and says so only in the operation.
		caller.machineType, cloud.invalid = fakegce.SoldOut, "ZONE_RESOURCE_POOL_EXHAUSTED"
		soldOut := launchClient{launch: func(o launchOrder) (string, error) {
			return caller.client().launch(launchOrder{name: o.name, data: o.data})
		}}
		stub, _ = cloud.launchInvalid(soldOut, "sold-out")
		r.expectGone(stub)

		// machine-controller sends no requestId, so Google refuses the name when it comes again.
		caller = r.computeCaller(r.placeholder(refusingTenant))
		caller.noRequestID, cloud.repeatError = true, "alreadyExists"
		cloud.checkLostReply(caller.client(), "no-request-id")
	})
}

// A computeCaller logs in with Google's library, and makes the calls of the Compute Engine client by itself.
// That client takes minutes to compile, and leaves retries to its user anyway.
type computeCaller struct {
	googleClient
	token, machineType    string
	inBase64, noRequestID bool
}

func (r launchRig) computeCaller(placeholder map[string]string) computeCaller {
	client := newGoogleClient(r.interceptRig, r.podClient(), placeholder["SERVICE_ACCOUNT"])
	return computeCaller{googleClient: client, token: client.logIn(), machineType: "e2-small"}
}

type computeOperation struct {
	Name, TargetID string
	Error          json.RawMessage
}

// send takes a path under the project. It tries again after a throttle or a gateway's error.
func (c computeCaller) send(method, path string, body []byte) (operation computeOperation, _ error) {
	for try := 1; ; try++ {
		url := computeOrigin + "/compute/v1/projects/" + c.project + path
		req, err := http.NewRequestWithContext(c.t.Context(), method, url, bytes.NewReader(body))
		c.Must(err)
		req.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/json"}}
		resp, err := c.web.Do(req)
		c.Must(err)
		reply, err := io.ReadAll(resp.Body)
		c.Must(err)
		c.Must(resp.Body.Close())

		if resp.StatusCode == http.StatusOK {
			c.Must(json.Unmarshal(reply, &operation))
			return operation, nil
		}
		if try == 3 || resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusBadGateway {
			var failure struct{ Error object }
			c.Must(json.Unmarshal(reply, &failure))
			return operation, fmt.Errorf("%s: %v", resp.Status, failure.Error)
		}
	}
}

// insert waits for the operation, and returns the id of its target.
func (c computeCaller) insert(scope, collection string, resource object) (string, error) {
	body, err := json.Marshal(resource)
	c.Must(err)
	path := scope + collection + "?alt=json"
	if !c.noRequestID {
		path += "&requestId=" + string(uuid.NewUUID())
	}
	operation, err := c.send(http.MethodPost, path, body)
	if err != nil {
		return "", err
	}
	operation, err = c.send(http.MethodGet, scope+"/operations/"+operation.Name, nil)
	if operation.Error != nil {
		return "", fmt.Errorf("the operation failed: %s", operation.Error)
	}
	return operation.TargetID, err
}

// properties has what an instance, a template and a bulk share. The broker rewrites the service account too.
func (c computeCaller) properties(key, data string) object {
	items := []object{{"key": "enable-oslogin", "value": "FALSE"}}
	if c.inBase64 {
		items = append(items, object{"key": "user-data-encoding", "value": "base64"})
		data = base64.StdEncoding.EncodeToString([]byte(data))
	}
	return object{
		"machineType": c.machineType, "disks": []object{{"boot": true}}, "networkInterfaces": []object{{}},
		"serviceAccounts": []object{{"email": c.email, "scopes": []string{computeScope}}},
		"metadata":        object{"items": append(items, object{"key": key, "value": data})},
	}
}

func (c computeCaller) client() launchClient {
	const zone = "/zones/z"
	launch := func(o launchOrder, key string) (string, error) {
		instance := c.properties(key, o.data)
		instance["name"], instance["machineType"] = o.name, o.sizeFor("zones/z/machineTypes/"+c.machineType)
		return c.insert(zone, "/instances", instance)
	}
	return launchClient{
		launch: func(o launchOrder) (string, error) { return launch(o, "user-data") },
		remove: func(name, _ string) error {
			_, err := c.send(http.MethodDelete, zone+"/instances/"+name, nil)
			return err
		},
		unservable: []unservableCall{
			{"bulk", causeSeveral, func(data string) error {
				_, err := c.insert(zone, "/instances/bulkInsert",
					object{"count": "2", "namePattern": "bulk-##", "instanceProperties": c.properties("user-data", data)})
				return err
			}},
			{"template", causeTemplate, func(data string) error {
				_, err := c.insert("/global", "/instanceTemplates",
					object{"name": "template", "properties": c.properties("user-data", data)})
				return err
			}},
			{"script", "is a startup-script", func(data string) error {
				_, err := launch(launchOrder{name: "script", data: data}, "startup-script")
				return err
			}},
		},
	}
}
