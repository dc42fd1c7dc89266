// SPDX-License-Identifier: GPL-2.0
/*
 * Runs the CPUs side by side in guest time.
 *
 * Each CPU has a time of its own, and the one that is furthest behind takes the
 * next short turn. The guest sees only the machine's clock, which is the latest
 * time that any CPU has reached, so that no CPU sees time go backwards.
 */

#include "qemu/osdep.h"
#include "cpu.h"
#include "accel/tcg/tcg-accel-ops.h"
#include "hw/boards.h"
#include "hw/intc/gicv3_internal.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "system/cpu-timers.h"

#include "coresight-clock.h"
#include "coresight-model.h"

#define PS_PER_NS 1000
/* A CPU that runs alone has nobody to keep in step with. */
#define LONE_TURN_FACTOR 16

typedef struct Sgi {
    int64_t arrival_ns;
    GICv3CPUState *target;
    int group, intid;
    bool non_secure;
} Sgi;

static CoresightTiming timing;

/* These leave out the time that QEMU skips while every CPU sleeps. */
static int64_t *cpu_ps, machine_ps, turn_end_ps;
/* As of the last turn. */
static bool *asleep;

static GQueue sgis_in_flight = G_QUEUE_INIT;
static QEMUTimer *sgi_timer;

static bool started(void)
{
    return cpu_ps;
}

void coresight_clock_charge(CPUState *cpu, uint64_t ns)
{
    int64_t displaced;

    if (!started()) {
        return;
    }
    cpu_ps[cpu->cpu_index] += ns * PS_PER_NS;
    displaced = MIN(ns * PS_PER_NS / timing.instruction_ps,
                    cpu->neg.icount_decr.u16.low);
    cpu->neg.icount_decr.u16.low -= displaced;
    cpu->icount_budget -= displaced;
}

void coresight_clock_charge_el_change(CPUState *cpu)
{
    coresight_clock_charge(cpu, timing.exception_ns / 2);
}

int64_t coresight_clock_advance(CPUState *cpu, int64_t instructions)
{
    int64_t before_ns = machine_ps / PS_PER_NS;

    if (!started()) {
        return instructions;
    }
    cpu_ps[cpu->cpu_index] += instructions * timing.instruction_ps;
    /* A charge that outlasts the turn delays this CPU, and nothing else. */
    machine_ps = MAX(machine_ps, MIN(cpu_ps[cpu->cpu_index], turn_end_ps));
    return machine_ps / PS_PER_NS - before_ns;
}

/* Returns NULL if all sleep, or if QEMU's loop has work for any. */
static CPUState *furthest_behind(unsigned *awake)
{
    CPUState *cpu, *found = NULL;

    CPU_FOREACH(cpu) {
        int64_t *time = &cpu_ps[cpu->cpu_index];

        if (!cpu_can_run(cpu) || !QSIMPLEQ_EMPTY_ATOMIC(&cpu->work_list)) {
            return NULL;
        }
        if (asleep[cpu->cpu_index]) {
            *time = MAX(*time, machine_ps);
        }
        asleep[cpu->cpu_index] = cpu->halted && !cpu_has_work(cpu);
        if (asleep[cpu->cpu_index]) {
            continue;
        }
        ++*awake;
        if (!found || *time < cpu_ps[found->cpu_index]) {
            found = cpu;
        }
    }
    return found;
}

/* Returns whether another turn may follow at once. */
static bool take_turn(void)
{
    int64_t timer_ns = qemu_clock_deadline_ns_all(QEMU_CLOCK_VIRTUAL,
                                                  QEMU_TIMER_ATTR_ALL);
    unsigned awake = 0;
    CPUState *cpu = furthest_behind(&awake);
    int64_t start_ps, length_ps;
    int exit = EXCP_INTERRUPT;

    if (!cpu || !timer_ns) {
        return false;
    }
    start_ps = cpu_ps[cpu->cpu_index];
    length_ps = timing.turn_ns * PS_PER_NS * (awake > 1 ? 1 : LONE_TURN_FACTOR);
    turn_end_ps = start_ps + length_ps;
    /* A timer further away than this would overflow in picoseconds. */
    if (timer_ns > 0 && timer_ns <= turn_end_ps / PS_PER_NS) {
        turn_end_ps = MIN(turn_end_ps,
                          (machine_ps / PS_PER_NS + timer_ns) * PS_PER_NS);
    }

    current_cpu = cpu;
    if (turn_end_ps > start_ps) {
        cpu->icount_budget = MIN(DIV_ROUND_UP(turn_end_ps - start_ps,
                                              timing.instruction_ps),
                                 UINT16_MAX);
        cpu->neg.icount_decr.u16.low = cpu->icount_budget;
        exit = tcg_cpu_exec(cpu);
    }
    icount_update(cpu);
    cpu->icount_budget = cpu->neg.icount_decr.u16.low = 0;

    if (exit == EXCP_DEBUG) {
        BQL_LOCK_GUARD();
        cpu_handle_guest_debug(cpu);
    }
    return exit != EXCP_DEBUG;
}

bool coresight_clock_run_cpus(void)
{
    if (!started()) {
        return false;
    }
    bql_unlock();
    while (take_turn()) {
        continue;
    }
    bql_lock();
    return true;
}

static void deliver_sgis(void *unused)
{
    int64_t now = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
    Sgi *sgi;

    while ((sgi = g_queue_peek_head(&sgis_in_flight))) {
        if (sgi->arrival_ns > now) {
            timer_mod_ns(sgi_timer, sgi->arrival_ns);
            return;
        }
        gicv3_redist_send_sgi(sgi->target, sgi->group, sgi->intid,
                              sgi->non_secure);
        g_free(g_queue_pop_head(&sgis_in_flight));
    }
}

void coresight_clock_send_sgi(GICv3CPUState *target, int group, int intid,
                              bool non_secure)
{
    Sgi sgi = { 0, target, group, intid, non_secure };

    if (!started()) {
        gicv3_redist_send_sgi(target, group, intid, non_secure);
        return;
    }
    sgi.arrival_ns = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL) + timing.ipi_ns;
    g_queue_push_tail(&sgis_in_flight, g_memdup2(&sgi, sizeof(sgi)));
    timer_mod_anticipate_ns(sgi_timer, sgi.arrival_ns);
}

void coresight_clock_start(const CoresightTiming *wanted)
{
    if (icount_enabled() != ICOUNT_PRECISE || icount_to_ns(1) != 1) {
        error_report("coresight-timing needs -icount shift=0");
        exit(EXIT_FAILURE);
    }
    timing = *wanted;
    sgi_timer = timer_new_ns(QEMU_CLOCK_VIRTUAL, deliver_sgis, NULL);
    asleep = g_new0(bool, current_machine->smp.max_cpus);
    cpu_ps = g_new0(int64_t, current_machine->smp.max_cpus);
}
