package vimsoap

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ContentType is that of every call and reply.
const ContentType = "text/xml; charset=utf-8"

// Escape returns text as it stands in an element or an attribute.
func Escape(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // A Builder never fails.
	return escaped.String()
}

// Text returns an element that holds text.
func Text(name, text string) string { return "<" + name + ">" + Escape(text) + "</" + name + ">" }

// Reference returns an element that refers to a managed object.
func Reference(name, objectType, id string) string {
	return "<" + name + ` type="` + Escape(objectType) + `">` + Escape(id) + "</" + name + ">"
}

// envelope uses the prefixes that vCenter does.
func envelope(content string) []byte {
	return []byte(xml.Header + `<soapenv:Envelope xmlns:soapenv="` + envelopeSpace + `" xmlns:xsi="` + instanceSpace +
		`"><soapenv:Body>` + content + `</soapenv:Body></soapenv:Envelope>`)
}

// Request returns a call of a method of urn:vim25. The arguments are XML, and the first is _this.
func Request(method string, arguments ...string) []byte {
	return envelope("<" + method + ` xmlns="` + Vim + `">` + strings.Join(arguments, "") + "</" + method + ">")
}

// Response returns the reply to a method of urn:vim25. The content is XML.
func Response(method, content string) []byte { return Request(method+"Response", content) }

// Fault returns the reply to a call that has failed. The kind is such as InvalidLogin.
func Fault(kind, message string) []byte {
	return envelope(fmt.Sprintf(`<soapenv:Fault><faultcode>ServerFaultCode</faultcode>%s<detail>`+
		`<%[2]sFault xmlns="%[3]s" xsi:type="%[2]s"></%[2]sFault></detail></soapenv:Fault>`,
		Text("faultstring", message), kind, Vim))
}

// UserSession returns the content of a UserSession. Its key opens nothing.
func UserSession(key, user string) string {
	now := time.Now().UTC().Format(time.RFC3339)
	return Text("key", key) + Text("userName", user) + Text("fullName", user) +
		Text("loginTime", now) + Text("lastActiveTime", now) + Text("locale", "en") + Text("messageLocale", "en") +
		Text("extensionSession", "false")
}

// An Edit puts XML in the place of a Span.
type Edit struct {
	Span
	XML string
}

// Apply returns a copy of a body with edits. Of two that overlap, only the first counts.
func Apply(body []byte, edits []Edit) []byte {
	byPlace := func(a, b Edit) int { return a.Start - b.Start }
	edited, done := make([]byte, 0, len(body)+64*len(edits)), 0
	for _, edit := range slices.SortedStableFunc(slices.Values(edits), byPlace) {
		if edit.Start < done {
			continue
		}
		edited = append(edited, body[done:edit.Start]...)
		edited = append(edited, edit.XML...)
		done = edit.End
	}
	return append(edited, body[done:]...)
}
