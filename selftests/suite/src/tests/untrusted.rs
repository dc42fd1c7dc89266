// SPDX-License-Identifier: GPL-2.0

//! A reader that sets what it likes. The ring, its tail and its watermark are all user input.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use fastrand::Rng;
use sluice_check::records::Tally;

use super::lifecycle::expect_recovered;
use super::{module, Test};
use crate::events::Events;
use crate::ktap::note;
use crate::process::{wait_until, Process};
use crate::rig::Rig;
use crate::system::{self, KernelLog};
use crate::traced::{expect_idle, Traced};
use crate::{KIB, MIB};

const RING: u64 = 64 * KIB;
/// No two programs' traces have this many varied bytes in common.
const SAMPLE: usize = 32;
const MARKER: &[u8; SAMPLE] = b"This page was once another's.#$%";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("untrusted.tail.throttled", |rig| any_tail(rig, 1)),
        Test::new("untrusted.tail.unthrottled", |rig| any_tail(rig, 0)),
        Test::new("untrusted.watermark", any_watermark),
        Test::new("untrusted.ring_size", any_ring_size),
        Test::new("untrusted.no_foreign_bytes", no_foreign_bytes),
    ]
}

/// A value that leaves some room, or one near an edge of the ring's arithmetic.
fn wild_tail(random: &mut Rng, head: u64, ring: u64) -> i64 {
    let anywhere = random.u64(..ring);
    if random.bool() {
        return head.wrapping_sub(anywhere) as i64;
    }
    let edges = [
        0,
        ring / 2,
        ring,
        2 * ring,
        1 << 32,
        1 << 63,
        head,
        anywhere,
    ];
    let near = [0, 1, 15, 16, 17, 63, 64, 4095, 4096];
    let mut offset = |from: &[u64]| match (from[random.usize(..from.len())], random.bool()) {
        (distance, true) => distance,
        (distance, false) => distance.wrapping_neg(),
    };
    let tail = head.wrapping_add(offset(&edges));
    tail.wrapping_add(offset(&near)) as i64
}

/// Moves the tail of event 0 about, also back over a capture that is under way. Returns the head.
pub fn thrash_tail(events: &mut Events, random: &mut Rng, ring: u64, moves: u32) -> Result<u64> {
    let mut head = events.run("head 0")?;
    for _ in 0..moves {
        let tail = wild_tail(random, head, ring);
        events.run(&format!("tail 0 {tail}"))?;
        events.run("enable 0")?;
        sleep(Duration::from_micros(random.u64(..200)));
        let before = std::mem::replace(&mut head, events.run("head 0")?);
        // A tail that stands still grants less than a ring, and so did the one before it.
        ensure!(
            (before..before + 2 * ring).contains(&head),
            "with the tail at {tail}, the head went from {before} to {head}"
        );
    }
    Ok(head)
}

fn any_tail(rig: &Rig, throttle: u8) -> Result<()> {
    let setting = rig.sink.set_flow("throttle", throttle)?;
    let before = rig.sink.stats()?;
    let mut traced = Traced::start(rig, RING)?;
    let mut random = Rng::with_seed(rig.options.seed);
    thrash_tail(&mut traced.events, &mut random, RING, 400)?;
    let growth = rig.sink.stats()?.since(&before)?;
    note(&growth);
    ensure!(growth.get("bytes")? > 8 * RING, "too little was recorded");
    traced.consume(4 * RING)?;
    drop((traced, setting));
    expect_recovered(rig)
}

/// A reader that polls loses nothing, wherever it asked to be woken.
fn any_watermark(rig: &Rig) -> Result<()> {
    let hangs = system::timer_hangs()?;
    let near_end = [17, 16, 15, 1, 0].map(|short| RING - short);
    let beyond = [RING + 1, i32::MAX as u64, 1 << 31, u32::MAX.into()];
    for watermark in [[1, 15, 17, 4097].as_slice(), &near_end, &beyond].concat() {
        let before = rig.sink.stats()?;
        let mut traced = Traced::open(rig, watermark)?;
        traced.events.run(&format!("map 0 {RING}"))?;
        traced.go()?;
        let context = || format!("with a watermark of {watermark}");
        traced.consume(4 * RING).with_context(context)?;
        let growth = rig.sink.stats()?.since(&before)?;
        let flags = growth.get("partial_records")? + growth.get("truncated_records")?;
        if flags > 0 {
            let allowance = rig.allowance.as_ref();
            let allowance = allowance.with_context(|| format!("{}: {growth}", context()))?;
            let sink = Tally {
                records: growth.get("records")?,
                flagged: flags,
            };
            allowance.accept_flags(&[sink]).with_context(context)?;
            // Nothing is decoded here, so the unflagged records stand for the share.
            allowance.note(1.0 - flags as f64 / sink.records as f64);
        }
        drop(traced);
        expect_idle()?;
    }
    // This ring is often nearly low, so the timer runs at its shortest period.
    ensure!(
        system::timer_hangs()? == hangs || rig.allowance.is_some(),
        "the kernel has held back its timers"
    );
    Ok(())
}

/// perf's core refuses all but a power of two pages, and the driver what is too small.
fn any_ring_size(rig: &Rig) -> Result<()> {
    let page = rustix::param::page_size() as u64;
    let mut log = KernelLog::follow()?;
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for pages in [1, 2, 3, 4, 8, 15, 16, 17, 32, 1024, 2048, 1 << 31] {
        let size = pages * page;
        let mut traced = Traced::open(rig, 0)?;
        if traced.events.answer(&format!("map 0 {size}"))? < 0 {
            refused.push(size / KIB);
            let is_usable = pages.is_power_of_two() && (RING..1024 * MIB).contains(&size);
            ensure!(!is_usable, "{size} bytes are refused");
        } else {
            accepted.push(size / KIB);
            traced.go()?;
            traced.consume(size + 2 * RING)?;
        }
        drop(traced);
        expect_idle()?;
    }
    note(format!(
        "in KiB, {accepted:?} work; {refused:?} are refused"
    ));
    ensure!(
        page >= RING || log.has_line_with(&["ring", "too small"])?,
        "the log does not say why"
    );
    Ok(())
}

fn is_varied(sample: &[u8]) -> bool {
    sample.iter().collect::<HashSet<_>>().len() >= SAMPLE / 3
}

/// Reloads the driver into memory full of a marker, and has it record the walk. Then a shell is
/// recorded, with a wild tail. No part of its ring may show the marker or the walk.
fn no_foreign_bytes(rig: &Rig) -> Result<()> {
    module::unload()?;
    let poison = rig.new_file("poison");
    let poisoned = fs::write(&poison, MARKER.repeat(16 * MIB as usize / SAMPLE))
        .and_then(|()| fs::remove_file(&poison));
    module::load(rig)?;
    poisoned?;

    let mut walk = Traced::start_held(rig, MIB)?;
    let walked = walk.events.ring(0)?;
    drop(walk);
    expect_idle()?;
    let mut foreign: HashSet<&[u8]> = walked.chunks(SAMPLE).filter(|s| is_varied(s)).collect();
    ensure!(foreign.len() > 4096, "the walk left too little trace");
    foreign.insert(MARKER);

    let cpu = rig.last_cpu().to_string();
    let mut shell = Command::new("taskset");
    shell.args(["-c", &cpu, "sh", "-c", "echo; while :; do :; done"]);
    let mut shell = Process::spawn("sh", shell.stdout(Stdio::piped()))?;
    // Its start-up is over, which might have had code in common with the walk's.
    let mut output = shell.take_output().context("no output")?;
    output.read_exact(&mut [0])?;
    let mut events = Events::start(rig)?;
    events.open(0, &shell, rig.last_cpu())?;
    events.run(&format!("map 0 {RING}"))?;
    let mut random = Rng::with_seed(rig.options.seed);
    let mut head = 0;
    for lap in 1..=3 {
        wait_until("the ring has been filled again", || {
            head = thrash_tail(&mut events, &mut random, RING, 4)?;
            Ok(head > lap * RING)
        })?;
        let ring = events.ring(0)?;
        let found = ring
            .windows(SAMPLE)
            .position(|bytes| foreign.contains(bytes));
        ensure!(found.is_none(), "foreign bytes at {found:?}");
    }
    note(format!("{} samples sought in {head} bytes", foreign.len()));
    drop((events, shell));
    expect_idle()
}
