package sigv4

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// This file has the other forms that a signature can take, which the agent and the broker must read alike.

const (
	// PayloadHeader states the payload hash that was signed.
	PayloadHeader = "X-Amz-Content-Sha256"
	// UnsignedPayload is the payload hash of a body that the signature leaves out. Only S3 accepts it.
	UnsignedPayload = "UNSIGNED-PAYLOAD"
)

// These say why a form cannot be relayed, and what to do instead.
var (
	ErrPresigned = errors.New("a presigned URL cannot be relayed; " +
		"sign in the Authorization header, or presign with a session that the broker has handed out")
	ErrSignedChunks = errors.New("an upload whose chunks are each signed cannot be relayed; " +
		"turn off chunked encoding or payload signing in the client")
)

// credentialParameters are where a presigned URL has its key id and session token, in version 4 and in version 2.
var credentialParameters = []string{"x-amz-credential", "x-amz-security-token", "awsaccesskeyid", "securitytoken"}

// StatedHash returns the payload hash that a request to S3 states. S3 holds the body to that itself, so the body
// can stream past unread. For any other service the result is empty, and the body must be hashed.
func StatedHash(service string, header http.Header) string {
	if service != "s3" {
		return ""
	}
	return header.Get(PayloadHeader)
}

// SignsChunks reports whether each chunk of a request's body has a signature of its own.
func SignsChunks(header http.Header) bool {
	return strings.HasPrefix(header.Get(PayloadHeader), "STREAMING-AWS4-")
}

// QueryCredentials returns the key ids and session tokens in a query. Only a presigned URL has any.
func QueryCredentials(query url.Values) (credentials []string) {
	for name, values := range query {
		if slices.Contains(credentialParameters, strings.ToLower(name)) {
			credentials = append(credentials, values...)
		}
	}
	return credentials
}
