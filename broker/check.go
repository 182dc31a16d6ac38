package broker

import (
	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/source/dirsource"
	"github.com/credbroker/credbroker/internal/config"
)

// CheckWithSecrets is Check, with what the templates yield for the Secrets in secretsDir, which may be empty. It
// reads only their names. A Secret that yields nothing harms no other, so its errors go to failed.
func CheckWithSecrets(dir, secretsDir, envPrefix string, report, failed *config.Report) (*config.Set, *authz.Policy) {
	if dir == "" || secretsDir == "" {
		return Check(dir, envPrefix, report)
	}
	opts := snapshot.Options{Dir: dir, EnvPrefix: envPrefix, Providers: newProviders(Options{})}
	return snapshot.CheckYields(opts, dirsource.Source(secretsDir).List, report, failed)
}
