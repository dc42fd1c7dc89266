// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: sluice_calls SCALE SCENE...
 *
 * Reaches leaf() in each way that can confuse a decoder's call stack. For each call it prints the
 * stack and the number of instructions that leaf() runs. Its own functions start with "do_", and
 * "*" stands for one or more frames of others.
 */

#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <err.h>
#include <initializer_list>
#include <pthread.h>
#include <sched.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAIN "*;main;"
/* Keeps a function whole, and under its own name. */
#define OWN extern "C" __attribute__((noipa))

extern "C" void leaf(long turns);
extern "C" void do_tail_call(long turns);
extern "C" void do_spin(volatile sig_atomic_t *until);

asm(R"(
	.text
	.type	leaf, %function
leaf:	subs	x0, x0, #1
	b.ne	leaf
	ret
	.size	leaf, . - leaf

	.type	do_tail_call, %function
do_tail_call:
	adr	x1, do_second_tail_call
	br	x1
	.size	do_tail_call, . - do_tail_call

	.type	do_second_tail_call, %function
do_second_tail_call:
	b	leaf
	.size	do_second_tail_call, . - do_second_tail_call

	.type	do_spin, %function
do_spin:
	mov	w1, #1
	str	w1, [x0]
1:	ldr	w1, [x0]
	cbnz	w1, 1b
	ret
	.size	do_spin, . - do_spin
)");

static long scale;
static char **arguments;

static void declare(const char *stack, long instructions)
{
	char line[256];
	int length = snprintf(line, sizeof(line), "%s %ld\n", stack, instructions);

	if (write(STDOUT_FILENO, line, length) != length)
		err(1, "write");
}

#define WORK_THROUGH(function, stack)                  \
	do {                                           \
		long turns = scale + __LINE__;         \
		function(turns);                       \
		declare(stack ";leaf", 2 * turns + 1); \
	} while (0)
#define WORK(stack) WORK_THROUGH(leaf, stack)

OWN void do_tail()
{
	WORK_THROUGH(do_tail_call, MAIN "do_tail");
}

OWN int do_compare(const void *, const void *)
{
	WORK(MAIN "do_callback;*;do_compare");
	return 0;
}

OWN void do_callback()
{
	int pair[2] = {};

	qsort(pair, 2, sizeof(pair[0]), do_compare);
	WORK(MAIN "do_callback");
}

static sigjmp_buf way_out;
static volatile sig_atomic_t is_spinning;

OWN void do_inner_handler(int)
{
	WORK(MAIN "do_signals;*;do_handler;*;do_inner_handler");
}

OWN void do_handler(int)
{
	raise(SIGUSR2);
	WORK(MAIN "do_signals;*;do_handler");
}

OWN void do_alarm(int)
{
	if (is_spinning)
		WORK(MAIN "do_signals;do_spin;do_alarm");
	is_spinning = 0;
}

OWN void do_fault(int)
{
	WORK(MAIN "do_signals;do_spin;do_fault");
	siglongjmp(way_out, 1);
}

OWN void do_signals()
{
	struct itimerval often = { { 0, 2000 }, { 0, 2000 } }, never = {};

	signal(SIGUSR1, do_handler);
	signal(SIGUSR2, do_inner_handler);
	signal(SIGALRM, do_alarm);
	signal(SIGSEGV, do_fault);
	raise(SIGUSR1);
	WORK(MAIN "do_signals");

	setitimer(ITIMER_REAL, &often, nullptr);
	do_spin(&is_spinning);
	setitimer(ITIMER_REAL, &never, nullptr);
	WORK(MAIN "do_signals");

	if (!sigsetjmp(way_out, 1))
		do_spin(nullptr);
	WORK(MAIN "do_signals");
}

/* The frame that is jumped to is neither the first of its function nor the last. */
OWN void do_jump(int depth)
{
	static jmp_buf target;

	if (depth == 1 && setjmp(target)) {
		WORK(MAIN "do_longjmp;do_jump;do_jump");
		return;
	}
	if (depth == 3)
		longjmp(target, 1);
	if (depth < 3)
		do_jump(depth + 1);
}

OWN void do_longjmp()
{
	do_jump(0);
	WORK(MAIN "do_longjmp");
}

OWN void do_clean_up(const int *depth)
{
	if (*depth == 3)
		WORK(MAIN "do_exception;do_throw;do_throw;do_throw;do_throw;do_clean_up");
	else
		WORK(MAIN "do_exception;do_throw;do_throw;do_throw;do_clean_up");
}

/* Each frame that an exception lands in has one of the same function above it. */
OWN void do_throw(int depth)
{
	if (depth == 4)
		throw depth;
	if (depth == 1) {
		try {
			do_throw(depth + 1);
		} catch (int) {
			WORK(MAIN "do_exception;do_throw;do_throw");
		}
	} else if (depth == 2 || depth == 3) {
		int guard __attribute__((cleanup(do_clean_up))) = depth;

		do_throw(guard + 1);
	} else if (depth == 0) {
		do_throw(depth + 1);
	}
}

OWN void do_exception()
{
	do_throw(0);
	WORK(MAIN "do_exception");
}

OWN void do_move(long cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu % sysconf(_SC_NPROCESSORS_ONLN), &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "sched_setaffinity");
	WORK("*;do_thread;do_move");
}

OWN void *do_thread(void *first)
{
	for (long cpu = 0; cpu < 6; cpu++) {
		do_move((long)first + cpu);
		WORK("*;do_thread");
	}
	return nullptr;
}

OWN void do_threads()
{
	pthread_t threads[6];

	for (long i = 0; i < 6; i++)
		if (pthread_create(&threads[i], nullptr, do_thread, (void *)i))
			errx(1, "cannot create a thread");
	for (pthread_t thread : threads)
		pthread_join(thread, nullptr);
	WORK(MAIN "do_threads");
}

OWN void do_other_fork()
{
	if (!fork()) {
		WORK(MAIN "do_fork;do_other_fork");
		_exit(0);
	}
}

/* The children never return, so only their parent's stack can tell of their callers. */
OWN void do_fork()
{
	/* These flags do not go together, so this one has no child. */
	static char stack[64];

	if (clone([](void *) { return 0; }, stack + sizeof(stack), CLONE_THREAD, nullptr) != -1)
		errx(1, "clone has succeeded");
	usleep(5000);
	do_other_fork();
	if (!fork()) {
		WORK(MAIN "do_fork");
		_exit(0);
	}
	do_other_fork();
	while (wait(nullptr) > 0)
		;
}

OWN void do_first_callback()
{
	WORK(MAIN "do_libraries;do_first_library;do_first_callback");
}

OWN void do_second_callback()
{
	WORK(MAIN "do_libraries;do_second_library;do_second_callback");
}

OWN void do_libraries()
{
	static const struct {
		const char *file, *symbol;
		void (*callback)();
	} libraries[] = {
		{ "./sluice_first.so", "do_first_library", do_first_callback },
		{ "./sluice_second.so", "do_second_library", do_second_callback },
	};
	void *base = nullptr;

	for (int index : { 0, 1, 1, 0, 1 }) {
		void *library = dlopen(libraries[index].file, RTLD_NOW);
		void *function = library ? dlsym(library, libraries[index].symbol) : nullptr;
		Dl_info info;

		if (!function || !dladdr(function, &info))
			errx(1, "%s", dlerror());
		if (base && info.dli_fbase != base)
			errx(1, "the libraries have different addresses");
		base = info.dli_fbase;
		((void (*)(void (*)()))function)(libraries[index].callback);
		dlclose(library);
	}
}

/* The new program plays the scenes that are left. */
OWN void do_exec()
{
	WORK(MAIN "do_exec");
	arguments[-1] = program_invocation_name;
	if (asprintf(&arguments[0], "%ld", scale) > 0)
		execv(program_invocation_name, arguments - 1);
	err(1, "exec");
}

OWN void do_descend(int depth)
{
	if (depth) {
		do_descend(depth - 1);
		return;
	}
	for (int i = 0; i < 64; i++)
		WORK(MAIN "do_long;do_descend;do_descend;do_descend");
}

/* Most of its trace starts deep in the stack. */
OWN void do_long()
{
	do_descend(2);
	WORK(MAIN "do_long");
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)();
	} scenes[] = {
		{ "tail", do_tail },	     { "callback", do_callback },   { "signals", do_signals },
		{ "longjmp", do_longjmp },   { "exception", do_exception }, { "threads", do_threads },
		{ "fork", do_fork },	     { "libraries", do_libraries }, { "exec", do_exec },
		{ "long", do_long },
	};

	if (argc < 2 || (scale = atol(argv[1])) <= 0)
		errx(2, "usage: sluice_calls SCALE SCENE...");
	for (arguments = argv + 2; *arguments; arguments++) {
		void (*play)() = nullptr;

		for (auto &scene : scenes)
			if (!strcmp(scene.name, *arguments))
				play = scene.play;
		if (!play)
			errx(2, "no scene is named %s", *arguments);
		play();
	}
	return 0;
}
