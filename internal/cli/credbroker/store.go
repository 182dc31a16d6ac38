package credbroker

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/store/postgres"
	"github.com/credbroker/credbroker/internal/store/sqlite"
)

var passwordInURL = regexp.MustCompile(`postgres(ql)?://[^/@]*:[^/]*@|\bpassword *=`)

// openStore opens the database. For SQLite, it also fills in the default of the data directory.
func (s *settings) openStore(ctx context.Context, logger *slog.Logger) (*store.Store, error) {
	if s.databaseURL != "" {
		if slices.ContainsFunc(os.Args, passwordInURL.MatchString) {
			logger.Warn("every user of this machine can read a password in --database-url; " +
				"use CREDBROKER_DATABASE_URL, PGPASSWORD or PGPASSFILE")
		}
		db, err := postgres.Open(ctx, secret.New(s.databaseURL))
		if errors.Is(err, postgres.ErrBadURL) {
			err = cli.Exit{Status: cli.Invalid, Err: err}
		}
		return db, err
	}
	if s.dataDir == "" {
		s.dataDir = defaultDataDir()
		if s.dataDir == "" {
			return nil, cli.Usagef("this user has no home directory to keep the database in; give --data-dir")
		}
		logger.Info("no --data-dir was given", "using", s.dataDir)
	}
	return sqlite.Open(ctx, s.dataDir)
}

// defaultDataDir does not depend on the working directory: a broker that was
// started from another would forget its suspensions.
func defaultDataDir() string {
	if dir, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":"); dir != "" { // systemd sets it.
		return dir
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "credbroker")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		account, err := user.Current()
		if err != nil {
			return ""
		}
		home = account.HomeDir
	}
	return filepath.Join(home, ".local", "state", "credbroker")
}
