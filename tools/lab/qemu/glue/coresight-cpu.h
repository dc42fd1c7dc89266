/* SPDX-License-Identifier: GPL-2.0 */
/* A CPU's system registers, MMU and power, as the model needs them. */
#ifndef CORESIGHT_CPU_H
#define CORESIGHT_CPU_H

#include "cpregs.h"

/* Sends a register's accesses to @read and @write, which hold the BQL. */
void coresight_cpu_add_sysreg(ARMCPU *cpu, uint32_t sysreg, CPReadFn *read,
                              CPWriteFn *write);
uint32_t coresight_cpu_sysreg_number(const ARMCPRegInfo *info);

/* These two reach the register that QEMU has itself, if any. */
uint64_t coresight_cpu_read_own_sysreg(uint32_t cpu, uint32_t sysreg);
void coresight_cpu_write_own_sysreg(CPUARMState *env, const ARMCPRegInfo *info,
                                    uint64_t value);

uint32_t coresight_cpu_translate(uint32_t cpu, uint32_t el, uint64_t address,
                                 uint64_t *physical);

/* May leave through the CPU loop, and not return. */
void coresight_cpu_power_down(ARMCPU *cpu, uint64_t entry, uint64_t context);

#endif
