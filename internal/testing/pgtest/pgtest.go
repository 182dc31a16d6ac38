// Package pgtest runs a real PostgreSQL on loopback, for tests.
package pgtest

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/credbroker/credbroker/internal/testing/freeport"
)

// Password is easy to search for in what a broker prints.
const Password = "database-password-marker"

const nobody = 65534

// A Server lasts until the end of its test.
type Server struct {
	tb        testing.TB
	dir, port string
	process   *exec.Cmd
}

// Start makes a cluster with the programs in $E2E_POSTGRES, and starts it.
func Start(tb testing.TB) *Server {
	tb.Helper()
	if os.Getenv("E2E_POSTGRES") == "" {
		tb.Fatal("run this test with 'make e2e', which installs PostgreSQL")
	}
	s := &Server{tb: tb}
	var err error
	s.dir, err = os.MkdirTemp("", "pgtest-") //nolint:usetesting // Another user must reach it.
	s.must(err)
	tb.Cleanup(func() {
		s.Stop()
		_ = os.RemoveAll(s.dir)
	})
	s.must(os.WriteFile(filepath.Join(s.dir, "password"), []byte(Password), 0o600))
	if os.Getuid() == 0 {
		s.must(os.Chown(s.dir, nobody, nobody))
		s.must(os.Chown(filepath.Join(s.dir, "password"), nobody, nobody))
	}
	if out, err := s.command("initdb", "-D", "data", "-U", "credbroker", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync").CombinedOutput(); err != nil {
		tb.Fatalf("initdb: %v\n%s", err, out)
	}
	_, s.port, err = net.SplitHostPort(freeport.Addr(tb))
	s.must(err)
	s.Restart()
	return s
}

func (s *Server) must(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(os.Getenv("E2E_POSTGRES"), program), args...) //nolint:gosec // The test's own peer.
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=/usr/bin:/bin"}
	if os.Getuid() == 0 { // PostgreSQL refuses to be root.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Stop shuts the server down, and cuts its clients off.
func (s *Server) Stop() {
	if s.process != nil {
		_, _ = s.process.Process.Signal(os.Interrupt), s.process.Wait()
		s.process = nil
	}
}

// Restart returns once the server answers again.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Stop()
	process := s.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", s.port, "-k", "", "-c", "max_connections=200")
	s.must(process.Start())
	s.process = process
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if err := s.exec("SELECT 1"); err == nil || time.Now().After(deadline) {
			s.must(err)
			return
		}
	}
}

func (s *Server) url(database string) string {
	return "postgres://credbroker:" + Password + "@127.0.0.1:" + s.port + "/" + database + "?sslmode=disable"
}

func (s *Server) exec(statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// NewDatabase returns the URL of an empty database.
func (s *Server) NewDatabase() string {
	s.tb.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	s.must(s.exec("CREATE DATABASE " + name))
	return s.url(name)
}
