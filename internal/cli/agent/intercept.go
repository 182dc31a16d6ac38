package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/intercept"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/child"
)

const systemHosts = "/etc/hosts"

// interceptSettings are the flags of --intercept.
type interceptSettings struct {
	intercept.Options
	address, readyFile        string
	answerForProxy            bool
	presetGiven, timeoutGiven bool
}

func (i *interceptSettings) addFlags(f *pflag.FlagSet) {
	f.StringVar(&i.Dir, "intercept", "",
		"answer at the clouds' real host names, and keep the controller's hosts and ca.crt in this `DIR`")
	f.StringVar(&i.StateDir, "state-dir", "",
		"the `DIR`, for the agent alone, in which --intercept keeps its CA and its list of hosts")
	f.StringVar(&i.address, "intercept-address", "",
		"the loopback `IP` that --intercept answers on (default: one that is chosen once, and kept)")
	f.StringSliceVar(&i.ExtraCAFiles, "extra-ca-file", nil,
		"with --intercept, a PEM `FILE` of CAs that the controller trusts beside the system's; may be repeated")
	f.StringVar(&i.AuthorityDir, "authority-dir", "",
		"with --intercept, a `DIR` whose tls.crt and tls.key, if it has them, take the place of the agent's own CA")
	f.BoolVar(&i.answerForProxy, "answer-for-proxy", true,
		"with --intercept, lead the name in HTTPS_PROXY to the agent; turn it off if the controller's names --listen")
	f.StringVar(&i.readyFile, "ready-file", "",
		"with --intercept, a `FILE` that a sidecar makes once it intercepts, for 'credbroker-agent ready'")
}

// onlyIntercepts reports whether the agent serves no preset. With --intercept, a placeholder asks for one.
func (s *settings) onlyIntercepts() bool {
	return s.interception.Dir != "" && s.placeholderFile == "" && os.Getenv(placeholderVariable) == ""
}

// checkInterception refuses flags that do not go with --intercept, or that need it.
func (s *settings) checkInterception(hasCommand bool) (err error) {
	i := &s.interception
	switch {
	case i.Dir == "":
		return s.checkNoInterception()
	case hasCommand && i.readyFile != "":
		return errors.New("--ready-file is for a sidecar; a command starts only once the agent is ready")
	case i.StateDir == "":
		return errors.New("--intercept needs --state-dir DIR, where its CA survives a restart")
	case s.bundleFile != "":
		return errors.New("--intercept writes the CAs to DIR/ca.crt; use that, and remove --ca-bundle-file")
	case s.onlyIntercepts() && (len(s.References) > 0 || s.wantsSidecarFiles()):
		return errors.New("with --intercept, each request's placeholder selects its Credential; " +
			"remove --credential and the flags for a preset's files, or give --placeholder-file to serve a preset too")
	case s.onlyIntercepts() && i.presetGiven:
		s.Logger.Warn("--preset has no effect, since --intercept needs none; give --placeholder-file to serve it too")
	}
	if i.address != "" {
		i.Address, err = netip.ParseAddr(i.address)
		if err != nil || !i.Address.IsLoopback() || i.Address.Is4In6() || i.Address.Zone() != "" {
			return errors.New("--intercept-address must be a loopback address with no port, such as 127.0.7.1")
		}
	}
	if hasCommand && !child.CanMount() {
		return errors.New("--intercept with a command needs root on Linux, to give the command its own /etc/hosts; " +
			"run the agent as root, with --user for the command, or run it as a sidecar")
	}
	i.Dir, err = filepath.Abs(i.Dir)
	return err
}

func (s *settings) checkNoInterception() error {
	switch i := &s.interception; {
	case i.StateDir != "" || i.address != "" || len(i.ExtraCAFiles) > 0:
		return errors.New("--state-dir, --intercept-address and --extra-ca-file need --intercept DIR")
	case i.AuthorityDir != "" || i.readyFile != "":
		return errors.New("--authority-dir and --ready-file need --intercept DIR")
	}
	return nil
}

// prepareInterception writes the controller's files, if --intercept asks for them.
func (s *settings) prepareInterception(ctx context.Context, hasCommand bool) (err error) {
	opts := s.interception.Options
	if opts.Dir == "" {
		return nil
	}
	opts.SystemHosts, opts.Logger, opts.MemoryLimit = systemHosts, s.Logger, s.MemoryLimit
	opts.StartIfRefused = !hasCommand
	if hasCommand {
		opts.ExtraCAFiles = slices.Concat(opts.ExtraCAFiles, inheritedCAFiles())
	} else if s.interception.answerForProxy {
		opts.Proxies = sidecarProxies()
	}
	s.Interception, err = intercept.New(ctx, opts)
	return err
}

// sidecarProxies returns the agent's HTTPS_PROXY, which it takes to be the controller's too.
// If HTTP_PROXY has the same host, its requests also come to the agent.
func sidecarProxies() []*url.URL {
	secure := proxyIn("HTTPS_PROXY")
	if secure == nil {
		return nil
	}
	if plain := proxyIn("HTTP_PROXY"); plain != nil && strings.EqualFold(plain.Hostname(), secure.Hostname()) {
		return []*url.URL{plain, secure}
	}
	return []*url.URL{secure}
}

// proxyIn reads a variable as net/http does. It returns nil if that names no proxy.
func proxyIn(variable string) *url.URL {
	text := cmp.Or(os.Getenv(variable), os.Getenv(strings.ToLower(variable)))
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	proxy, err := url.Parse(text)
	if err != nil || proxy.Host == "" {
		return nil
	}
	return proxy
}

var (
	// Every command gets these, since Python's and Node's libraries bring CAs of their own.
	caVariables = []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
	// These come first if they are set. They are not set unasked, since some programs fail on AWS_CA_BUNDLE.
	cloudCAVariables = []string{"AWS_CA_BUNDLE", "OS_CACERT"}
)

// inheritedCAFiles returns the files of CAs that the command would have trusted because of a variable.
func inheritedCAFiles() (files []string) {
	for _, name := range slices.Concat(caVariables, cloudCAVariables) {
		if path := os.Getenv(name); isFile(path) {
			files = append(files, path)
		}
	}
	return files
}

func isFile(path string) bool {
	info, err := os.Stat(path) //nolint:gosec // The operator's path.
	return err == nil && info.Mode().IsRegular()
}

// isWithheldWhenIntercepting is isWithheld for a command whose cloud variables hold its placeholders, or its own
// keys. It keeps back only the agent's settings, and the roots of a broker that has the same environment.
func isWithheldWhenIntercepting(variable string) bool {
	isOurs := strings.HasPrefix(variable, "CREDBROKER_") || strings.HasPrefix(variable, cli.DefaultEnvPrefix)
	return isOurs && isWithheld(variable)
}

// runIntercepted runs a command that sees the agent's files as its /etc/hosts and its CAs.
func (s *settings) runIntercepted(a *agent.Agent, agentURL string, cmd *exec.Cmd, signals <-chan os.Signal) error {
	if err := s.awaitInterception(a, signals); err != nil {
		return err
	}
	bundle := filepath.Join(s.interception.Dir, intercept.BundleFile)
	mounts := []child.Mount{{Source: filepath.Join(s.interception.Dir, intercept.HostsFile), Target: systemHosts}}
	for _, path := range slices.Concat(intercept.SystemBundles, s.interception.ExtraCAFiles) {
		if isFile(path) {
			mounts = append(mounts, child.Mount{Source: bundle, Target: path})
		}
	}
	// The command's user may have no way into the agent's directory.
	if i := slices.IndexFunc(intercept.SystemBundles, isFile); i >= 0 {
		bundle = intercept.SystemBundles[i]
	}
	for _, name := range slices.Concat(caVariables, cloudCAVariables) {
		if slices.Contains(caVariables, name) || os.Getenv(name) != "" {
			cmd.Env = append(cmd.Env, name+"="+bundle)
		}
	}
	cmd.Env = s.withAgentAsProxy(cmd.Env, agentURL)
	return child.RunWithMounts(cmd, signals, mounts)
}

// withAgentAsProxy puts the agent in the place of an intercepted command's proxy, which would not read its hosts file.
func (s *settings) withAgentAsProxy(env []string, agentURL string) []string {
	if proxyIn("HTTPS_PROXY") != nil {
		env = append(env, "HTTPS_PROXY="+agentURL, "https_proxy="+agentURL)
	} else if proxyIn("ALL_PROXY") != nil {
		s.Logger.Warn("a command that reads ALL_PROXY goes round the agent; name that proxy in HTTPS_PROXY too")
	}
	return withLoopbackUnproxied(env, agentURL)
}

// awaitInterception waits until the hosts file is right, since a command would send its placeholder to the cloud
// before that. It gives up on the broker only if --start-timeout says so.
func (s *settings) awaitInterception(a *agent.Agent, signals <-chan os.Signal) error {
	var timeout <-chan time.Time
	if s.interception.timeoutGiven {
		timeout = time.After(s.startTimeout)
	}
	checks := time.NewTicker(time.Second)
	defer checks.Stop()
	for {
		timedOut := false
		select {
		case <-a.Intercepting():
			return nil
		case received := <-signals:
			return stoppedEarly(received)
		case <-timeout:
			timedOut = true
		case <-checks.C:
		}
		if err := s.Interception.Problem(); err != nil && !errors.Is(err, intercept.ErrNoList) {
			return fmt.Errorf("--intercept: %w", err)
		}
		if timedOut {
			s.Logger.Warn("starting the command before the broker has said which hosts are paired; " +
				"until then, its placeholders may go to the cloud")
			return nil
		}
	}
}
