package rootform

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"gopkg.in/gcfg.v1"
	"gopkg.in/gcfg.v1/scanner"
	"gopkg.in/gcfg.v1/token"
)

// mostGlobals bounds the values that are decoded, each by a run of the library.
const mostGlobals = 1000

var (
	cloudConf = &format{title: "a cloud.conf", entryNoun: "section", parse: parseCloudConf}

	gcfgLine    = regexp.MustCompile(`^\d+`)
	gcfgEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// A word is a token of gcfg's scanner.
type word struct {
	kind token.Token
	text string
	span span
}

// parseCloudConf reads the sections [Global] and [Global "NAME"].
func parseCloudConf(text []byte) ([]*setting, error) {
	settings, err := parseGcfg(text, globalSection)
	if err != nil {
		return nil, err
	}
	return finishCloudConf(settings)
}

// parseGcfg reads the sections for which entryOf gives a name. The cloud controllers read their files with gcfg,
// which here too judges the file and decodes each value. Its scanner tells where they are.
func parseGcfg(text []byte, entryOf func(header []word) string) ([]*setting, error) {
	if err := gcfg.FatalOnly(gcfg.ReadStringInto(&struct{}{}, string(text))); err != nil {
		// The library's message can quote a part of a value.
		return nil, fmt.Errorf("has bad syntax in line %s; it needs [Global], and then lines of name = \"value\", "+
			`with - and not _ in a name, \\ for a backslash and \" for a quote`, gcfgLine.FindString(err.Error()))
	}
	files := token.NewFileSet()
	file := files.AddFile("", files.Base(), len(text))
	var words scanner.Scanner
	words.Init(file, text, nil, 0)

	var settings []*setting
	var statement []word
	section := "" // It is empty outside the sections that are read.
	for {
		at, kind, literal := words.Scan()
		if kind != token.EOL && kind != token.EOF {
			start := file.Offset(at)
			statement = append(statement, word{kind, literal, span{start, start + len(literal)}})
			continue
		}
		switch {
		case len(statement) == 0:
		case statement[0].kind == token.LBRACK:
			section = entryOf(statement)
		case section != "" && len(settings) == mostGlobals:
			return nil, fmt.Errorf("has more than the limit of %d settings in [Global]", mostGlobals)
		case section != "":
			s := confSetting(statement)
			s.entry, s.line = section, file.Line(file.Pos(statement[0].span.start))
			settings = append(settings, s)
		}
		statement = nil
		if kind == token.EOF {
			return settings, nil
		}
	}
}

func globalSection(header []word) string {
	switch {
	case !strings.EqualFold(header[1].text, "Global"):
		return ""
	case header[2].kind == token.STRING:
		return gcfgValue(header[2].text)
	default:
		return "Global"
	}
}

func confSetting(statement []word) *setting {
	name := statement[0]
	if len(statement) == 1 { // A name alone turns a switch on.
		s := &setting{name: name.text, value: "true"}
		if !strings.EqualFold(name.text, "use-clouds") {
			s.err = errors.New("has no = and no value")
		}
		return s
	}
	value := statement[2]
	quote := func(text string) string {
		if bareWord.MatchString(text) && !strings.HasPrefix(value.text, `"`) {
			return text
		}
		return `"` + gcfgEscapes.Replace(text) + `"`
	}
	return &setting{
		name: name.text, value: gcfgValue(value.text),
		locate: func() (place, bool) { return place{name.span, value.span, asItIs, quote}, true },
	}
}

func gcfgValue(literal string) string {
	var one struct{ S struct{ V string } }
	_ = gcfg.ReadStringInto(&one, "[s]\nv="+literal+"\n") // The whole file has passed.
	return one.S.V
}

func finishCloudConf(settings []*setting) ([]*setting, error) {
	if settings == nil {
		return nil, errors.New("has nothing in a section [Global]")
	}
	supersede(settings)
	for _, s := range settings {
		if s.entry != "Global" {
			return settings, nil
		}
	}
	for _, s := range settings { // There is nothing to choose from.
		s.entry = ""
	}
	return settings, nil
}

// supersede lets the last line of a name win.
func supersede(settings []*setting) {
	last := map[[2]string]*setting{}
	for _, s := range settings {
		id := [2]string{s.entry, strings.ToLower(s.name)}
		if earlier := last[id]; earlier != nil {
			earlier.isSuperseded = true
		}
		last[id] = s
	}
}
