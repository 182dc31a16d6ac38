//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/parsetest"
)

// credctlWithin runs credctl under caps on memory and time. It must succeed, or else refuse its input by naming the limit.
func (w *world) credctlWithin(memory int, limit string, args ...string) {
	w.t.Helper()
	out, err := w.try(capped(memory, append([]string{"timeout", "180", "credctl"}, args...)...)...)
	if limit == "" && err != nil || limit != "" && (err == nil || err.Error() != "exit status 2" || !strings.Contains(out, limit)) {
		w.t.Errorf("credctl %q: got %v, want the refusal %q:\n%.600s", args, err, limit, out)
	}
}

func TestLimitsOfFiles(t *testing.T) {
	t.Parallel()
	const object = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}\n"
	padded := func(text string, size int) string {
		line := "#" + strings.Repeat(" ", 1022) + "\n"
		text += strings.Repeat(line, (size-len(text))/len(line))
		return text + strings.Repeat("\n", size-len(text))
	}
	nested := func(depth int) string { // The document is the first level.
		return "extra: " + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "\n"
	}
	aliased := func(levels int) string {
		text := "extra:\n- &a0 [x, x, x, x, x, x, x, x, x]\n"
		for i := range levels {
			text += fmt.Sprintf("- &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
		}
		return text
	}
	for _, c := range []struct {
		name, extra string
		size        int
		limit       string
	}{
		{name: "64 MiB", size: 64 * mib},
		{name: "a byte more", size: 64*mib + 1, limit: "64 MiB"},
		{name: "16 GiB", size: 16 << 30, limit: "64 MiB"},
		{name: "100 deep", extra: nested(100)},
		{name: "101 deep", extra: nested(101), limit: "100 levels"},
		{name: "a million deep", extra: nested(1_000_000), limit: "100 levels"},
		{name: "aliases for 8,000 values", extra: aliased(3)},
		{name: "aliases for 70,000 values", extra: aliased(4), limit: "aliases"},
		{name: "aliases without end", extra: aliased(30), limit: "aliases"},
		{name: "an alias inside itself", extra: "extra: &a [*a]\n", limit: "limit"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w, memory := newWorld(t), 256*mib
			if c.size > 0 {
				memory = 768 * mib
			}
			write := func(name, text string) {
				if text += c.extra; c.size == 64*mib {
					text = padded(text, c.size)
				}
				if path := w.Write(name, text); c.size > 64*mib {
					w.Must(os.Truncate(path, int64(c.size)))
				}
			}
			w.Configure(Credential("acme"))
			write("manifest.yaml", object+"---\n"+limitsMachine)
			w.credctlWithin(memory, c.limit, "scan", "manifest.yaml")
			w.credctlWithin(memory, c.limit, "resolve", "-f", "manifest.yaml", "--config", "config", "--preset", "machine-controller", "--issuer", "platform", "--subject", Subject("acme"))

			write("config/credentials.yaml", Credential("acme"))
			if c.limit == "" && c.extra != "" { // No document has a field so deep, so the next check is as far as it can get.
				c.limit = "extra"
			}
			w.credctlWithin(memory, c.limit, "validate", "config")
		})
	}
}

const limitsMachine = `apiVersion: cluster.k8s.io/v1alpha1
kind: Machine
metadata: {name: web, namespace: kube-system}
spec: {providerSpec: {value: {cloudProvider: aws, cloudProviderSpec: {region: eu-central-1}}}}
`

func TestLimitsOfDenseFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Configure(Credential("acme"))
	for _, name := range []string{"flow keys", "flow pairs", "explicit keys", "comments", "JSON lists"} {
		w.Write("dense/a.yaml", parsetest.DenseYAML[name].Text(8*mib))
		w.credctlWithin(320*mib, "the limit is", "validate", "dense")
	}
	w.credctlWithin(320*mib, "the limit is", "resolve", "-f", "dense/a.yaml", "--config", "config", "--issuer", "platform", "--subject", Subject("acme"))
}

func TestALargeListLoads(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Configure(Credential("acme"))
	var list strings.Builder
	list.WriteString("apiVersion: v1\nkind: List\nitems:")
	for i := range 20_000 { // That is more nodes than a small file may have.
		list.WriteString(strings.Replace(strings.ReplaceAll(Credential(fmt.Sprint("t", i)), "\n", "\n  "), "---", "\n-", 1))
	}
	w.Write("config/list.yaml", list.String())
	w.credctlWithin(768*mib, "", "validate", "config")
}

// TestSoakCredentials takes too long for every run.
func TestSoakCredentials(t *testing.T) {
	if os.Getenv("SOAK") == "" {
		t.Skip("'make soak' runs this")
	}
	w, written := newWorld(t), 0
	for _, n := range []int{200_000, 200_001, 1_000_000} {
		for written < n {
			var text strings.Builder
			for end := min(n, written+10_000); written < end; written++ {
				text.WriteString(Credential(fmt.Sprint("t", written)))
			}
			w.Write(fmt.Sprintf("config/t%07d.yaml", written), text.String())
		}
		if n > 200_000 {
			w.credctlWithin(1536*mib, "limit of 200000", "validate", "config")
		} else {
			w.credctlWithin(1536*mib, "", "validate", "config")
		}
	}
}
