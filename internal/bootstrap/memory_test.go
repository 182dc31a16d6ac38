package bootstrap

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/testing/parsetest"
)

const (
	ignitionStart = `{"ignition":{"version":"3.0.0"},`
	multipartHead = "Content-Type: multipart/mixed; boundary=b\n\n"
)

func shape(start, item, end string) parsetest.Shape {
	return parsetest.Shape{Start: start, Item: item, End: end}
}

// costlyData returns boot data of at most a size, in each form that is costly to read.
func costlyData(size int) map[string]string {
	shapes := map[string]parsetest.Shape{
		"one long value":  shape("#cloud-config\na: |\n", " a,b: [c]\n", ""),
		"escapes":         shape("#cloud-config\na: \"", `\L`, `"`),
		"deep lines":      shape("#cloud-config\na: "+strings.Repeat("[", 90)+"'", "a\n\n", "'"+strings.Repeat("]", 90)),
		"merges":          shape("#cloud-config\nb: &b {"+strings.Repeat("a,", 15_000)+"}\n"+strings.Repeat("<<: *b\n", 9)+"c: ", "a", ""),
		"template":        shape("## template: jinja\n#cloud-config\nwrite_files: {{", " path: a", ""),
		"template lines":  shape("## template: jinja\n#cloud-config\nwrite_files: {{", "a\n", ""),
		"parts":           shape(multipartHead, "--b\n\n\n", "--b--\n"),
		"headers":         shape("MIME-Version: 1.0\n", "@:\n", "\n#!"),
		"part headers":    shape(multipartHead+"--b\n", "@:\n", "\n#!\n--b--\n"),
		"parameters":      shape("Content-Type: text/plain", ";@=a", "\n\n#!"),
		"partitions":      shape(ignitionStart+`"storage":{"disks":[{"device":"/a","partitions":[`, "{},", "{}]}]}}"),
		"empty files":     shape(ignitionStart+`"storage":{"files":[`, "{},", "{}]}}"),
		"empty units":     shape(ignitionStart+`"systemd":{"units":[`, "{},", "{}]}}"),
		"unknown keys":    shape(ignitionStart, `"@":{},`, `"_":0}`),
		"deep keys":       shape(ignitionStart+strings.Repeat(`"_":{`, 98), `"@":0,`, `"_":0`+strings.Repeat("}", 99)),
		"links in links":  shape(ignitionStart+`"storage":{"links":[`, `{"path":""},{"path":"/"},`, "{}]}}"),
		"one long source": shape(ignitionStart+`"storage":{"files":[{"path":"/a","contents":{"source":"data:,`, "a", `"}}]}}`),
		"HTML":            shape(ignitionStart+`"_":"`, "<", `"}`),
		"unit lines":      shape(ignitionStart+`"systemd":{"units":[{"name":"a.service","contents":"[A]\n`, `a=\n`, `"}]}}`),
		"full files": shape(ignitionStart+`"storage":{"files":[`,
			`{"path":"/@","mode":420,"overwrite":true,"user":{"id":0},"group":{"id":0},"contents":{"source":"data:,a"}},`, `{"path":"/_"}]}}`),
	}
	for name, s := range parsetest.DenseYAML {
		shapes[name] = shape("#cloud-config\n"+s.Start, s.Item, s.End)
	}
	all := map[string]string{}
	for name, s := range shapes {
		all[name] = s.Text(size)
	}
	hidden := shape("write_files: [", "a: b,", "]").Text(size*3/4 - 100)
	all["hidden in base64"] = "Content-Type: text/cloud-config\nContent-Transfer-Encoding: base64\n\n" + base64.StdEncoding.EncodeToString([]byte(hidden))
	return all
}

func randomFile(size int) []File {
	content := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(content))
	return []File{{Path: "/secret", User: "root", Group: "root", Content: secret.New(string(content))}}
}

func stage(raw []byte, files []File) {
	d, err := Parse(raw)
	if err != nil {
		return
	}
	_, _ = d.Installer(files) // A refusal takes memory too.
	if content, err := d.With(files); err == nil {
		d.Stub(Source{URL: "https://boot.test"}, content)
	}
	runtime.KeepAlive(d)
}

func TestMemoryBoundsTheCostliestData(t *testing.T) {
	check := func(name string, raw []byte, files []File) {
		peak := parsetest.PeakMemory(func() { stage(raw, files) })
		if bound := Memory(raw, len(files)); peak > bound || bound > 24<<20 {
			t.Errorf("%s in %d bytes, with %d files: held %d KiB, and the bound is %d KiB", name, len(raw), len(files), peak>>10, bound>>10)
		}
	}
	for name, text := range costlyData(7500) { // That is about as many list items as Ignition may have.
		check(name, []byte(text), nil)
	}
	medium, large := costlyData(190_000), costlyData(MaxData-1000)
	for _, name := range []string{"tags", "merges", "hidden in base64", "deep lines"} {
		check(name, []byte(medium[name]), randomFile(590_000))
	}
	for _, name := range []string{"flow keys", "anchors", "one long value", "escapes", "HTML", "unit lines", "headers", "parts"} {
		check(name, []byte(packed(large[name])), randomFile(10))
	}
	check("full files", []byte(medium["full files"]), nil)
}

func TestOrdinaryDataIsChargedLittle(t *testing.T) {
	certificate := strings.Repeat("    "+strings.Repeat("A", 64)+"\n", 25)
	text := shape("#cloud-config\nwrite_files:\n", "- path: /@\n  owner: root:root\n  content: |\n"+certificate, "").Text(50_000)
	if got := Memory([]byte(text), 0); got > 3<<20 || got != Memory([]byte(packed(text)), 0) {
		t.Errorf("it is charged %d KiB, and %d KiB in gzip", got>>10, Memory([]byte(packed(text)), 0)>>10)
	}
}

func BenchmarkCostliestData(b *testing.B) {
	for _, size := range []int{7500, 190_000, MaxData - 1000} {
		all := costlyData(size)
		for _, name := range slices.Sorted(maps.Keys(all)) {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				for b.Loop() {
					stage([]byte(all[name]), randomFile(10))
				}
			})
		}
	}
}
