# build, demo and test need only Go. The other targets install their tools into .tools/.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
TOOLS := $(CURDIR)/.tools

BUF_VERSION := 1.66.0
GOLANGCI_LINT_VERSION := 2.12.2
# The real programs that the e2e tests run against.
PEERS := python=3.12 moto=5.1.22 awscli=2.36.47 grpcurl=1.9.3 \
	kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0
# Those that come from Debian, as PACKAGE:PROGRAM,...
DEBIAN_PEERS := prometheus:promtool python3-openstackclient:openstack \
	keystone python3-keystone:keystone-manage,keystone-wsgi-public \
	ignition:ignition cloud-init:cloud-init

VAULT_VERSION := 2.0.1
POSTGRES_VERSION := 18.6
# PostgreSQL refuses to run as root, and another user may not be able to enter root's checkout.
POSTGRES := $(if $(filter 0,$(shell id -u)),/var/tmp/credbroker,$(TOOLS))/postgresql-$(POSTGRES_VERSION)

# Set these to use copies that you have, of the same versions.
BUF ?= .tools/buf-$(BUF_VERSION)/buf
GOLANGCI_LINT ?= .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

.PHONY: build demo test lint generate e2e peers fuzz bench clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "-X github.com/credbroker/credbroker/internal/version.release=$(VERSION)" -o bin/ ./cmd/...

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" bin/credbroker dev --log-level warn -- sh scripts/demo.sh

# The race detector needs a C compiler on Linux.
test:
	@if [ "$$(go env CGO_ENABLED)" = 1 ] || [ "$$(go env GOOS)" = darwin ] || [ -n "$$CI" ]; then \
		set -x; go test -race -timeout 8m ./...; \
	else \
		echo "There is no C compiler, so the tests run WITHOUT the race detector." >&2; go test ./...; \
	fi

# The linter's cache holds absolute paths, and gives wrong results when checkouts share it.
lint: export GOLANGCI_LINT_CACHE = $(TOOLS)/lint-cache
lint: $(BUF) $(GOLANGCI_LINT)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run
	$(BUF) lint
	$(BUF) format --diff --exit-code

# go.mod pins the plugins.
generate: $(BUF)
	$(BUF) generate
	go run ./internal/crd deploy/helm/credbroker/crds

e2e: build peers
	E2E_PEERS="$(TOOLS)/peers/bin" E2E_POSTGRES="$(POSTGRES)/bin" go test -tags e2e -count=1 -timeout 13m $(E2E_FLAGS) ./e2e/ ./internal/store/

# SOAK_SEED chooses the order of the faults. The round of faults under way at the end is finished.
SOAK ?= 10m
.PHONY: soak
soak: build
	@sh scripts/install-peers.sh "$(POSTGRES)" postgresql=$(POSTGRES_VERSION)
	SOAK="$(SOAK)" E2E_PEERS="$(TOOLS)/peers/bin" E2E_POSTGRES="$(POSTGRES)/bin" go test -tags e2e -count=1 -timeout 0 -v -run '^TestSoak' ./e2e/

peers:
	@sh scripts/install-peers.sh "$(TOOLS)/peers" $(PEERS)
	@sh scripts/install-peers.sh "$(POSTGRES)" postgresql=$(POSTGRES_VERSION)
	@sh scripts/install-debian.sh "$(TOOLS)/debian" "$(TOOLS)/peers/bin" $(DEBIAN_PEERS)

FUZZ ?= 2m
fuzz:
	sh scripts/fuzz.sh $(FUZZ)

# CHART=$PWD/docs/throughput.svg draws the chart again.
BENCH ?= Throughput|Fleet|Flood|Agent|Relay|Leases
bench: build
	@sh scripts/install-peers.sh "$(TOOLS)/vault" vault=$(VAULT_VERSION)
	BENCH_VAULT="$(TOOLS)/vault/bin/vault" BENCH_CHART="$(CHART)" go test -run '^$$' -bench '$(BENCH)' -benchtime 1s -timeout 20m ./bench/ ./internal/store/

.PHONY: dist compat baseline vuln

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
dist:
	@sh scripts/dist.sh "$(VERSION)" $(PLATFORMS)

# Additions pass, and are protected from the next 'make baseline' on.
compat: $(BUF)
	$(BUF) breaking --against api/proto.txtpb
	go run ./api/check api/go.txt

baseline: $(BUF)
	$(BUF) build --exclude-source-info -o api/proto.txtpb
	go run ./api/check -write api/go.txt

# It fetches the Go vulnerability database, so its answer can change with no commit.
GOVULNCHECK_VERSION := 1.10.0
vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK_VERSION) ./...

.tools/buf-$(BUF_VERSION)/buf:
	GOBIN="$(CURDIR)/$(@D)" go install github.com/bufbuild/buf/cmd/buf@v$(BUF_VERSION)

.tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint:
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

clean:
	rm -rf bin dist .tools
