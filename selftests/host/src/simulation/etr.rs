// SPDX-License-Identifier: GPL-2.0

//! Schedules on an ETR that all CPUs share.

use super::{draw::*, simulate, Goal, COMPLETE, LOSSES, MACHINES, THROTTLED_OFTEN};

#[test]
fn ordinary_schedules_are_complete() {
    let setups = setup(etr(), &["", "stop-padding=3", "flush-delay=40"]);
    simulate(
        schedule(setups, ordinary_step()),
        &[COMPLETE, MACHINES].concat(),
    );
}

#[test]
fn cpu_wide_recordings_are_complete_while_the_reader_keeps_up() {
    simulate(schedule(cpu_wide(etr()), ordinary_step()), MACHINES);
}

#[test]
fn every_loss_is_flagged_and_counted() {
    let faults = &[
        "",
        "",
        "",
        "flush-hang=3",
        "bus-error=30000",
        "flush-delay=900",
    ];
    let goals: &[Goal] = &[
        ("full ring", |_, stats| stats.lost_bytes > 0),
        ("forced switch", |_, stats| stats.forced_switches > 0),
    ];
    let schedules = schedule(setup(etr(), faults), any_step());
    simulate(schedules, &[LOSSES, goals].concat());
}

#[test]
fn busy_cpus_on_rings_that_are_nearly_low_are_complete() {
    simulate(crowded(etr(), ordinary_step()), &[THROTTLED_OFTEN]);
}

#[test]
fn a_cpu_with_interrupts_off_costs_no_user_code() {
    simulate(
        crowded(etr(), step_or_absence()),
        &[("complete, with a forced switch", |machine, stats| {
            machine.is_promised_complete() && stats.forced_switches > 0
        })],
    );
}
