# Extra flags for go test, as in: make test TESTFLAGS='-race -run Fetch'
TESTFLAGS ?=
# Arguments for the demo or the benchmark.
ARGS ?=
SOAK_DURATION ?= 20m
SIM_SEEDS ?= 1000

LINT_VERSION := v2.15.0
LINT_DIR := .bin/golangci-lint-$(LINT_VERSION)

DRIVER := "$(or $(strip $(TESTCLUSTER_DRIVER)),auto)"
# Fault tests mostly wait, but they measure time, so only a few packages run at once. Results
# depend on servers that go test's cache knows nothing about. make vet does the vetting.
GO_TEST := go test -p 4 -count=1 -vet=off

.PHONY: help test demo test-race test-compose test-secured test-extras test-release sim soak bench vet lint lint-tool api dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

test: ## Run the tests, with servers from PATH, else Docker, else installed
	@scripts/with-servers.sh $(DRIVER) scripts/each-module.sh $(GO_TEST) -timeout 30m $(TESTFLAGS) ./...

demo: ## Watch traffic carry on while nodes are slowed, killed, restarted and removed
	@scripts/with-servers.sh $(DRIVER) go run ./examples/demo $(ARGS)

# The whole suite would take a quarter of an hour. The seeds and the crowds of callers go through the same code.
test-race: ## Run the tests with the most concurrency under the race detector
	@scripts/with-servers.sh process $(GO_TEST) -race $(TESTFLAGS) ./failover ./ring ./internal/batch ./internal/protocol
	@SIM_SEEDS=15 scripts/with-servers.sh process $(GO_TEST) -race $(TESTFLAGS) ./integration ./integration/fetch ./integration/sim \
		-run 'Seeds$$|RefreshesThat|Batch|Close|Racing|ThousandCallers|HotKeyThatIsRefreshed|LocalTier'

test-compose: ## Run the integration tests on the servers of docker-compose.yml
	@scripts/with-servers.sh compose $(GO_TEST) -p 1 -timeout 30m $(TESTFLAGS) ./internal/testcluster ./integration

# On two cores, the handshakes of more tests at once would outlast the clients' timeouts.
test-secured: ## Run the integration tests on memcached nodes that demand TLS and a login
	@TEST_SECURED=true scripts/with-servers.sh process $(GO_TEST) -p 1 -parallel 4 -timeout 30m $(TESTFLAGS) ./integration ./integration/fetch

test-extras: ## Also test with PHP, Ruby, Python, memccapable, nginx, promtool, twemproxy, a resharding Cluster and the benchmark (installs them)
	@scripts/with-extras.sh scripts/each-module.sh $(GO_TEST) -timeout 30m -tags extras $(TESTFLAGS) ./...

test-release: ## Run a process built from the release in a pool with today's (needs the git history)
	@scripts/with-servers.sh process $(GO_TEST) $(TESTFLAGS) ./integration/release -mixed

sim: ## Run SIM_SEEDS (1000) seeds of the simulator, from SIM_SEED (1)
	@SIM_SEEDS="$(strip $(SIM_SEEDS))" $(GO_TEST) -v -timeout 0 $(TESTFLAGS) ./integration/sim -run TestSeeds

soak: ## Run traffic under random faults for SOAK_DURATION (20m)
	@SOAK_DURATION="$(strip $(SOAK_DURATION))" scripts/with-servers.sh process $(GO_TEST) -v -timeout 0 $(TESTFLAGS) ./integration/soak -run TestSoak

bench: ## Measure against plain gomemcache
	@go build -C integration/bench -o "$(CURDIR)/.bin/bench" .
	@scripts/with-servers.sh process .bin/bench $(ARGS)

vet: ## Run go vet in every module
	@scripts/each-module.sh go vet -tags extras ./...

lint-tool: $(LINT_DIR)/golangci-lint

lint: $(LINT_DIR)/golangci-lint ## Run golangci-lint in every module
	@scripts/each-module.sh "$(CURDIR)/$<" run --config "$(CURDIR)/.golangci.yml" ./...

api: ## Check that the API is compatible with the release's
	@scripts/check-api.sh

dist: ## Build the twinring command for Linux and macOS into dist/
	@scripts/dist.sh

# Inlining and debugging information would add a minute to this build. The standard library is built as in CI, which has it already.
$(LINT_DIR)/golangci-lint:
	GOBIN="$(CURDIR)/$(LINT_DIR)" go install -gcflags='all=-l -dwarf=false' -gcflags=std=-dwarf=false -ldflags=-w github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
