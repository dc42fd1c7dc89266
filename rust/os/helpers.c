// SPDX-License-Identifier: GPL-2.0
/*
 * Gives Rust a symbol for each macro, inline function and bit field that it
 * needs. Nothing here decides anything.
 */

#include <linux/acpi.h>
#include <linux/clk.h>
#include <linux/freezer.h>
#include <linux/irq.h>
#include <linux/kernel_stat.h>
#include <linux/kmemleak.h>
#include <linux/kvm_host.h>
#include <linux/module.h>
#include <linux/pm_runtime.h>
#include <linux/ratelimit.h>
#include <linux/sched/rt.h>
#include <linux/sched/signal.h>
#include <linux/suspend.h>
#include <linux/swait.h>
#include <linux/tracepoint.h>

#include "sluice_bindings.h"

MODULE_VERSION(SLUICE_VERSION);

static DEFINE_XARRAY(ring_table);
static DEFINE_PER_CPU(const void *, hooked);

void sluice_raw_spin_lock_init(raw_spinlock_t *lock, const char *name,
			       struct lock_class_key *key)
{
	raw_spin_lock_init(lock);
	lockdep_set_class_and_name(lock, key, name);
}

void sluice_raw_spin_lock(raw_spinlock_t *lock)
{
#ifdef CONFIG_PROVE_LOCKING
	/* Holders mask pseudo-NMIs. lockdep cannot know that, and allows an NMI only a trylock. */
	if (in_nmi()) {
		while (!raw_spin_trylock(lock))
			WARN_ON_ONCE(READ_ONCE(lock->owner_cpu) == raw_smp_processor_id());
		return;
	}
#endif
	raw_spin_lock(lock);
}

void sluice_raw_spin_unlock(raw_spinlock_t *lock)
{
	raw_spin_unlock(lock);
}

int sluice_ring_table_store(unsigned long index, void *entry)
{
	return xa_err(xa_store(&ring_table, index, entry, GFP_KERNEL));
}

void sluice_ring_table_erase(unsigned long index, void *entry)
{
	xa_cmpxchg(&ring_table, index, entry, NULL, 0);
}

void *sluice_ring_table_load(unsigned long index)
{
	return xa_load(&ring_table, index);
}

const void *sluice_hooked(void)
{
	return __this_cpu_read(hooked);
}

void sluice_set_hooked(const void *slot)
{
	__this_cpu_write(hooked, slot);
}

bool sluice_unhook(unsigned int cpu, const void *slot)
{
	return cmpxchg(per_cpu_ptr(&hooked, cpu), slot, NULL) == slot;
}

void sluice_tracepoint_synchronize(void)
{
	tracepoint_synchronize_unregister();
}

struct perf_buffer *sluice_event_rb(const struct perf_event *event)
{
	return READ_ONCE((event->parent ?: event)->rb);
}

int sluice_event_cpu(const struct perf_event *event)
{
	return event->cpu;
}

u32 sluice_event_aux_watermark(const struct perf_event *event)
{
	return event->attr.aux_watermark;
}

u32 sluice_event_data_watermark(const struct perf_event *event)
{
	return event->attr.watermark ? event->attr.wakeup_watermark : 0;
}

u64 sluice_event_config1(const struct perf_event *event)
{
	return event->attr.config1;
}

struct task_struct *sluice_event_target(const struct perf_event *event)
{
	return event->hw.target;
}

bool sluice_event_follows_task(const struct perf_event *event)
{
	return event->attach_state & PERF_ATTACH_TASK;
}

/* The PMU's format/sinkid is config2:0-31. */
bool sluice_event_names_sink(const struct perf_event *event)
{
	return lower_32_bits(event->attr.config2);
}

bool sluice_event_excludes_kernel(const struct perf_event *event)
{
	return event->attr.exclude_kernel;
}

bool sluice_event_stopped(const struct perf_event *event)
{
	return event->hw.state & PERF_HES_STOPPED;
}

/* Only a sampling event counts its interrupts. Throttling marks its whole group. */
bool sluice_event_throttled(const struct perf_event *event)
{
	return event->hw.interrupts;
}

bool sluice_event_aux_paused(const struct perf_event *event)
{
	return READ_ONCE(event->hw.aux_paused);
}

void sluice_event_start(struct perf_event *event)
{
	event->pmu->start(event, PERF_EF_RELOAD);
}

void sluice_event_stop(struct perf_event *event)
{
	event->pmu->stop(event, PERF_EF_UPDATE);
}

u32 sluice_csdev_read32(struct csdev_access *access, u32 offset)
{
	return csdev_access_read32(access, offset);
}

bool sluice_coresight_take_mode(struct coresight_device *csdev, enum cs_mode mode)
{
	return coresight_take_mode(csdev, mode);
}

void sluice_coresight_set_mode(struct coresight_device *csdev, enum cs_mode mode)
{
	coresight_set_mode(csdev, mode);
}

bool sluice_coresight_is_percpu_source(struct coresight_device *csdev)
{
	return coresight_is_percpu_source(csdev);
}

void *sluice_dma_alloc_noncoherent(struct device *dev, size_t size, dma_addr_t *addr)
{
	return dma_alloc_noncoherent(dev, size, addr, DMA_FROM_DEVICE,
				     GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
}

void sluice_dma_free_noncoherent(struct device *dev, size_t size, void *cpu_addr,
				 dma_addr_t addr)
{
	dma_free_noncoherent(dev, size, cpu_addr, addr, DMA_FROM_DEVICE);
}

/*
 * Syncs are made in hard interrupts, where DMA_API_DEBUG takes a spinlock_t.
 * That sleeps only on PREEMPT_RT, so only there is lockdep left to object.
 */
#if defined(CONFIG_DMA_API_DEBUG) && defined(CONFIG_LOCKDEP) && !defined(CONFIG_PREEMPT_RT)
static DEFINE_WAIT_OVERRIDE_MAP(dma_debug_map, LD_WAIT_CONFIG);
#define dma_debug_begin()	lock_map_acquire_try(&dma_debug_map)
#define dma_debug_end()		lock_map_release(&dma_debug_map)
#else
#define dma_debug_begin()	do { } while (0)
#define dma_debug_end()		do { } while (0)
#endif

void sluice_dma_sync_for_cpu(struct device *dev, dma_addr_t addr, size_t size)
{
	dma_debug_begin();
	dma_sync_single_for_cpu(dev, addr, size, DMA_FROM_DEVICE);
	dma_debug_end();
}

void sluice_dma_sync_for_device(struct device *dev, dma_addr_t addr, size_t size)
{
	dma_debug_begin();
	dma_sync_single_for_device(dev, addr, size, DMA_FROM_DEVICE);
	dma_debug_end();
}

int sluice_devm_pm_runtime_set_active_enabled(struct device *dev)
{
	return devm_pm_runtime_set_active_enabled(dev);
}

int sluice_pm_runtime_resume_and_get(struct device *dev)
{
	return pm_runtime_resume_and_get(dev);
}

void sluice_pm_runtime_get_noresume(struct device *dev)
{
	pm_runtime_get_noresume(dev);
}

void sluice_pm_runtime_put(struct device *dev)
{
	pm_runtime_put(dev);
}

bool sluice_is_suspending_to_idle(void)
{
	return pm_suspend_target_state == PM_SUSPEND_TO_IDLE;
}

struct clk *sluice_clk_get_optional(struct device *dev, const char *name)
{
	return clk_get_optional(dev, name);
}

int sluice_clk_prepare_enable(struct clk *clk)
{
	return clk_prepare_enable(clk);
}

void sluice_clk_disable_unprepare(struct clk *clk)
{
	clk_disable_unprepare(clk);
}

unsigned long sluice_clk_get_rate(struct clk *clk)
{
	return clk_get_rate(clk);
}

bool sluice_irq_is_percpu_devid(unsigned int irq)
{
	return irq_is_percpu_devid(irq);
}

bool sluice_irq_is_local(unsigned int irq)
{
	const struct cpumask *cpus = irq_get_effective_affinity_mask(irq);

	return cpus && cpumask_first(cpus) == raw_smp_processor_id();
}

void sluice_irq_make_local(unsigned int irq)
{
	irq_set_affinity(irq, cpumask_of(raw_smp_processor_id()));
}

void sluice_irq_set_unlazy(unsigned int irq, bool unlazy)
{
	irq_modify_status(irq, IRQ_DISABLE_UNLAZY, unlazy ? IRQ_DISABLE_UNLAZY : 0);
}

static void disable_own_percpu_irq(void *irq)
{
	disable_percpu_irq((unsigned long)irq);
}

void sluice_disable_percpu_irq_everywhere(unsigned long irq, const struct cpumask *cpus)
{
	on_each_cpu_mask(cpus, disable_own_percpu_irq, (void *)irq, true);
}

void sluice_call_on_cpu(unsigned int cpu, smp_call_func_t func, void *info)
{
	smp_call_function_single(cpu, func, info, true);
}

bool sluice_in_interrupt(void)
{
	return in_interrupt();
}

void sluice_init_hard_irq_work(struct irq_work *work, void (*func)(struct irq_work *))
{
	*work = IRQ_WORK_INIT_HARD(func);
}

bool sluice_irq_work_is_busy(struct irq_work *work)
{
	return irq_work_is_busy(work);
}

unsigned long sluice_irqs_taken(void)
{
	return kstat_cpu_irqs_sum(smp_processor_id());
}

bool sluice_in_nmi(void)
{
	return in_nmi();
}

bool sluice_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

bool sluice_freezing(void)
{
	return freezing(current);
}

bool sluice_rt_or_dl_task(void)
{
	return rt_or_dl_task(current);
}

void sluice_set_need_resched_lazy(void)
{
	set_thread_flag(TIF_NEED_RESCHED_LAZY);
}

bool sluice_task_sigpending(void)
{
	return task_sigpending(current);
}

bool sluice_notify_signal_pending(void)
{
	return test_thread_flag(TIF_NOTIFY_SIGNAL);
}

unsigned long sluice_unblocked_signals(void)
{
	return (READ_ONCE(current->pending.signal.sig[0]) |
		READ_ONCE(current->signal->shared_pending.signal.sig[0])) &
	       ~current->blocked.sig[0];
}

bool sluice_signal_has_handler(int sig)
{
	__sighandler_t handler = READ_ONCE(current->sighand->action[sig - 1].sa.sa_handler);

	return handler != SIG_DFL && handler != SIG_IGN;
}

bool sluice_test_and_clear_sigpending(void)
{
	return test_and_clear_thread_flag(TIF_SIGPENDING);
}

void sluice_set_sigpending(void)
{
	set_thread_flag(TIF_SIGPENDING);
}

void sluice_lock_sighand(void)
{
	spin_lock_irq(&current->sighand->siglock);
}

void sluice_unlock_sighand(void)
{
	spin_unlock_irq(&current->sighand->siglock);
}

bool sluice_swait_active(struct swait_queue_head *head)
{
	return swait_active(head);
}

void sluice_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

void sluice_kmemleak_not_leak(const void *object)
{
	kmemleak_not_leak(object);
}

/* A data ring that is mapped read-only overwrites its records, and has no tails. */
struct vm_area_struct *sluice_find_data_ring(const struct perf_event *event, bool has_tails)
{
	VMA_ITERATOR(vmi, current->mm, 0);
	struct vm_area_struct *vma;

	for_each_vma(vmi, vma)
		if (vma->vm_file && vma->vm_file->private_data == event && !vma->vm_pgoff &&
		    ((vma->vm_flags & VM_WRITE) || !has_tails))
			return vma;
	return NULL;
}

size_t sluice_vma_size(const struct vm_area_struct *vma)
{
	return vma->vm_end - vma->vm_start;
}

struct page *sluice_first_page(struct vm_area_struct *vma)
{
	struct follow_pfnmap_args args = { .vma = vma, .address = vma->vm_start };
	unsigned long pfn;

	if (follow_pfnmap_start(&args))
		return NULL;
	pfn = args.pfn;
	follow_pfnmap_end(&args);
	return pfn_to_page(pfn);
}

void *sluice_page_address(const struct page *page)
{
	return page_address(page);
}

int sluice_cpu_pm_register(struct notifier_block *block)
{
	return cpu_pm_register_notifier(block);
}

void sluice_cpu_pm_unregister(struct notifier_block *block)
{
	cpu_pm_unregister_notifier(block);
}

bool sluice_ratelimit(bool is_advice)
{
	static DEFINE_RATELIMIT_STATE(advice, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);
	static DEFINE_RATELIMIT_STATE(errors, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

	return ___ratelimit(is_advice ? &advice : &errors, KBUILD_MODNAME);
}

void sluice_warn_once(const u8 *what, int len)
{
	WARN_ONCE(1, KBUILD_MODNAME ": %.*s\n", len, what);
}

struct module *sluice_this_module(void)
{
	return THIS_MODULE;
}

const char *sluice_dev_name(const struct device *dev)
{
	return dev_name(dev);
}

void sluice_init_list_head(struct list_head *list)
{
	INIT_LIST_HEAD(list);
}

void sluice_smp_rmb(void)
{
	smp_rmb();
}

void sluice_smp_wmb(void)
{
	smp_wmb();
}

unsigned long sluice_local_irq_save(void)
{
	unsigned long flags;

	local_irq_save(flags);
	return flags;
}

void sluice_local_irq_restore(unsigned long flags)
{
	local_irq_restore(flags);
}

bool sluice_irqs_disabled(void)
{
	return irqs_disabled();
}

bool sluice_kernel_unmapped_at_el0(void)
{
	return arm64_kernel_unmapped_at_el0();
}

bool sluice_system_supports_4kb_granule(void)
{
	return system_supports_4kb_granule();
}

void sluice_kvm_enable_trbe(void)
{
	kvm_enable_trbe();
}

void sluice_kvm_disable_trbe(void)
{
	kvm_disable_trbe();
}

struct page *sluice_virt_to_page(void *address)
{
	return virt_to_page(address);
}

void sluice_get_page(struct page *page)
{
	get_page(page);
}

void *sluice_vmap(struct page **pages, unsigned int count)
{
	return vmap(pages, count, VM_MAP, PAGE_KERNEL);
}

void *sluice_alloc_percpu_pointer(void *value)
{
	void * __percpu *pointers = alloc_percpu(void *);
	unsigned int cpu;

	if (pointers)
		for_each_possible_cpu(cpu)
			*per_cpu_ptr(pointers, cpu) = value;
	return (__force void *)pointers;
}

void sluice_cpumask_copy_possible(struct cpumask *cpus)
{
	cpumask_copy(cpus, cpu_possible_mask);
}

bool sluice_device_is(struct device *dev, const char *compatible, const char *hid)
{
	return device_is_compatible(dev, compatible) ||
	       (has_acpi_companion(dev) && acpi_dev_hid_uid_match(ACPI_COMPANION(dev), hid, NULL));
}

void sluice_device_lock(struct device *dev)
{
	device_lock(dev);
}

void sluice_device_unlock(struct device *dev)
{
	device_unlock(dev);
}

enum cs_mode sluice_coresight_get_mode(struct coresight_device *csdev)
{
	return coresight_get_mode(csdev);
}
