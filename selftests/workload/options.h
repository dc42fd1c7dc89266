/* SPDX-License-Identifier: GPL-2.0 */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <stdint.h>

#define MAX_WALKERS 1024

struct options {
	uint32_t seed, walkers, rounds, steps, filler, barriers, quiet_us, sleep_us, stagger_us;
	uint32_t far, fork, spread, migrate, ping_pong, gate, lockstep, mark, writers;
	const char *progress, *self_trace, *fifo;
};

/* Exits with status 2, naming the cause, if the command line is wrong. */
struct options parse_options(int argc, char **argv);

#endif
