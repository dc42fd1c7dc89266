/* SPDX-License-Identifier: GPL-2.0 */
/* What the virt machine calls. */
#ifndef CORESIGHT_H
#define CORESIGHT_H

#include "hw/boards.h"

void coresight_add_options(ObjectClass *machine_class);
void coresight_create(MachineState *machine, DeviceState *gic);

#endif
