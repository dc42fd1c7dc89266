// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
#include <linux/sched.h>
#include <linux/string.h>

static char *how = "";
module_param(how, charp, 0);

static int __init misbehave_init(void)
{
	WARN_ON(!strcmp(how, "warn"));
	BUG_ON(!strcmp(how, "oops"));
	if (!strcmp(how, "block"))
		schedule_timeout_uninterruptible(MAX_SCHEDULE_TIMEOUT);
	if (!strcmp(how, "spin")) {
		local_irq_disable();
		for (;;)
			cpu_relax();
	}
	return 0;
}
module_init(misbehave_init);

MODULE_DESCRIPTION("Goes wrong on request, to test that the lab notices");
MODULE_LICENSE("GPL");
