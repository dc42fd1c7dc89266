// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: sluice_phases MILLIONS
 *
 * Runs about so many instructions, in six phases whose trace is of very unlike density. Prints each
 * phase's function and its instructions.
 */
#include <stdio.h>
#include <stdlib.h>

/* `body` runs `each` instructions. */
#define PHASE(name, each, body)                                                     \
	__attribute__((noipa)) void phase_##name(unsigned long wanted)              \
	{                                                                           \
		unsigned long rounds = wanted / (each + 2), left = rounds;          \
                                                                                    \
		asm volatile("0:; " body "; subs %0, %0, 1; b.ne 0b"                  \
			     : "+r"(left) : : "cc", "x0", "x1", "x8", "x30");       \
		printf("phase_" #name " %lu\n", rounds * (each + 2));               \
	}

PHASE(straight, 1000, ".rept 1000; nop; .endr")
PHASE(tight, 0, "")
PHASE(indirect, 8, "adr x1, 1f; br x1; 1:; .rept 6; nop; .endr")
PHASE(branches, 8, "mul x1, %0, %0; .irp bit, 3, 4, 5, 6, 7, 8, 9; tbz x1, \\bit, 1f; 1:; .endr")
PHASE(calls, 13, "bl 1f; b 2f; 1:; .rept 10; nop; .endr; ret; 2:")
/* getppid() */
PHASE(kernel, 402, ".rept 400; nop; .endr; mov x8, 173; svc 0")

int main(int argc, char **argv)
{
	unsigned long percent = argc > 1 ? atol(argv[1]) * 10000 : 0;

	if (!percent) {
		fputs("Usage: sluice_phases MILLIONS\n", stderr);
		return 2;
	}
	phase_indirect(7 * percent);
	phase_straight(30 * percent);
	phase_kernel(10 * percent);
	phase_tight(23 * percent);
	phase_calls(13 * percent);
	phase_branches(17 * percent);
	return 0;
}
