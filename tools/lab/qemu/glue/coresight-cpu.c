// SPDX-License-Identifier: GPL-2.0
/* A CPU's system registers, MMU and power, as the model needs them. */

#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/cputlb.h"
#include "exec/helper-proto.h"
#include "internals.h"

#include "coresight-cpu.h"

#define OS_LOCKED 2
#define ICC_IGRPEN1_EL1 0xc667

/* Marks the registers that go to the model. Their opaque is QEMU's own. */
static const char lent_name[] = "CORESIGHT";

static ARMCPRegInfo describe(uint32_t sysreg)
{
    return (ARMCPRegInfo) {
        .name = lent_name,
        .state = ARM_CP_STATE_AA64,
        .opc0 = extract32(sysreg, 14, 2),
        .opc1 = extract32(sysreg, 11, 3),
        .crn = extract32(sysreg, 7, 4),
        .crm = extract32(sysreg, 3, 4),
        .opc2 = extract32(sysreg, 0, 3),
    };
}

uint32_t coresight_cpu_sysreg_number(const ARMCPRegInfo *info)
{
    return info->opc0 << 14 | info->opc1 << 11 | info->crn << 7 |
           info->crm << 3 | info->opc2;
}

static ARMCPRegInfo *find(ARMCPU *cpu, uint32_t sysreg)
{
    ARMCPRegInfo r = describe(sysreg);
    uint32_t key = ENCODE_AA64_CP_REG(CP_REG_ARM64_SYSREG_CP, r.crn, r.crm,
                                      r.opc0, r.opc1, r.opc2);

    return (ARMCPRegInfo *)get_arm_cp_reginfo(cpu->cp_regs, key);
}

void coresight_cpu_add_sysreg(ARMCPU *cpu, uint32_t sysreg, CPReadFn *read,
                              CPWriteFn *write)
{
    ARMCPRegInfo *info = find(cpu, sysreg);

    if (info) {
        info->opaque = g_memdup2(info, sizeof(*info));
    } else {
        ARMCPRegInfo added = describe(sysreg);

        added.type = ARM_CP_CONST;
        added.access = added.opc1 == 3 ? PL0_RW :
                       added.opc1 == 4 || added.opc1 == 5 ? PL2_RW :
                       added.opc1 == 6 ? PL3_RW : PL1_RW;
        define_one_arm_cp_reg(cpu, &added);
        info = find(cpu, sysreg);
    }
    /* A register of an exception level that the CPU lacks stays undefined. */
    if (info) {
        info->name = lent_name;
        info->type &= ~ARM_CP_CONST;
        info->type |= ARM_CP_IO | ARM_CP_NO_RAW | ARM_CP_NO_GDB;
        info->readfn = read;
        info->writefn = write;
    }
}

uint64_t coresight_cpu_read_own_sysreg(uint32_t index, uint32_t sysreg)
{
    ARMCPU *cpu = ARM_CPU(qemu_get_cpu(index));
    const ARMCPRegInfo *own = find(cpu, sysreg);

    if (own && own->name == lent_name) {
        own = own->opaque;
    }
    return own ? read_raw_cp_reg(&cpu->env, own) : 0;
}

void coresight_cpu_write_own_sysreg(CPUARMState *env, const ARMCPRegInfo *info,
                                    uint64_t value)
{
    const ARMCPRegInfo *own = info->opaque;

    if (own && own->writefn) {
        own->writefn(env, own, value);
    } else if (own && own->fieldoffset) {
        raw_write(env, own, value);
    }
}

uint32_t coresight_cpu_translate(uint32_t cpu, uint32_t el, uint64_t address,
                                 uint64_t *physical)
{
    CPUARMState *env = cpu_env(qemu_get_cpu(cpu));
    bool vhe = arm_hcr_el2_eff(env) & HCR_E2H;
    ARMMMUIdx regime = el < 2 ? ARMMMUIdx_E10_1 :
                       vhe ? ARMMMUIdx_E20_2 : ARMMMUIdx_E2;
    GetPhysAddrResult result = {};
    ARMMMUFaultInfo fault = {};

    if (get_phys_addr(env, address, MMU_DATA_STORE, 0, regime, &result,
                      &fault)) {
        uint32_t class = fault.stage2 ? EC_DATAABORT_SAME_EL : EC_DATAABORT;

        /* As in a trace or profiling buffer's status: the class is the stage. */
        return class << ARM_EL_EC_SHIFT | arm_fi_to_lfsc(&fault);
    }
    *physical = result.f.phys_addr;
    return 0;
}

/*
 * Does what firmware promises of a warm boot, and no more. A full reset would
 * stop the timer that has to wake the CPU.
 */
void coresight_cpu_power_down(ARMCPU *cpu, uint64_t entry, uint64_t context)
{
    CPUARMState *env = &cpu->env;
    const ARMCPRegInfo *group_enable = find(cpu, ICC_IGRPEN1_EL1);
    int el = arm_highest_el(env);

    aarch64_save_sp(env, arm_current_el(env));
    pstate_write(env, aarch64_pstate_mode(el, true) | PSTATE_DAIF);
    aarch64_restore_sp(env, el);
    for (int level = 1; level <= el; level++) {
        env->cp15.sctlr_el[level] &= ~(uint64_t)(SCTLR_M | SCTLR_C);
    }
    env->cp15.oslsr_el1 |= OS_LOCKED;
    env->pc = entry;
    env->xregs[0] = context;
    tlb_flush(CPU(cpu));
    arm_rebuild_hflags(env);
    /* The OS has shut its GIC interface, and QEMU's GIC has no wake request. */
    if (group_enable) {
        group_enable->writefn(env, group_enable, 1);
    }
    helper_wfi(env, 4);
}
