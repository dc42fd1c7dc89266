/* SPDX-License-Identifier: GPL-2.0 */
/* What the rest of QEMU calls. */
#ifndef CORESIGHT_H
#define CORESIGHT_H

void coresight_add_options(ObjectClass *machine_class);
void coresight_create(MachineState *machine, DeviceState *gic);
bool coresight_wants_instruction(uint32_t instruction);
uint32_t coresight_instruction_cost(uint32_t instruction);
/* Returns whether the call has been dealt with. */
bool coresight_psci(ARMCPU *cpu);

#endif
