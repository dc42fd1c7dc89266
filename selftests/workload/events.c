// SPDX-License-Identifier: GPL-2.0
/*
 * Makes perf system calls on request, for what stock perf never does.
 *
 * Each line of input is a command, the number of an event and up to three
 * integers. The answer is one integer, which is a negated errno on failure.
 * After the answer to "dump" come that many bytes.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENTS 8
#define DATA_SIZE (17 * sysconf(_SC_PAGESIZE))

static struct event {
	int fd;
	struct perf_event_mmap_page *page;
	void *aux;
	size_t aux_size;
	unsigned int watermark;
	int is_snapshot;
	/* Whether a child is to map the AUX ring. */
	int is_apart;
	/* Whether the last "map" got as far as the allocation that was to fail. */
	int failed;
} events[EVENTS];

/* Arguments: the PMU's type, a task, a CPU. */
static long open_event(struct event *event, const long *arg)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = arg[0],
		.disabled = 1,
		.inherit = arg[2] >= 0,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.aux_watermark = event->watermark,
	};

	event->fd = syscall(SYS_perf_event_open, &attr, arg[1], arg[2], -1, 0);
	return event->fd;
}

/* Makes this thread's @nth allocation from now fail. Returns whether the last such one did. */
static int fail_nth(long nth)
{
	static int fd = -1;
	char text[24] = "";
	int failed, saved = errno;

	if (fd < 0)
		fd = open("/proc/thread-self/fail-nth", O_RDWR);
	failed = pread(fd, text, 1, 0) == 1 && text[0] == '0';
	if (write(fd, text, snprintf(text, sizeof(text), "%ld", nth)) < 0)
		err(2, "cannot inject a failure");
	errno = saved;
	return failed;
}

static void *map_aux(const struct event *event)
{
	const int access = event->is_snapshot ? PROT_READ : PROT_READ | PROT_WRITE;

	return mmap(NULL, event->aux_size, access, MAP_SHARED, event->fd, DATA_SIZE);
}

/* The child inherits no mapping of the data ring. It keeps the AUX ring until we exit. */
static long map_aux_in_child(const struct event *event)
{
	pid_t child = fork();
	int status;

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (map_aux(event) == MAP_FAILED)
			_exit(errno);
		for (;;)
			raise(SIGSTOP);
	}
	if (child < 0 || waitpid(child, &status, WUNTRACED) < 0)
		return -1;
	errno = WEXITSTATUS(status);
	return WIFSTOPPED(status) ? 0 : -1;
}

/* Arguments: the size of the AUX ring; which of its allocations fails, or 0. */
static long map(struct event *event, const long *arg)
{
	event->page = mmap(NULL, DATA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, event->fd, 0);
	if (event->page == MAP_FAILED)
		return -1;
	event->page->aux_offset = DATA_SIZE;
	event->page->aux_size = event->aux_size = arg[0];
	if (event->is_apart)
		return map_aux_in_child(event);
	if (arg[1])
		fail_nth(arg[1]);
	event->aux = map_aux(event);
	event->failed = arg[1] && fail_nth(0);
	return event->aux == MAP_FAILED ? -1 : 0;
}

static long close_event(struct event *event)
{
	if (event->aux != MAP_FAILED && munmap(event->aux, event->aux_size))
		return -1;
	if (munmap(event->page, DATA_SIZE))
		return -1;
	return close(event->fd);
}

/* Arguments: the start and the end of a range of the AUX ring. */
static long checksum(const struct event *event, const long *arg)
{
	const unsigned char *bytes = event->aux;
	unsigned int sum = 0;

	for (long position = arg[0]; position < arg[1]; position++)
		sum = sum * 31 + bytes[position % event->aux_size];
	return sum;
}

static long run(const char *command, struct event *event, const long *arg)
{
	if (!strcmp(command, "open"))
		return open_event(event, arg);
	if (!strcmp(command, "map"))
		return map(event, arg);
	if (!strcmp(command, "unmap-aux"))
		return munmap(event->aux, event->aux_size);
	if (!strcmp(command, "unmap-page"))
		return munmap(event->page, DATA_SIZE);
	if (!strcmp(command, "close-fd"))
		return close(event->fd);
	if (!strcmp(command, "watermark"))
		return event->watermark = arg[0];
	if (!strcmp(command, "snapshot"))
		return event->is_snapshot = arg[0];
	if (!strcmp(command, "apart"))
		return event->is_apart = arg[0];
	if (!strcmp(command, "failed"))
		return event->failed;
	if (!strcmp(command, "dump"))
		return event->aux_size;
	if (!strcmp(command, "exec"))
		return execl("/proc/self/exe", "sluice_events", "0", NULL);
	if (!strcmp(command, "close"))
		return close_event(event);
	if (!strcmp(command, "enable"))
		return ioctl(event->fd, PERF_EVENT_IOC_ENABLE, 0);
	if (!strcmp(command, "disable"))
		return ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
	if (!strcmp(command, "redirect"))
		return ioctl(event->fd, PERF_EVENT_IOC_SET_OUTPUT,
			     arg[0] < 0 ? -1L : events[arg[0] % EVENTS].fd);
	if (!strcmp(command, "head"))
		return __atomic_load_n(&event->page->aux_head, __ATOMIC_ACQUIRE);
	if (!strcmp(command, "tail")) {
		__atomic_store_n(&event->page->aux_tail, arg[0], __ATOMIC_RELEASE);
		return 0;
	}
	if (!strcmp(command, "checksum"))
		return checksum(event, arg);
	errno = ENOSYS;
	return -1;
}

int main(int argc, char **argv)
{
	char line[128], command[16];

	setlinebuf(stdout);
	/* The answer to "exec". */
	if (argc > 1)
		puts(argv[1]);
	while (fgets(line, sizeof(line), stdin)) {
		long arg[3] = {}, result;
		unsigned int index;

		if (sscanf(line, "%15s %u %ld %ld %ld", command, &index, &arg[0], &arg[1],
			   &arg[2]) < 2 || index >= EVENTS) {
			fprintf(stderr, "sluice_events: bad line: %s", line);
			return 2;
		}
		result = run(command, &events[index], arg);
		printf("%ld\n", result < 0 ? -errno : result);
		if (!strcmp(command, "dump")) {
			fwrite(events[index].aux, 1, result, stdout);
			fflush(stdout);
		}
	}
	return 0;
}
