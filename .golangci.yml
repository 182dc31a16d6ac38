version: "2"

run:
  build-tags: [e2e, acceptance]

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gocyclo
    - gosec
    - intrange
    - nilerr
    - nolintlint
    - protogetter
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    errcheck:
      exclude-functions: [(io.Closer).Close, (net.Listener).Close, (*os.File).Close, os.RemoveAll]
    gocyclo:
      min-complexity: 22
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist: [github.com/credbroker/credbroker/internal/testing/brokertest]
    revive:
      enable-default-rules: true
      rules:
        - name: dot-imports
          arguments: [{allowedPackages: [github.com/credbroker/credbroker/internal/testing/brokertest]}]
    depguard:
      # Imports run one way: cmd, server, broker, authz.
      rules:
        authz:
          files: ["**/authz/*.go", "!$test"]
          deny:
            - {pkg: github.com/credbroker/credbroker/broker, desc: authz comes last}
            - {pkg: github.com/credbroker/credbroker/server, desc: authz comes last}
            - {pkg: github.com/aws, desc: authz knows nothing of clouds}
            - {pkg: k8s.io, desc: a Cluster is all that authz knows of Kubernetes}
            - {pkg: google.golang.org/grpc, desc: authz knows nothing of gRPC}
        broker:
          files: ["**/broker/*.go", "**/broker/internal/**", "!$test"]
          deny:
            - {pkg: github.com/credbroker/credbroker/server, desc: the server imports the broker}
            - {pkg: github.com/credbroker/credbroker/proto, desc: the broker knows nothing of gRPC}
            - {pkg: google.golang.org/grpc, desc: the broker knows nothing of gRPC}
        light:
          files:
            - "**/client/*.go"
            - "**/internal/agent/**"
            - "**/internal/cli/*.go"
            - "**/internal/cli/agent/**"
            - "**/cmd/credbroker-agent/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/credbroker/credbroker/authz, desc: this runs beside controllers}
            - {pkg: github.com/credbroker/credbroker/broker, desc: this runs beside controllers}
            - {pkg: github.com/credbroker/credbroker/server, desc: this runs beside controllers}
            - {pkg: github.com/credbroker/credbroker/internal/config, desc: this runs beside controllers}
            - {pkg: github.com/credbroker/credbroker/internal/store, desc: this runs beside controllers}
            - {pkg: github.com/credbroker/credbroker/internal/kube, desc: this runs beside controllers}
            - {pkg: k8s.io, desc: this runs beside controllers}
            - {pkg: github.com/aws/aws-sdk-go-v2/service, desc: this runs beside controllers}
            - {pkg: github.com/Azure, desc: this runs beside controllers}
            - {pkg: github.com/gophercloud, desc: this runs beside controllers}
            - {pkg: cloud.google.com, desc: this runs beside controllers}
        tests-only:
          files: ["!$test", "!**/internal/testing/**", "!**/providertest/**"]
          deny:
            - {pkg: github.com/credbroker/credbroker/internal/testing, desc: it is for tests}
            - {pkg: github.com/credbroker/credbroker/broker/internal/provider/providertest, desc: it is for tests}
            - {pkg: github.com/credbroker/credbroker/internal/config/crd, desc: it is for controller-gen}
        drivers:
          files: ["!$test", "!**/internal/testing/**", "!**/internal/cli/credbroker/*.go"]
          deny:
            - {pkg: github.com/credbroker/credbroker/internal/store/sqlite, desc: only the server links a database driver}
            - {pkg: github.com/credbroker/credbroker/internal/store/postgres, desc: only the server links a database driver}
  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      # Tests make up keys, and run programs on paths of their own.
      - {path: _test\.go, linters: [gosec], text: "G(101|107|204|304|602|70[0-9]):"}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/credbroker/credbroker]
