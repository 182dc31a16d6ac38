package exposure

import (
	"errors"
	"fmt"
	"strings"

	"github.com/andybalholm/brotli"

	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// These limits hold for one object.
const (
	maxLayers   = 16
	maxQuotings = 32
	maxInflated = 32 << 20
	maxExamined = 512 << 20

	// brotliSuffix ends the keys under which Gardener compresses manifests. Brotli has no mark of its own.
	brotliSuffix = ".br"
)

// archives are the marks of formats that could hold a root, and that are not opened.
var archives = []struct{ name, mark string }{
	{"zip", "PK\x03\x04"},
	{"zstd", "\x28\xb5\x2f\xfd"},
	{"xz", "\xfd7zXZ\x00"},
	{"7z", "7z\xbc\xaf\x27\x1c"},
	{"lz4", "\x04\x22\x4d\x18"},
}

// A hit is a needle in a value, and the layers that it is under.
type hit struct {
	*needle
	encoding string
}

// A verdict is what one value holds.
type verdict struct {
	hits []hit // one for each root
	// placeholder is the id of the first placeholder.
	placeholder string
	// problem says why a part could not be read. It reads on from the value's name.
	problem string
}

// A digger looks through all the layers of one object's values.
type digger struct {
	index *index
	// isLoose also takes a needle in another case, and a weak one wherever it is a word.
	isLoose            bool
	inflated, examined int

	key    string
	layers []string
	seen   map[*root]bool
	verdict
}

// examine looks through one value. key is its name.
func (d *digger) examine(key, value string) verdict {
	d.key, d.seen, d.verdict = key, nil, verdict{}
	d.value(value)
	return d.verdict
}

func (d *digger) fail(format string, args ...any) {
	if d.problem == "" {
		d.problem = fmt.Sprintf(format, args...)
	}
}

// enter adds a layer. Call leave to remove it again.
func (d *digger) enter(layer string) (leave func()) {
	d.layers = append(d.layers, layer)
	return func() { d.layers = d.layers[:len(d.layers)-1] }
}

func (d *digger) value(data string) {
	switch {
	case len(d.layers) > maxLayers:
		d.fail("is nested deeper than the limit of %d encodings", maxLayers)
	case d.isExhausted():
	case strings.HasPrefix(data, unpack.GzipMagic):
		plain, err := unpack.Gzip(data, maxInflated-d.inflated)
		d.decompressed("gzip", plain, err)
	case strings.HasPrefix(data, "\xff\xfe"), strings.HasPrefix(data, "\xfe\xff"):
		d.text(data)
		if text, err := textfile.Decode([]byte(data)); err == nil {
			d.inside("UTF-16", string(text))
		}
	case archiveIn(data) != "":
		d.fail("holds %s, which this command does not open", archiveIn(data))
		d.search(data)
	default:
		d.text(data)
	}
}

// isExhausted reports whether the object has taken all the work that it may, and records that as a problem.
func (d *digger) isExhausted() bool {
	if d.examined <= maxExamined {
		return false
	}
	d.fail("takes the object past the limit of %d MiB in all its layers", maxExamined>>20)
	return true
}

func (d *digger) inside(layer, data string) {
	defer d.enter(layer)()
	d.value(data)
}

// archiveIn returns the name of the archive that data is, or "".
func archiveIn(data string) string {
	if strings.HasPrefix(data, "BZh") && strings.HasPrefix(data[min(4, len(data)):], "1AY&SY") { // The level is between.
		return "bzip2"
	}
	for _, archive := range archives {
		if strings.HasPrefix(data, archive.mark) {
			return archive.name
		}
	}
	return ""
}

// examineBrotli is examine for a value whose key says that it is compressed.
func (d *digger) examineBrotli(key, value string) verdict {
	d.examine(key, value)
	d.brotli(value)
	return d.verdict
}

func (d *digger) brotli(data string) {
	plain, err := unpack.ReadAll(brotli.NewReader(strings.NewReader(data)), maxInflated-d.inflated)
	if plain == "" && (data == "" || unpack.IsPayload(data)) {
		return // It is text under a name such as example.com.br.
	}
	d.decompressed("brotli", plain, err)
}

func (d *digger) decompressed(format, plain string, err error) {
	d.inflated = min(d.inflated+len(plain), maxInflated)
	switch {
	case errors.Is(err, unpack.ErrTooLarge):
		d.fail("takes the object past the limit of %d MiB when decompressed", maxInflated>>20)
	case err != nil:
		d.fail("holds %s that is damaged or cut short", format)
	}
	d.inside(format, plain)
}

// text searches a text as it is, and after each quoting is undone. Then it opens what is encoded in it.
func (d *digger) text(text string) {
	d.search(text)
	d.dataURLs(text)
	depth := len(d.layers)
	for round := 0; !d.isExhausted(); round++ {
		// Every quoting that applies is searched, but only the first is followed, or the work would multiply.
		var name, next string
		for _, quoting := range quotings {
			plain := quoting.undo(text)
			if plain == text {
				continue
			}
			d.searchIn(quoting.name, plain)
			if name == "" {
				name, next = quoting.name, plain
			}
		}
		if name == "" {
			break
		}
		if round == maxQuotings {
			d.fail("is quoted more than the limit of %d times", maxQuotings)
			break
		}
		d.layers, text = append(d.layers, name), next
	}
	d.layers = d.layers[:depth]
	for start, end := range base64Runs(text) {
		d.base64(text[:start], text[start:end])
	}
}

// dataURLs opens those whose content is not in base64, since it may be binary. The others are found as base64.
func (d *digger) dataURLs(text string) {
	for {
		at := strings.Index(text, "data:")
		if at < 0 {
			return
		}
		text = text[at:]
		end := strings.IndexAny(text, " \t\r\n\"\\")
		if end < 0 {
			end = len(text)
		}
		if address := text[:end]; strings.Contains(address, "%") && unpack.IsDataURL(address) {
			if content, isBase64 := unpack.DataURL(address); !isBase64 {
				d.inside("data URL", content)
			}
		}
		text = text[end:]
	}
}

// base64 opens a run of characters that may be base64. before is the text that leads up to it.
func (d *digger) base64(before, run string) {
	key := strings.TrimRight(before[max(0, len(before)-32):], " \t\r\n\"':|")
	layer := "base64"
	if strings.HasSuffix(key, "-----") {
		layer = "PEM"
	}
	defer d.enter(layer)()
	if at := strings.Index(run, gzipInBase64); at > 0 && strings.ContainsAny(run[at-1:at], "/-_") {
		data, _ := unpack.Base64(run[at:])
		d.value(data)
	}
	// The run may have taken in the end of a word, so that the encoding begins at any of four offsets.
	for offset := range 4 {
		data, _ := unpack.Base64(run[offset:])
		switch {
		case offset == 0 && strings.HasSuffix(key, ".yaml"+brotliSuffix):
			d.value(data)
			d.brotli(data)
		case offset == 0 && (unpack.IsPayload(data) || archiveIn(data) != ""):
			d.value(data)
		case hasText(data) && !strings.HasPrefix(data, unpack.GzipMagic):
			d.value(data)
		default:
			d.search(data)
		}
	}
}

// hasText reports whether data has a stretch of ASCII text that is too long to be there by chance.
func hasText(data string) bool {
	const short, long = 12, 24
	needed, stretch := min(short+len(data)/32, long), 0
	for _, b := range []byte(data) {
		stretch++
		if b < ' ' || b > '~' {
			stretch = 0
		}
		if stretch == needed {
			return true
		}
	}
	return false
}
