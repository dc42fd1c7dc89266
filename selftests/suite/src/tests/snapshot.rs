// SPDX-License-Identifier: GPL-2.0

//! `perf record -S`: each snapshot ends where the program was when it was asked for.
//!
//! perf copies the bytes since the last snapshot, modulo the ring's size. So a phase that fits is
//! all there, while of one that overwrites the ring only the end can be expected, and
//! now and then, with any driver, too little of it to decode.

use std::ops::Range;

use anyhow::{ensure, Result};
use rustix::process::Signal;
use rustix::thread::{sched_setaffinity, CpuSet};

use super::{Test, SMALL_RING};
use crate::control::Control;
use crate::ktap::note;
use crate::record::{Outcome, Perf, Recording};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::workload::Workload;

/// What was decoded of the time between one request and the next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sight {
    Current,
    Stale,
    Empty,
}

impl Sight {
    fn of(has_end: bool, has_any: bool) -> Self {
        match (has_end, has_any) {
            (true, _) => Self::Current,
            (false, true) => Self::Stale,
            (false, false) => Self::Empty,
        }
    }
}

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
    fn snapshots(self) -> u64 {
        if self.fits {
            3
        } else {
            7
        }
    }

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

    /// Of one snapshot after another, `sights` has what was decoded.
    fn expect_current(self, sights: &[Sight]) -> Result<()> {
        note(format!("snapshots: {sights:?}"));
        let count = |wanted| sights.iter().filter(|&&sight| sight == wanted).count();
        let current = count(Sight::Current);
        ensure!(
            !self.fits || current == sights.len(),
            "a snapshot does not end at its request"
        );
        // Of several rings, the one with the newest trace may be the one that comes out empty.
        ensure!(
            self.walkers > 1 || count(Sight::Stale) == 0,
            "a snapshot ends before its request"
        );
        ensure!(
            2 * current > sights.len(),
            "most snapshots do not end at their request"
        );
        Ok(())
    }

    /// The program sleeps after each phase, so the snapshot must hold the phase's last instruction.
    fn asleep(self, rig: &Rig) -> Result<()> {
        // A phase with no snapshot, which a driver that is a whole phase behind would deliver.
        let unseen = u64::from(!self.fits);
        let phases = unseen + self.snapshots();
        let workload = self.workload(phases).rounds(phases).with("--lockstep");
        let (recording, control) = self.start(rig, 2 * SMALL_RING, workload)?;
        for phase in 0..phases {
            recording.watch.wait_for_round(phase + 1)?;
            if phase >= unseen {
                take_snapshot(&recording, &control)?;
            }
            recording.open_gate()?;
        }
        let outcome = self.finish(recording)?;
        let decoded = &outcome.report.decoded;
        ensure!(!self.fits || decoded.gaps() == 0, "a phase is not whole");
        let has_any = |positions: Range<u64>| {
            let mut walkers = decoded.walkers.iter();
            walkers.any(|walker| walker.has_any(positions.clone()))
        };
        ensure!(
            self.fits || self.walkers > 1 || !has_any(outcome.positions(0..unseen)),
            "the first snapshot holds trace that should have been overwritten"
        );
        let sights = (unseen..phases).map(|phase| {
            let positions = outcome.positions(phase..phase + 1);
            let last = positions.end - 1..positions.end;
            Sight::of(has_any(last), has_any(positions))
        });
        self.expect_current(&sights.collect::<Vec<_>>())
    }

    /// The program never leaves its CPUs, so a shared ETR is never idle.
    fn running(self, rig: &Rig) -> Result<()> {
        const ROUNDS_APART: u64 = 16;
        let phases = self.snapshots() + 2;
        let rounds = ROUNDS_APART * phases;
        let workload = self.workload(phases).rounds(rounds);
        let (recording, control) =
            self.start(rig, 8 * SMALL_RING, workload.with("--quiet-us=2000"))?;
        let mut moments = Vec::new();
        for phase in 1..=self.snapshots() {
            recording.watch.wait_for_round(phase * ROUNDS_APART)?;
            let before = recording.watch.progress()?;
            take_snapshot(&recording, &control)?;
            moments.push((before, recording.watch.progress()?));
        }
        let outcome = self.finish(recording)?;
        for (index, walker) in outcome.report.decoded.walkers.iter().enumerate() {
            let has_any = |rounds| walker.has_any(outcome.positions(rounds));
            let mut sights = Vec::new();
            let mut first = 0;
            for (phase, (before, after)) in moments.iter().enumerate() {
                let (before, after) = (before[index], after[index]);
                ensure!(
                    after - before < ROUNDS_APART && after < rounds,
                    "snapshot {phase} took from round {before} to {after}: too long to tell"
                );
                sights.push(Sight::of(
                    has_any(before - 1..after + 1),
                    has_any(first..after + 1),
                ));
                first = after + 1;
            }
            self.expect_current(&sights)?;
        }
        Ok(())
    }
}
