/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM sluice

#if !defined(SLUICE_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define SLUICE_TRACE_H

#include <linux/perf_event.h>
#include <linux/tracepoint.h>

TRACE_EVENT(sluice_switch,
	TP_PROTO(const char *sink, unsigned int sources, u64 paused_ns),
	TP_ARGS(sink, sources, paused_ns),
	TP_STRUCT__entry(
		__string(sink, sink)
		__field(unsigned int, sources)
		__field(u64, paused_ns)
	),
	TP_fast_assign(
		__assign_str(sink);
		__entry->sources = sources;
		__entry->paused_ns = paused_ns;
	),
	TP_printk("%s sources=%u paused_ns=%llu",
		  __get_str(sink), __entry->sources, __entry->paused_ns)
);

TRACE_EVENT(sluice_commit,
	TP_PROTO(const char *sink, size_t len, u64 flags, size_t room),
	TP_ARGS(sink, len, flags, room),
	TP_STRUCT__entry(
		__string(sink, sink)
		__field(size_t, len)
		__field(u64, flags)
		__field(size_t, room)
	),
	TP_fast_assign(
		__assign_str(sink);
		__entry->len = len;
		__entry->flags = flags;
		__entry->room = room;
	),
	TP_printk("%s len=%zu room=%zu flags=%s",
		  __get_str(sink), __entry->len, __entry->room,
		  __print_flags(__entry->flags, "|",
				{ PERF_AUX_FLAG_TRUNCATED, "TRUNCATED" },
				{ PERF_AUX_FLAG_PARTIAL, "PARTIAL" },
				{ PERF_AUX_FLAG_COLLISION, "COLLISION" }))
);

TRACE_EVENT(sluice_throttle,
	TP_PROTO(const char *sink, u64 held_ns),
	TP_ARGS(sink, held_ns),
	TP_STRUCT__entry(
		__string(sink, sink)
		__field(u64, held_ns)
	),
	TP_fast_assign(
		__assign_str(sink);
		__entry->held_ns = held_ns;
	),
	TP_printk("%s held_ns=%llu", __get_str(sink), __entry->held_ns)
);

TRACE_EVENT(sluice_loss,
	TP_PROTO(const char *sink, const char *cause, size_t bytes),
	TP_ARGS(sink, cause, bytes),
	TP_STRUCT__entry(
		__string(sink, sink)
		__string(cause, cause)
		__field(size_t, bytes)
	),
	TP_fast_assign(
		__assign_str(sink);
		__assign_str(cause);
		__entry->bytes = bytes;
	),
	TP_printk("%s cause=%s bytes=%zu",
		  __get_str(sink), __get_str(cause), __entry->bytes)
);

#endif /* SLUICE_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE sluice_trace
#include <trace/define_trace.h>
