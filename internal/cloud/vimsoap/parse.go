// Package vimsoap reads and writes as much of vSphere's SOAP as the agent and the broker need.
//
// It takes only the plainest XML, on which all parsers agree. It knows no method's schema, since govmomi's types would
// add more to a program than all other providers together.
package vimsoap

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

const (
	envelopeSpace = "http://schemas.xmlsoap.org/soap/envelope/"
	instanceSpace = "http://www.w3.org/2001/XMLSchema-instance"

	maxDepth      = 64
	maxAttributes = 16
	whitespace    = " \t\r\n"
)

// The depths of a call's parts.
const (
	envelopeDepth = iota + 1
	sectionDepth
	methodDepth
	argumentDepth
)

// prolog matches what may come before the envelope.
var prolog = regexp.MustCompile(`^\x{FEFF}?(<\?xml +version=("1\.0"|'1\.0')( +encoding=(?i:"utf-8"|'utf-8'))?` +
	`( +standalone=("yes"|'yes'|"no"|'no'))? *\?>)?`)

// A Span is a range of a body's bytes.
type Span struct{ Start, End int }

// An Element is an argument of a call, or a part of one.
type Element struct {
	// Name and Parent have no namespace. The Parent of an argument is empty.
	Name, Parent string
	// Type is set if the element refers to a managed object. Text is then that object's id.
	Type, Text string
	// Outer is the whole element, and Inner is what stands between its tags.
	Outer, Inner Span
}

// A Call is one request.
type Call struct {
	// Namespace is such as urn:vim25.
	Namespace, Method string
	// This is the object that the method is called on.
	This Element
	// Cookie is the header vcSessionCookie, or zero.
	Cookie Element
	// End is where the last argument ends.
	End int
}

// Parse reads a body that has exactly one call. It gives visit each element of the arguments, but for This, once that
// element has ended. Its errors read on from "the body", and quote nothing of it.
func Parse(body []byte, visit func(*Call, Element)) (Call, error) {
	start := len(prolog.Find(body))
	p := parser{visit: visit}
	decoder := xml.NewDecoder(bytes.NewReader(body[start:]))
	for {
		before := start + int(decoder.InputOffset())
		// This comes first, since the decoder would act on a second declaration.
		if rest := body[before:]; bytes.HasPrefix(rest, []byte("<!")) || bytes.HasPrefix(rest, []byte("<?")) {
			return Call{}, errors.New("has a comment, CDATA, a DOCTYPE, a processing instruction, " +
				"or a declaration of anything but XML 1.0 in UTF-8")
		}
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return Call{}, fmt.Errorf("is not well-formed XML in UTF-8, near byte %d", before)
		}
		if err := p.take(token, Span{before, start + int(decoder.InputOffset())}); err != nil {
			return Call{}, err
		}
	}
	if p.call.This.Text == "" {
		return Call{}, errors.New("has no method with an argument _this")
	}
	return p.call, nil
}

type parser struct {
	visit func(*Call, Element)
	call  Call
	open  []openElement
	// section is the part of the envelope that began last: Header or Body.
	section string
	began   bool
}

type openElement struct {
	Element
	hasChildren bool
}

func (p *parser) take(token xml.Token, at Span) error {
	switch token := token.(type) {
	case xml.StartElement:
		return p.begin(token, at)
	case xml.EndElement:
		p.end(at)
	case xml.CharData:
		isLeaf := len(p.open) >= argumentDepth || len(p.open) == methodDepth && p.section == "Header"
		switch {
		case isLeaf && !p.last().hasChildren:
			p.last().Text = string(token) // With no comments and no CDATA, a text comes in one piece.
		case len(bytes.Trim(token, whitespace)) > 0:
			return errStrayText
		}
	}
	return nil
}

var errStrayText = errors.New("has text where only elements belong")

func (p *parser) last() *openElement { return &p.open[len(p.open)-1] }

func (p *parser) begin(start xml.StartElement, at Span) error {
	e := Element{Name: start.Name.Local, Outer: at, Inner: Span{at.End, at.End}}
	depth := len(p.open) + 1
	if depth > envelopeDepth {
		parent := p.last()
		if strings.Trim(parent.Text, whitespace) != "" {
			return errStrayText
		}
		parent.Text, parent.hasChildren = "", true
		if depth > argumentDepth {
			e.Parent = parent.Name
		}
	}
	var err error
	e.Type, err = readAttributes(start.Attr, depth)
	if err != nil {
		return err
	}
	p.open = append(p.open, openElement{Element: e})
	return p.checkPlace(start.Name, depth)
}

// checkPlace demands one envelope, with at most one header and then one body, which has one method.
func (p *parser) checkPlace(name xml.Name, depth int) error {
	switch {
	case depth > maxDepth:
		return fmt.Errorf("is nested deeper than the limit of %d", maxDepth)
	case depth == envelopeDepth:
		if p.began || name != (xml.Name{Space: envelopeSpace, Local: "Envelope"}) {
			return errors.New("is not one envelope of SOAP 1.1")
		}
		p.began = true
	case depth == sectionDepth:
		inOrder := name.Local == "Header" && p.section == "" || name.Local == "Body" && p.section != "Body"
		if name.Space != envelopeSpace || !inOrder {
			return errors.New("has more in its envelope than a Header and then one Body")
		}
		p.section = name.Local
	case p.section == "Header":
		isKnown := name.Local == "operationID" || name.Local == cookieElement && p.call.Cookie.Name == ""
		if depth > methodDepth || !isKnown {
			return errors.New("has another header than operationID and one " + cookieElement)
		}
	case depth == methodDepth:
		if p.call.Method != "" {
			return errors.New("has more than one method")
		}
		p.call.Namespace, p.call.Method = name.Space, name.Local
	case depth == argumentDepth && (name.Local == "_this") != (p.call.This.Name == ""):
		return errors.New("does not have _this once, as its first argument")
	}
	return nil
}

func (p *parser) end(at Span) {
	e, depth := p.last().Element, len(p.open)
	p.open = p.open[:depth-1]
	e.Inner.End, e.Outer.End = at.Start, at.End
	switch {
	case p.section == "Header":
		if e.Name == cookieElement {
			p.call.Cookie = e
		}
	case depth == methodDepth:
		p.call.End = at.Start
	case depth == argumentDepth && e.Name == "_this":
		p.call.This = e
	case depth >= argumentDepth:
		p.visit(&p.call, e)
	}
}

// readAttributes returns the type of a reference. It refuses what could give an element another meaning, such as href.
func readAttributes(attributes []xml.Attr, depth int) (referenceType string, _ error) {
	if len(attributes) > maxAttributes {
		return "", fmt.Errorf("has an element with more than the limit of %d attributes", maxAttributes)
	}
	for i, a := range attributes {
		if slices.ContainsFunc(attributes[:i], func(earlier xml.Attr) bool { return earlier.Name == a.Name }) {
			return "", errors.New("has an attribute twice")
		}
		isDeclaration := a.Name.Space == "xmlns" || a.Name == xml.Name{Local: "xmlns"}
		switch {
		case isDeclaration && a.Value != "xmlns": // The decoder would take that namespace's attributes for declarations.
		case depth < argumentDepth:
			return "", errors.New("has an attribute on its envelope, its headers or its method")
		case a.Name == xml.Name{Local: "type"}:
			referenceType = a.Value
		case a.Name == xml.Name{Local: "serverGuid"}:
		case a.Name.Space == instanceSpace && (a.Name.Local == "type" || a.Name.Local == "nil"):
		default:
			return "", errors.New("has another attribute than type, serverGuid, xsi:type and xsi:nil")
		}
	}
	return referenceType, nil
}
