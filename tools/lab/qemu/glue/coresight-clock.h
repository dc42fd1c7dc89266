/* SPDX-License-Identifier: GPL-2.0 */
/* Runs the CPUs side by side in guest time. */
#ifndef CORESIGHT_CLOCK_H
#define CORESIGHT_CLOCK_H

struct CoresightTiming;
struct GICv3CPUState;

/* Until this is called, QEMU's own icount keeps the time. */
void coresight_clock_start(const struct CoresightTiming *timing);

/* Makes the instruction that @cpu is running take longer. */
void coresight_clock_charge(CPUState *cpu, uint64_t ns);
void coresight_clock_charge_el_change(CPUState *cpu);

/* Returns how many nanoseconds the machine's clock moves on. */
int64_t coresight_clock_advance(CPUState *cpu, int64_t instructions);

/*
 * Runs CPUs until QEMU's loop has something to do, and drops the BQL meanwhile.
 * Returns false if that loop must run them itself.
 */
bool coresight_clock_run_cpus(void);

void coresight_clock_send_sgi(struct GICv3CPUState *target, int group,
                              int intid, bool non_secure);

#endif
