// SPDX-License-Identifier: GPL-2.0

//! Schedules on a TRBE for each CPU, with and without the errata.

use super::{draw::*, simulate, COMPLETE, LOSSES, MACHINES, THROTTLED_OFTEN};

#[test]
fn ordinary_schedules_are_complete() {
    let setups = setup(trbe(), &["", "", "trbe-padding"]);
    simulate(
        schedule(setups, ordinary_step()),
        &[COMPLETE, MACHINES].concat(),
    );
}

#[test]
fn cpu_wide_recordings_are_complete_while_the_reader_keeps_up() {
    simulate(schedule(cpu_wide(trbe()), ordinary_step()), MACHINES);
}

#[test]
fn every_loss_is_flagged_and_counted() {
    let faults = &[
        "",
        "",
        "",
        "trbe-padding",
        "trbe-abort=30000",
        "trbe-abort=3000",
    ];
    simulate(schedule(setup(trbe(), faults), any_step()), LOSSES);
}

#[test]
fn busy_cpus_on_rings_that_are_nearly_low_are_complete() {
    simulate(crowded(trbe(), ordinary_step()), &[THROTTLED_OFTEN]);
}

#[test]
fn a_cpu_with_interrupts_off_costs_no_user_code() {
    simulate(crowded(trbe(), step_or_absence()), &[THROTTLED_OFTEN]);
}
