// SPDX-License-Identifier: GPL-2.0
/*
 * Included by the A64 translator: makes a watched CPU report each branch and
 * ISB. All of them end their translation block, so icount is exact there.
 * Any CPU reports the instructions that the model has asked for, and pays for
 * those that have a cost.
 */

#include "hw/arm/coresight.h"
#include "hw/arm/coresight-model.h"

static void gen_coresight_report(TCGv_i64 pc, TCGv_i64 target,
                                 CoresightBranch kind)
{
    TCGv_i32 watched = tcg_temp_new_i32();
    TCGLabel *done = gen_new_label();

    tcg_gen_ld_i32(watched, tcg_env, offsetof(CPUARMState, coresight_watched));
    tcg_gen_brcondi_i32(TCG_COND_EQ, watched, 0, done);
    gen_helper_coresight_branch(tcg_env, pc, target, tcg_constant_i32(kind));
    gen_set_label(done);
}

static TCGv_i64 gen_coresight_address(DisasContext *s, int64_t offset)
{
    TCGv_i64 address = tcg_temp_new_i64();

    gen_pc_plus_diff(s, address, offset);
    return address;
}

/* A block is about to leave by exit @slot for an address known in advance. */
static void gen_coresight_direct(DisasContext *s, int slot, int64_t offset)
{
    bool b_cond = extract32(s->insn, 24, 8) == 0x54;
    bool always = b_cond && extract32(s->insn, 1, 3) == 7;
    bool compare_or_test = extract32(s->insn, 26, 5) == 0x0d;
    bool b_or_bl = extract32(s->insn, 26, 5) == 0x05;
    bool isb = deposit32(s->insn, 8, 4, 0) == 0xd50330df;
    CoresightBranch kind;

    if (b_or_bl || always) {
        kind = CORESIGHT_DIRECT;
    } else if (b_cond || compare_or_test) {
        /* The offset cannot tell: a taken branch may skip nothing. */
        kind = slot ? CORESIGHT_DIRECT : CORESIGHT_NOT_TAKEN;
    } else if (isb) {
        kind = CORESIGHT_ISB;
    } else {
        return;
    }
    gen_coresight_report(gen_coresight_address(s, 0),
                         gen_coresight_address(s, offset), kind);
}

/* Returns a branch-to-register's own address, which it will overwrite. */
static TCGv_i64 gen_coresight_before(DisasContext *s)
{
    bool yield_or_wfe = s->insn == 0xd503203f || s->insn == 0xd503205f;
    uint32_t cost = coresight_instruction_cost(s->insn);

    if (cost) {
        gen_helper_coresight_charge(tcg_env, tcg_constant_i32(cost));
    }
    if (yield_or_wfe && !(tb_cflags(s->base.tb) & CF_USE_ICOUNT)) {
        gen_helper_coresight_spin();
    }
    if (coresight_wants_instruction(s->insn)) {
        translator_io_start(&s->base);
        gen_helper_coresight_instruction(tcg_env, tcg_constant_i32(s->insn));
    }
    return extract32(s->insn, 25, 7) == 0x6b ? gen_coresight_address(s, 0)
                                             : NULL;
}

static void gen_coresight_after(DisasContext *s, TCGv_i64 pc)
{
    /* An undefined or trapped encoding has raised an exception instead. */
    if (pc && s->base.is_jmp != DISAS_NORETURN) {
        bool eret = extract32(s->insn, 21, 4) == 4;

        gen_coresight_report(pc, cpu_pc,
                             eret ? CORESIGHT_ERET : CORESIGHT_INDIRECT);
    }
}
