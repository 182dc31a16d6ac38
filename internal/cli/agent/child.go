package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/child"
)

// startPatience is how long a command is held back for the first credential.
const startPatience = 3 * time.Second

// withheld matches the agent's own variables, those that hold a cloud's key, and
// those that would lead an AWS SDK to one.
var withheld = regexp.MustCompile(`^(CREDBROKER_\w+` +
	`|\w+_(ACCESS_KEY|ACCESS_KEY_ID|ACCESS_KEY_SECRET|APPLICATION_CREDENTIAL_(ID|SECRET))` +
	`|(AWS|MACHINE_\w+)_(SECRET_KEY|SESSION_TOKEN|SECURITY_TOKEN|TOKEN|PASSWORD|CLIENT_SECRET|SERVICE_ACCOUNT)` +
	`|AWS_(PROFILE|DEFAULT_PROFILE|CREDENTIAL_\w+|CONTAINER_\w+|ROLE_\w+|ASSUME_ROLE_\w+|WEB_IDENTITY_TOKEN_FILE|IGNORE_CONFIGURED_ENDPOINT_URLS)` +
	`|(OS|VSPHERE|NUTANIX|VCD|ONE|AZURE)_PASSWORD|(OS|HZ|HCLOUD|DO|LINODE|ANEXIA|METAL_AUTH|VCD_API)_TOKEN` +
	`|AZURE_CLIENT_(SECRET|CERTIFICATE_\w+)|AZURE_FEDERATED_TOKEN_FILE|GOOGLE_(SERVICE_ACCOUNT|APPLICATION_CREDENTIALS)|VULTR_API_KEY|SCW_SECRET_KEY)=`)

func (s *settings) runCommand(ctx context.Context, a *agent.Agent, url string, command []string) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...) //nolint:gosec // The user's own command.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), withheld.MatchString),
		// A profile's keys would come before the agent, and the node's role after it.
		"AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "AWS_CONFIG_FILE="+os.DevNull, "AWS_EC2_METADATA_DISABLED=true")
	if err := s.dropPrivileges(cmd); err != nil {
		return cli.Usagef("--user: %w", err)
	}
	file := ""
	if s.Preset.UsesFile {
		dir, err := os.MkdirTemp("", "credbroker-agent-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		file = filepath.Join(dir, "placeholder")
		if err := errors.Join(share(file, s.Placeholder), handOver(dir, cmd)); err != nil {
			return err
		}
	}
	cmd.Env = append(cmd.Env, s.Preset.Variables(url, s.Placeholder, file)...)

	region := cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	select {
	case <-a.Ready():
		if region == "" {
			region = a.Region(ctx)
		}
	case received := <-signals:
		return fmt.Errorf("stopped before the command was started: %v", received)
	case <-time.After(startPatience):
		s.Logger.Warn("starting the command with no credential yet")
	}
	if region != "" {
		cmd.Env = append(cmd.Env, "AWS_REGION="+region, "AWS_DEFAULT_REGION="+cmp.Or(os.Getenv("AWS_DEFAULT_REGION"), region))
	}
	err := child.Run(cmd, signals)
	if s.user != "" && errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%w; --user needs an agent that runs as root", err)
	}
	return err
}

func handOver(dir string, cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		return nil
	}
	return os.Chown(dir, int(cmd.SysProcAttr.Credential.Uid), -1)
}

// dropPrivileges sets the child's user, and warns if it could read the agent's identity all the same.
func (s *settings) dropPrivileges(cmd *exec.Cmd) error {
	const exposed = "the command can read the agent's identity token or key, and a Machine can make a controller read files"
	if s.user == "" {
		s.Logger.Warn(exposed + "; use --user")
		return nil
	}
	account, id, err := lookupUser(s.user)
	if err != nil {
		return err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: id} // With no further groups.
	cmd.Env = append(cmd.Env, "HOME="+account.HomeDir, "USER="+account.Username, "LOGNAME="+account.Username)
	for _, path := range []string{s.broker.TokenFile, s.broker.KeyFile} {
		if path != "" && canRead(id, path) {
			s.Logger.Warn(exposed+"; make the file the agent's own, with mode 0600, and choose a --user other than root", "file", path)
		}
	}
	return nil
}

func lookupUser(text string) (*user.User, *syscall.Credential, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	account, err := user.Lookup(name)
	if err != nil {
		if account, err = user.LookupId(name); err != nil {
			account = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/"}
		}
	}
	if !hasGroup {
		group = account.Gid
	} else if named, err := user.LookupGroup(group); err == nil {
		group = named.Gid
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 31)
	gid, gidErr := strconv.ParseUint(group, 10, 31)
	if uidErr != nil || gidErr != nil {
		return nil, nil, fmt.Errorf("there is no user or group %q; give a name from /etc/passwd, or UID[:GID]", text)
	}
	return account, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}

// canRead goes by the modes of a file and of the directories above it.
func canRead(id *syscall.Credential, path string) bool {
	path, _ = filepath.Abs(path)
	for need := os.FileMode(0o4); ; need, path = 0o1, filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil {
			return false
		}
		mode := info.Mode()
		if owner, ok := info.Sys().(*syscall.Stat_t); ok && owner.Uid == id.Uid {
			mode >>= 6
		} else if ok && owner.Gid == id.Gid {
			mode >>= 3
		}
		if id.Uid != 0 && mode&need == 0 {
			return false
		} else if path == filepath.Dir(path) {
			return true
		}
	}
}
