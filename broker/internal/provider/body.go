package provider

import (
	"net/http"
	"strings"
)

// IsPlainJSON reports whether a server will read a body as JSON, and not as a form.
func IsPlainJSON(header http.Header) bool {
	types := header.Values("Content-Type")
	if len(types) != 1 || len(header.Values("Content-Encoding")) > 0 {
		return false
	}
	contentType := strings.ToLower(strings.ReplaceAll(types[0], " ", ""))
	return contentType == "application/json" || contentType == "application/json;charset=utf-8"
}
