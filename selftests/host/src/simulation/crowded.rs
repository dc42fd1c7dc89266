// SPDX-License-Identifier: GPL-2.0

//! Schedules at the edge of the ring budget, which the general ones seldom reach.

use proptest::{collection::vec, prelude::*};

use super::{draw::*, simulate, Schedule, Then};
use crate::{
    logic::{pace::PEAK_RATE, ring::whole_frames},
    machine::{Mode, Setup, Step},
    KIB, MILLISECOND,
};

/// Schedules that begin with a busy task on each of several CPUs, and rings at most two thirds full.
fn crowded(step: impl Strategy<Value = Step>) -> impl Strategy<Value = Schedule> {
    let unread = vec(prop_oneof![0..40 * KIB, 32 * KIB..43 * KIB], MOST_CPUS);
    let setups = (setup(&[""]), 2..=MOST_CPUS, unread).prop_map(|(setup, cpus, unread)| Setup {
        cpus,
        tasks: cpus + 1,
        mode: Mode::Tasks,
        rate: PEAK_RATE,
        backlog: (unread.iter().map(|&unread| (0, whole_frames(unread)))).collect(),
        ring_size: 64 * KIB,
        prompt_reader: false,
        ..setup
    });
    schedule(setups, step).prop_map(|mut schedule| {
        let start = |cpu| {
            let (task, bytes) = (cpu, 24 * KIB);
            (Step::Run { task, cpu, bytes }, Then::Moves(8))
        };
        (schedule.steps).splice(0..0, (0..schedule.setup.cpus).map(start));
        schedule
    })
}

#[test]
fn busy_cpus_on_rings_that_are_nearly_short_are_complete() {
    simulate(
        crowded(ordinary_step()),
        &[("complete, with several holds", |machine, stats| {
            machine.is_promised_complete() && stats.throttles > 2
        })],
    );
}

#[test]
fn a_cpu_with_interrupts_off_costs_no_user_code() {
    let absence = (0..MOST_CPUS, 0..3 * MILLISECOND);
    let absence = absence.prop_map(|(cpu, time)| Step::Absent { cpu, time });
    simulate(
        crowded(prop_oneof![8 => ordinary_step(), 1 => absence]),
        &[("complete, with a forced switch", |machine, stats| {
            machine.is_promised_complete() && stats.forced_switches > 0
        })],
    );
}
