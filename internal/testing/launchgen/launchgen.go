// Package launchgen makes launches for property tests, in all the ways that a client could spell them. It judges
// what was sent with the standard library's decoders, and shares no code with the broker's readers.
package launchgen

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"unicode/utf16"

	"pgregory.net/rapid"
)

// Clouds are the names that Draw takes.
var Clouds = []string{"aws", "openstack", "hetzner", "digitalocean", "azure", "gcp"}

// A Launch is the body of a request for one machine.
type Launch struct {
	Body string
	// Data is the user data in it, decoded.
	Data string

	// The data is written between before and after.
	before, after   string
	isForm, encoded bool
}

// hole stands for the user data until the rest of a body is written. Nothing else has a NUL that is not escaped.
const hole = "\x00"

var (
	texts = rapid.StringOfN(rapid.SampledFrom([]rune("az09 \"\\/<>&=+%;:,{}[]\n\té\u2028😀")), 0, 12, -1)
	// lookalikes are used only where no cloud reads them.
	lookalikes = []string{"user_data", "userData", "customData", "user-data", "value", "key", "server", "name", "id", "", "*"}
	unknown    = []string{"user_data2", "xuser_data", "user-data", "custom_data", "extra", "tags", "é", "", "*"}
	literals   = []string{"0", "-0", "1.0", "1E+400", "9007199254740993", "123456789012345678901234567890", "true", "null"}
)

// Draw returns a launch for one of the Clouds.
func Draw(t *rapid.T, cloud string) Launch {
	w := writer{t}
	l := Launch{Data: fmt.Sprintf("#!/bin/sh\n# data-marker %s\n", texts.Draw(t, "data"))}
	var text string
	name := w.member("name", w.text("w"+texts.Draw(t, "name")))
	switch cloud {
	case "aws":
		l.isForm, l.encoded = true, true
		text = w.form()
	case "openstack":
		l.encoded = true
		text = w.object(w.member("server", w.object(name, w.member("user_data", hole))), w.decoy("user_data"))
	case "azure":
		l.encoded = true
		place := w.member("osProfile", w.object(w.member("customData", hole), w.decoy("userData")))
		if w.coin() {
			place = w.member("userData", hole)
		}
		text = w.object(w.member("properties", w.object(place, w.decoy("customData"))), w.decoy("userData"))
	case "gcp":
		l.encoded = w.coin()
		items := []string{w.item("user-data", hole), w.item("user-data2", w.text("x")), w.item("x", w.text("user-data"))}
		if l.encoded {
			items = append(items, w.item("user-data-encoding", w.text("base64")))
		}
		text = w.object(name, w.member("metadata", w.object(w.member("items", w.joined("[", items, "]")))), w.decoy("items"))
	default:
		text = w.object(name, w.member("user_data", hole), w.member("server", w.object(w.decoy("user_data"))))
	}

	l.before, l.after, _ = strings.Cut(text, hole)
	written := l.Data
	if l.encoded {
		written = base64.StdEncoding.EncodeToString([]byte(l.Data))
	}
	if l.isForm {
		l.Body = l.before + w.escaped(written) + l.after
	} else {
		l.Body = l.before + w.text(written) + l.after
	}
	return l
}

// UserDataIn returns the decoded user data of a body that was sent in l's place. It fails if anything else differs.
func (l Launch) UserDataIn(t *rapid.T, sent string) string {
	written, hasStart := strings.CutPrefix(sent, l.before)
	written, hasEnd := strings.CutSuffix(written, l.after)
	if !hasStart || !hasEnd {
		t.Fatalf("more than the user data differs:\n%s\n%s", l.Body, sent)
	}
	var text string
	var err error
	if l.isForm {
		text, err = url.QueryUnescape(written)
		l.checkForm(t, sent, text)
	} else {
		err = json.Unmarshal([]byte(written), &text) // It takes one string and nothing else.
	}
	data := []byte(text)
	if err == nil && l.encoded {
		data, err = base64.StdEncoding.Strict().DecodeString(text)
	}
	if err != nil {
		t.Fatalf("the cloud cannot read %s: %v", written, err)
	}
	return string(data)
}

func (l Launch) checkForm(t *rapid.T, sent, userData string) {
	want, _ := url.ParseQuery(l.Body)
	want.Set("UserData", userData)
	if got, err := url.ParseQuery(sent); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("the cloud reads %v (%v), want %v", got, err, want)
	}
}

// A writer draws each choice of spelling.
type writer struct{ t *rapid.T }

func (w writer) coin() bool { return rapid.Bool().Draw(w.t, "coin") }

func (w writer) upTo(most int) int { return rapid.IntRange(0, most).Draw(w.t, "number") }

func (w writer) oneOf(choices ...string) string {
	return rapid.SampledFrom(choices).Draw(w.t, "choice")
}

func (w writer) space() string { return w.oneOf("", "", " ", "\r\n\t ") }

// text returns a JSON string, in which every nth character is escaped with no need.
func (w writer) text(text string) string {
	nth, out := 1+w.upTo(20), `"`
	for i, r := range text {
		if i%nth == nth-1 {
			for _, unit := range utf16.Encode([]rune{r}) {
				out += fmt.Sprintf(`\u%04X`, unit)
			}
			continue
		}
		quoted, _ := json.Marshal(string(r)) // A string cannot fail.
		out += strings.ReplaceAll(string(quoted[1:len(quoted)-1]), "/", `\/`)
	}
	return out + `"`
}

func (w writer) member(name, value string) string {
	return w.text(name) + w.space() + ":" + w.space() + value
}

func (w writer) decoy(name string) string { return w.member(name, w.value(2)) }

func (w writer) item(key, value string) string {
	return w.object(w.member("key", w.text(key)), w.member("value", value))
}

// object adds members that no cloud knows.
func (w writer) object(members ...string) string {
	for range w.upTo(2) {
		members = append(members, w.decoy(w.oneOf(unknown...)))
	}
	return w.joined("{", members, "}")
}

func (w writer) joined(opening string, parts []string, closing string) string {
	parts = rapid.Permutation(parts).Draw(w.t, "order")
	return w.space() + opening + w.space() + strings.Join(parts, w.space()+","+w.space()) + w.space() + closing + w.space()
}

func (w writer) value(depth int) string {
	var parts []string
	switch w.upTo(min(3, 1+2*depth)) {
	case 0:
		return w.oneOf(literals...)
	case 1:
		return w.text(texts.Draw(w.t, "text"))
	case 2:
		for range w.upTo(2) {
			parts = append(parts, w.value(depth-1))
		}
		return w.joined("[", parts, "]")
	default:
		for range w.upTo(2) {
			parts = append(parts, w.member(w.oneOf(lookalikes...), w.value(depth-1)))
		}
		return w.joined("{", parts, "}")
	}
}

// escaped is text for a form.
func (w writer) escaped(text string) string {
	nth, out := 1+w.upTo(20), ""
	for i, b := range []byte(text) {
		if i%nth == nth-1 {
			out += fmt.Sprintf("%%%02x", b)
		} else {
			out += url.QueryEscape(string([]byte{b}))
		}
	}
	return out
}

func (w writer) form() string {
	pairs := []string{"Action=RunInstances", "Version=2016-11-15", "MinCount=1", "MaxCount=1", w.escaped("UserData") + "=" + hole}
	add := func(name, value string) { pairs = append(pairs, w.escaped(name)+"="+w.escaped(value)) }
	if w.coin() {
		add("ClientToken", texts.Draw(w.t, "token"))
	}
	for i := range w.upTo(3) {
		tag := fmt.Sprintf("TagSpecification.1.Tag.%d.", i+1)
		add(tag+"Key", w.oneOf("Name", "UserData", "&UserData="))
		add(tag+"Value", texts.Draw(w.t, "tag"))
	}
	return strings.Join(rapid.Permutation(pairs).Draw(w.t, "order"), "&")
}
