// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded into stock perf, which has no option for it, to set aux_watermark
 * to $SLUICE_AUX_WATERMARK bytes.
 */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

long syscall(long number, ...)
{
	long (*next)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	const char *bytes = getenv("SLUICE_AUX_WATERMARK");
	va_list list;
	long arg[6];

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		arg[i] = va_arg(list, long);
	va_end(list);

	if (number == SYS_perf_event_open && bytes) {
		struct perf_event_attr *attr = (void *)arg[0];

		if (attr->type >= PERF_TYPE_MAX)
			attr->aux_watermark = strtoul(bytes, NULL, 10);
	}
	return next(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
}
