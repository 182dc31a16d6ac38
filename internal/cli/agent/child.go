package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/child"
	"github.com/credbroker/credbroker/internal/providers"
)

// leadsToKey matches the agent's own variables, and those that are in no provider's root
// but go with a key, or would lead an SDK to one.
var leadsToKey = regexp.MustCompile(`^(CREDBROKER_\w+` +
	`|\w+_(ACCESS_KEY|ACCESS_KEY_ID|ACCESS_KEY_SECRET|APPLICATION_CREDENTIAL_(ID|SECRET))` +
	`|AWS_(TOKEN|PASSWORD|CLIENT_SECRET|CLIENT_CERTIFICATE(_PASSWORD)?|FEDERATED_TOKEN|SERVICE_ACCOUNT)` +
	`|AWS_(PROFILE|DEFAULT_PROFILE|CREDENTIAL_\w+|CONTAINER_\w+|ROLE_\w+|ASSUME_ROLE_\w+|WEB_IDENTITY_TOKEN_FILE|IGNORE_CONFIGURED_ENDPOINT_URLS)` +
	`|(AZURE|ARM)_(CLIENT_SECRET|CLIENT_CERTIFICATE|FEDERATED_TOKEN|ACCESS_TOKEN)\w*|IDENTITY_(ENDPOINT|HEADER|SERVER_THUMBPRINT)|MSI_(ENDPOINT|SECRET)` +
	`|GOOGLE_(APPLICATION_CREDENTIALS|OAUTH_ACCESS_TOKEN)|\w+_KEYFILE_JSON|CLOUDSDK_AUTH_\w+)$`)

// isWithheld reports whether the command must not inherit a NAME=value.
func isWithheld(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return providers.IsSecretVariable(name) || leadsToKey.MatchString(name)
}

// ownLogin matches what would take an OpenStack client round the agent.
var ownLogin = regexp.MustCompile(`^OS_(CLOUD|AUTH_\w+|ENDPOINT|URL|\w+_ENDPOINT_OVERRIDE|USER_?ID|PASSCODE|SYSTEM_SCOPE|TRUST_ID|APPLICATION_CREDENTIAL_NAME|(\w+_)?(DOMAIN|PROJECT|TENANT)_ID)=`)

func (s *settings) runCommand(ctx context.Context, a *agent.Agent, url string, command []string) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...) //nolint:gosec // The user's own command.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isWithheld),
		// A profile's keys would come before the agent, and the node's role after it.
		"AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "AWS_CONFIG_FILE="+os.DevNull, "AWS_EC2_METADATA_DISABLED=true")
	if err := s.dropPrivileges(cmd); err != nil {
		return cli.Usagef("--user: %w", err)
	}
	region := cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	select {
	case <-a.Ready():
		if region == "" {
			region = a.Region(ctx)
		}
	case received := <-signals:
		return fmt.Errorf("stopped before the command was started: %v", received)
	case <-time.After(s.startTimeout):
		s.Logger.Warn("starting the command with no credential yet; unless the broker has answered, it gets none for Azure, Google or an API token")
	}
	if region != "" {
		cmd.Env = append(cmd.Env, "AWS_REGION="+region, "AWS_DEFAULT_REGION="+cmp.Or(os.Getenv("AWS_DEFAULT_REGION"), region))
	}
	// The directory is made only if a file needs it, since /tmp may be read-only.
	dir := filepath.Join(os.TempDir(), "credbroker-agent-"+rand.Text())
	defer os.RemoveAll(dir)
	if err := s.furnish(ctx, cmd, a, url, dir); err != nil {
		return err
	}
	err := child.Run(cmd, signals)
	if s.user != "" && errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%w; --user needs an agent that runs as root", err)
	}
	return err
}

// furnish gives a command the variables and files that lead it to the agent.
func (s *settings) furnish(ctx context.Context, cmd *exec.Cmd, a *agent.Agent, url, dir string) error {
	makeDir := sync.OnceValue(func() error { return errors.Join(os.Mkdir(dir, 0o700), handOver(dir, cmd)) })
	write := func(name string, text []byte) (string, error) {
		if err := makeDir(); err != nil {
			return "", err
		}
		return filepath.Join(dir, name), share(filepath.Join(dir, name), text)
	}
	var file string
	if s.Preset.UsesFile {
		var err error
		if file, err = write("placeholder", []byte(s.Placeholder.Reveal())); err != nil {
			return err
		}
	}
	relayed, err := a.Variables(ctx, url)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(relayed, func(v string) bool { return strings.HasPrefix(v, "OS_AUTH_URL=") }) {
		cmd.Env = slices.DeleteFunc(cmd.Env, ownLogin.MatchString)
	}
	cmd.Env = slices.Concat(cmd.Env, s.Preset.Variables(url, s.Placeholder, file), relayed)

	if key, err := a.GoogleKey(ctx, url, nil); err != nil {
		return err
	} else if key != nil {
		if file, err = write("google-key.json", key); err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, s.Preset.GoogleVariable(key, file))
	}

	bundle, err := startProxy(a)
	if bundle != nil {
		file, err = write("ca-bundle.crt", bundle)
		cmd.Env = append(cmd.Env, "HTTPS_PROXY="+url, "https_proxy="+url, "SSL_CERT_FILE="+file)
		for _, name := range []string{"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"} { // These would come before SSL_CERT_FILE.
			if os.Getenv(name) != "" {
				cmd.Env = append(cmd.Env, name+"="+file)
			}
		}
	}
	return err
}
