//go:build e2e

package e2e

import (
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// listWrittenFiles prints the other keys of a merged config, and the paths that cloud-init's module would write.
const listWrittenFiles = `import logging, sys
from unittest import mock
from cloudinit import util
from cloudinit.config import cc_write_files
config = util.read_conf(sys.argv[1])
print(*sorted(config), end=":")
cc_write_files.write_files = lambda _name, files, _owner: print("", *[f["path"] for f in files], end="")
cc_write_files.handle("write_files", config, mock.Mock(), logging.getLogger(), [])`

func TestFilesArriveWhateverWriteFilesHolds(t *testing.T) {
	w := newBootWorld(t)
	w.Configure(Bootstrap("acme"))
	addr := w.freeAddr()
	w.serve("--bootstrap-listen", addr, "--bootstrap-url", "https://"+addr)
	const (
		plain     = "#cloud-config\nruncmd: [a]\n"
		jinja     = "## template: jinja\n" + plain
		own       = "write_files: [{path: /own}]\n"
		appending = "merge_how: list(append)+dict(no_replace,recurse_list)+str()\n"
	)
	multipart := func(parts ...string) string {
		const start = "--b\nContent-Type: text/plain\n\n"
		return "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n" + start + strings.Join(parts, start) + "--b--\n"
	}
	for data, ownFiles := range map[string]string{
		plain + "write_files:\n":    "",
		jinja + "write_files:\n":    "",
		jinja + "write_files: []\n": "",
		jinja + own:                 " /own",
		jinja + "write_files:\n{% for p in [] %}\n- path: {{ p }}\n{% endfor %}\n": "",
		jinja + "write_files: ~\n" + appending:                                     "",
		jinja + own + "merge_how: dict(no_replace)\n":                              " /own",
		"#cloud-config for workers\nruncmd: [a]\nwrite_files:\n":                   "",
		"#cloud-config for workers\nruncmd: [a]\n" + own:                           " /own",
		multipart(plain + "write_files: null\n"):                                   "",
		multipart(plain):                                                           "",
		multipart(plain+own, plain+"write_files:\n"+appending):                     " /own",
	} {
		merged := w.Write("merged.yaml", w.followInclude(w.stage(data)))
		if got, want := w.cloudInit(listWrittenFiles, merged), "runcmd write_files:"+ownFiles+" /etc/kubernetes/azure.json"; got != want {
			t.Errorf("%q: got %q, want %q", data, got, want)
		}
	}
}
