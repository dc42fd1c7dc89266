# SPDX-License-Identifier: GPL-2.0
#
# For an arm64 machine, with the kernel's lib.mk:
#   make KDIR=KERNEL_SOURCE [CROSS_COMPILE=...] [all | run_tests | install INSTALL_PATH=DIR]
# In the lab:
#   make lab [KERNEL=6.18] | demo
#   make lab-full | lab-debug | lab-all [AFRESH=1]
#   make lab-one TEST=NAME [BOARD=soc400] [LAB_FLAGS=...] [TEST_FLAGS=...]

LAB_GOALS := lab lab-full lab-debug lab-all lab-one demo

ifneq ($(filter $(LAB_GOALS),$(MAKECMDGOALS)),)

BOARD ?= soc400
resume := ../tools/lab/enter lab/test --resume $(if $(filter-out 0,$(AFRESH)),--afresh)

.PHONY: $(LAB_GOALS)
lab:
	@sed '$(if $(KERNEL),s/^--/--kernel $(KERNEL) --/)' lab/quick.plan | ../tools/lab/enter lab/test
lab-full lab-debug: lab-%:
	@$(resume) <lab/$*.plan
lab-all: lab/host.plan lab/full.plan lab/debug.plan
	@cat $^ | $(resume)
lab-one:
	$(if $(TEST),,$(error Set TEST to a test or a group: Documentation/testing.md lists them))
	@echo '--board $(BOARD) $(LAB_FLAGS) -- $(TEST_FLAGS) $(TEST)' | \
		../tools/lab/enter env SLUICE_JOBS=1 lab/test
demo:
	@../tools/lab/enter lab/demo

else

KDIR ?= /lib/modules/$(shell uname -r)/source
LIB_MK := $(KDIR)/tools/testing/selftests/lib.mk
ifeq ($(wildcard $(LIB_MK)),)
$(error $(LIB_MK) is missing: set KDIR to a kernel source tree)
endif

OUTPUT ?= $(abspath ../build/selftests)
CARGO_TARGET_DIR ?= $(OUTPUT)/target
RUST_TARGET := aarch64-unknown-linux-gnu

TEST_GEN_PROGS := sluice_selftest
TEST_GEN_FILES := sluice_workload sluice_events sluice_jit sluice_watermark.so sluice-check \
	sluice_calls sluice_first.so sluice_second.so sluice_server sluice_phases
CFLAGS += -O2 -Wall -Wextra

include $(LIB_MK)

# The kernel's runner finds `settings` only inside its own tree.
export kselftest_override_timeout ?= $(shell sed -n 's/^timeout=//p' settings)

# Static, so that perf needs no other file to decode it.
$(OUTPUT)/sluice_workload: $(addprefix workload/,main.c options.c self_trace.c walk.S options.h \
		self_trace.h walk.h) | $(OUTPUT)
	$(call msg,CC,,$@)
	$(Q)$(LINK.c) -static -pthread $(filter-out %.h,$^) -o $@

$(OUTPUT)/sluice_events $(OUTPUT)/sluice_jit: $(OUTPUT)/sluice_%: workload/%.c | $(OUTPUT)
	$(call msg,CC,,$@)
	$(Q)$(LINK.c) $< -o $@

$(OUTPUT)/sluice_watermark.so: workload/watermark.c | $(OUTPUT)
	$(call msg,CC,,$@)
	$(Q)$(LINK.c) -shared -fPIC $< -o $@

$(OUTPUT)/sluice_server $(OUTPUT)/sluice_phases: $(OUTPUT)/sluice_%: workload/%.c | $(OUTPUT)
	$(call msg,CC,,$@)
	$(Q)$(LINK.c) -g -fno-optimize-sibling-calls -pthread $< -o $@

# These three make no tail calls but those that they spell out.
$(OUTPUT)/sluice_calls: CFLAGS := $(filter-out -D_GNU_SOURCE%,$(CFLAGS))
$(OUTPUT)/sluice_calls: workload/calls.cc | $(OUTPUT)
	$(call msg,CXX,,$@)
	$(Q)$(LINK.c) -g -fno-optimize-sibling-calls -pthread $< -lstdc++ -o $@

$(OUTPUT)/sluice_first.so: CFLAGS += -DFIRST
$(OUTPUT)/sluice_first.so $(OUTPUT)/sluice_second.so: workload/library.c | $(OUTPUT)
	$(call msg,CC,,$@)
	$(Q)$(LINK.c) -fno-optimize-sibling-calls -shared -fPIC $< -o $@

$(OUTPUT)/sluice_selftest $(OUTPUT)/sluice-check: $(OUTPUT)/%: cargo | $(OUTPUT)
	$(Q)cp -u $(CARGO_TARGET_DIR)/$(RUST_TARGET)/release/$(subst _,-,$*) $@

.PHONY: cargo
cargo:
	$(call msg,CARGO,,sluice_selftest)
	$(Q)CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(CROSS_COMPILE)gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Ctarget-feature=+crt-static \
		cargo build --quiet --release --target $(RUST_TARGET) --target-dir $(CARGO_TARGET_DIR) \
		--package sluice-check --package sluice-selftest

$(OUTPUT):
	$(Q)mkdir -p $@

endif
