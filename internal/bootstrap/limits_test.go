package bootstrap

import (
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/parsetest"
)

func verdict(text string) string {
	_, err := Parse([]byte(text))
	return fmt.Sprint(err)
}

func TestDenseCloudConfigIsRefused(t *testing.T) {
	for name, dense := range parsetest.DenseYAML {
		text := "#cloud-config\n" + dense.Text(MaxData-100)
		if got := verdict(packed(text)); !strings.Contains(got, "the limit is 40000 nodes") {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestLargeOrdinaryCloudConfigGetsItsFiles(t *testing.T) {
	for _, text := range []string{
		shape("#cloud-config\nwrite_files:\n- path: /a.csv\n  content: |\n", "    1,2,3,{\"a\": [4]}\n", "").Text(900_000),
		shape("#cloud-config\nwrite_files:\n", "- path: /@\n  permissions: '0644'\n  content: a\n", "").Text(200_000),
	} {
		if _, err := must(Parse([]byte(text))).With(files("")); err != nil {
			t.Errorf("%.60q: %v", text, err)
		}
	}
}

func TestLimitsOfIgnitionAndMIME(t *testing.T) {
	const disk = ignitionStart + `"storage":{"disks":[{"device":"/a","partitions":[`
	numbered := func(count int, format string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i+1)
		}
		return strings.Join(items, ",")
	}
	storage := func(lists string) string { return ignitionStart + `"storage":{` + lists + `}}` }
	unit := func(lines int) string {
		return ignitionStart + `"systemd":{"units":[{"name":"a.service","dropins":[{"name":"a.conf","contents":"[A]` + strings.Repeat(`\na=b`, lines) + `"}]}]}}`
	}
	for _, c := range []struct{ text, want string }{
		{disk + numbered(128, `{"number":%d}`) + "]}]}}", "<nil>"},
		{disk + numbered(23_000, `{"number":%d}`) + "]}]}}", "limit of 2500 items"},
		{ignitionStart + `"_":[` + numbered(2500, "%d") + "]}", "<nil>"},
		{ignitionStart + `"_":[` + numbered(1250, "[%d]") + ",0]}", "limit of 2500 items"},
		{ignitionStart + numbered(20_000, `"%d":0`) + "}", "limit of 40000 keys"},
		{ignitionStart + `"_":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}", "limit of 100 levels"},
		{storage(`"files":[{"path":"/a/b"}],"links":[{"path":"/a","target":"/"}]`), `path includes the link "/a"`},
		{storage(`"files":[{"path":"/ab"}],"links":[{"path":"/a","target":"/"}]`), "<nil>"},
		{storage(`"directories":[{"path":"/a"},{"path":"/a"}]`), `"/a": duplicate entry`},
		{storage(`"links":[` + numbered(100, `{"path":"/%01000d","target":"/"}`) + "]"), "limit of 64 KiB"},
		{unit(10_000), "<nil>"},
		{unit(10_001), "limit of 10000 lines"},
		{multipartHead + strings.Repeat("--b\n\n#!\n", 500) + "--b--\n", "<nil>"},
		{multipartHead + strings.Repeat("--b\n\n#!\n", 501) + "--b--\n", "limit of 500 MIME parts"},
		{"MIME-Version: 1.0\n\n" + strings.Repeat("#!\n", 100_000), "<nil>"},
		{shape("MIME-Version: 1.0\n", "@:\n", "\n#!").Text(MaxData), "headers over the limit of 64 KiB"},
		{shape(multipartHead+"--b\n", "@:\n", "\n#!\n--b--\n").Text(MaxData), "headers over the limit of 64 KiB"},
		{multipartHead + strings.Repeat("--b\n"+strings.Repeat("a: b\n", 200)+"\n#!\n", 100) + "--b--\n", "headers over the limit of 64 KiB"},
	} {
		if got := verdict(c.text); !strings.Contains(got, c.want) {
			t.Errorf("%.120q: got %s, want %s", c.text, got, c.want)
		}
	}
}

func TestInstallerTakesARemarkOnTheFirstLine(t *testing.T) {
	for text, accepted := range map[string]bool{"#cloud-config for workers\nwrite_files:\n": true, "#cloud-config-archive\n- a\n": false} {
		if _, err := must(Parse([]byte(text))).Installer(files("")); (err == nil) != accepted {
			t.Errorf("%q: %v", text, err)
		}
	}
}
