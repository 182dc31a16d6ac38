package azure

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/go-autorest/autorest"
	armclient "github.com/Azure/go-autorest/autorest/azure"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	machineURL   = "https://management.test/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/a"
	operationURL = "https://management.test/subscriptions/s/providers/Microsoft.Compute/locations/l/operations/o"
)

func refusalFor(reason fault.Reason) refusal.Error {
	return refusal.From(&client.Error{Reason: string(reason), Message: "the cause"}).ForController()
}

// refusingClient is the client of machine-controller, with its usual retries, and an agent that refuses every call.
func refusingClient(reason fault.Reason) autorest.Client {
	c := autorest.NewClientWithUserAgent("test")
	c.Sender = autorest.SenderFunc(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		writeCallError(w, r, refusalFor(reason))
		resp := w.Result()
		resp.Request = r
		return resp, nil
	})
	return c
}

func TestAutorestReportsARefusalWithinSeconds(t *testing.T) {
	for reason, want := range map[fault.Reason]struct {
		status int
		took   time.Duration
	}{
		fault.Suspended:           {http.StatusFailedDependency, 0},
		fault.SourceUnavailable:   {http.StatusFailedDependency, 0},
		fault.UpstreamRefused:     {http.StatusFailedDependency, 0},
		fault.RequestNotAllowed:   {http.StatusForbidden, 0},
		fault.InvalidRequest:      {http.StatusBadRequest, 0},
		fault.UpstreamUnavailable: {http.StatusServiceUnavailable, 4 * time.Second},
		fault.RelayFailed:         {http.StatusBadGateway, 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, began := refusingClient(reason), time.Now()
			r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, machineURL, nil)
			resp, err := c.Send(r, armclient.DoRetryWithRegistration(c))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			err = autorest.Respond(resp, armclient.WithErrorUnlessStatusCode(http.StatusOK))
			if resp.StatusCode != want.status || time.Since(began) != want.took || !names(err, reason) {
				t.Errorf("%s: got %v after %v, want %+v", reason, err, time.Since(began), want)
			}
		})
	}
}

func names(err error, reason fault.Reason) bool {
	return err != nil && strings.Contains(err.Error(), `Code="`+string(reason)+`"`) &&
		strings.Contains(err.Error(), "the cause")
}

func TestASuspensionEndsAutorestsWaitForAnOperation(t *testing.T) {
	for _, header := range []string{"Azure-Asyncoperation", "Location"} {
		synctest.Test(t, func(t *testing.T) {
			future, err := armclient.NewFutureFromResponse(&http.Response{
				Request:    httptest.NewRequestWithContext(t.Context(), http.MethodDelete, machineURL, nil),
				StatusCode: http.StatusAccepted, Header: http.Header{header: {operationURL}}, Body: http.NoBody,
			})
			if err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			err = future.WaitForCompletionRef(t.Context(), refusingClient(fault.Suspended))
			if time.Since(began) > 0 || !names(err, fault.Suspended) {
				t.Errorf("polling by %s gave %v after %v", header, err, time.Since(began))
			}
		})
	}
}

func TestNoOtherPollIsToldThatItsOperationHasFailed(t *testing.T) {
	for userAgent, reason := range map[string]fault.Reason{
		"azsdk-go-armcompute/v6.0.0": fault.Suspended,
		autorest.UserAgent():         fault.UpstreamUnavailable,
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, operationURL, nil)
		r.Header.Set("User-Agent", userAgent)
		writeCallError(w, r, refusalFor(reason))
		if w.Code < http.StatusBadRequest {
			t.Errorf("%s got HTTP %d for %s", userAgent, w.Code, reason)
		}
	}
}
