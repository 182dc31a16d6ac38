package bench

import (
	"bytes"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/kube/adoption"
	placeholders "github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakelists"
)

// BenchmarkExposure runs the built credctl. Every namespace has a copy of a root, so the report grows with them too.
func BenchmarkExposure(b *testing.B) {
	for _, size := range []struct{ namespaces, roots int }{{1000, 1000}, {10_000, 1000}, {10_000, 10_000}} {
		b.Run(fmt.Sprintf("%d namespaces, %d roots", size.namespaces, size.roots), func(b *testing.B) {
			kubeconfig := fakelists.Serve(b, fleetLists(size.namespaces, size.roots))
			for b.Loop() {
				var out, log bytes.Buffer
				cmd := exec.Command("../bin/credctl", "exposure", "--roots-namespace", "roots", "--kubeconfig", kubeconfig, "-o", "json")
				cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &out, &log
				if err := cmd.Start(); err != nil {
					b.Fatal(err)
				}
				peak := peakUntilExit(cmd.Process)
				_ = cmd.Wait() // The status is checked below.
				var got struct{ Objects, Copies, StalePods, UnreadCount int }
				err := json.Unmarshal(out.Bytes(), &got)
				if err != nil || cmd.ProcessState.ExitCode() != 3 || got.Objects != 10*size.namespaces ||
					got.Copies != size.namespaces || got.StalePods != 2*size.roots || got.UnreadCount != 0 {
					b.Fatalf("got %+v, %v: %s", got, err, &log)
				}
				b.ReportMetric(peak, "peak-MiB")
				b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), "cpu-s")
			}
		})
	}
}

// peakUntilExit follows VmHWM, in MiB. The peak that wait reports would include this process's, from before the exec.
func peakUntilExit(process *os.Process) (peak float64) {
	field := regexp.MustCompile(`VmHWM:\s*(\d+)`)
	for ; ; time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
		match := field.FindSubmatch(status)
		if match == nil {
			return peak
		}
		kib, _ := strconv.ParseFloat(string(match[1]), 64)
		peak = kib / 1024
	}
}

// fleetLists gives each namespace five Secrets, a ConfigMap, a Deployment and two pods. The first ones were swapped.
func fleetLists(namespaces, roots int) fakelists.Lists {
	random := func(purpose string, i, size int) string {
		var data []byte
		for len(data) < size {
			sum := sha512.Sum512(fmt.Append(nil, purpose, i, " ", len(data)))
			data = append(data, sum[:]...)
		}
		return base64.StdEncoding.EncodeToString(data[:size])
	}
	metadata := func(i int, name string) object { return object{"namespace": tenant(i), "name": name} }
	spec := object{"containers": []any{object{
		"name": "controller", "image": "registry.example/controller:v1", "args": []string{"--cloud-config=/etc/cloud/config"},
		"envFrom": []any{object{"secretRef": object{"name": "secret-0"}}},
	}}}
	return fakelists.Lists{
		"/api/v1/namespaces/roots/secrets": {Length: roots, Item: func(i int) any {
			annotations := object{adoption.Source: tenant(i) + "/secret-0", adoption.SwappedAt: "2026-01-02T00:00:00Z"}
			return object{
				"type": SecretType, "metadata": object{"namespace": "roots", "name": tenant(i), "annotations": annotations},
				"data": map[string][]byte{"token": []byte(random("root", i, 48))},
			}
		}},
		"/api/v1/namespaces": {Length: namespaces, Item: func(i int) any { return object{"metadata": object{"name": tenant(i)}} }},
		"/api/v1/secrets": {Length: 5 * namespaces, Item: func(n int) any {
			i, value := n/5, random("other", n, 1500)
			if n%5 == 0 && i < roots {
				value = placeholders.New(secret.New("key"), tenant(i), tenant(i), 1).Secret().Reveal()
			}
			return object{"metadata": metadata(i, fmt.Sprint("secret-", n%5)), "data": map[string][]byte{"token": []byte(value)}}
		}},
		"/api/v1/configmaps": {Length: namespaces, Item: func(i int) any {
			file := base64.StdEncoding.EncodeToString([]byte("token = " + random("root", i%roots, 48)))
			return object{"metadata": metadata(i, "user-data"), "data": object{"cloud-config": "content: " + file}}
		}},
		"/apis/apps/v1/deployments": {Length: namespaces, Item: func(i int) any {
			return object{"metadata": metadata(i, "controller"), "spec": object{"template": object{"spec": spec}}}
		}},
		"/api/v1/pods": {Length: 2 * namespaces, Item: func(n int) any {
			status := object{"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}
			return object{"metadata": metadata(n/2, fmt.Sprint("controller-", n%2)), "spec": spec, "status": status}
		}},
	}
}
