package intercept

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// An outcome is what came of applying a table.
type outcome struct {
	// problem is why the controller must not start.
	problem error
	unbound int
}

// apply puts a table in force. A name enters the hosts file last, when the agent can answer for it.
// It does so even if its port cannot be bound, since a placeholder must not stray to the cloud.
func (s *Service) apply(ctx context.Context, list *table) {
	s.upstream.follow(list)
	s.table.Store(list)
	names, _ := list.hostNames()
	wanted := list.ports()
	for _, p := range s.proxies {
		names, wanted = append(names, p.name), append(wanted, p.port)
	}
	bound, failures := s.ports.set(ctx, wanted)
	result := &outcome{unbound: len(failures)}
	for _, failure := range failures {
		// One port that is taken must not hold up the calls at all others.
		if result.problem == nil && (bound == 0 || errors.Is(failure, syscall.EACCES)) {
			result.problem = failure
		}
	}
	if err := s.writeHosts(slices.Compact(slices.Sorted(slices.Values(names))), list == noList); err != nil {
		result.problem = fmt.Errorf("writing the controller's hosts file: %w", err)
		failures = append(failures, result.problem)
	}
	if result.problem == nil && list == noList {
		result.problem = ErrNoList
	}
	s.status.Store(result)
	s.needsRepair = len(failures) > 0
	s.logFailures(failures)
}

// writeHosts leads the names to the agent. With onlyIfMissing, a file from an earlier run stays as it is.
func (s *Service) writeHosts(names []string, onlyIfMissing bool) error {
	system, err := os.ReadFile(s.systemHosts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	lines := hostsLines(cmp.Or(string(system), "127.0.0.1\tlocalhost\n"), s.ports.address, names)
	return rewrite(filepath.Join(s.dir, HostsFile), func(old []byte) []byte {
		if onlyIfMissing && len(old) > 0 {
			return old
		}
		return arrange(old, lines)
	})
}

// logFailures logs each failure once, however long it lasts.
func (s *Service) logFailures(failures []error) {
	const most = 20
	logged := map[string]bool{}
	for _, failure := range failures[:min(len(failures), most)] {
		logged[failure.Error()] = true
		if !s.logged[failure.Error()] {
			s.logger.Error("some calls cannot be intercepted; the agent keeps trying", "error", failure)
		}
	}
	s.logged = logged
}

// describe logs a new list, and what an operator must know of it.
func (s *Service) describe(list *table) {
	names, addresses := list.hostNames()
	s.logger.Info("intercepting", "hosts", len(names), "address", s.ports.address)
	if len(list.origins) == 0 {
		s.logger.Warn("no Credential that can be relayed lists this caller; 'credctl list' shows those there are")
	}
	if len(addresses) > 0 {
		s.logger.Warn("a hosts file cannot lead an IP address to the agent, so a placeholder would go there directly; "+
			"give the endpoint a host name, or set the controller's HTTPS_PROXY to the agent's --listen address",
			"count", len(addresses), "first", addresses[:min(len(addresses), 5)])
	}
	if slices.Contains(names, "localhost") {
		s.logger.Warn("an endpoint is at localhost, so for the controller that name leads only to the agent")
	}
}
