# SPDX-License-Identifier: GPL-2.0
#
# Tells shims.c what this kernel's headers have. Vendors backport, so its version would not.

# Usage: $(call probe,NAME,HEADER,REGULAR EXPRESSION)
probe = $(shell grep -qzE '$(3)' $(srctree)/include/linux/$(2) && echo -DHAVE_$(1))

CFLAGS_rust/os/compat/shims.o := \
	$(call probe,SINK_ENABLE_PATH,coresight.h,coresight_ops_sink .[^;]*struct coresight_path) \
	$(call probe,SHARED_DEVICE_NAMES,coresight.h,coresight_alloc_device_name.const char) \
	$(call probe,DEVICE_CPU,coresight.h,CORESIGHT_DESC_CPU_BOUND) \
	$(call probe,PERCPU_IRQ_AFFINITY,platform_device.h,platform_get_irq_affinity)
