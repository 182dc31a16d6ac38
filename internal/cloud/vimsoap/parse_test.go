package vimsoap

import (
	"encoding/xml"
	"strings"
	"testing"
)

const (
	this   = `<_this type="VirtualMachine">vm-1</_this>`
	method = `<Rename_Task xmlns="urn:vim25">` + this + `<newName>a &amp; &#98;</newName></Rename_Task>`
	ticket = `<AcquireCloneTicket xmlns="urn:vim25">` + this + `</AcquireCloneTicket>`
	begin  = `<Envelope xmlns="` + envelopeSpace + `">`
	plain  = begin + "<Body>" + method + "</Body></Envelope>"
)

func with(old, replacement string) string { return strings.Replace(plain, old, replacement, 1) }

var plainForms = []string{
	plain, xml.Header + plain, "\ufeff<?xml version='1.0' encoding='utf-8' standalone='no' ?>\r\n" + plain + "\r\n",
	strings.ReplaceAll(plain, "><", ">\r\n\t<"),
	with("<Body>", "<Header><operationID>7</operationID><vcSessionCookie>c</vcSessionCookie></Header><Body>"),
	string(Request("Rename_Task", this, Text("newName", "a & b"))),
	`<s:Envelope xmlns:s="` + envelopeSpace + `" xmlns:v="urn:vim25"><s:Header/><s:Body><v:Rename_Task>` +
		`<v:_this type="VirtualMachine">vm-1</v:_this><v:newName>a &amp; b</v:newName></v:Rename_Task></s:Body></s:Envelope>`,
}

func TestEveryPlainFormIsTheSameCall(t *testing.T) {
	for _, body := range plainForms {
		var name Element
		call, err := Parse([]byte(body), func(_ *Call, e Element) { name = e })
		if err != nil || !call.Is("Rename_Task") || call.This.Type != "VirtualMachine" || name.Text != "a & b" {
			t.Errorf("%s: got %+v, %+v and %v", body, call, name, err)
			continue
		}
		edited := Apply([]byte(body), []Edit{{name.Inner, Escape("<c>")}, {call.This.Inner, "vm-22"}})
		call, err = Parse(edited, func(_ *Call, e Element) { name = e })
		if err != nil || call.This.Text != "vm-22" || name.Text != "<c>" {
			t.Errorf("after the edits, %s gave %v", edited, err)
		}
	}
}

var doubtfulForms = map[string]string{
	"":                                     "no method",
	begin + "<Body/></Envelope>":           "no method",
	with(this, "<_this/>"):                 "no method",
	with("</Body>", ticket+"</Body>"):      "more than one method",
	with("</Body>", "</Body><Body/>"):      "one Body",
	with("</Body>", "</Body><Header/>"):    "one Body",
	with("<Body>", `<Body xmlns="urn:x">`): "one Body",
	plain + plain:                          "one envelope",
	with(envelopeSpace, "urn:soap-1.2"):    "one envelope",
	plain + "x":                            "text where",
	with("<Body>", "<Body>x"):              "text where",
	with("</newName>", "<b/></newName>"):   "text where",
	with("<newName>", "<newName><b/>"):     "text where",
	with(this, this+this):                  "_this once",
	with(this, "<a/>"+this):                "_this once",

	with("<Body>", "<Header>"+ticket+"</Header><Body>"):                               "another header",
	with("<Body>", "<Header><operationID>"+ticket+"</operationID></Header><Body>"):    "another header",
	with("<Body>", "<Header><vcSessionCookie/><vcSessionCookie/></Header><Body>"):     "another header",
	with("<Body>", "<Body><!--"+ticket+"-->"):                                         "a comment",
	with("vm-1", "vm<![CDATA[-1]]>"):                                                  "CDATA",
	`<!DOCTYPE a [<!ENTITY e "x">]>` + plain:                                          "DOCTYPE",
	with("<Body>", "<Body><?a b?>"):                                                   "instruction",
	`<?xml version="1.0" encoding = "UTF-7"?>` + plain:                                "UTF-8",
	`<?xml version="1.1"?>` + plain:                                                   "XML 1.0",
	"\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00"):                       "well-formed",
	with("vm-1", "&e;"):                                                               "well-formed",
	with("vm-1", "vm\x00"):                                                            "well-formed",
	with("</Envelope>", ""):                                                           "well-formed",
	with("<newName>", `<newName href="#a">`):                                          "another attribute",
	with("<_this ", `<_this xmlns:a="urn:a" a:type="SessionManager" `):                "another attribute",
	with("<_this ", `<_this xmlns:a="xmlns" a:type="SessionManager" `):                "another attribute",
	with("<_this ", `<_this type="SessionManager" `):                                  "twice",
	with(`"urn:vim25"`, `"urn:vim25" xmlns:i="`+instanceSpace+`" i:type="OtherType"`): "on its envelope",
	with("<newName>", strings.Repeat("<a>", maxDepth)):                                "deeper",
}

func TestABodyThatCouldBeReadInTwoWaysIsRefused(t *testing.T) {
	for body, want := range doubtfulForms {
		if _, err := Parse([]byte(body), func(*Call, Element) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", body, err, want)
		}
	}
}

// A reader that takes the last of everything, and ignores namespaces, must find the same call.
func FuzzParse(f *testing.F) {
	for _, body := range plainForms {
		f.Add([]byte(body))
	}
	for body := range doubtfulForms {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		call, err := Parse(body, func(*Call, Element) {})
		if err != nil {
			return
		}
		var lenient struct {
			Body struct {
				Method struct {
					XMLName xml.Name
					This    string `xml:"_this"`
				} `xml:",any"`
			}
		}
		err = xml.Unmarshal(body, &lenient)
		if got := lenient.Body.Method; err != nil || got.XMLName.Local != call.Method || got.This != call.This.Text {
			t.Errorf("got %+v and %v, but parsed %+v", got, err, call)
		}
	})
}
