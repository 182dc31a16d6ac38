package agent

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// chownToCommand gives a directory to the user that --user names, if it names one.
func chownToCommand(dir string, cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		return nil
	}
	return os.Chown(dir, int(cmd.SysProcAttr.Credential.Uid), -1)
}

// dropPrivileges sets the child's user, and warns if it could read the agent's identity all the same.
func (s *settings) dropPrivileges(cmd *exec.Cmd) error {
	const exposed = "the command can read the agent's identity token or key, " +
		"and a Machine can make a controller read files"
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
			s.Logger.Warn(exposed+"; make the file the agent's own, with mode 0600, "+
				"and choose a --user other than root", "file", path)
		}
	}
	return nil
}

func lookupUser(text string) (*user.User, *syscall.Credential, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		account = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/"}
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
