LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
# The race detector needs a C compiler. Go turns cgo off where there is none.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
FUZZTIME ?= 5m

.PHONY: build demo matching test test-long chaos fuzz lint bench clean

build:
	CGO_ENABLED=0 go build -o bin/clusterctl ./cluster/cmd/clusterctl

demo: build
	bin/clusterctl demo

# The matching engine under faults. Options go in MATCHING.
matching: build
	go run ./deploy/matching trial $(MATCHING)

test:
	go test $(RACE) -timeout 20m ./...
	cd tests/bench && go test ./...

# The system tests at full size: a freeze of a minute, and a replacement with 2 GB of history.
test-long:
	TAPEDECK_TEST_LONG=1 go test -count 1 -timeout 30m ./tests/

# The campaign of random faults. Options go in CHAOS.
chaos:
	go run ./tests/chaos $(CHAOS)

# Go fuzzes one target at a time. It lists a package's targets and then names the package.
fuzz:
	@set -e; listed=$$(go test -list '^Fuzz' ./...); \
	echo "$$listed" | awk '/^Fuzz/ { found[n++] = $$1 } /^ok/ { while (n) print $$2, found[--n] }' | \
	while read -r package target; do \
		echo "$$package $$target"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
	done

lint: $(LINT)
	go vet ./...
	GOOS=darwin go build ./...
	$(LINT) run ./...
	cd tests/bench && go vet ./... && $(LINT) run ./...

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

# Pass options like this: make bench BENCH="-suite growth"
bench:
	cd tests/bench && go run . $(BENCH)

clean:
	rm -rf bin dist
