// SPDX-License-Identifier: GPL-2.0
/*
 * Makes a function at run time, describes it in a jitdump in the current directory, and calls it.
 * The function is named "jitted", and takes 999 branches.
 */

#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define JITDUMP_MAGIC 0x4a695444
#define JITDUMP_ARCH_TIMESTAMP 1
#define JIT_CODE_LOAD 0

struct header {
	uint32_t magic, version, size, machine, padding, pid;
	uint64_t timestamp, flags;
};

struct code_load {
	uint32_t id, size;
	uint64_t timestamp;
	uint32_t pid, tid;
	uint64_t vma, address, code_size, index;
	char name[8];
	uint32_t code[4];
};

static uint64_t counter(void)
{
	uint64_t count;

	asm volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
	return count;
}

int main(void)
{
	struct {
		struct header header;
		struct code_load load;
	} dump = {
		.header = { JITDUMP_MAGIC, 1, sizeof(struct header), EM_AARCH64, 0, getpid(),
			    counter(), JITDUMP_ARCH_TIMESTAMP },
		.load = { .id = JIT_CODE_LOAD, .size = sizeof(struct code_load), .pid = getpid(),
			  .tid = getpid(), .code_size = sizeof(dump.load.code), .name = "jitted",
			  .code = {
				0xd2807ce0,	/* mov x0, #999 */
				0xf1000400,	/* subs x0, x0, #1 */
				0x54ffffe1,	/* b.ne to the previous */
				0xd65f03c0,	/* ret */
			  } },
	};
	const int access = PROT_READ | PROT_EXEC;
	char name[32], *code;
	int fd;

	snprintf(name, sizeof(name), "jit-%d.dump", getpid());
	fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
	/* perf finds the file by this mapping. */
	if (fd < 0 || mmap(NULL, sizeof(dump), access, MAP_PRIVATE, fd, 0) == MAP_FAILED)
		err(1, "%s", name);
	code = mmap(NULL, sizeof(dump), access | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (code == MAP_FAILED)
		err(1, "mmap");
	memcpy(code, dump.load.code, sizeof(dump.load.code));
	__builtin___clear_cache(code, code + sizeof(dump.load.code));

	dump.load.vma = dump.load.address = (uintptr_t)code;
	dump.load.timestamp = counter();
	if (write(fd, &dump, sizeof(dump)) != sizeof(dump))
		err(1, "%s", name);
	((void (*)(void))code)();
	return 0;
}
