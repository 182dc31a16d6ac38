package relay

import (
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
)

type fullDuplexRecorder struct{ *httptest.ResponseRecorder }

func (fullDuplexRecorder) EnableFullDuplex() error { return nil }

type smallReply struct{}

func (smallReply) RoundTrip(*http.Request) (*http.Response, error) {
	body := io.NopCloser(strings.NewReader("hello"))
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: 5, Body: body}, nil
}

func TestSmallCallAllocatesNoCopyBuffer(t *testing.T) {
	const calls = 200
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range calls {
		w := fullDuplexRecorder{httptest.NewRecorder()}
		err := forward(w, request, smallReply{}, Destination{Origin: "https://api.cloud.test"})
		if err != nil || w.Body.String() != "hello" {
			t.Fatalf("got %q, %v", w.Body, err)
		}
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / calls; each >= copyBufferSize {
		t.Errorf("a call allocates %d bytes", each)
	}
}
