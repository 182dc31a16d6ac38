package wire

import (
	"net/http"
	"strings"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Header returns what Headers was given.
func Header(lines []*pb.HttpHeader) http.Header {
	header := make(http.Header, len(lines))
	for _, line := range lines {
		header.Add(line.GetName(), string(line.GetValue()))
	}
	return header
}

// Headers returns a header as messages.
func Headers(header http.Header) (lines []*pb.HttpHeader) {
	for name, values := range header {
		for _, value := range values {
			lines = append(lines, &pb.HttpHeader{Name: strings.ToValidUTF8(name, "\ufffd"), Value: []byte(value)})
		}
	}
	return lines
}
