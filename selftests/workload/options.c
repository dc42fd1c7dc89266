// SPDX-License-Identifier: GPL-2.0
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "options.h"
#include "walk.h"

static struct options options = { .seed = 1, .walkers = 1, .rounds = 1, .steps = 1000 };

/* A setting whose @max is 0 is a switch and takes no value. */
static const struct setting {
	const char *name;
	uint32_t *value;
	uint32_t min, max;
	const char *help;
} settings[] = {
	{ "seed", &options.seed, 0, UINT32_MAX, "chooses the path (1)" },
	{ "walkers", &options.walkers, 1, MAX_WALKERS, "threads, each with its own path (1)" },
	{ "rounds", &options.rounds, 1, UINT32_MAX, "rounds for each walker (1)" },
	{ "steps", &options.steps, 1, UINT32_MAX, "steps in each round (1000)" },
	{ "filler", &options.filler, 0, WALK_MAX_FILLER, "NOPs in each step, to thin the trace (0)" },
	{ "quiet-us", &options.quiet_us, 0, UINT32_MAX, "stay busy in the kernel before each round" },
	{ "sleep-us", &options.sleep_us, 0, UINT32_MAX, "sleep before each round" },
	{ "stagger-us", &options.stagger_us, 0, UINT32_MAX, "stay busy at first, so that walkers start this far apart" },
	{ "writers", &options.writers, 0, MAX_WALKERS, "more threads, each in one endless write to --fifo" },
	{ "barriers", &options.barriers, 0, 0, "fill with DSBs, which take longer than NOPs" },
	{ "far", &options.far, 0, 0, "call distant addresses, for the densest trace" },
	{ "fork", &options.fork, 0, 0, "make the walkers a binary tree of processes" },
	{ "spread", &options.spread, 0, 0, "pin the walkers to the allowed CPUs in turn" },
	{ "migrate", &options.migrate, 0, 0, "move to the next allowed CPU for each round" },
	{ "ping-pong", &options.ping_pong, 0, 0, "let the walkers take turns, a round each" },
	{ "gate", &options.gate, 0, 0, "print \"ready\", then wait for input before walking" },
	{ "lockstep", &options.lockstep, 0, 0, "wait for a line of input after each round" },
	{ "mark", &options.mark, 0, 0, "call getppid before each odd round, and getpgid after it" },
};

enum { SETTINGS = sizeof(settings) / sizeof(*settings), PROGRESS = SETTINGS, SELF_TRACE, FIFO, HELP, OPTIONS };

static void print_help(void)
{
	puts("Usage: sluice_workload [OPTION]...\n"
	     "Runs a known path, then prints the manifest that sluice-check needs.\n");
	for (const struct setting *s = settings; s < settings + SETTINGS; s++)
		printf("  --%-10s %-4s  %s\n", s->name, s->max ? "N" : "", s->help);
	puts("  --progress   FILE  keep each walker's finished rounds there, 32 bits each");
	puts("  --self-trace FILE  trace each round of the one walker, and save it there");
	puts("  --fifo       FILE  the FIFO for --writers");
}

static uint32_t parse_value(const struct setting *setting, const char *text)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	if (!isdigit(*text) || *end || value < setting->min || value > setting->max)
		errx(2, "--%s takes a number from %u to %u, not \"%s\"", setting->name,
		     setting->min, setting->max, text);
	return value;
}

struct options parse_options(int argc, char **argv)
{
	struct option table[OPTIONS + 1] = {
		[PROGRESS] = { "progress", required_argument, NULL, PROGRESS },
		[SELF_TRACE] = { "self-trace", required_argument, NULL, SELF_TRACE },
		[FIFO] = { "fifo", required_argument, NULL, FIFO },
		[HELP] = { "help", no_argument, NULL, HELP },
	};
	int i;

	for (i = 0; i < SETTINGS; i++)
		table[i] = (struct option){ settings[i].name, settings[i].max != 0, NULL, i };

	while ((i = getopt_long(argc, argv, "", table, NULL)) != -1) {
		if (i < SETTINGS) {
			*settings[i].value = optarg ? parse_value(&settings[i], optarg) : 1;
		} else if (i == PROGRESS) {
			options.progress = optarg;
		} else if (i == SELF_TRACE) {
			options.self_trace = optarg;
		} else if (i == FIFO) {
			options.fifo = optarg;
		} else if (i == HELP) {
			print_help();
			exit(0);
		} else {
			errx(2, "try --help");
		}
	}
	if (optind < argc)
		errx(2, "unexpected argument \"%s\"", argv[optind]);
	if ((uint64_t)options.rounds * options.steps > UINT32_MAX / options.walkers)
		errx(2, "walkers times rounds times steps must be below 2^32");
	if (options.lockstep && (options.fork || options.ping_pong))
		errx(2, "--lockstep goes with neither --fork nor --ping-pong");
	if (options.self_trace && options.walkers > 1)
		errx(2, "--self-trace takes one walker");
	if (options.writers && !options.fifo)
		errx(2, "--writers needs --fifo");
	return options;
}
