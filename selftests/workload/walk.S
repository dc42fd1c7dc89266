/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The walk: a loop whose path spells out its own counter.
 *
 * Each step scrambles the counter with an invertible function and spends all
 * 32 bits on branches: 30 choose three indirect calls, two choose conditional
 * branches. Both arms of each condition are equally long, so every step has the
 * same length, and any one decoded step says where in the run it belongs.
 *
 * check/src/path.rs states the same path, instruction by instruction.
 */
#include "walk.h"

	.text
	/* Keeps the near pads within reach of a short address packet. */
	.balign	8192

	.globl	walk, walk_step, walk_leaf, walk_after_barriers, walk_near_pads, walk_far_pads
	.type	walk, %function
/* w0: first counter, w1: end counter, x2: pads, x3: entry to the filler */
walk:
	mov	x7, x30
	ldr	w4, =0x9e3779b1
walk_step:
	mul	w5, w0, w4
	eor	w5, w5, w5, lsr #16
	.irp	shift, 0, 10, 20
	ubfx	x6, x5, #\shift, #10
	add	x6, x2, x6, lsl #2
	blr	x6
	.endr
	tbz	w5, #30, 1f
	b	2f
1:	nop
2:	tbz	w5, #31, 3f
	bl	walk_leaf
	b	4f
3:	bl	walk_leaf
	nop
4:	blr	x3
	add	w0, w0, #1
	cmp	w0, w1
	b.ne	walk_step
	ret	x7
	.ltorg

	.rept	WALK_MAX_FILLER
	dsb	sy
	.endr
walk_after_barriers:
	ret

	.rept	WALK_MAX_FILLER
	nop
	.endr
walk_leaf:
	ret

walk_near_pads:
	.rept	1024
	ret
	.endr

	/* Far enough that every call and return needs a long address packet. */
	.skip	128 * 1024
walk_far_pads:
	.rept	1024
	ret
	.endr
	.size	walk, . - walk

	.section .note.GNU-stack, "", %progbits
