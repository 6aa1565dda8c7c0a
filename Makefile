PREFIX ?= /usr/local
# Property tests replay from this; try others with make quick-test SEED=7.
SEED ?= 1
NIGHTGRID_SAMPLES ?= $(abspath ../shared/data)
LINT := .tools/golangci-lint-v2.15.0
VERSION ?= $(shell git log -1 --format=0.1~%cd.%h --date=format:%Y%m%d%H%M 2>/dev/null || echo 0.1~0)
STATIC := CGO_ENABLED=0 go build -trimpath -ldflags='-s -w -X main.version=$(VERSION)'
SLURM_NAMES := sbatch srun salloc squeue scancel sinfo sacct scontrol sacctmgr qsub qstat qdel
OWN_ARCH := $(shell go env GOARCH)
ARCH := $(OWN_ARCH)
OTHER_ARCH := $(filter-out $(ARCH),amd64 arm64)
BIN := $(if $(filter $(OWN_ARCH),$(ARCH)),bin,.tools/$(ARCH))
TO = $(DESTDIR)$(PREFIX)
# A virtual classroom is namespaces, and those need root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=NIGHTGRID_CACHE)
SAY_SUDO := $(if $(SUDO),@echo "Using sudo to build a virtual classroom in private namespaces." >&2)
TEST = go test -exec '$(SUDO) env CI=$(CI) NIGHTGRID_CUTS=$(NIGHTGRID_CUTS) NIGHTGRID_STORM=$(NIGHTGRID_STORM) NIGHTGRID_AGAIN=$(1) NIGHTGRID_PEERS=$(PEERS) NIGHTGRID_SAMPLES=$(NIGHTGRID_SAMPLES) RAPID_SEED=$(SEED) RAPID_NOFAILFILE=true NIGHTGRID_TEST_PROGRAMS=$(CURDIR)/.tools/programs'
# The tests in which the emulated firmware hung. The second time, that fails them.
AGAIN := $(CURDIR)/.tools/again

DEMO_NEEDS := qemu-system-x86 ovmf ipxe-qemu mmdebstrap debian-archive-keyring
QUICK_NEEDS := mmdebstrap debian-archive-keyring gcc libc6-dev python3 util-linux e2fsprogs bzip2 git rsync sqlite3 python3-pip r-base-core slapd nslcd libnss-ldapd curl iproute2
TEST_NEEDS := $(DEMO_NEEDS) ncbi-blast+ cpio qemu-system-arm qemu-efi-aarch64 dnsmasq-base isc-dhcp-relay nftables ethtool iproute2 mtools e2fsprogs \
	docker-registry nfs-ganesha nfs-ganesha-vfs python3-numpy xz-utils swtpm pamtester
BENCH_NEEDS := $(DEMO_NEEDS) busybox-static slurmctld slurmd slurm-client munge dnsmasq-base kea-dhcp4-server ethtool nbd-server e2fsprogs \
	nfs-ganesha nfs-ganesha-vfs python3-numpy python3-scipy zstd openmpi-bin hpcc chromium curl mtools git
COMPAT_NEEDS := $(DEMO_NEEDS) slurmctld slurmd slurm-client munge snakemake python3 nfs-ganesha nfs-ganesha-vfs
MPI_NEEDS := gcc mpich libmpich-dev openmpi-bin libopenmpi-dev hpcc

.PHONY: build demo test lint quick-test vm-test long-test compat-test mpi-test manual-test desktop-test dashboard-test soak fuzz bench install dist dist-test

build:
	GOARCH=$(ARCH) $(STATIC) -o $(BIN)/ ./cmd/...
	GOARCH=$(OTHER_ARCH) $(STATIC) -o $(BIN)/nightgrid-agent-$(OTHER_ARCH) ./cmd/nightgrid-agent
	GOOS=windows GOARCH=amd64 $(STATIC) -o $(BIN)/ ./cmd/nightgrid-desktop
	mkdir -p $(BIN)/slurm
	for name in $(SLURM_NAMES); do ln -sf ../nightgrid $(BIN)/slurm/$$name; done

demo: build
	@scripts/need $(DEMO_NEEDS)
	$(SAY_SUDO)
	$(SUDO) bin/nightgrid demo

test: lint quick-test vm-test

# As the programs are built, so that the two share what has been compiled.
lint: export CGO_ENABLED := 0
lint: export GOFLAGS := $(shell go env GOFLAGS) -trimpath
lint: $(LINT)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet ./...
	$(LINT) run
	go vet -tags manual ./cmd/nightgrid
	$(LINT) run --build-tags manual ./cmd/nightgrid
	GOOS=windows go vet ./cmd/nightgrid-desktop ./internal/desktop
	GOOS=windows $(LINT) run ./cmd/nightgrid-desktop ./internal/desktop

$(LINT):
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	mv .tools/golangci-lint $@

quick-test:
	@scripts/need $(QUICK_NEEDS)
	go build -race -ldflags='-s -w' -o .tools/programs/race/ ./cmd/nightgrid
	go test ./internal/layout
	$(SAY_SUDO)
	$(call TEST) -race -parallel 12 $$(go list ./... | grep -v -e /qemu-tests -e /internal/layout)

vm-test: build
	@scripts/need $(TEST_NEEDS)
	$(STATIC) -o .tools/programs/static/ ./qemu-tests/faulty
	cp bin/nightgrid* .tools/programs/static/
	$(SAY_SUDO)
	@: > $(AGAIN)
	$(call TEST,$(AGAIN)) -count 1 -timeout 70m -parallel 3 ./qemu-tests $(ARGS)
	@test ! -s $(AGAIN) || $(call TEST) -count 1 -v -run "^($$(sort -u $(AGAIN) | paste -sd '|'))$$" ./qemu-tests

# Outside the checkout, since the tests' users must reach them.
PEERS ?= /var/tmp/nightgrid-peers
compat-test: build
	@scripts/need $(COMPAT_NEEDS)
	test -d $(PEERS)/clients || micromamba create -qy -p $(PEERS)/clients -c conda-forge python=3.12 submitit dask-jobqueue parsl
	$(SAY_SUDO)
	test -d $(PEERS)/htcondor || $(SUDO) scripts/unpack-htcondor $(PEERS)/htcondor
	install -D -t .tools/programs/static bin/nightgrid*
	$(call TEST) -count 1 -timeout 15m -parallel 3 ./qemu-tests/compat $(ARGS)

long-test:
	$(MAKE) vm-test ARGS='$(ARGS) -long'

mpi-test:
	@scripts/need $(MPI_NEEDS)
	$(MAKE) vm-test ARGS='-v -run MPI -mpi'

manual-test:
	@scripts/need $(QUICK_NEEDS) mtools openmpi-bin libopenmpi-dev openssh-server
	$(STATIC) -o .tools/programs/static/ ./cmd/nightgrid ./cmd/nightgrid-agent
	$(SAY_SUDO)
	$(call TEST) -count 1 -timeout 30m -run Manual ./cmd/nightgrid $(ARGS) -slow

# With ARGS=-arm, also for arm64. PICTURES is as below.
desktop-test: build
	@scripts/need $(DEMO_NEEDS) pamtester mtools dosfstools python3 $(if $(findstring -arm,$(ARGS)),qemu-system-arm qemu-efi-aarch64 qemu-user-static arch-test)
	install -D -t .tools/programs/static bin/nightgrid*
	$(SAY_SUDO)
	$(call TEST) -count 1 -timeout 70m -parallel 2 -v ./qemu-tests/diskless $(ARGS) -args -pictures '$(abspath $(PICTURES))'

# With PICTURES=directory, it keeps a picture of each page.
dashboard-test: build
	@scripts/need $(DEMO_NEEDS) chromium fonts-dejavu-core prometheus curl
	install -D -t .tools/programs/static bin/nightgrid*
	$(SAY_SUDO)
	$(call TEST) -count 1 -timeout 15m -v ./qemu-tests/dashboard $(ARGS) -args -pictures '$(abspath $(PICTURES))'

soak:
	scripts/plant-bugs .tools/programs/static/planted
	trap 'rm .tools/programs/static/planted' EXIT; NIGHTGRID_CUTS=20 NIGHTGRID_STORM=100000 $(MAKE) vm-test ARGS='-v -timeout 2h -parallel 1 -run "PowerCuts|Storm"'

FUZZTIME ?= 50000x
fuzz:
	@grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit; \
	done

bench: build
	@scripts/need $(BENCH_NEEDS)
	$(STATIC) -o .tools/ ./qemu-tests/bench
	$(SAY_SUDO)
	$(SUDO) env PATH="$$PATH" NIGHTGRID_SAMPLES=$(NIGHTGRID_SAMPLES) .tools/bench $(CURDIR)/bin/nightgrid $(ARGS)

install: build
	install -D -m 755 -t $(TO)/bin $(BIN)/nightgrid
	install -D -m 755 -t $(TO)/lib/nightgrid $(BIN)/nightgrid-agent* $(BIN)/nightgrid-desktop*
	install -d $(TO)/lib/nightgrid/slurm $(TO)/lib/systemd/system $(TO)/share/doc/nightgrid
	for name in $(SLURM_NAMES); do ln -sf ../../../bin/nightgrid $(TO)/lib/nightgrid/slurm/$$name; done
	umask 022; sed 's|@PREFIX@|$(PREFIX)|' packaging/nightgrid.service > $(TO)/lib/systemd/system/nightgrid.service
	umask 022; CGO_ENABLED=0 go run -trimpath -tags manual ./cmd/nightgrid $(TO)/share
	umask 022; cp -r --no-preserve=mode README.md CHANGELOG.md LICENSE docs monitoring $(TO)/share/doc/nightgrid; packaging/notices > $(TO)/share/doc/nightgrid/NOTICES

dist:
	rm -rf dist; mkdir dist
	for arch in amd64 arm64; do packaging/pack $(VERSION) $$arch || exit; done
	cp bin/nightgrid-desktop.exe dist/

dist-test: dist
	$(MAKE) vm-test ARGS='-v -run Installed -packages $(CURDIR)/dist -go "$$$$(go env GOROOT GOMODCACHE GOCACHE)"'
