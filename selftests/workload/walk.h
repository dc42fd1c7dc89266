/* SPDX-License-Identifier: GPL-2.0 */
#ifndef WALK_H
#define WALK_H

#define WALK_MAX_FILLER 256

#ifndef __ASSEMBLER__
#include <stdint.h>

extern const uint32_t walk_step[], walk_leaf[], walk_after_barriers[];
extern const uint32_t walk_near_pads[], walk_far_pads[];

/* Takes one step for each counter from @first up to, but not including, @end. */
void walk(uint32_t first, uint32_t end, const uint32_t *pads, const uint32_t *filler);
#endif

#endif
