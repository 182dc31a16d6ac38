package relay

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	form   = "application/x-www-form-urlencoded"
	object = "application/json"
	parts  = `Multipart/Form-Data; boundary="b"`
)

func onePart(header string) string { return "--b\r\n" + header + "\r\n\r\nDELETE\r\n--b--\r\n" }

// sent returns what the guard lets through of a body that arrives byte by byte.
func sent(header http.Header, body string) (string, error) {
	guard := &guardedBody{body: iotest.OneByteReader(strings.NewReader(body))}
	reader, refusal := guard.open(http.MethodPost, header, -1)
	if refusal != nil {
		return "", refusal
	}
	text, err := io.ReadAll(reader)
	return string(text), err
}

func TestMethodFieldNeverGetsItsValueThrough(t *testing.T) {
	for contentType, bodies := range map[string][]string{
		form: {"a=1;_METHOD=DELETE", "%5f%6Dethod=DELETE", strings.Repeat("+%20", 99) + ".method=DELETE", "+method=DELETE", "_method[]=DELETE", "[_method]=DELETE", "_method%00x=DELETE"},
		object: {
			`{"\u005f\u006d\u0065\u0074\u0068\u006f\u0064" : "DELETE"}`, `{"a": ["\\", {"}": "\""}], "_method": "DELETE"}`, "\ufeff{\"_Method\":\"DELETE\"}",
		},
		"application/vnd.api+json": {`{"_method":"DELETE"}`},
		"text/plain," + form:       {"_method=DELETE"},
		parts: {
			onePart("content-disposition: form-data; NAME = _method"),
			onePart("Content-Disposition: form-data;\r\n name='_method'"),
			onePart(`Content-Disposition: form-data; name="a"; name="\_method"`),
			onePart("Content-Disposition: form-data; name=\"_me\r\nthod\""),
			onePart("Content-Disposition: form-data; name*=utf-8''%5Fmethod"),
			onePart("Content-Disposition: form-data; name*0=_me; name*1=thod"),
			onePart("Content-ID: _method"),
			onePart("A: b\n\nContent-Disposition: form-data; name=_method"),
			onePart("A: " + strings.Repeat("b", maxPartHeader) + "\r\nContent-Disposition: form-data; name=_method"),
			strings.Repeat(".", maxPartHeader-2) + "--b\nContent-Disposition: form-data; name=_method\n\nDELETE\n--b--",
		},
		"multipart/form-data; boundary=a; boundary=b": {onePart("Content-Disposition: form-data; name=_method")},
		object + "; charset=utf-16":                   {"{}"},
	} {
		for _, body := range bodies {
			if got, err := sent(http.Header{"Content-Type": {contentType}}, body); err == nil || strings.Contains(got, "DEL") {
				t.Errorf("%s: %.80q was sent as %.80q, %v", contentType, body, got, err)
			}
		}
	}
	if _, err := sent(http.Header{"Content-Type": {form}, "Content-Encoding": {"gzip"}}, "packed"); err == nil {
		t.Error("a compressed form was sent")
	}
}

func TestMentionsOfMethodPass(t *testing.T) {
	for contentType, bodies := range map[string][]string{
		form:   {"method=a&_methods=b&auth_method=c&a[_method]=d&e=_method=f"},
		object: {`{"a": "\"_method\":", "b": ["_method", {"_method": 1}], "_method2": 2}`, `["_method"]`},
		parts: {
			onePart(`Content-Disposition: form-data; name="file"; filename="_method"`) + strings.Repeat(".", 2*maxPartHeader),
			"--b\r\n\r\nname=_method\r\n\r\n--b--",
		},
		"multipart/form-data; boundary=----WebKitFormBoundary7MA4": {"------WebKitFormBoundary7MA4--"},
	} {
		for _, body := range bodies {
			if got, err := sent(http.Header{"Content-Type": {contentType}}, body); err != nil || got != body {
				t.Errorf("%s: %.80q was sent as %.80q, %v", contentType, body, got, err)
			}
		}
	}
}
