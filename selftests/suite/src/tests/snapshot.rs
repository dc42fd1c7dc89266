// SPDX-License-Identifier: GPL-2.0

//! `perf record -S`: each of three snapshots ends where the program was when it was asked for.
//!
//! perf copies the bytes since the last snapshot, modulo the ring's size. So a phase that fits is
//! all there, while of one that overwrites the ring only the end can be expected.

use anyhow::{ensure, Result};
use rustix::process::Signal;
use rustix::thread::{sched_setaffinity, CpuSet};

use super::{Test, SMALL_RING};
use crate::control::Control;
use crate::record::{Outcome, Perf, Recording};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::workload::Workload;

const PHASES: u64 = 3;

#[derive(Clone, Copy)]
struct Case {
    options: &'static str,
    walkers: u64,
    fits: bool,
}

pub fn tests() -> Vec<Test> {
    let rings = [
        ("per_thread", "--per-thread", 1),
        ("per_cpu", "", 1),
        ("threads", "", 3),
    ];
    let mut tests = Vec::new();
    for (size, fits) in [("fits", true), ("overwritten", false)] {
        for (name, options, walkers) in rings {
            let case = Case {
                options,
                walkers,
                fits,
            };
            tests.extend([
                Test::with_any_driver(format!("snapshot.{size}.asleep.{name}"), move |rig| {
                    case.asleep(rig)
                }),
                Test::with_any_driver(format!("snapshot.{size}.running.{name}"), move |rig| {
                    case.running(rig)
                }),
            ]);
        }
    }
    tests
}

fn take_snapshot(recording: &Recording, control: &Control) -> Result<()> {
    recording.perf.signal(Signal::USR2)?;
    control.settle()
}

impl Case {
    fn workload(self, phases: u64) -> Workload {
        let phase = SMALL_RING * if self.fits { 1 } else { 3 * self.walkers };
        Workload::of(phases * phase).walkers(self.walkers)
    }

    /// Gives perf and each walker a CPU. `roomy` is a ring that holds a phase.
    fn start<'a>(
        self,
        rig: &'a Rig,
        roomy: u64,
        workload: Workload,
    ) -> Result<(Recording<'a>, Control)> {
        let walkers = self.walkers as usize;
        rig.need_cpus(walkers + 1)?;
        let control = Control::new(rig)?;
        let perf = Perf {
            cpu: Some(rig.cpus[1]),
            ..Perf::with_ring(if self.fits { roomy } else { SMALL_RING })
        };
        let perf = perf.options(format!("-S {} {}", self.options, control.option));
        let recording = perf.start(rig, &workload.with("--spread").on(&rig.cpus[1..=walkers]))?;
        // Only now: with --per-thread, perf cannot decode a child that has used two TRBEs.
        let mut own = CpuSet::new();
        own.set(rig.cpus[0]);
        sched_setaffinity(Some(recording.perf.pid()), &own)?;
        recording.open_gate()?;
        Ok((recording, control))
    }

    fn finish(self, recording: Recording) -> Result<Outcome> {
        let outcome = recording.finish()?.check(&[])?;
        outcome.expect_nothing_invented()?;
        ensure!(
            outcome.report.records.truncated == 0,
            "a record is TRUNCATED"
        );
        ensure!(
            self.fits || outcome.report.decoded.share() < 0.7,
            "no ring was overwritten"
        );
        if outcome.driver == Some(Driver::Sluice) {
            outcome.expect_none("throttles")?;
        }
        Ok(outcome)
    }

    /// The program sleeps after each phase, so the snapshot must hold the phase's last instruction.
    fn asleep(self, rig: &Rig) -> Result<()> {
        let workload = self.workload(PHASES).rounds(PHASES).with("--lockstep");
        let (recording, control) = self.start(rig, 2 * SMALL_RING, workload)?;
        for phase in 1..=PHASES {
            recording.watch.wait_for_round(phase)?;
            take_snapshot(&recording, &control)?;
            recording.open_gate()?;
        }
        let outcome = self.finish(recording)?;
        let decoded = &outcome.report.decoded;
        ensure!(!self.fits || decoded.gaps() == 0, "a phase is not whole");
        for phase in 0..PHASES {
            let end = outcome.positions(phase..phase + 1).end;
            ensure!(
                decoded
                    .walkers
                    .iter()
                    .any(|walker| walker.has_any(end - 1..end)),
                "snapshot {phase} lacks the end of its phase"
            );
        }
        Ok(())
    }

    /// The program never leaves its CPUs, so a shared ETR is never idle.
    fn running(self, rig: &Rig) -> Result<()> {
        const ROUNDS_APART: u64 = 16;
        let rounds = ROUNDS_APART * (PHASES + 2);
        let workload = self.workload(PHASES + 2).rounds(rounds);
        let (recording, control) =
            self.start(rig, 8 * SMALL_RING, workload.with("--quiet-us=2000"))?;
        let mut moments = Vec::new();
        for phase in 1..=PHASES {
            recording.watch.wait_for_round(phase * ROUNDS_APART)?;
            let before = recording.watch.progress()?;
            take_snapshot(&recording, &control)?;
            moments.push((before, recording.watch.progress()?));
        }
        let outcome = self.finish(recording)?;
        for (phase, (before, after)) in moments.iter().enumerate() {
            for (index, walker) in outcome.report.decoded.walkers.iter().enumerate() {
                let (before, after) = (before[index], after[index]);
                ensure!(
                    after - before < ROUNDS_APART && after < rounds,
                    "snapshot {phase} took from round {before} to {after}: too long to tell"
                );
                ensure!(
                    walker.has_any(outcome.positions(before - 1..after + 1)),
                    "snapshot {phase} has nothing of tid {} from round {before} to {after}",
                    walker.tid
                );
            }
        }
        Ok(())
    }
}
