// SPDX-License-Identifier: GPL-2.0

//! `perf record -S`: each snapshot is one unbroken stretch, which ends where the program was when
//! it was asked for.
//!
//! perf copies the bytes since the last snapshot, modulo the ring's size. So a phase that fits is
//! all there, while of one that overwrites the ring only the end can be expected. A snapshot may be
//! empty only if the file shows that the modulo has left too little of it.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;

use anyhow::{bail, ensure, Result};
use rustix::process::Signal;
use rustix::thread::{sched_setaffinity, CpuSet};
use sluice_check::compare::Coverage;
use sluice_check::records::{Piece, Records};

use super::{Test, SMALL_RING};
use crate::control::Control;
use crate::ktap::{note, skip_unless};
use crate::record::{Outcome, Perf, Recording};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::workload::Workload;

/// perf drops a record that is cut, so a smaller copy need not hold any of the walk.
const SCRAP: u64 = SMALL_RING / 4;

/// What was decoded of the time between one request and the next, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sight {
    Current,
    /// Nothing, but perf has copied only a scrap.
    Scrap,
    Stale,
    Empty,
}

impl Sight {
    fn of(has_end: bool, has_any: bool, is_scrap: bool) -> Self {
        match (has_end, is_scrap, has_any) {
            (true, ..) => Self::Current,
            (_, _, true) => Self::Stale,
            (_, true, _) => Self::Scrap,
            _ => Self::Empty,
        }
    }
}

/// A recording in snapshot mode.
struct Session<'a> {
    recording: Recording<'a>,
    control: Control,
    /// The length of the file after each snapshot.
    lengths: Vec<u64>,
}

impl Session<'_> {
    fn take_snapshot(&mut self) -> Result<()> {
        self.recording.perf.signal(Signal::USR2)?;
        self.control.settle()?;
        self.lengths.push(fs::metadata(&self.recording.data)?.len());
        Ok(())
    }

    fn finish(self) -> Result<(Outcome, Scraps)> {
        let finished = self.recording.finish()?;
        let scraps = Scraps::among(&Records::read(&finished.data)?.pieces, &self.lengths);
        let outcome = finished.check(&[])?;
        outcome.expect_honest_but_for_gaps()?;
        ensure!(
            outcome.report.records.truncated == 0,
            "a record is TRUNCATED"
        );
        if outcome.driver == Some(Driver::Sluice) {
            outcome.expect_none("throttles")?;
        }
        Ok((outcome, scraps))
    }
}

/// Each snapshot and ring of which perf has copied only a scrap, although the ring was full.
struct Scraps(Vec<(usize, Option<u32>)>);

impl Scraps {
    fn among(pieces: &[Piece], lengths: &[u64]) -> Self {
        let mut heads = BTreeMap::new();
        let scraps = pieces.iter().filter_map(|piece| {
            let snapshot = lengths.partition_point(|&length| length <= piece.file_offset);
            let old = heads.insert(piece.cpu, piece.start + piece.size);
            // A copy is padded, so it may seem to overlap the last or to follow it loosely.
            let was_full = piece.start > old.unwrap_or(0) + SMALL_RING / 2;
            (was_full && piece.size < SCRAP).then_some((snapshot, piece.cpu))
        });
        Self(scraps.collect())
    }

    /// Whether one of them may be that of the walker with this index.
    fn has(&self, rig: &Rig, snapshot: usize, walker: usize) -> bool {
        let is_own = |cpu| !rig.sink.is_per_cpu() || cpu as usize == rig.cpus[1 + walker];
        (self.0.iter()).any(|&(which, cpu)| which == snapshot && cpu.is_none_or(is_own))
    }
}

/// How often the trace breaks off, other than at one of the `requests`.
fn holes(walker: &Coverage, requests: &[RangeInclusive<u64>]) -> usize {
    let is_hole = |position: &u64| !requests.iter().any(|request| request.contains(position));
    walker.breaks().filter(is_hole).count()
}

/// A flag accounts for one hole in each walker's trace.
fn expect_flagged(outcome: &Outcome, holes: usize) -> Result<()> {
    ensure!(
        holes as u64 <= outcome.report.records.flagged,
        "a snapshot has a hole without a flag"
    );
    Ok(())
}

#[derive(Clone, Copy)]
struct Case {
    options: &'static str,
    walkers: u64,
    fits: bool,
    /// Bytes added to each walker's phase.
    extra: u64,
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
                extra: 0,
            };
            tests.extend([
                Test::with_any_driver(format!("snapshot.{size}.asleep.{name}"), move |rig| {
                    case.run(rig, Case::asleep)
                }),
                Test::with_any_driver(format!("snapshot.{size}.running.{name}"), move |rig| {
                    case.run(rig, Case::running)
                }),
            ]);
        }
    }
    tests.extend([
        Test::with_any_driver("snapshot.moving", moving),
        Test::new("snapshot.new_cpu", new_cpu),
        Test::new("snapshot.sleepy_threads", sleepy_threads),
        Test::new("snapshot.whole_ring.task", |rig| whole_ring(rig, "", 1)),
        Test::new("snapshot.whole_ring.wide", |rig| whole_ring(rig, "-a", 3)),
    ]);
    tests
}

/// One thread laps a ring twice on each of three CPUs, all through one sink.
fn moving(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs a shared sink")?;
    rig.need_cpus(4)?;
    let workload = Workload::of(5 * SMALL_RING).rounds(3);
    let workload = workload.with("--migrate --lockstep").on(&rig.cpus[1..4]);
    let mut session = start(rig, SMALL_RING, "", &workload)?;
    for round in 1..=3 {
        session.recording.watch.wait_for_round(round)?;
        if round == 3 {
            session.take_snapshot()?;
        }
        session.recording.open_gate()?;
    }
    let (outcome, _) = session.finish()?;
    let walker = &outcome.report.decoded.walkers[0];
    ensure!(
        walker.has_placed(walker.executed - 1..walker.executed),
        "the snapshot does not end at its request"
    );
    expect_flagged(&outcome, holes(walker, &[]))?;
    outcome.expect_few_flags()
}

/// The second snapshot fits the ring, but crosses its end, and has a CPU that the first had not.
fn new_cpu(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs a shared sink")?;
    rig.need_cpus(4)?;
    let workload = Workload::of(15 * SMALL_RING / 2).rounds(3);
    let workload = workload.with("--migrate --lockstep").on(&rig.cpus[1..4]);
    let mut session = start(rig, 8 * SMALL_RING, "", &workload)?;
    for round in 1..=3 {
        session.recording.watch.wait_for_round(round)?;
        if round > 1 {
            session.take_snapshot()?;
        }
        session.recording.open_gate()?;
    }
    session.finish()?.0.expect_user_code_complete()
}

/// Threads that often sleep and move take turns to be the last through the sink.
fn sleepy_threads(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs a shared sink")?;
    rig.need_cpus(4)?;
    let workload = Workload::of(15 * SMALL_RING).walkers(4).rounds(64);
    let workload = workload.with("--migrate --sleep-us=50").on(&rig.cpus[1..4]);
    let session = start(rig, 32 * SMALL_RING, &format!("-Se{SMALL_RING}"), &workload)?;
    let (outcome, _) = session.finish()?;
    let walkers = &outcome.report.decoded.walkers;
    let share = outcome.report.decoded.share();
    ensure!((0.01..0.2).contains(&share), "that is not one snapshot");
    for walker in walkers {
        expect_flagged(&outcome, holes(walker, &[]))?;
    }
    outcome.expect_few_flags()
}

/// The program never leaves its CPUs, and laps the ring between two requests. With the stock
/// driver perf then copies the whole ring, and so it must with Sluice.
fn whole_ring(rig: &Rig, options: &str, walkers: usize) -> Result<()> {
    const SNAPSHOTS: u64 = 4;
    const ROUNDS_APART: u64 = 24;
    skip_unless(!rig.sink.is_per_cpu(), "needs a shared sink")?;
    rig.need_cpus(4)?;
    let phases = SNAPSHOTS + 1;
    let workload = Workload::of(phases * 3 * SMALL_RING).walkers(walkers as u64);
    let workload = workload
        .rounds(phases * ROUNDS_APART)
        .with("--spread --quiet-us=500");
    let mut session = start(
        rig,
        SMALL_RING,
        options,
        &workload.on(&rig.cpus[1..=walkers]),
    )?;
    for phase in 1..=SNAPSHOTS {
        (session.recording.watch).wait_for_round(phase * ROUNDS_APART)?;
        session.take_snapshot()?;
    }
    let data = session.recording.data.clone();
    let (outcome, _) = session.finish()?;
    let sizes = Vec::from_iter(Records::read(&data)?.pieces.iter().map(|piece| piece.size));
    note(format!("perf copied {sizes:?}"));
    // The scheduler may have taken the CPU away just before one of them.
    let whole = sizes.iter().filter(|&&size| size == SMALL_RING).count() / rig.cpus.len();
    ensure!(whole as u64 >= SNAPSHOTS - 1, "too few are the whole ring");
    let ring_share = SMALL_RING as f64 / outcome.report.records.bytes as f64;
    ensure!(
        outcome.report.decoded.share() > 0.8 * (SNAPSHOTS - 1) as f64 * ring_share,
        "too little of them decodes"
    );
    for walker in &outcome.report.decoded.walkers {
        let stretches = walker.gaps.len() as u64 - 1;
        ensure!(
            stretches <= SNAPSHOTS,
            "a snapshot has a hole without a flag"
        );
    }
    Ok(())
}

/// Leaves the first CPU to perf.
fn start<'a>(rig: &'a Rig, ring: u64, options: &str, workload: &Workload) -> Result<Session<'a>> {
    let control = Control::new(rig)?;
    let perf = Perf {
        cpu: Some(rig.cpus[1]),
        ..Perf::with_ring(ring).options(format!("-S {options} {}", control.option))
    };
    let recording = perf.start(rig, workload)?;
    // Only now: with --per-thread, perf cannot decode a child that has used two TRBEs.
    let mut own = CpuSet::new();
    own.set(rig.cpus[0]);
    sched_setaffinity(Some(recording.perf.pid()), &own)?;
    recording.open_gate()?;
    Ok(Session {
        recording,
        control,
        lengths: Vec::new(),
    })
}

impl Case {
    /// Phases that are just over a multiple of the ring leave mostly scraps, which prove little.
    /// Their size depends on the kernel and the board, so `record` is then given longer ones.
    fn run(self, rig: &Rig, record: fn(Self, &Rig) -> Result<Vec<Vec<Sight>>>) -> Result<()> {
        for extra in [0, SCRAP, 2 * SCRAP] {
            let sinks = record(Self { extra, ..self }, rig)?;
            let has_few_scraps =
                |sights: &Vec<Sight>| 2 * count(sights, Sight::Scrap) < sights.len();
            if sinks.iter().all(has_few_scraps) {
                return Ok(());
            }
        }
        bail!("most snapshots are scraps")
    }

    fn snapshots(self) -> u64 {
        if self.fits {
            3
        } else {
            7
        }
    }

    fn workload(self, phases: u64) -> Workload {
        let phase = SMALL_RING * if self.fits { 1 } else { 3 * self.walkers };
        Workload::of(phases * (phase + self.extra * self.walkers)).walkers(self.walkers)
    }

    /// Gives each walker a CPU. `roomy` is a ring that holds a phase.
    fn start<'a>(self, rig: &'a Rig, roomy: u64, workload: Workload) -> Result<Session<'a>> {
        let walkers = self.walkers as usize;
        rig.need_cpus(walkers + 1)?;
        let ring = if self.fits { roomy } else { SMALL_RING };
        let workload = workload.with("--spread").on(&rig.cpus[1..=walkers]);
        start(rig, ring, self.options, &workload)
    }

    fn finish(self, session: Session) -> Result<(Outcome, Scraps)> {
        let (outcome, scraps) = session.finish()?;
        ensure!(
            self.fits || outcome.report.decoded.share() < 0.7,
            "no ring was overwritten"
        );
        if outcome.driver == Some(Driver::Sluice) {
            outcome.expect_few_flags()?;
        }
        Ok((outcome, scraps))
    }

    /// The program sleeps after each phase, so the snapshot must hold the phase's last instruction.
    fn asleep(self, rig: &Rig) -> Result<Vec<Vec<Sight>>> {
        // A phase with no snapshot, which a driver that is a whole phase behind would deliver.
        let unseen = u64::from(!self.fits);
        let phases = unseen + self.snapshots();
        let workload = self.workload(phases).rounds(phases).with("--lockstep");
        let mut session = self.start(rig, 2 * SMALL_RING, workload)?;
        for phase in 0..phases {
            session.recording.watch.wait_for_round(phase + 1)?;
            if phase >= unseen {
                session.take_snapshot()?;
            }
            session.recording.open_gate()?;
        }
        let (outcome, scraps) = self.finish(session)?;
        let walkers = &outcome.report.decoded.walkers;
        ensure!(
            !self.fits || outcome.report.decoded.gaps() == 0,
            "a phase is not whole"
        );
        ensure!(
            self.fits || self.walkers > 1 || !walkers[0].has_placed(outcome.positions(0..unseen)),
            "the first snapshot holds trace that should have been overwritten"
        );
        let phases = Vec::from_iter((unseen..phases).map(|n| outcome.positions(n..n + 1)));
        let sights = walkers.iter().enumerate().map(|(index, walker)| {
            let sights = phases.iter().enumerate().map(|(snapshot, phase)| {
                Sight::of(
                    walker.has_placed(phase.end - 1..phase.end),
                    walker.has_placed(phase.clone()),
                    scraps.has(rig, snapshot, index),
                )
            });
            sights.collect()
        });
        let sinks = expect_current(rig, sights.collect())?;
        let requests = Vec::from_iter(phases.iter().map(|phase| phase.end..=phase.end));
        for walker in walkers {
            expect_flagged(&outcome, holes(walker, &requests))?;
        }
        Ok(sinks)
    }

    /// The program never leaves its CPUs, so a shared ETR is never idle.
    fn running(self, rig: &Rig) -> Result<Vec<Vec<Sight>>> {
        const ROUNDS_APART: u64 = 16;
        let phases = self.snapshots() + 2;
        let rounds = ROUNDS_APART * phases;
        let workload = self.workload(phases).rounds(rounds);
        let mut session = self.start(rig, 8 * SMALL_RING, workload.with("--quiet-us=2000"))?;
        let mut moments = Vec::new();
        for phase in 1..=self.snapshots() {
            (session.recording.watch).wait_for_round(phase * ROUNDS_APART)?;
            let before = session.recording.watch.progress()?;
            session.take_snapshot()?;
            moments.push((before, session.recording.watch.progress()?));
        }
        let (outcome, scraps) = self.finish(session)?;
        let (mut all_sights, mut most_holes) = (Vec::new(), 0);
        for (index, walker) in outcome.report.decoded.walkers.iter().enumerate() {
            let has_any = |rounds| walker.has_placed(outcome.positions(rounds));
            let (mut sights, mut requests) = (Vec::new(), Vec::new());
            let mut first = 0;
            for (snapshot, (before, after)) in moments.iter().enumerate() {
                let (before, after) = (before[index], after[index]);
                ensure!(
                    after - before < ROUNDS_APART && after < rounds,
                    "snapshot {snapshot} took from round {before} to {after}: too long to tell"
                );
                sights.push(Sight::of(
                    has_any(before - 1..after + 1),
                    has_any(first..after + 1),
                    scraps.has(rig, snapshot, index),
                ));
                let request = outcome.positions(before..after + 1);
                requests.push(request.start..=request.end);
                first = after + 1;
            }
            all_sights.push(sights);
            most_holes = most_holes.max(holes(walker, &requests));
        }
        let sinks = expect_current(rig, all_sights)?;
        expect_flagged(&outcome, most_holes)?;
        Ok(sinks)
    }
}

/// For each walker, `walkers` has what was decoded of one snapshot after another. Returns the same
/// for each sink.
fn expect_current(rig: &Rig, mut walkers: Vec<Vec<Sight>>) -> Result<Vec<Vec<Sight>>> {
    note(format!("snapshots: {walkers:?}"));
    if !rig.sink.is_per_cpu() {
        // In a shared sink, a walker that runs on overwrites one that is quiet.
        let best = |snapshot: usize| walkers.iter().map(|sights| sights[snapshot]).min();
        walkers = vec![(0..walkers[0].len()).filter_map(best).collect()];
    }
    for sights in &walkers {
        ensure!(count(sights, Sight::Empty) == 0, "a snapshot is empty");
        ensure!(
            count(sights, Sight::Stale) == 0,
            "a snapshot ends before its request"
        );
    }
    Ok(walkers)
}

fn count(sights: &[Sight], wanted: Sight) -> usize {
    sights.iter().filter(|&&sight| sight == wanted).count()
}
