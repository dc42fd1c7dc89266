// SPDX-License-Identifier: GPL-2.0
/* Traces the calling thread as a fuzzer does: no perf, and one short run at a time. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "self_trace.h"

#define RING_SIZE (256 * 1024)

static int event;
static struct perf_event_mmap_page *control;
static unsigned char *ring;
static FILE *output;

static void *map(size_t size, off_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, event, offset);

	if (memory == MAP_FAILED)
		err(1, "cannot map a ring");
	return memory;
}

void self_trace_open(const char *path)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.disabled = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
	FILE *type = fopen("/sys/bus/event_source/devices/cs_etm/type", "r");
	size_t data_size = 2 * sysconf(_SC_PAGESIZE);

	if (!type || fscanf(type, "%u", &attr.type) != 1)
		errx(1, "there is no cs_etm PMU");
	fclose(type);
	event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (event < 0)
		err(1, "cannot open cs_etm");
	control = map(data_size, 0);
	control->aux_offset = data_size;
	control->aux_size = RING_SIZE;
	ring = map(RING_SIZE, data_size);
	output = fopen(path, "w");
	if (!output)
		err(1, "cannot create %s", path);
}

void self_trace_start(void)
{
	if (ioctl(event, PERF_EVENT_IOC_ENABLE, 0))
		err(1, "cannot enable cs_etm");
}

void self_trace_stop(void)
{
	uint64_t head, size;

	if (ioctl(event, PERF_EVENT_IOC_DISABLE, 0))
		err(1, "cannot disable cs_etm");
	head = __atomic_load_n(&control->aux_head, __ATOMIC_ACQUIRE);
	size = head - control->aux_tail;
	fwrite(&size, sizeof(size), 1, output);
	for (uint64_t at = control->aux_tail; at < head; at++)
		putc(ring[at % RING_SIZE], output);
	if (fflush(output))
		err(1, "cannot save the trace");
	__atomic_store_n(&control->aux_tail, head, __ATOMIC_RELEASE);
	__atomic_store_n(&control->data_tail, control->data_head, __ATOMIC_RELEASE);
}
