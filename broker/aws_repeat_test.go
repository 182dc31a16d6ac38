package broker_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestAWSRepeatsByActionAndNotByMethod(t *testing.T) {
	const (
		read  = "Action=DescribeInstances&Version=2016-11-15"
		write = "Action=TerminateInstances&Version=2016-11-15&InstanceId.1=i-1"
	)
	withAWS(t, bareKey(), func(t *testing.T, r *awsRig) {
		var arrived atomic.Int64
		var hangUp atomic.Bool
		r.Serve("ec2.eu-central-1.amazonaws.com:443", http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body) // The check below sees a part.
			params := req.URL.RawQuery + string(body)
			if !strings.Contains(params, "Version=2016-11-15") || req.TransferEncoding != nil || req.Header["Idempotency-Key"] != nil {
				t.Errorf("got %q, with %v and %v", params, req.TransferEncoding, req.Header)
			}
			arrived.Add(1)
			if hangUp.Swap(false) {
				panic(http.ErrAbortHandler)
			}
		}))
		send := func(method, params string) error {
			url, body := "https://ec2.eu-central-1.amazonaws.com/", params
			if method == http.MethodGet {
				url, body = url+"?"+params, ""
			}
			req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
			r.Must(err)
			req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			reply, err := r.relay.RoundTrip(req)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			_, err = io.ReadAll(reply.Body)
			return err
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			for params, want := range map[string]int64{read: 2, write: 1} {
				r.Must(send(method, params)) // net/http repeats only on a connection that it has used.
				arrived.Store(0)
				hangUp.Store(true)
				if err := send(method, params); arrived.Load() != want || (err == nil) != (params == read) {
					t.Errorf("%s %s arrived %d times, with the error %v", method, params, arrived.Load(), err)
				}
			}
		}
	})
}
