# SPDX-License-Identifier: GPL-2.0

obj-m := coresight_sluice.o
coresight_sluice-y := rust/sluice.o rust/os/helpers.o rust/os/trace_events.o rust/os/compat/shims.o

ccflags-y := -I$(src)/include
SLUICE_VERSION ?= $(shell $(src)/tools/version)
CFLAGS_rust/os/helpers.o := -DSLUICE_VERSION='"$(SLUICE_VERSION)"'

include $(src)/rust/os/compat/probes.mk

bindings := rust/os/bindings_generated.rs
targets += $(bindings)

# bindgen parses with libclang, which knows few of GCC's options. It gets those
# that change what the headers declare or how they lay it out.
bindgen_cflags = $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(ccflags-y) $(modname_flags) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -fms-% -funsigned-char -fshort-wchar -fstrict-flex-arrays=% \
		-m%-endian,$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	--target=aarch64-linux-gnu -w -fno-builtin -D__BINDGEN__ -DMODULE -Wp,-MMD,$(depfile)

quiet_cmd_sluice_bindgen = BINDGEN $@
      cmd_sluice_bindgen = $(BINDGEN) $< -o $@ \
	$(foreach word,$(shell grep -v '^$(pound)' $(src)/rust/os/bindgen_parameters),'$(word)') \
	--rust-target 1.85 --use-core --ctypes-prefix ffi --no-layout-tests --no-debug '.*' \
	-- $(bindgen_cflags)

$(obj)/$(bindings): $(src)/include/sluice_bindings.h $(src)/rust/os/bindgen_parameters FORCE
	$(call if_changed_dep,sluice_bindgen)

$(obj)/rust/sluice.o: $(obj)/$(bindings)
export SLUICE_BINDINGS := $(abspath $(obj)/$(bindings))
