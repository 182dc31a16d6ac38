package cli_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/agent"
	"github.com/credbroker/credbroker/internal/cli/credbroker"
	"github.com/credbroker/credbroker/internal/cli/credctl"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"credbroker":       func() { os.Exit(cli.Run(credbroker.Command())) },
		"credbroker-agent": func() { os.Exit(cli.Run(agent.Command())) },
		"credctl":          func() { os.Exit(cli.Run(credctl.Command())) },
	})
}

// TestTranscripts runs the scripts in testdata. In them, "dev" starts a throwaway
// broker and sets the clients' variables, and "exits N COMMAND" checks a status.
func TestTranscripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"dev": dev, "exits": exits},
	})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		status = exit.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

func dev(ts *testscript.TestScript, _ bool, _ []string) {
	cmd := exec.Command("credbroker", "dev", "--dir", ts.MkAbs("dev"))
	out, err := cmd.StdoutPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	ts.Defer(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		ts.Check(cmd.Wait())
	})
	for lines := bufio.NewScanner(out); ts.Getenv("CREDBROKER_TOKEN_FILE") == ""; {
		if !lines.Scan() {
			ts.Fatalf("credbroker dev printed no variables")
		}
		if variable, ok := strings.CutPrefix(lines.Text(), "export "); ok {
			name, value, _ := strings.Cut(variable, "=")
			ts.Setenv(name, strings.Trim(value, "'"))
		}
	}
}
