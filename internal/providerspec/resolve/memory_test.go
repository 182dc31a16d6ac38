package resolve_test

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providerspec"
	"github.com/credbroker/credbroker/internal/providerspec/resolve"
	"github.com/credbroker/credbroker/internal/testing/parsetest"
)

const specStart = `{"cloudProvider": "kubevirt", "cloudProviderSpec": {`

func withKubeconfig(text string) string {
	quoted, _ := json.Marshal(text) // Any string can be written.
	return specStart + `"auth": {"kubeconfig": ` + string(quoted) + `}}}`
}

func denialOf(spec string) string {
	if plan := resolve.Decide(resolve.Question{Spec: []byte(spec)}); plan.Denial != nil {
		return plan.Denial.Error()
	}
	return "none"
}

func TestSpecsStopAtALimitOfNodes(t *testing.T) {
	const own = specStart + `"auth": {"kubeconfig": "{}"}, "a": [`
	cluster := parsetest.Shape{Start: "clusters:\n", Item: "- name: c@\n  cluster: {server: 'https://a.test', certificate-authority-data: " + strings.Repeat("A", 1500) + "}\n"}
	for spec, want := range map[string]string{
		withKubeconfig(parsetest.DenseYAML["flow keys"].Text(1_000_000)): "auth.kubeconfig is over the limit of 10000 keys",
		withKubeconfig(cluster.Text(1_000_000)):                          "none",
		own + strings.Repeat("0,", 9993) + "0]}}":                        "none",
		own + strings.Repeat("0,", 9994) + "0]}}":                        "limit of 10000 values",
	} {
		if got := denialOf(spec); !strings.Contains(got, want) {
			t.Errorf("%.100s: got %s, want %s", spec, got, want)
		}
	}
}

func TestMemoryBoundsDecide(t *testing.T) {
	if small, largest := resolve.Memory(20<<10), resolve.Memory(2<<20); small > 5<<20 || largest > 24<<20 {
		t.Errorf("20 KiB are charged %d KiB, and the most is %d KiB", small>>10, largest>>10)
	}
	for _, size := range []int{2000, 12_000, providerspec.MaxSize - 100} {
		specs := map[string]string{
			"keys":    parsetest.Shape{Start: specStart + `"auth": {"kubeconfig": "{}"},`, Item: `"@":0,`, End: `"_":0}}`}.Text(min(size, 80_000)),
			"values":  parsetest.Shape{Start: specStart + `"auth": {"kubeconfig": "{}"}, "a": [`, Item: "0,", End: "0]}}"}.Text(size),
			"base64":  withKubeconfig(base64.StdEncoding.EncodeToString([]byte("a: " + strings.Repeat("b", size*3/4-100)))),
			"escapes": withKubeconfig(`{"a": "` + strings.Repeat(`\/`, size/3-100) + `"}`),
			"both": strings.Replace(withKubeconfig("{"+strings.Repeat("a,", min(size/8, 4900))+"b: "+strings.Repeat("c", size/2)+"}"),
				`"auth"`, `"a": [`+strings.Repeat("0,", min(size/10, 9900))+`0], "auth"`, 1),
		}
		for name, shape := range parsetest.DenseYAML {
			specs[name] = withKubeconfig(shape.Text(min(size, 100_000)))
		}
		for name, spec := range specs {
			question := resolve.Question{Spec: []byte(spec)}
			peak := parsetest.PeakMemory(func() { resolve.Decide(question) })
			if bound := resolve.Memory(len(spec)); peak > bound {
				t.Errorf("%s in %d bytes: held %d KiB, over the bound of %d KiB", name, len(spec), peak>>10, bound>>10)
			}
		}
	}
}
