LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
FUZZTIME ?= 5m
IMAGE ?= tapedeck
VERSION := $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' cluster/*.go)
RELEASES := $(foreach arch,amd64 arm64,tapedeck-$(VERSION)-linux-$(arch))
LIST_RELEASE_FILES := git ls-files README.md docs deploy/config deploy/systemd deploy/monitoring ':!*.go'

.PHONY: build demo matching test test-race test-bench test-long test-deploy test-s3 test-aeron bench-aeron chaos simulate fuzz lint bench image image-context release clean

build:
	CGO_ENABLED=0 go build -o bin/clusterctl ./cluster/cmd/clusterctl

demo: build
	bin/clusterctl demo

# The matching engine under faults. Options go in MATCHING.
matching: build
	CGO_ENABLED=0 go run ./deploy/matching trial $(MATCHING)

# The tests build programs too, the last release among them. With the same flags, all share what is compiled.
test test-race: export GOFLAGS += -trimpath -gcflags=all=-dwarf=false -vet=off
# The race detector would sleep for a second as each process ends.
test-race: export GORACE = atexit_sleep_ms=0

# The system tests take longest, so they start first. With more at once, members on two cores miss their heartbeats.
test:
	go test -timeout 30m -parallel 3 ./tests ./...

# The detector slows a cluster several times over, so each package has the machine to itself.
test-race:
	go test -race -p 1 -timeout 40m -parallel 3 ./tests ./...

# The tests of the benchmark program. It is a module of its own, which compiles the servers that it compares.
test-bench:
	cd tests/bench && go test ./...

# The system tests at full size: a freeze of a minute, and a replacement with 2 GB of history.
test-long:
	TAPEDECK_TEST_LONG=1 go test -count 1 -timeout 30m ./tests/

# Faults on the Compose cluster. The test builds an image of its own, and removes all that it made.
test-deploy: image-context
	go test -tags deploy -count 1 -timeout 20m -v ./tests/compose

# The cold store on a real S3 server, Ceph's gateway. As root, the script installs Ceph if it is missing.
test-s3:
	tests/s3/with-gateway go test -tags s3 -count 1 -timeout 5m -run Gateway ./cluster/internal/cold/bucket ./tests/s3

# Stock Aeron against the Aeron door. AERON_JAR names aeron-all-1.52.2.jar, and a JDK must be installed.
test-aeron:
	AERON_JAR=$(abspath $(AERON_JAR)) go test -tags aeron -count 1 -timeout 30m -v ./tests/aeron

bench-aeron:
	AERON_JAR=$(abspath $(AERON_JAR)) go test -tags aeron -run '^$$' -bench . -benchtime 1x -timeout 30m ./tests/aeron

# The campaign of random faults. Pass options like this: make chaos CHAOS="-duration 1h -seed 7"
chaos:
	cd tests/chaos && go test -v -timeout 0 -run TestCampaign -duration 10m $(CHAOS)

# Whole clusters on simulated time. Pass options like this: make simulate SIMULATE="-faults 5000 -seed 7"
simulate:
	cd tests/sim && go test -timeout 0 -run TestCampaign -faults 10000 $(SIMULATE)

# Go fuzzes one target at a time. It lists a package's targets and then names the package.
fuzz:
	@set -e; listed=$$(go test -list '^Fuzz' ./...); \
	echo "$$listed" | awk '/^Fuzz/ { found[n++] = $$1 } /^ok/ { while (n) print $$2, found[--n] }' | \
	while read -r package target; do \
		echo "$$package $$target"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s $$package; \
	done

lint: $(LINT)
	go vet -tags deploy,aeron,s3 ./...
	GOOS=darwin go build ./...
	$(LINT) run --build-tags deploy,aeron,s3 ./...
	cd tests/bench && go vet ./... && $(LINT) run ./...

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

# Pass options like this: make bench BENCH="-suite growth"
bench:
	cd tests/bench && go run . $(BENCH)

image: image-context
	docker build --tag $(IMAGE) dist/image

image-context:
	mkdir -p dist/image/data
	cp deploy/docker/Dockerfile dist/image
	CGO_ENABLED=0 GOOS=linux go build -ldflags '-s -w' -o dist/image/clusterctl ./cluster/cmd/clusterctl

# The same commit and toolchain give the same archives, byte for byte.
release: $(RELEASES)
	CGO_ENABLED=0 GOOS=darwin go build ./cluster/cmd/clusterctl ./cluster/client
	cd dist && sha256sum $(RELEASES:=.tar.gz) >SHA256SUMS

# What an archive holds beside the binary. tests/manual checks the manual's links against this list.
release-files:
	@$(LIST_RELEASE_FILES)

.PHONY: release-files $(RELEASES)
$(RELEASES): tapedeck-$(VERSION)-linux-%:
	rm -rf dist/$@
	CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -trimpath -ldflags '-s -w' -o dist/$@/clusterctl ./cluster/cmd/clusterctl
	$(LIST_RELEASE_FILES) | xargs cp --parents -t dist/$@
	tar -C dist --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX \
		--mtime=@$$(git log -1 --format=%ct) -czf dist/$@.tar.gz $@
	rm -r dist/$@

clean:
	rm -rf bin dist
