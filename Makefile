LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
# The race detector needs a C compiler. Go turns cgo off where there is none.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: build demo test test-long lint bench clean

build:
	CGO_ENABLED=0 go build -o bin/clusterctl ./cluster/cmd/clusterctl

demo: build
	bin/clusterctl demo

test:
	go test $(RACE) -timeout 20m ./...
	cd tests/bench && go test ./...

# The system tests at full size: a freeze of a minute, and a replacement with 2 GB of history.
test-long:
	TAPEDECK_TEST_LONG=1 go test -count 1 -timeout 30m ./tests/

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
