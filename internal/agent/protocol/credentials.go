package protocol

import (
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/placeholder"
)

// FindPlaceholder returns the id of the first placeholder, or part of one, in the named headers.
// It also looks inside basic authentication.
func FindPlaceholder(header http.Header, names ...string) (id string, found bool) {
	for _, name := range names {
		for _, value := range header.Values(name) {
			if id, found := placeholder.Find(value + " " + decodeBasic(value)); found {
				return id, true
			}
		}
	}
	return "", false
}

// decodeBasic returns as much of a value of basic authentication as can be decoded.
func decodeBasic(value string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return ""
	}
	decoded, _ := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " =")) // An error leaves the good start.
	return string(decoded)
}
