# SPDX-License-Identifier: GPL-2.0
#
# Kbuild reads the file named Kbuild. This one is for people: see `make help`.

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD ?= build
ARCH ?= arm64

PREFIX ?= /usr/local
MODULES_DIR ?= /lib/modules
MODPROBE_DIR ?= /etc/modprobe.d
CARGO_TARGET_DIR ?= $(BUILD)/target

# Build with the same kind of compiler as the kernel.
ifneq ($(shell grep -s '^CONFIG_CC_IS_CLANG=y' $(KDIR)/include/config/auto.conf),)
LLVM ?= 1
else ifneq ($(shell uname -m),aarch64)
CROSS_COMPILE ?= aarch64-linux-gnu-
endif

toolchain = ARCH=$(ARCH) \
	$(if $(CROSS_COMPILE),CROSS_COMPILE=$(CROSS_COMPILE)) $(if $(LLVM),LLVM=$(LLVM))

target := aarch64-unknown-linux-gnu
linker := $(or $(CROSS_COMPILE),$(if $(filter aarch64,$(shell uname -m)),,aarch64-linux-gnu-))gcc

MAKEFLAGS += --no-print-directory

.PHONY: all module command install uninstall deb clean help demo test test-full test-dkms lint bench

all: module command

module:
	@tree=$$($(toolchain) tools/package/kernel-tree $(KDIR) $(BUILD)) && \
		tools/check-kernel "$$tree" && mkdir -p $(BUILD) && \
		$(MAKE) -C "$$tree" M=$(CURDIR) MO=$(abspath $(BUILD)) $(toolchain) modules

command:
	@CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(linker) cargo build --locked --release \
		--package sluice --target $(target) --target-dir $(CARGO_TARGET_DIR)
	@install -D $(CARGO_TARGET_DIR)/$(target)/release/sluice $(BUILD)/sluice

install uninstall:
	@BUILD='$(BUILD)' DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' MODULES_DIR='$(MODULES_DIR)' \
		MODPROBE_DIR='$(MODPROBE_DIR)' tools/package/install $@

deb: all
	@tools/package/deb $(BUILD)
	@tools/package/deb-dkms $(BUILD)

clean:
	rm -rf build

help:
	@echo 'make [KDIR=TREE] [BUILD=DIR]  build coresight_sluice.ko and sluice in DIR (default: build/)'
	@echo 'make module     build only the first; make command, only the second'
	@echo 'make install [DESTDIR=ROOT] [PREFIX=DIR]  install what was built; make uninstall removes it'
	@echo 'make deb        build both, and pack them for Debian, with a DKMS package for later kernels'
	@echo 'make demo       record with the stock driver and with Sluice, in the lab'
	@echo 'make test       run the host tests, and the kselftests in the lab'
	@echo 'make test-full  the same at full length, and on the debug kernel too; takes hours'
	@echo '                It resumes: what has passed is not run again, unless AFRESH=1'
	@echo 'make test-dkms  take the Debian packages through a kernel upgrade; needs root'
	@echo 'make bench [BENCH_FLAGS=--help]  measure Sluice beside the stock drivers, in the lab'
	@echo 'make lint       run rustfmt, clippy and shellcheck'
	@echo 'make clean      remove build/'

ifndef SLUICE_BUILD_ROOT

# These use the lab's toolchain, whatever the host has.
demo test test-full test-dkms lint bench:
	@tools/lab/enter make $@

else

demo:
	@tools/lab/lab setup
	@$(MAKE) -C selftests demo

.PHONY: test-host test-kernels

OLDEST_SERIES := 6.18

test-host:
	@tools/lab/lab setup
	cargo test --locked --workspace
	@tools/package/test
	@$(MAKE) test-kernels SERIES=$(OLDEST_SERIES)

# Builds the module for each of SERIES, with no warning allowed.
test-kernels: SERIES = $$(tools/lab/lab kernel-series --from $(OLDEST_SERIES))
test-kernels:
	all="$(SERIES)" && for series in $$all; do \
		tree=$$(tools/lab/lab kernel-tree --kernel "$$series") && \
		$(MAKE) module KDIR="$$tree" BUILD="$$SLUICE_BUILD/series-$$series" W=e || exit; \
	done

test-dkms:
	@tools/lab/lab setup
	@tools/package/test-dkms

test: test-host
	@$(MAKE) -C selftests lab

test-full:
	@tools/lab/lab setup
	@$(MAKE) -C selftests lab-all

bench:
	@tools/lab/lab setup
	@cargo run --quiet --locked --release --package sluice-bench -- $(BENCH_FLAGS)

lint:
	cargo fmt --all --check
	rustfmt --edition 2021 --check rust/sluice.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package sluice --target $(target) -- -D warnings
	tree=$$(tools/lab/lab kernel-tree) && \
		$(MAKE) module KDIR="$$tree" BUILD="$$SLUICE_BUILD/lint" CLIPPY=1 W=e \
			CLIPPY_CONF_DIR=$(CURDIR)/rust
	git grep -lE '^#!.*\<(ba)?sh$$' | xargs shellcheck --external-sources

endif
