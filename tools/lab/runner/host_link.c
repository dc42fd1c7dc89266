// SPDX-License-Identifier: GPL-2.0
/*
 * Leaves the guest's virtio devices out of a system suspend. Their transport
 * resets them on resume, which 9P does not survive.
 */

#include <linux/module.h>
#include <linux/platform_device.h>

static int keep_awake(struct device *dev, void *unused)
{
	dev_pm_syscore_device(dev, true);
	return 0;
}

static int __init host_link_init(void)
{
	struct device_driver *driver = driver_find("virtio-mmio", &platform_bus_type);

	return driver ? driver_for_each_device(driver, NULL, NULL, keep_awake) : -ENODEV;
}
module_init(host_link_init);

MODULE_DESCRIPTION("Keeps the lab's guest in touch with its host across a suspend");
MODULE_LICENSE("GPL");
