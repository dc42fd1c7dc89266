// SPDX-License-Identifier: GPL-2.0
/*
 * One form for each C interface that differs between kernels. probes.mk defines
 * the HAVE_ macros.
 */

#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/platform_device.h>
#include <trace/events/sched.h>

#include "sluice_bindings.h"

/* @data is the last argument of a sink's enable(), for perf. */
struct perf_output_handle *sluice_sink_handle(void *data)
{
#ifdef HAVE_SINK_ENABLE_PATH
	return ((struct coresight_path *)data)->handle;
#else
	return data;
#endif
}

bool sluice_has_shared_device_names(void)
{
	return __is_defined(HAVE_SHARED_DEVICE_NAMES);
}

/* Where each driver counts its devices from 0, ours come after the stock driver's. */
static atomic_t device_names;

void sluice_leave_device_name(void)
{
	atomic_inc(&device_names);
}

char *sluice_alloc_device_name(const char *prefix, struct device *dev)
{
#ifdef HAVE_SHARED_DEVICE_NAMES
	return coresight_alloc_device_name(prefix, dev);
#else
	return devm_kasprintf(dev, GFP_KERNEL, "%s%d", prefix, atomic_fetch_inc(&device_names));
#endif
}

int sluice_source_cpu(struct coresight_device *csdev)
{
#ifdef HAVE_DEVICE_CPU
	return csdev->cpu;
#else
	return source_ops(csdev)->cpu_id(csdev);
#endif
}

void sluice_desc_set_cpu(struct coresight_desc *desc, int cpu)
{
#ifdef HAVE_DEVICE_CPU
	desc->cpu = cpu;
	desc->flags |= CORESIGHT_DESC_CPU_BOUND;
#endif
}

/* Returns the first interrupt of @pdev, and fills in the CPUs that it reaches. */
int sluice_platform_get_percpu_irq(struct platform_device *pdev, struct cpumask *cpus)
{
#ifdef HAVE_PERCPU_IRQ_AFFINITY
	const struct cpumask *affinity;
	int irq = platform_get_irq_affinity(pdev, 0, &affinity);

	if (irq < 0)
		return irq;
	if (!affinity || !irq_is_percpu_devid(irq))
		return -EINVAL;
	cpumask_copy(cpus, affinity);
	return irq;
#else
	int irq = platform_get_irq(pdev, 0);

	if (irq < 0)
		return irq;
	if (!irq_is_percpu_devid(irq))
		return -EINVAL;
	return irq_get_percpu_devid_partition(irq, cpus) ?: irq;
#endif
}

int sluice_request_percpu_irq(unsigned int irq, irq_handler_t handler, const char *name,
			      const struct cpumask *cpus, void *cookie)
{
#ifdef HAVE_PERCPU_IRQ_AFFINITY
	return request_percpu_irq_affinity(irq, handler, name, cpus, (void __percpu __force *)cookie);
#else
	return request_percpu_irq(irq, handler, name, (void __percpu __force *)cookie);
#endif
}

static void match_sched_exit(struct tracepoint *tracepoint, void *found)
{
	if (!strcmp(tracepoint->name, "sched_exit_tp"))
		*(struct tracepoint **)found = tracepoint;
}

/* Not every kernel that has this tracepoint exports it. */
static struct tracepoint *sched_exit(void)
{
	struct tracepoint *found = NULL;

	for_each_kernel_tracepoint(match_sched_exit, &found);
	return found;
}

int sluice_register_sched_exit(void (*probe)(void *data, bool is_switch))
{
	struct tracepoint *tracepoint = sched_exit();

	check_trace_callback_type_sched_exit_tp(probe);
	return tracepoint ? tracepoint_probe_register(tracepoint, probe, NULL) : -ENOENT;
}

void sluice_unregister_sched_exit(void (*probe)(void *data, bool is_switch))
{
	tracepoint_probe_unregister(sched_exit(), probe, NULL);
}

/* The members of these two structures have moved into unions. */
void sluice_device_attribute_init(struct device_attribute *attr, const char *name, umode_t mode,
				  sluice_show_t show, sluice_store_t store)
{
	sysfs_attr_init(&attr->attr);
	attr->attr.name = name;
	attr->attr.mode = mode;
	attr->show = show;
	attr->store = store;
}

void sluice_attribute_group_set(struct attribute_group *group, struct attribute **attrs)
{
	group->attrs = attrs;
}

/* The arguments behind these two macros have changed. */
int sluice_amba_driver_register(struct amba_driver *driver)
{
	return amba_driver_register(driver);
}

int sluice_platform_driver_register(struct platform_driver *driver)
{
	return platform_driver_register(driver);
}
