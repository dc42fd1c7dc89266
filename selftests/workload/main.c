// SPDX-License-Identifier: GPL-2.0
/*
 * Runs the walk in threads or processes, and prints what ran as one line of JSON.
 * It also counts whatever a held task must not notice.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "options.h"
#include "self_trace.h"
#include "walk.h"

struct walker {
	pid_t tid;
	uint32_t first;
	uint64_t elapsed_ns, longest_round_ns;
	sem_t turn;
};

/* Shared with forked walkers. */
static struct {
	atomic_uint signals, interruptions, priority_changes;
	struct walker walkers[MAX_WALKERS];
} *run;

static struct options options;
static volatile uint32_t *progress;
static cpu_set_t allowed_cpus;
static pthread_barrier_t start_line;

static void must(int succeeded, const char *what)
{
	if (!succeeded)
		err(1, "cannot %s", what);
}

static void *map_shared(size_t size, const char *path)
{
	int fd = -1;
	void *memory;

	if (path) {
		fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
		if (fd < 0 || ftruncate(fd, size))
			err(1, "cannot create %s", path);
	}
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
		      MAP_SHARED | (path ? 0 : MAP_ANONYMOUS), fd, 0);
	must(memory != MAP_FAILED, "map shared memory");
	return memory;
}

/* Counts an EINTR and asks for a retry; exits on any other error. */
static int interrupted(long result, const char *what)
{
	if (result >= 0)
		return 0;
	must(errno == EINTR, what);
	run->interruptions++;
	return 1;
}

static void count_signal(int number)
{
	(void)number;
	run->signals++;
}

/* Without SA_RESTART, so that an interrupted call shows too. */
static void watch_signals(void)
{
	static const int watched[] = {
		SIGALRM, SIGCONT, SIGIO, SIGPROF, SIGTRAP, SIGTSTP,
		SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU,
	};
	struct sigaction action = { .sa_handler = count_signal };

	for (size_t i = 0; i < sizeof(watched) / sizeof(*watched); i++)
		must(!sigaction(watched[i], &action, NULL), "catch signals");
}

/* A real system call: the decoder has no copy of the vDSO. */
static uint64_t now_ns(void)
{
	struct timespec now;

	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

/* Keeps the CPU, so the source stays enabled, yet makes almost no user trace. */
static void stay_quiet(uint64_t us)
{
	uint64_t end = now_ns() + us * 1000;
	char noise[16384];

	while (now_ns() < end)
		interrupted(syscall(SYS_getrandom, noise, sizeof(noise), 0), "read random bytes");
}

static void doze(void)
{
	struct timespec left = { options.sleep_us / 1000000, options.sleep_us % 1000000 * 1000 };

	while (interrupted(nanosleep(&left, &left), "sleep"))
		;
}

static void move_to_nth_cpu(uint32_t n)
{
	cpu_set_t only;
	int cpu = 0;

	n %= CPU_COUNT(&allowed_cpus);
	while (!CPU_ISSET(cpu, &allowed_cpus) || n--)
		cpu++;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	must(!sched_setaffinity(0, sizeof(only), &only), "change CPU");
}

static int priority(void)
{
	return sched_getscheduler(0) * 256 + getpriority(PRIO_PROCESS, 0);
}

static const uint32_t *filler_end(void)
{
	return options.barriers ? walk_after_barriers : walk_leaf;
}

static const uint32_t *pads(void)
{
	return options.far ? walk_far_pads : walk_near_pads;
}

/* A tracer can find these two by their system calls or by their addresses. */
static __attribute__((noipa)) void mark_start(void)
{
	syscall(SYS_getppid);
}

static __attribute__((noipa)) void mark_stop(void)
{
	syscall(SYS_getpgid, 0);
}

static void wait_for_line(void)
{
	char byte = 0;
	long got;

	do
		got = read(STDIN_FILENO, &byte, 1);
	while (interrupted(got, "wait for input") || (got && byte != '\n'));
}

static void wait_for_next_round(uint32_t index)
{
	if (index == 0)
		wait_for_line();
	pthread_barrier_wait(&start_line);
}

static void walk_round(struct walker *self, uint32_t round)
{
	uint32_t first = self->first + round * options.steps;
	uint64_t start = now_ns(), took;
	int marked = options.mark && round % 2;

	if (marked)
		mark_start();
	if (options.self_trace)
		self_trace_start();
	walk(first, first + options.steps, pads(), filler_end() - options.filler);
	if (options.self_trace)
		self_trace_stop();
	if (marked)
		mark_stop();
	took = now_ns() - start;
	if (took > self->longest_round_ns)
		self->longest_round_ns = took;
}

static void walk_rounds(uint32_t index)
{
	struct walker *self = &run->walkers[index];
	int first_priority = priority();
	uint64_t start = now_ns();

	self->tid = gettid();
	if (options.stagger_us)
		stay_quiet((index + 1ULL) * options.stagger_us);
	if (options.spread)
		move_to_nth_cpu(index);
	for (uint32_t round = 0; round < options.rounds; round++) {
		if (options.migrate)
			move_to_nth_cpu(index + round);
		if (options.sleep_us)
			doze();
		if (options.quiet_us)
			stay_quiet(options.quiet_us);
		while (options.ping_pong && interrupted(sem_wait(&self->turn), "wait for a turn"))
			;
		walk_round(self, round);
		progress[index] = round + 1;
		if (priority() != first_priority)
			run->priority_changes++;
		if (options.ping_pong)
			sem_post(&run->walkers[(index + 1) % options.walkers].turn);
		if (options.lockstep)
			wait_for_next_round(index);
	}
	self->elapsed_ns = now_ns() - start;
}

static void wait_at_gate(void)
{
	if (!options.gate)
		return;
	puts("ready");
	fflush(stdout);
	wait_for_line();
}

/* Each page that is read wakes one writer, which stays in the kernel. */
static void *write_for_ever(void *fd)
{
	const size_t size = 64 << 20;
	void *zeroes = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(zeroes != MAP_FAILED, "map zeroes");
	for (;;)
		interrupted(write((intptr_t)fd, zeroes, size), "write to the FIFO");
	return NULL;
}

static void start_writers(void)
{
	intptr_t fd = open(options.fifo, O_RDWR);
	pthread_t thread;

	must(fd >= 0, "open the FIFO");
	for (uint32_t i = 0; i < options.writers; i++) {
		errno = pthread_create(&thread, NULL, write_for_ever, (void *)fd);
		must(!errno, "create a thread");
	}
}

static void *run_thread(void *index)
{
	pthread_barrier_wait(&start_line);
	walk_rounds((uintptr_t)index);
	return NULL;
}

static void run_threads(void)
{
	pthread_t threads[MAX_WALKERS];

	pthread_barrier_init(&start_line, NULL, options.walkers);
	for (uintptr_t i = 1; i < options.walkers; i++) {
		errno = pthread_create(&threads[i], NULL, run_thread, (void *)i);
		must(!errno, "create a thread");
	}
	wait_at_gate();
	run_thread(0);
	for (uint32_t i = 1; i < options.walkers; i++)
		pthread_join(threads[i], NULL);
}

static void run_process_tree(uint32_t index)
{
	int children = 0, status;

	for (uint32_t i = 2 * index + 1; i <= 2 * index + 2 && i < options.walkers; i++) {
		pid_t pid = fork();

		must(pid >= 0, "fork");
		if (!pid) {
			run_process_tree(i);
			_exit(0);
		}
		children++;
	}
	walk_rounds(index);
	while (children--) {
		while (interrupted(wait(&status), "wait for a child"))
			;
		if (status)
			errx(1, "a forked walker ended with wait status %#x", status);
	}
}

static void print_manifest(void)
{
	char *program = realpath("/proc/self/exe", NULL);

	must(program != NULL, "find the program's own path");
	fputs("{\"program\":\"", stdout);
	for (const unsigned char *c = (unsigned char *)program; *c; c++)
		printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
	printf("\",\"code\":{\"step\":%" PRIuPTR ",\"leaf\":%" PRIuPTR ",\"pads\":%" PRIuPTR
	       ",\"filler\":%u,\"filler_end\":%" PRIuPTR "},\"rounds\":%u,\"steps\":%u,",
	       (uintptr_t)walk_step, (uintptr_t)walk_leaf, (uintptr_t)pads(), options.filler,
	       (uintptr_t)filler_end(),
	       options.rounds, options.steps);
	printf("\"signals\":%u,\"interruptions\":%u,\"priority_changes\":%u,\"walkers\":[",
	       run->signals, run->interruptions, run->priority_changes);
	for (const struct walker *w = run->walkers; w < run->walkers + options.walkers; w++)
		printf("%s{\"tid\":%d,\"first\":%u,\"elapsed_ns\":%" PRIu64
		       ",\"longest_round_ns\":%" PRIu64 "}",
		       w == run->walkers ? "" : ",", w->tid, w->first, w->elapsed_ns,
		       w->longest_round_ns);
	puts("]}");
	must(!fflush(stdout), "write the manifest");
}

int main(int argc, char **argv)
{
	options = parse_options(argc, argv);
	run = map_shared(sizeof(*run), NULL);
	progress = map_shared(options.walkers * sizeof(*progress), options.progress);
	must(!sched_getaffinity(0, sizeof(allowed_cpus), &allowed_cpus), "list the allowed CPUs");
	watch_signals();
	if (options.self_trace)
		self_trace_open(options.self_trace);
	if (options.writers)
		start_writers();

	/* Walkers count through disjoint ranges, so no step fits two of them. */
	for (uint32_t i = 0; i < options.walkers; i++) {
		run->walkers[i].first = options.seed * 0x85ebca6b + i * options.rounds * options.steps;
		sem_init(&run->walkers[i].turn, 1, i == 0);
	}

	if (options.fork) {
		wait_at_gate();
		run_process_tree(0);
	} else {
		run_threads();
	}
	print_manifest();
	return 0;
}
