// Package credbroker is the command line of the server.
package credbroker

import (
	"context"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/ref"
)

// Command returns the program.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use:     "credbroker",
		Short:   "Keep cloud keys out of a platform's pods, and make their calls to the cloud",
		Example: "  credbroker dev    # try it, with no account and no configuration",
	}
	root.AddCommand(serveCommand(), devCommand())
	return root
}

func defaults() settings {
	s := settings{memory: memlimit.Assume(memlimit.Broker)}
	s.broker.EnvPrefix, s.broker.TenantRate = cli.DefaultEnvPrefix, 20
	s.server.CallerRate, s.server.ConnectionAge = 200, 5*time.Minute
	s.broker.StorePoll = 250 * time.Millisecond
	s.broker.CloudTimeout = outbound.DefaultCloudTimeout
	s.broker.StoreGrace = 5 * time.Minute
	s.broker.Retention = 7 * 24 * time.Hour
	return s
}

func serveCommand() *cobra.Command {
	s := defaults()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: `Run the broker. Documents, certificates and mounted Secrets are read again when
they change. SIGHUP reloads the documents and reopens the audit log. SIGTERM lets
the calls under way finish.`,
		Example: `  credbroker serve --config /etc/credbroker --listen :8443 \
    --tls-cert tls.crt --tls-key tls.key --audit-log audit.log --metrics-listen :9090`,
		Args: cobra.NoArgs,
	}
	f := cmd.Flags()
	f.StringVar(&s.broker.Config, "config", "", "the `DIR` of documents")
	f.StringVar(&s.broker.CRDNamespace, "crd-namespace", "",
		"the `NAMESPACE` to read documents from as custom resources")
	f.StringVar(&s.kubeconfig, "kubeconfig", "",
		"the `FILE` that leads to the broker's cluster (default: the pod's own token, if in a pod)")
	secretTypes := cli.Choice(cmd, "secret-types", "", "what to do about a Secret of the wrong type", "enforce", "warn")
	f.StringVar(&s.listen, "listen", ":8443", "the `ADDR` of the gRPC API")
	f.StringVar(&s.server.CertFile, "tls-cert", "", "the server's certificate `FILE` (required)")
	f.StringVar(&s.server.KeyFile, "tls-key", "", "the `FILE` with its key (required)")
	f.StringVar(&s.auditLog, "audit-log", "-", "the `FILE` to append audit lines to, or - for stdout")
	f.StringVar(&s.metricsListen, "metrics-listen", "", "the `ADDR` of /metrics, /healthz and /readyz (default: off)")
	f.StringVar(&s.broker.SecretsDir, "secrets-dir", "",
		"the `DIR` where secretRefs are mounted, as NAMESPACE/NAME/KEY (default: read them from the cluster)")
	f.StringVar(&s.dataDir, "data-dir", "",
		"the `DIR` of the SQLite database (default: $STATE_DIRECTORY, or else ~/.local/state/credbroker)")
	f.StringVar(&s.databaseURL, "database-url", "",
		"the `URL` of a PostgreSQL database, for several replicas; with a password, use the variable")
	f.StringVar(&s.broker.PlaceholderKeyFile, "placeholder-key-file", "",
		"the `FILE` with the key of all placeholders, the same for all replicas (default with SQLite: made in --data-dir)")
	f.DurationVar(&s.broker.StoreGrace, "database-grace", s.broker.StoreGrace,
		"how long cached sessions are served while the database is unavailable")
	f.DurationVar(&s.broker.Retention, "lease-retention", s.broker.Retention,
		"how long a lease is kept after it has expired")
	f.StringVar(&s.broker.EnvPrefix, "env-prefix", s.broker.EnvPrefix,
		"the `PREFIX` of the variables that can be a source")
	f.Float64Var(&s.server.CallerRate, "caller-rate", s.server.CallerRate,
		"`N` requests a second for each caller and tenant, and ten times that for a caller in all (0: no limit)")
	f.Float64Var(&s.broker.TenantRate, "tenant-rate", s.broker.TenantRate,
		"`N` calls a second to the cloud for each tenant (0: no limit)")
	f.DurationVar(&s.broker.CloudTimeout, "cloud-timeout", s.broker.CloudTimeout,
		"how long a cloud may take for all the calls of one mint")
	s.memory.AddFlag(f)
	f.DurationVar(&s.server.ConnectionAge, "connection-age", s.server.ConnectionAge,
		"when clients must reconnect, and so find new replicas (0: never)")
	f.DurationVar(&s.server.DrainDelay, "drain-delay", 0,
		"how long to go on serving, unready, after SIGTERM, so that a load balancer can notice")
	f.StringVar(&s.otlpEndpoint, "otlp-endpoint", "",
		"the `URL` of an OTLP/gRPC collector to send traces to (default: off)")
	s.addBootFlags(f)
	s.webhook.addFlags(f)
	logger := cli.Logger(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s.broker.AnySecretType = *secretTypes == "warn"
		if err := s.check(); err != nil {
			return err
		}
		if s.kubeconfig != "" || s.broker.CRDNamespace != "" || kube.InCluster() {
			cluster, err := kube.Connect(s.kubeconfig)
			if err != nil {
				return cli.Exit{Status: cli.Invalid, Err: err}
			}
			s.broker.Cluster = cluster
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // A second signal ends the process at once.
		cli.RelaxTimers()
		return s.serve(ctx, logger(cmd.ErrOrStderr()), func(string) {})
	}
	return cmd
}

func (s *settings) addBootFlags(f *pflag.FlagSet) {
	f.StringVar(&s.bootListen, "bootstrap-listen", "",
		"the `ADDR` that machines fetch their boot data from, over HTTPS (default: off)")
	f.StringVar(&s.server.Boot.URL, "bootstrap-url", "", "the `URL` at which machines reach that address")
	f.StringVar(&s.server.Boot.CertFile, "bootstrap-tls-cert", "",
		"that address's own certificate `FILE`; cloud-init trusts only its image's CAs (default: --tls-cert)")
	f.StringVar(&s.server.Boot.KeyFile, "bootstrap-tls-key", "", "the `FILE` with its key")
	f.StringVar(&s.server.Boot.CAFile, "bootstrap-ca-file", "",
		"the `FILE` with the CAs that Ignition is to trust (default: the last certificate in the certificate's file)")
}

func (s *settings) wantsBoot() bool {
	boot := s.server.Boot
	return s.bootListen != "" || boot.URL != "" || boot.CertFile != "" || boot.CAFile != ""
}

func isRate(r float64) bool { return r >= 0 && !math.IsInf(r, 0) }

func (s *settings) check() error {
	isAddr := func(addr string) bool {
		_, _, err := net.SplitHostPort(addr)
		return err == nil
	}
	boot := s.server.Boot
	switch {
	case !isAddr(s.listen) || s.metricsListen != "" && !isAddr(s.metricsListen):
		return cli.Usagef("--listen and --metrics-listen take HOST:PORT, or :PORT for every interface")
	case s.wantsBoot() && (!isAddr(s.bootListen) || boot.URL == ""):
		return cli.Usagef("the boot endpoint needs both --bootstrap-listen HOST:PORT and --bootstrap-url")
	case (boot.CertFile == "") != (boot.KeyFile == ""):
		return cli.Usagef("give --bootstrap-tls-cert and --bootstrap-tls-key together")
	case s.broker.CRDNamespace != "" && !ref.IsName(s.broker.CRDNamespace):
		return cli.Usagef("--crd-namespace must be the name of one namespace")
	case s.broker.Config == "" && s.broker.CRDNamespace == "":
		return cli.Usagef("--config or --crd-namespace is required: where the documents are; " +
			"to try the broker with none, run 'credbroker dev'")
	case s.server.CertFile == "" || s.server.KeyFile == "":
		return cli.Usagef("--tls-cert and --tls-key are required: the broker serves only TLS")
	case s.broker.EnvPrefix == "":
		return cli.Usagef("--env-prefix is empty, which would let any variable be a source; "+
			"give a prefix such as %s", cli.DefaultEnvPrefix)
	case s.dataDir != "" && s.databaseURL != "":
		return cli.Usagef("--data-dir is for SQLite, and --database-url for PostgreSQL; keep one")
	case s.auditLog == "":
		return cli.Usagef("--audit-log is empty; give a file, or - for stdout")
	}
	return s.checkNumbers()
}

func (s *settings) checkNumbers() error {
	shortestDuration := min(s.server.ConnectionAge, s.server.DrainDelay, s.broker.StoreGrace, s.broker.Retention)
	switch {
	case s.broker.CloudTimeout < time.Second || s.broker.CloudTimeout > 5*time.Minute:
		return cli.Usagef("--cloud-timeout must be from 1s to 5m")
	case !isRate(s.server.CallerRate) || !isRate(s.broker.TenantRate) || shortestDuration < 0:
		return cli.Usagef("rates and durations must be 0 or more")
	}
	return nil
}
