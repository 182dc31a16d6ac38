package aws

import (
	"bytes"
	"io"
	"net/http"
)

// When a connection that it has used before closes with no answer, net/http sends a request again if its method
// is safe. At AWS the method says little: most reads are a POST, and a write can be a GET.

// allowRepeat has net/http send a read again. The body must be the request's whole body.
func allowRepeat(out *http.Request, body []byte) {
	out.Header["Idempotency-Key"] = nil // With no value, it is not sent.
	if len(body) > 0 {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
}

// forbidRepeat gives a write by GET an empty body that cannot be rewound. It is sent as no body.
func forbidRepeat(out *http.Request) {
	if out.Method == http.MethodGet && out.ContentLength == 0 {
		out.Body, out.GetBody = io.NopCloser(bytes.NewReader(nil)), nil
	}
}
