// SPDX-License-Identifier: GPL-2.0

//! The command that perf records. It runs one program and times it, so that perf's own start and
//! exit stay out of the figures.

use super::{KnownLoop, Run, HANDOVERS};
use crate::plan::Timing;
use crate::workload::{switching, Workload, WALK};
use anyhow::{ensure, Context, Result};
use rustix::thread::{sched_setaffinity, CpuSet};
use rustix::time::{clock_getres, clock_gettime, ClockId, Timespec};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Seek};
use std::ops::Range;
use std::process::Command;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

/// Makes this program the probe of the run that it describes.
pub const RUN_VARIABLE: &str = "SLUICE_BENCH_PROBE";
pub const READING_FILE: &str = "/tmp/reading.json";

/// Long enough to tell 20 interrupts a second from none.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// Summed over the CPUs.
const IDLE_TIME: Duration = Duration::from_millis(400);
const SPARSE_TIME: Duration = Duration::from_millis(10);
/// About 10 MiB of trace: more than two rings of 4 MiB.
const DENSE_STEPS: u32 = 200_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    /// By the scheduler's clock, so with the interrupts that the program suffered.
    pub cpu_ns: u64,
    pub wall_ns: u64,
    /// The monotonic times between which the next two were counted.
    pub window: Range<u64>,
    /// By CPU.
    pub interrupts: Vec<u64>,
    pub jiffies: u64,
    pub known: Option<KnownLoop>,
}

pub fn run(json: &str) -> Result<()> {
    let run: Run = serde_json::from_str(json)?;
    let cpus = run.program_cpus();
    // RCU goes on interrupting after perf's start. Under `-a` a long wait would fill the file.
    let is_idle = run.workload == Workload::Idle;
    thread::sleep(Duration::from_millis(if is_idle { 1 } else { 500 }));
    pin(cpus.start..cpus.start + 1)?;
    let reading = match run.workload {
        Workload::Idle => {
            counting(|| timed(|| thread::sleep(IDLE_TIME / run.platform.cpus.into())))?
        }
        Workload::Quiet => spin::<16384, false>(run, QUIET_TIME)?,
        Workload::Short | Workload::Sparse => spin::<192, true>(run, SPARSE_TIME)?,
        _ => counting(|| child(&command(run), cpus))?,
    };
    Ok(fs::write(READING_FILE, serde_json::to_vec(&reading)?)?)
}

fn command(run: Run) -> Vec<String> {
    // Unthinned, the walk overflows its source's port. This fills about 70% of it.
    let filler = if run.timing == Timing::A53 { 10 } else { 45 };
    let line = match run.workload {
        Workload::Dense => format!("{WALK} --far --filler={filler} --steps={DENSE_STEPS}"),
        Workload::Switching => switching(HANDOVERS),
        other => return other.command(1),
    };
    line.split(' ').map(str::to_owned).collect()
}

pub fn pin(cpus: Range<usize>) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.for_each(|cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

fn nanoseconds(time: Timespec) -> u64 {
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as u64
}

fn now(clock: ClockId) -> u64 {
    nanoseconds(clock_gettime(clock))
}

/// The calling thread's times.
fn timed(work: impl FnOnce()) -> Result<Reading> {
    let clocks = || [ClockId::ThreadCPUTime, ClockId::Monotonic].map(now);
    let before = clocks();
    work();
    let after = clocks();
    Ok(Reading {
        cpu_ns: after[0] - before[0],
        wall_ns: after[1] - before[1],
        ..Reading::default()
    })
}

/// Adds the interrupts that come during `work`.
fn counting(work: impl FnOnce() -> Result<Reading>) -> Result<Reading> {
    // Closing it would start a grace period, and so more interrupts.
    let mut table = File::open("/proc/interrupts")?;
    let mut look = || -> Result<_> {
        table.rewind()?;
        let times = [ClockId::Monotonic, ClockId::MonotonicCoarse].map(now);
        Ok((times, io::read_to_string(&table)?))
    };
    let (start, before) = look()?;
    let reading = work()?;
    let (end, after) = look()?;
    let counts = std::iter::zip(interrupts(&before), interrupts(&after));
    let jiffy = nanoseconds(clock_getres(ClockId::MonotonicCoarse));
    Ok(Reading {
        window: start[0]..end[0],
        interrupts: counts.map(|(before, after)| after - before).collect(),
        jiffies: (end[1] - start[1] + jiffy / 2) / jiffy,
        ..reading
    })
}

fn interrupts(table: &str) -> Vec<u64> {
    let mut lines = table.lines().map(str::split_whitespace);
    let mut sums = vec![0; lines.next().map_or(0, Iterator::count)];
    for words in lines {
        let counts = words.skip(1).map_while(|word| word.parse::<u64>().ok());
        sums.iter_mut().zip(counts).for_each(|(sum, n)| *sum += n);
    }
    sums
}

/// From its `exec` to its exit, where the stock ETR driver does its copying.
fn child(words: &[String], cpus: Range<usize>) -> Result<Reading> {
    let start = now(ClockId::Monotonic);
    pin(cpus.clone())?;
    let mut child = Command::new(&words[0]).args(&words[1..]).spawn()?;
    // On another CPU we could reap it before the scheduler has charged its last slice.
    pin(cpus.start..cpus.start + 1)?;
    ensure!(child.wait()?.success(), "{words:?} failed");
    Ok(Reading {
        wall_ns: now(ClockId::Monotonic) - start,
        cpu_ns: children_cpu_ns()?,
        ..Reading::default()
    })
}

/// Ticks decide only how the kernel splits it between the two modes.
#[allow(unsafe_code)]
fn children_cpu_ns() -> Result<u64> {
    // SAFETY: It has only integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: The structure outlives the call.
    let result = unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) };
    ensure!(result == 0, io::Error::last_os_error());
    let times = [usage.ru_utime, usage.ru_stime].map(|t| t.tv_sec * 1_000_000 + t.tv_usec);
    Ok(1000 * (times[0] + times[1]) as u64)
}

/// Runs a loop of NOPs on each of the program's CPUs, for `time` if nothing disturbs it.
fn spin<const NOPS: u64, const INDIRECT: bool>(run: Run, time: Duration) -> Result<Reading> {
    let length = NOPS + 2 + u64::from(INDIRECT);
    let turns = 1000 * time.as_nanos() as u64 / run.costs().instruction_ps / length;
    let cpus = run.program_cpus();
    let all = Barrier::new(cpus.len());
    let work = || {
        let mut start = 0;
        all.wait();
        let reading = timed(|| start = nops::<NOPS, INDIRECT>(turns));
        all.wait();
        let known = Some(KnownLoop {
            addresses: start..start + 4 * length,
            instructions: turns * length * cpus.len() as u64,
        });
        reading.map(|reading| Reading { known, ..reading })
    };
    // Threads start before the count and exit after it: perf makes both slow with any driver.
    thread::scope(|scope| {
        let (all, work) = (&all, &work);
        let helper = |cpu| {
            scope.spawn(move || {
                let pinned = pin(cpu..cpu + 1);
                all.wait();
                let reading = work();
                all.wait();
                pinned.and(reading)
            })
        };
        let helpers: Vec<_> = cpus.clone().skip(1).map(helper).collect();
        all.wait();
        let total = counting(work);
        all.wait();
        helpers.into_iter().try_fold(total?, |total, helper| {
            let reading = helper.join().ok().context("a thread panicked")??;
            Ok(Reading {
                cpu_ns: total.cpu_ns + reading.cpu_ns,
                wall_ns: total.wall_ns.max(reading.wall_ns),
                ..total
            })
        })
    })
}

/// Returns the loop's address. A turn makes one atom, and an indirect branch adds an address.
#[allow(unsafe_code, unused_variables)]
#[inline(never)]
fn nops<const NOPS: u64, const INDIRECT: bool>(turns: u64) -> u64 {
    #[cfg(not(target_arch = "aarch64"))]
    unreachable!("only the guest runs it");
    #[cfg(target_arch = "aarch64")]
    {
        let start;
        // SAFETY: It changes only its operands and the flags.
        unsafe {
            std::arch::asm!(
                "adr {start}, 2f",
                "adr {next}, 3f",
                "2: .if {indirect}; br {next}; .endif",
                "3: .rept {nops}; nop; .endr",
                "subs {turns}, {turns}, #1",
                "b.ne 2b",
                start = out(reg) start,
                next = out(reg) _,
                turns = inout(reg) turns => _,
                nops = const NOPS,
                indirect = const INDIRECT as u8,
                options(nomem, nostack),
            );
        }
        start
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn interrupts_are_summed_by_cpu() {
        let table =
            "  CPU0 CPU1\n 11: 5 7 GICv3 27 Level arch_timer\nIPI0: 10 20 Rescheduling\nErr: 0\n";
        assert_eq!(super::interrupts(table), [15, 27]);
    }
}
