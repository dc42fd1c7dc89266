/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The input of bindgen: the kernel interfaces that the `kernel` crate lacks,
 * and the shims for those that are macros, inline functions or bit fields.
 */
#ifndef SLUICE_BINDINGS_H
#define SLUICE_BINDINGS_H

#include <linux/amba/bus.h>
#include <linux/anon_inodes.h>
#include <linux/coresight.h>
#include <linux/cpu_pm.h>
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <linux/perf_event.h>
#include <linux/platform_device.h>
#include <linux/sched/jobctl.h>
#include <linux/signal.h>
#include <linux/vmalloc.h>

static const unsigned long SLUICE_JOBCTL_TRAPS = JOBCTL_PENDING_MASK | JOBCTL_TRAP_FREEZE;
static const unsigned long SLUICE_STOP_SIGNALS = SIG_KERNEL_STOP_MASK;
static const u32 SLUICE_IRQ_HANDLED = IRQ_HANDLED;
static const u32 SLUICE_HRTIMER_NORESTART = HRTIMER_NORESTART;
static const unsigned long SLUICE_CPU_PM_ENTER = CPU_PM_ENTER;
static const unsigned long SLUICE_CPU_PM_ENTER_FAILED = CPU_PM_ENTER_FAILED;
static const unsigned long SLUICE_CPU_PM_EXIT = CPU_PM_EXIT;

/* Exported for per-CPU sinks, but declared in a private header. */
void coresight_set_percpu_sink(int cpu, struct coresight_device *csdev);

void sluice_raw_spin_lock_init(raw_spinlock_t *lock, const char *name,
			       struct lock_class_key *key);
void sluice_raw_spin_lock(raw_spinlock_t *lock);
void sluice_raw_spin_unlock(raw_spinlock_t *lock);

int sluice_ring_table_store(unsigned long index, void *entry);
void sluice_ring_table_erase(unsigned long index, void *entry);
void *sluice_ring_table_load(unsigned long index);

const void *sluice_hooked(void);
void sluice_set_hooked(const void *slot);
bool sluice_unhook(unsigned int cpu, const void *slot);
void sluice_tracepoint_synchronize(void);

struct perf_buffer *sluice_event_rb(const struct perf_event *event);
int sluice_event_cpu(const struct perf_event *event);
u32 sluice_event_aux_watermark(const struct perf_event *event);
u32 sluice_event_data_watermark(const struct perf_event *event);
u64 sluice_event_config1(const struct perf_event *event);
struct task_struct *sluice_event_target(const struct perf_event *event);
bool sluice_event_follows_task(const struct perf_event *event);
bool sluice_event_names_sink(const struct perf_event *event);
bool sluice_event_excludes_kernel(const struct perf_event *event);
bool sluice_event_stopped(const struct perf_event *event);
bool sluice_event_throttled(const struct perf_event *event);
bool sluice_event_aux_paused(const struct perf_event *event);
void sluice_event_start(struct perf_event *event);
void sluice_event_stop(struct perf_event *event);

u32 sluice_csdev_read32(struct csdev_access *access, u32 offset);
bool sluice_coresight_take_mode(struct coresight_device *csdev, enum cs_mode mode);
void sluice_coresight_set_mode(struct coresight_device *csdev, enum cs_mode mode);
bool sluice_coresight_is_percpu_source(struct coresight_device *csdev);

void *sluice_dma_alloc_noncoherent(struct device *dev, size_t size, dma_addr_t *addr);
void sluice_dma_free_noncoherent(struct device *dev, size_t size, void *cpu_addr,
				 dma_addr_t addr);
void sluice_dma_sync_for_cpu(struct device *dev, dma_addr_t addr, size_t size);
void sluice_dma_sync_for_device(struct device *dev, dma_addr_t addr, size_t size);

int sluice_devm_pm_runtime_set_active_enabled(struct device *dev);
int sluice_pm_runtime_resume_and_get(struct device *dev);
void sluice_pm_runtime_get_noresume(struct device *dev);
void sluice_pm_runtime_put(struct device *dev);

bool sluice_is_suspending_to_idle(void);

struct clk *sluice_clk_get_optional(struct device *dev, const char *name);
int sluice_clk_prepare_enable(struct clk *clk);
void sluice_clk_disable_unprepare(struct clk *clk);
unsigned long sluice_clk_get_rate(struct clk *clk);

bool sluice_irq_is_percpu_devid(unsigned int irq);
bool sluice_irq_is_local(unsigned int irq);
void sluice_irq_make_local(unsigned int irq);
void sluice_irq_set_unlazy(unsigned int irq, bool unlazy);
void sluice_disable_percpu_irq_everywhere(unsigned long irq, const struct cpumask *cpus);

void sluice_call_on_cpu(unsigned int cpu, smp_call_func_t func, void *info);
bool sluice_in_interrupt(void);
void sluice_init_hard_irq_work(struct irq_work *work, void (*func)(struct irq_work *));
bool sluice_irq_work_is_busy(struct irq_work *work);
unsigned long sluice_irqs_taken(void);
bool sluice_in_nmi(void);
bool sluice_fatal_signal_pending(void);
bool sluice_freezing(void);
bool sluice_rt_or_dl_task(void);
void sluice_set_need_resched_lazy(void);

bool sluice_task_sigpending(void);
bool sluice_notify_signal_pending(void);
unsigned long sluice_unblocked_signals(void);
bool sluice_signal_has_handler(int sig);
bool sluice_test_and_clear_sigpending(void);
void sluice_set_sigpending(void);
void sluice_lock_sighand(void);
void sluice_unlock_sighand(void);

bool sluice_swait_active(struct swait_queue_head *head);
void sluice_synchronize_rcu_tasks(void);
void sluice_kmemleak_not_leak(const void *object);

struct vm_area_struct *sluice_find_data_ring(const struct perf_event *event, bool has_tails);
size_t sluice_vma_size(const struct vm_area_struct *vma);
struct page *sluice_first_page(struct vm_area_struct *vma);
void *sluice_page_address(const struct page *page);

int sluice_cpu_pm_register(struct notifier_block *block);
void sluice_cpu_pm_unregister(struct notifier_block *block);

bool sluice_ratelimit(bool is_advice);
void sluice_warn_once(const u8 *what, int len);

struct module *sluice_this_module(void);
const char *sluice_dev_name(const struct device *dev);
void sluice_init_list_head(struct list_head *list);
void sluice_smp_rmb(void);
void sluice_smp_wmb(void);
unsigned long sluice_local_irq_save(void);
void sluice_local_irq_restore(unsigned long flags);
bool sluice_irqs_disabled(void);
bool sluice_kernel_unmapped_at_el0(void);
bool sluice_system_supports_4kb_granule(void);
void sluice_kvm_enable_trbe(void);
void sluice_kvm_disable_trbe(void);
struct page *sluice_virt_to_page(void *address);
void sluice_get_page(struct page *page);
void *sluice_vmap(struct page **pages, unsigned int count);
void *sluice_alloc_percpu_pointer(void *value);
void sluice_cpumask_copy_possible(struct cpumask *cpus);
bool sluice_device_is(struct device *dev, const char *compatible, const char *hid);
void sluice_device_lock(struct device *dev);
void sluice_device_unlock(struct device *dev);
enum cs_mode sluice_coresight_get_mode(struct coresight_device *csdev);

/* In compat/shims.c. */
typedef ssize_t (*sluice_show_t)(struct device *dev, struct device_attribute *attr, char *page);
typedef ssize_t (*sluice_store_t)(struct device *dev, struct device_attribute *attr,
				  const char *text, size_t len);

struct perf_output_handle *sluice_sink_handle(void *data);
char *sluice_alloc_device_name(const char *prefix, struct device *dev);
bool sluice_has_shared_device_names(void);
void sluice_leave_device_name(void);
int sluice_source_cpu(struct coresight_device *csdev);
void sluice_desc_set_cpu(struct coresight_desc *desc, int cpu);
int sluice_platform_get_percpu_irq(struct platform_device *pdev, struct cpumask *cpus);
int sluice_request_percpu_irq(unsigned int irq, irq_handler_t handler, const char *name,
			      const struct cpumask *cpus, void *cookie);
int sluice_register_sched_exit(void (*probe)(void *data, bool is_switch));
void sluice_unregister_sched_exit(void (*probe)(void *data, bool is_switch));
void sluice_device_attribute_init(struct device_attribute *attr, const char *name, umode_t mode,
				  sluice_show_t show, sluice_store_t store);
void sluice_attribute_group_set(struct attribute_group *group, struct attribute **attrs);
int sluice_amba_driver_register(struct amba_driver *driver);
int sluice_platform_driver_register(struct platform_driver *driver);

void sluice_trace_switch(const char *sink, unsigned int sources, u64 paused_ns);
void sluice_trace_commit(const char *sink, size_t len, u64 flags, size_t room);
void sluice_trace_throttle(const char *sink, u64 held_ns);
void sluice_trace_loss(const char *sink, const char *cause, size_t bytes);

#endif /* SLUICE_BINDINGS_H */
