/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELF_TRACE_H
#define SELF_TRACE_H

/* Each of these exits, naming the cause, if it fails. */
void self_trace_open(const char *path);
void self_trace_start(void);
/* Appends what is in the ring now to the file: a 64-bit length, then the bytes. */
void self_trace_stop(void);

#endif
