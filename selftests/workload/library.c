// SPDX-License-Identifier: GPL-2.0
/* The two libraries of sluice_calls, which have different code at the same offsets. */

#ifdef FIRST
void do_first_library(void (*callback)(void))
{
	callback();
}
#else
void do_second_library(void (*callback)(void))
{
	for (volatile int i = 0; i < 3; i++)
		callback();
}
#endif
