// SPDX-License-Identifier: GPL-2.0
/*
 * Defines the tracepoints and gives Rust a function for each. The `kernel`
 * crate can only call those that are built into the kernel.
 */

#include "sluice_bindings.h"

#define CREATE_TRACE_POINTS
#include "sluice_trace.h"

void sluice_trace_switch(const char *sink, unsigned int sources, u64 paused_ns)
{
	trace_sluice_switch(sink, sources, paused_ns);
}

void sluice_trace_commit(const char *sink, size_t len, u64 flags, size_t room)
{
	trace_sluice_commit(sink, len, flags, room);
}

void sluice_trace_throttle(const char *sink, u64 held_ns)
{
	trace_sluice_throttle(sink, held_ns);
}

void sluice_trace_loss(const char *sink, const char *cause, size_t bytes)
{
	trace_sluice_loss(sink, cause, bytes);
}
