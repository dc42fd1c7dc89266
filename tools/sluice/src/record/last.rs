// SPDX-License-Identifier: GPL-2.0

//! `--last`: the rings are overwritten until the end, and only then copied.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::BinaryBytes;
use rustix::time::{clock_gettime, ClockId};
use serde::Serialize;
use sluice_trace::file::{Aux, Event, Record};

use super::history::{Cut, History};
use super::stop::End;
use super::{say, Output, Session, Stop};

/// A sink delivers what it has within about 100 ms.
const COMMIT_TIMEOUT: Duration = Duration::from_millis(150);
const COMMIT_PERIOD: Duration = Duration::from_micros(100);

/// Under the scheduler's own on two CPUs or more, and yet enough to stop all the events.
const SHORT_SLICE: Duration = Duration::from_millis(1);

#[derive(Serialize)]
pub struct Flight {
    pub asked_bytes: u64,
    pub kept_bytes: u64,
    /// Of each CPU. It is all that the program can write while the recorder wakes up.
    pub ring_bytes: u64,
    /// Older trace was overwritten although less than three quarters of the size is kept.
    pub short: bool,
    /// The program has used several ETRs, of which one is shared.
    pub may_have_holes: bool,
    /// From before the trace that is kept. They may have named its code or its threads.
    pub old_lost_records: u64,
    /// The thread that called the function of `--on`.
    pub caller: Option<u32>,
    /// The trace goes on to the end of the program.
    #[serde(skip)]
    pub has_exit: bool,
}

/// Trace that is made while the recorder waits for a CPU overwrites what it is to keep. So it is a
/// real-time task if it may be, and else has the short slice that lets it preempt others.
fn set_prompt(is_prompt: bool) {
    let set = |policy: i32, priority, slice_ns| {
        // SAFETY: zeros are a valid structure, which has the size that it states.
        unsafe {
            let mut attr: libc::sched_attr = std::mem::zeroed();
            (attr.size, attr.sched_policy) = (size_of_val(&attr) as u32, policy as u32);
            (attr.sched_priority, attr.sched_runtime) = (priority, slice_ns);
            attr.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
            libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0) == 0
        }
    };
    if !(is_prompt && set(libc::SCHED_FIFO, 1, 0)) {
        set(
            libc::SCHED_OTHER,
            0,
            SHORT_SLICE.as_nanos() as u64 * u64::from(is_prompt),
        );
    }
}

/// For how many nanoseconds the recorder has run or has waited for a CPU, if the kernel counts that.
fn time_awake() -> u64 {
    // The run time in this file is only as of the last tick or switch.
    let line = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let waited = line.split(' ').nth(1).and_then(|time| time.parse().ok());
    let run = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    run.as_nanos() as u64 + waited.unwrap_or(0)
}

fn read(session: &Session, history: &mut History) -> Result<()> {
    for cpu in session.cpus.values() {
        let records = cpu.ring.take_records();
        (records.into_iter()).try_for_each(|record| history.add(record, cpu.ring.size()))?;
    }
    Ok(())
}

pub fn record(
    session: &Session,
    known: Vec<Record>,
    stop: &Stop,
    output: &Output,
    size: u64,
) -> Result<Flight> {
    let mut history = History::new(size);
    known
        .into_iter()
        .try_for_each(|record| history.add(record, 0))?;
    say(format_args!(
        "keeping the last {}; `kill -USR2 {}` writes that to {output}",
        BinaryBytes(size),
        std::process::id()
    ));
    set_prompt(true);
    let (mut awake, mut has_exit) = (time_awake(), false);
    let Range { start: event, end } = loop {
        history.trim()?;
        let reason = stop.wait(None)?;
        let before = std::mem::replace(&mut awake, time_awake());
        read(session, &mut history)?;
        let now = history.newest + 1;
        match (history.hit, reason) {
            (Some((time, _)), _) => break time..time,
            (None, Some(End::Exit)) => {
                has_exit = true;
                break now..now;
            }
            // A signal has no time. It is no older than the last wait, and would have ended a sleep.
            (None, Some(End::Signal)) => {
                break now.saturating_sub(time_awake().saturating_sub(before))..now
            }
            (None, None) => {}
        }
    };
    // The events stop one by one, so a thread that moves meanwhile gets a hole. A shared sink's
    // record must not reach into that.
    let (start, is_shared) = (
        Instant::now(),
        session.machine.has_one_sink() || history.has_shared_sink(),
    );
    while is_shared && !history.reaches(end) && start.elapsed() < COMMIT_TIMEOUT {
        // While the trace is fast, another wait for a CPU would take longer than the commits.
        if start.elapsed() > SHORT_SLICE {
            sleep(COMMIT_PERIOD);
        }
        read(session, &mut history)?;
    }
    session.stop()?;
    set_prompt(false);
    read(session, &mut history)?;

    let may_have_holes = history.has_unordered_sinks();
    let caller = history.hit.map(|(_, tid)| tid);
    // A sink may have written beyond the head, and then dropped that.
    let oldest = |cpu| {
        let ring = &session.cpus[&cpu].ring;
        ring.head().saturating_sub(ring.size() / 8 * 7)
    };
    let cut = history.cut(event..end, oldest)?;
    write(session, &cut, output)?;
    Ok(Flight {
        asked_bytes: size,
        kept_bytes: cut.bytes,
        ring_bytes: (session.cpus.values().next()).map_or(0, |cpu| cpu.ring.size()),
        short: cut.is_short,
        may_have_holes,
        old_lost_records: cut.old_losses,
        caller,
        has_exit,
    })
}

/// Closes up the records of each ring, so that the file has nothing between them.
fn write(session: &Session, cut: &Cut, output: &Output) -> Result<()> {
    let mut writer = output.create(session.header())?;
    let mut rings: BTreeMap<u32, (u64, Vec<Aux>)> = BTreeMap::new();
    for record in &cut.records {
        let Some(Event::Aux(aux)) = record.event()? else {
            writer.record(record)?;
            continue;
        };
        let (size, pieces) = rings.entry(aux.origin.cpu).or_default();
        *size += aux.size;
        pieces.push(aux);
        let offset = *size;
        writer.record(&Record::of_aux(record.task().pid, Aux { offset, ..aux }))?;
    }
    for (cpu, (size, pieces)) in rings {
        let ring = &session.cpus[&cpu].ring;
        let trace = |aux: &Aux| ring.trace(aux.offset - aux.size, aux.size);
        writer.trace(cpu, 0, size, pieces.iter().map(trace))?;
    }
    Ok(writer.finish(session.lost()?.saturating_sub(cut.old_losses))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_awake_includes_a_run_that_no_tick_has_seen() {
        const SPIN: Duration = Duration::from_micros(200);
        let is_counted = |_: &u32| {
            let (before, start) = (time_awake(), Instant::now());
            while start.elapsed() < SPIN {}
            time_awake() - before >= SPIN.as_nanos() as u64
        };
        // A hypervisor or an interrupt can take some of a spin.
        assert!((0..100).filter(is_counted).count() > 50);
    }
}
