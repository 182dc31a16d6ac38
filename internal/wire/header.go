package wire

import (
	"net/http"
	"strings"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Header converts messages to an HTTP header. It is the inverse of Headers.
func Header(lines []*pb.HttpHeader) http.Header {
	header := make(http.Header, len(lines))
	firstValues := make([]string, len(lines)) // One allocation serves all names that are there once.
	for i, line := range lines {
		name := http.CanonicalHeaderKey(line.GetName())
		values, isRepeated := header[name]
		if !isRepeated {
			values = firstValues[i : i : i+1]
		}
		header[name] = append(values, string(line.GetValue()))
	}
	return header
}

// Headers converts an HTTP header to messages, one for each value.
func Headers(header http.Header) []*pb.HttpHeader {
	lines := make([]*pb.HttpHeader, 0, len(header))
	for name, values := range header {
		for _, value := range values {
			lines = append(lines, &pb.HttpHeader{Name: strings.ToValidUTF8(name, "\ufffd"), Value: []byte(value)})
		}
	}
	return lines
}
