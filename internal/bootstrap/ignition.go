package bootstrap

import (
	"bytes"
	"cmp"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_0"
	"github.com/coreos/ignition/v2/config/v3_1"
	"github.com/coreos/ignition/v2/config/v3_2"
	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_6"
	"github.com/coreos/vcontext/report"

	"github.com/credbroker/credbroker/internal/text/printable"
)

type object = map[string]any

var ignitionVersions = []string{"2.3.0", "2.4.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0", "3.6.0"}

// Each version has its own parser. The newest reads them all, but only by translating step by step.
var ignitionParsers = map[string]func([]byte) (report.Report, error){
	"3.0.0": reportOf(v3_0.Parse), "3.1.0": reportOf(v3_1.Parse), "3.2.0": reportOf(v3_2.Parse),
	"3.3.0": reportOf(v3_3.Parse), "3.4.0": reportOf(v3_4.Parse), "3.5.0": reportOf(v3_5.Parse),
	"3.6.0": reportOf(v3_6.Parse),
}

func reportOf[Config any](parse func([]byte) (Config, report.Report, error)) func([]byte) (report.Report, error) {
	return func(text []byte) (report.Report, error) {
		_, problems, err := parse(text)
		return problems, err
	}
}

// badIgnition returns the error for an invalid config.
// The parser's message may quote a part of the data, so the audit log gets only the summary.
func badIgnition(format string, args ...any) error {
	const summary = "the Ignition config is invalid"
	problem := printable.Clip(fmt.Sprintf(format, args...), 500)
	return invalid(summary+": %s", problem).Because(summary)
}

func checkIgnition(text []byte) (version string, err error) {
	if err := checkJSONSize(text); err != nil {
		return "", err
	}
	var head struct {
		Ignition struct{ Version string }
		Storage  storagePaths
		Systemd  unitTexts
	}
	if err := decodeJSON(text, &head); err != nil {
		return "", err
	}
	const unsupported = "the Ignition config is invalid: unsupported config version; "
	version = head.Ignition.Version
	switch {
	case strings.HasSuffix(version, "-experimental"):
		return "", invalid(unsupported+"Ignition stops reading an experimental version "+
			"once that is stable, so ignition.version must be one of %s", strings.Join(ignitionVersions, ", "))
	case !slices.Contains(ignitionVersions, version):
		return "", invalid(unsupported+"ignition.version must be one of %s", strings.Join(ignitionVersions, ", "))
	case len(head.Storage.Files)+len(head.Storage.Directories)+len(head.Storage.Links) > maxPaths:
		return "", invalid("the Ignition config is over the limit of %d files, directories and links; "+
			"fetch an archive from a unit instead", maxPaths)
	case version < "3":
		return version, checkOldIgnition(text)
	}
	if err := cmp.Or(head.Storage.checkLinks(), head.Systemd.checkLines()); err != nil {
		return "", err
	}
	problems, err := ignitionParsers[version](text)
	for _, entry := range problems.Entries {
		if entry.Kind.IsFatal() {
			return "", badIgnition("%s", entry)
		}
	}
	if err != nil {
		return "", badIgnition("%v", err)
	}
	return version, nil
}

func decodeJSON(text []byte, into any) error {
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return badIgnition("line %d: %v", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badIgnition("%s has the wrong type", wrong.Field)
	}
	return err
}

// checkOldIgnition knows only the outline of spec 2, which today's parser does not read.
func checkOldIgnition(text []byte) error {
	type node struct {
		Filesystem, Path string
		Mode             int
		Contents         struct{ Source string }
	}
	var config struct {
		Storage struct{ Files, Directories, Links []node }
		Systemd struct {
			Units []struct{ Name, Contents string }
		}
		Passwd struct{ Users, Groups []struct{ Name string } }
	}
	if err := decodeJSON(text, &config); err != nil {
		return err
	}
	for _, n := range slices.Concat(config.Storage.Files, config.Storage.Directories, config.Storage.Links) {
		switch {
		case !path.IsAbs(n.Path):
			return badIgnition("%q: path not absolute", n.Path)
		case n.Filesystem == "":
			return badIgnition("%q: no filesystem specified", n.Path)
		case n.Mode < 0 || n.Mode > 0o7777:
			return badIgnition("%q: illegal file mode", n.Path)
		}
	}
	for _, unit := range config.Systemd.Units {
		if path.Ext(unit.Name) == "" {
			return badIgnition("%q: invalid systemd unit extension", unit.Name)
		}
	}
	return nil
}

func dataURL(content []byte) string {
	return "data:;base64," + base64.StdEncoding.EncodeToString(content)
}

// takeKey removes a key as Ignition finds it, in any case, and returns its value.
func takeKey(from object, name string) (value any, err error) {
	for key, v := range from {
		if !strings.EqualFold(key, name) {
			continue
		}
		if value != nil {
			return nil, badIgnition("it has %s in two spellings", name)
		}
		value = v
		delete(from, key)
	}
	return value, nil
}

func addToIgnition(d Data, files []File) ([]byte, error) {
	var outline struct {
		Ignition struct {
			Config struct{ Replace struct{ Source string } }
		}
		Storage struct{ Files []struct{ Path string } }
	}
	if err := decodeJSON(d.text, &outline); err != nil {
		return nil, err
	}
	if outline.Ignition.Config.Replace.Source != "" {
		return nil, invalid("the Ignition config replaces itself with another, which would drop the files; " +
			"stage that other one")
	}
	for _, own := range outline.Storage.Files {
		if hasPath(files, own.Path) {
			return nil, errClash
		}
	}
	var config object
	decoder := json.NewDecoder(bytes.NewReader(d.text))
	decoder.UseNumber()
	if err := decoder.Decode(&config); err != nil {
		return nil, badIgnition("%v", err)
	}
	value, err := takeKey(config, "storage")
	if err != nil {
		return nil, err
	}
	storage, ok := value.(object)
	if !ok {
		storage = object{}
	}
	value, err = takeKey(storage, "files")
	if err != nil {
		return nil, err
	}
	list, _ := value.([]any)
	for _, f := range files {
		entry := object{
			"path": f.Path, "mode": f.Mode, "overwrite": true,
			"user": ignitionOwner(f.User), "group": ignitionOwner(f.Group),
			"contents": object{"source": dataURL([]byte(f.Content.Reveal()))},
		}
		if d.ignition < "3" {
			entry["filesystem"] = "root"
		}
		list = append(list, entry)
	}
	storage["files"] = list
	config["storage"] = storage
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	if len(text) > MaxData {
		return nil, errTooLarge
	}
	_, err = checkIgnition(text) // A directory or a link may have the path of an added file.
	return text, err
}

func ignitionOwner(name string) object {
	if name == "root" {
		name = "0" // Ignition need not look up an id.
	}
	if id, err := strconv.Atoi(name); err == nil {
		return object{"id": id}
	}
	return object{"name": name}
}

func ignitionStub(version string, from Source, content []byte) []byte {
	replace := object{
		"source":       from.withTicket(),
		"verification": object{"hash": fmt.Sprintf("sha512-%x", sha512.Sum512(content))},
	}
	// Ignition logs the URL, so the ticket goes in a header if the version has headers.
	hasHeaders := version != "2.3.0" && version != "3.0.0"
	if hasHeaders && !from.Ticket.Empty() {
		replace["source"] = from.URL
		replace["httpHeaders"] = []object{{"name": "Authorization", "value": "Bearer " + from.Ticket.Reveal()}}
	}
	stub := object{"version": version, "config": object{"replace": replace}}
	if from.CA != nil {
		stub["security"] = object{"tls": object{"certificateAuthorities": []object{{"source": dataURL(from.CA)}}}}
	}
	text, _ := json.Marshal(object{"ignition": stub}) // Maps and strings always encode.
	return append(text, '\n')
}
