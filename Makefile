# SPDX-License-Identifier: GPL-2.0
#
# Kbuild reads the file named Kbuild. This one is for people: see `make help`.

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD ?= build
ARCH ?= arm64

# Build with the same kind of compiler as the kernel.
ifneq ($(shell grep -s '^CONFIG_CC_IS_CLANG=y' $(KDIR)/include/config/auto.conf),)
LLVM ?= 1
else ifneq ($(shell uname -m),aarch64)
CROSS_COMPILE ?= aarch64-linux-gnu-
endif

kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(abspath $(BUILD)) ARCH=$(ARCH) \
	$(if $(CROSS_COMPILE),CROSS_COMPILE=$(CROSS_COMPILE)) $(if $(LLVM),LLVM=$(LLVM))

MAKEFLAGS += --no-print-directory

.PHONY: module clean help demo test test-full lint

module:
	@tools/check-kernel $(KDIR)
	@mkdir -p $(BUILD)
	@$(kbuild) modules

clean:
	rm -rf build

help:
	@echo 'make [KDIR=TREE] [BUILD=DIR]  build DIR/coresight_sluice.ko (default: build/)'
	@echo 'make demo       record with the stock driver and with Sluice, in the lab'
	@echo 'make test       run the host tests, and the kselftests in the lab'
	@echo 'make test-full  the same, with the whole matrix of kselftests'
	@echo 'make lint       run rustfmt, clippy and shellcheck'
	@echo 'make clean      remove build/'

ifndef SLUICE_BUILD_ROOT

# These use the lab's toolchain, whatever the host has.
demo test test-full lint:
	@tools/lab/enter make $@

else

demo:
	@tools/lab/lab setup
	@$(MAKE) -C selftests demo

test test-full:
	@tools/lab/lab setup
	cargo test --locked --workspace
	@$(MAKE) -C selftests $(subst test,lab,$@)

lint:
	cargo fmt --all --check
	rustfmt --edition 2021 --check rust/sluice.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	tree=$$(tools/lab/lab kernel-tree) && \
		$(MAKE) module KDIR="$$tree" BUILD="$$SLUICE_BUILD/lint" CLIPPY=1 W=e
	git grep -lE '^#!.*\<(ba)?sh$$' | xargs shellcheck --external-sources

endif
