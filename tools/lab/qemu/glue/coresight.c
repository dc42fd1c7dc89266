// SPDX-License-Identifier: GPL-2.0
/* Loads the CoreSight model and lends it the machine's CPUs, bus and GIC. */

#include "qemu/osdep.h"
#include <gmodule.h>
#include "cpu.h"
#include "exec/address-spaces.h"
#include "exec/helper-proto.h"
#include "hw/boards.h"
#include "hw/intc/arm_gic_common.h"
#include "hw/irq.h"
#include "internals.h"
#include "qapi/error.h"
#include "qapi/visitor.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "system/cpu-timers.h"
#include "system/device_tree.h"
#include "system/reset.h"
#include <libfdt.h>

#include "coresight.h"
#include "coresight-clock.h"
#include "coresight-cpu.h"
#include "coresight-model.h"

#define BRANCHES_PER_TIMER_CHECK 64

static char *board_option, *model_option, *timing_option, *faults_option;

typedef struct Instruction {
    uint32_t mask, pattern, cost_ns;
} Instruction;

static CoresightModel model;
static void *board;
static GSList *wanted_instructions, *costly_instructions;
static DeviceState *interrupt_controller;
static QEMUTimer *wake_timer;

/*
 * QEMU's timer thread may have to wait milliseconds for a core of the host. A
 * real CPU does not run on for that long once its timer is due.
 */
static void run_overdue_timers(void)
{
    static __thread unsigned branches;

    if (++branches % BRANCHES_PER_TIMER_CHECK == 0 &&
        qemu_clock_expired(QEMU_CLOCK_VIRTUAL)) {
        BQL_LOCK_GUARD();
        qemu_clock_run_timers(QEMU_CLOCK_VIRTUAL);
    }
}

void HELPER(coresight_branch)(CPUARMState *env, uint64_t pc, uint64_t target,
                              uint32_t kind)
{
    model.branch(board, env_cpu(env)->cpu_index, pc, target, kind);
    if (!icount_enabled()) {
        run_overdue_timers();
    }
}

void HELPER(coresight_instruction)(CPUARMState *env, uint32_t instruction)
{
    BQL_LOCK_GUARD();
    model.instruction(board, env_cpu(env)->cpu_index, instruction);
}

void HELPER(coresight_charge)(CPUARMState *env, uint32_t ns)
{
    coresight_clock_charge(env_cpu(env), ns);
}

/* The CPU that this one waits for may be waiting for a core of the host. */
void HELPER(coresight_spin)(void)
{
    g_thread_yield();
}

static const Instruction *find_instruction(GSList *list, uint32_t instruction)
{
    for (GSList *item = list; item; item = item->next) {
        const Instruction *listed = item->data;

        if ((instruction & listed->mask) == listed->pattern) {
            return listed;
        }
    }
    return NULL;
}

static void list_instruction(GSList **list, Instruction instruction)
{
    *list = g_slist_prepend(*list, g_memdup2(&instruction, sizeof(instruction)));
}

bool coresight_wants_instruction(uint32_t instruction)
{
    return find_instruction(wanted_instructions, instruction);
}

uint32_t coresight_instruction_cost(uint32_t instruction)
{
    const Instruction *found = find_instruction(costly_instructions, instruction);

    return found ? found->cost_ns : 0;
}

bool coresight_psci(ARMCPU *cpu)
{
    const uint64_t *x = cpu->env.xregs;

    if (!board || !is_a64(&cpu->env) ||
        !model.psci(board, CPU(cpu)->cpu_index, x[0], x[1])) {
        return false;
    }
    coresight_cpu_power_down(cpu, x[2], x[3]);
    return true;
}

static uint64_t sysreg_read(CPUARMState *env, const ARMCPRegInfo *info)
{
    return model.read_sysreg(board, env_cpu(env)->cpu_index,
                             coresight_cpu_sysreg_number(info));
}

static void sysreg_write(CPUARMState *env, const ARMCPRegInfo *info,
                         uint64_t value)
{
    coresight_cpu_write_own_sysreg(env, info, value);
    model.write_sysreg(board, env_cpu(env)->cpu_index,
                       coresight_cpu_sysreg_number(info), value);
}

static void exception_taken(ARMCPU *cpu, void *unused)
{
    CPUARMState *env = &cpu->env;
    CoresightException kind;

    coresight_clock_charge_el_change(CPU(cpu));
    if (!qatomic_read(&env->coresight_watched)) {
        return;
    }

    switch (CPU(cpu)->exception_index) {
    case -1:
        /* The hook also runs for ERET, which is reported as a branch. */
        return;
    case EXCP_IRQ:
    case EXCP_VIRQ:
    case EXCP_NMI:
    case EXCP_VINMI:
        kind = CORESIGHT_IRQ;
        break;
    case EXCP_FIQ:
    case EXCP_VFIQ:
    case EXCP_VFNMI:
        kind = CORESIGHT_FIQ;
        break;
    case EXCP_VSERR:
        kind = CORESIGHT_SERROR;
        break;
    default:
        kind = CORESIGHT_SYNCHRONOUS;
    }
    model.exception(board, CPU(cpu)->cpu_index,
                    env->elr_el[env->exception.target_el], env->pc, kind,
                    env->exception.syndrome);
}

static uint64_t host_now(void)
{
    return qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

static void host_wake_at(uint64_t ns)
{
    timer_mod_ns(wake_timer, MIN(ns, INT64_MAX));
}

/* DMA to a device would take the BQL inside the model's lock. */
static bool is_ram(uint64_t address, size_t size)
{
    MemoryRegion *region;
    hwaddr offset, length = size;

    RCU_READ_LOCK_GUARD();
    region = address_space_translate(&address_space_memory, address, &offset,
                                     &length, true, MEMTXATTRS_UNSPECIFIED);
    return region == current_machine->ram && length == size;
}

static bool host_read_memory(uint64_t address, uint8_t *data, size_t size)
{
    return is_ram(address, size) &&
           address_space_read(&address_space_memory, address,
                              MEMTXATTRS_UNSPECIFIED, data, size) == MEMTX_OK;
}

static bool host_write_memory(uint64_t address, const uint8_t *data,
                              size_t size)
{
    return is_ram(address, size) &&
           address_space_write(&address_space_memory, address,
                               MEMTXATTRS_UNSPECIFIED, data, size) == MEMTX_OK;
}

static void host_watch_cpu(uint32_t cpu, bool watch)
{
    qatomic_set(&cpu_env(qemu_get_cpu(cpu))->coresight_watched, watch);
}

static CoresightContext host_cpu_context(uint32_t cpu)
{
    CPUARMState *env = cpu_env(qemu_get_cpu(cpu));

    return (CoresightContext) {
        .context_id = env->cp15.contextidr_el[1],
        .context_id_el2 = env->cp15.contextidr_el[2],
        .el = arm_current_el(env),
        .aarch64 = is_a64(env),
    };
}

static void host_set_irq(uint32_t spi, bool level)
{
    qemu_set_irq(qdev_get_gpio_in(interrupt_controller, spi), level);
}

static void host_set_ppi(uint32_t cpu, uint32_t intid, bool level)
{
    /* The GIC's inputs are its SPIs, and then each CPU's own interrupts. */
    uint32_t intids = object_property_get_uint(OBJECT(interrupt_controller),
                                               "num-irq", &error_abort);

    host_set_irq(intids - GIC_INTERNAL + cpu * GIC_INTERNAL + intid, level);
}

static void host_add_sysreg(uint32_t sysreg)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        coresight_cpu_add_sysreg(ARM_CPU(cpu), sysreg, sysreg_read,
                                 sysreg_write);
    }
}

static void host_add_instruction(uint32_t mask, uint32_t pattern)
{
    list_instruction(&wanted_instructions, (Instruction) { mask, pattern });
}

static void host_add_cost(uint32_t mask, uint32_t pattern, uint32_t ns)
{
    list_instruction(&costly_instructions, (Instruction) { mask, pattern, ns });
}

static void host_charge(uint64_t ns)
{
    coresight_clock_charge(current_cpu, ns);
}

static uint64_t region_read(void *region, hwaddr offset, unsigned size)
{
    return model.read(board, ((MemoryRegion *)region)->addr + offset, size);
}

static void region_write(void *region, hwaddr offset, uint64_t value,
                         unsigned size)
{
    model.write(board, ((MemoryRegion *)region)->addr + offset, size, value);
}

static void host_add_region(uint64_t base, uint64_t size)
{
    /* Every access reaches the model whole, for it to judge. */
    static const MemoryRegionOps ops = {
        .read = region_read,
        .write = region_write,
        .endianness = DEVICE_LITTLE_ENDIAN,
        .valid = { .min_access_size = 1, .max_access_size = 8 },
        .impl = { .min_access_size = 1, .max_access_size = 8 },
    };
    MemoryRegion *region = g_new0(MemoryRegion, 1);

    memory_region_init_io(region, NULL, &ops, region, "coresight", size);
    memory_region_add_subregion(get_system_memory(), base, region);
}

static void host_add_node(const char *path)
{
    qemu_fdt_add_path(current_machine->fdt, path);
}

static void host_set_property(const char *path, const char *name,
                              const uint8_t *value, size_t size)
{
    qemu_fdt_setprop(current_machine->fdt, path, name, value, size);
}

static uint32_t host_phandle(const char *path)
{
    void *fdt = current_machine->fdt;
    uint32_t phandle = fdt_get_phandle(fdt, fdt_path_offset(fdt, path));

    if (!phandle) {
        phandle = qemu_fdt_alloc_phandle(fdt);
        qemu_fdt_setprop_cell(fdt, path, "phandle", phandle);
    }
    return phandle;
}

static void *model_symbol(GModule *library, const char *member)
{
    g_autofree char *name = g_strconcat("coresight_model_", member, NULL);
    void *symbol;

    if (!library || !g_module_symbol(library, name, &symbol)) {
        error_report("coresight-model: %s", g_module_error());
        exit(EXIT_FAILURE);
    }
    return symbol;
}

static void load_model(void)
{
    GModule *library = g_module_open(model_option, G_MODULE_BIND_LOCAL);

    model.create = model_symbol(library, "create");
    model.reset = model_symbol(library, "reset");
    model.read = model_symbol(library, "read");
    model.write = model_symbol(library, "write");
    model.wake = model_symbol(library, "wake");
    model.branch = model_symbol(library, "branch");
    model.exception = model_symbol(library, "exception");
    model.read_sysreg = model_symbol(library, "read_sysreg");
    model.write_sysreg = model_symbol(library, "write_sysreg");
    model.instruction = model_symbol(library, "instruction");
    model.psci = model_symbol(library, "psci");
}

void coresight_create(MachineState *machine, DeviceState *gic)
{
    CoresightHost host = {
        .version = CORESIGHT_MODEL_VERSION,
        .cpus = machine->smp.cpus,
        .counter_period_ns = gt_cntfrq_period_ns(ARM_CPU(first_cpu)),
        .now = host_now,
        .wake_at = host_wake_at,
        .read_memory = host_read_memory,
        .write_memory = host_write_memory,
        .watch_cpu = host_watch_cpu,
        .cpu_context = host_cpu_context,
        .cpu_sysreg = coresight_cpu_read_own_sysreg,
        .translate = coresight_cpu_translate,
        .charge = host_charge,
        .set_irq = host_set_irq,
        .set_ppi = host_set_ppi,
        .add_region = host_add_region,
        .add_sysreg = host_add_sysreg,
        .add_instruction = host_add_instruction,
        .set_timing = coresight_clock_start,
        .add_cost = host_add_cost,
        .add_node = host_add_node,
        .set_property = host_set_property,
        .phandle = host_phandle,
    };
    CPUState *cpu;

    if (!board_option && !model_option && !timing_option && !faults_option) {
        return;
    }
    if (!board_option || !model_option) {
        error_report("give both coresight-board and coresight-model");
        exit(EXIT_FAILURE);
    }

    load_model();
    interrupt_controller = gic;
    board = model.create(&host, board_option, timing_option ?: "ideal",
                         faults_option ?: "");
    if (!board) {
        exit(EXIT_FAILURE);
    }

    wake_timer = timer_new_ns(QEMU_CLOCK_VIRTUAL, model.wake, board);
    qemu_register_reset(model.reset, board);
    CPU_FOREACH(cpu) {
        arm_register_el_change_hook(ARM_CPU(cpu), exception_taken, NULL);
    }
}

static void set_option(Object *machine, Visitor *visitor, const char *name,
                       void *option, Error **errp)
{
    visit_type_str(visitor, name, option, errp);
}

static void add_option(ObjectClass *machine_class, const char *name,
                       char **option, const char *description)
{
    object_class_property_add(machine_class, name, "string", NULL, set_option,
                              NULL, option);
    object_class_property_set_description(machine_class, name, description);
}

void coresight_add_options(ObjectClass *machine_class)
{
    add_option(machine_class, "coresight-board", &board_option,
               "The CoreSight board to add");
    add_option(machine_class, "coresight-model", &model_option,
               "The shared library that models it");
    add_option(machine_class, "coresight-timing", &timing_option,
               "What instructions and devices cost");
    add_option(machine_class, "coresight-faults", &faults_option,
               "Faults to inject, joined by '+'");
}
