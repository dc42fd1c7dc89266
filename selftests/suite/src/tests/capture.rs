// SPDX-License-Identifier: GPL-2.0

//! Capture through sysfs and `/dev/tmc_etr0`, without perf.

mod eviction;
mod files;
mod rivals;

use std::fs;
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use rustix::io::Errno;
use rustix::thread::{sched_getaffinity, sched_setaffinity, CpuSet};

use self::eviction::Eviction;
use super::{module, Test, SMALL_RING};
use crate::ktap::skip_unless;
use crate::raw::Carrier;
use crate::record::Perf;
use crate::rig::Rig;
use crate::source::Source;
use crate::starve::{allow_failures, driver_code, each_allocation, failing};
use crate::system::{self, Setting};
use crate::workload::{Watch, Workload};
use crate::{KIB, MIB};

const SIZE: u64 = 256 * KIB;
/// Four frame syncs, which make a decoder start afresh.
const BARRIER: [[u8; 4]; 4] = [[0xff, 0xff, 0xff, 0x7f]; 4];
const STS_FULL: u64 = 1;
const AXICTL_SCATTER_GATHER: u64 = 1 << 7;

pub fn tests() -> Vec<Test> {
    let mut tests = files::tests();
    tests.extend([
        Test::with_any_driver("capture.unwrapped", |rig| unwrapped(&Etr::new(rig)?, SIZE)),
        Test::with_any_driver("capture.wrapped", |rig| wrapped(&Etr::new(rig)?)),
        Test::new("module.busy_while_file_is_open", busy_while_file_is_open),
        Test::new("module.loaded_while_full", loaded_while_full),
        Test::with_any_driver("capture.read_while_enabled", read_while_enabled),
        Test::with_any_driver("capture.scatter_gather.wrapped", scattered_and_wrapped),
        Test::with_any_driver("capture.beyond_contiguous_memory", beyond_contiguous_memory),
    ]);
    tests.extend(rivals::tests());
    tests
}

/// The sink, and one CPU's source. Other programs keep off that CPU meanwhile.
struct Etr<'a> {
    rig: &'a Rig<'a>,
    cpu: usize,
    source: Source,
    device: PathBuf,
    _enabled: Setting,
    _alone: Eviction,
}

impl<'a> Etr<'a> {
    fn new(rig: &'a Rig) -> Result<Self> {
        skip_unless(!rig.sink.is_per_cpu(), "a TRBE works only with perf")?;
        rig.need_cpus(2)?;
        Ok(Self {
            rig,
            cpu: rig.cpus[0],
            source: Source::of(rig.cpus[0])?,
            device: format!("/dev/{}", rig.sink.name).into(),
            _enabled: Setting::new(rig.sink.directory.join("enable_sink"), 1)?,
            _alone: Eviction::from(rig.cpus[0])?,
        })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.rig.sink.directory.join(name)
    }

    fn set(&self, name: &str, value: impl std::fmt::Display) -> Result<Setting> {
        Setting::new(self.file(name), value)
    }

    /// The value of a file that must be in hexadecimal, with its prefix.
    fn number(&self, name: &str) -> Result<u64> {
        let text = system::read(self.file(name))?;
        let digits = text.strip_prefix("0x").or((text == "0").then_some("0"));
        let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        number.with_context(|| format!("{name} reads {text:?}"))
    }

    fn can_scatter(&self) -> Result<bool> {
        Ok(system::read(self.file("buf_modes_available"))?.contains("tmc-sg"))
    }

    fn start(&self) -> Result<Setting> {
        self.source.choose_user_code()?;
        self.source.enable()
    }

    fn read(&self) -> Result<Vec<u8>> {
        fs::read(&self.device).with_context(|| format!("cannot read {}", self.device.display()))
    }

    /// Captures a run of the workload. `meanwhile` is called just before it.
    fn capture(
        &self,
        bytes: u64,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<(Vec<u8>, Watch)> {
        let workload = Workload::of(bytes).with("--lockstep").on(&[self.cpu]);
        let (mut walker, watch) = workload.spawn(self.rig)?;
        let source = self.start()?;
        meanwhile()?;
        walker.tell("go")?;
        watch.wait_for_round(1)?;
        drop(source);
        walker.tell("end")?;
        ensure!(walker.wait()?.success(), "the workload failed");
        Ok((self.read()?, watch))
    }

    fn expect_whole(&self, (trace, watch): (Vec<u8>, Watch)) -> Result<()> {
        let carrier = Carrier::new(self.rig, self.cpu, trace.len() as u64)?;
        let coverage = carrier.decode(self.rig, &trace, &watch)?;
        ensure!(coverage.gaps.is_empty(), "the capture has gaps");
        Ok(())
    }
}

impl Drop for Etr<'_> {
    fn drop(&mut self) {
        // Reading frees a capture that a test has left behind; mostly there is none.
        let _ = self.read();
    }
}

fn expect_errno<T>(what: &str, result: Result<T>, errno: Errno) -> Result<()> {
    let error = result.err().with_context(|| format!("{what} succeeds"))?;
    let found = error.downcast_ref().and_then(Errno::from_io_error);
    ensure!(found == Some(errno), "{what}: {error:#}, not {errno}");
    Ok(())
}

fn busy_while_file_is_open(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    drop(etr.start()?);
    let file = fs::File::open(&etr.device)?;
    if module::try_unload()? {
        // Closing it would now crash the kernel.
        std::mem::forget(file);
        anyhow::bail!("the module was unloaded under its open file");
    }
    Ok(())
}

/// A wrap leaves FULL high, so the interrupt comes as soon as the next load requests it.
fn loaded_while_full(rig: &Rig) -> Result<()> {
    skip_unless(
        rig.sink.flow("mode")? == "irq",
        "needs an ETR's own interrupt",
    )?;
    {
        let etr = Etr::new(rig)?;
        let _size = etr.set("buffer_size", SIZE)?;
        etr.capture(2 * SIZE, || Ok(()))?;
        ensure!(etr.number("mgmt/sts")? & STS_FULL != 0, "FULL is low");
    }
    module::unload()?;
    // The interrupt goes to the first CPU.
    let (allowed, mut first) = (sched_getaffinity(None)?, CpuSet::new());
    first.set(rig.cpus[0]);
    sched_setaffinity(None, &first)?;
    let loaded = module::load(rig);
    sched_setaffinity(None, &allowed)?;
    loaded?;
    let workload = Workload::of(4 * SMALL_RING);
    let outcome = Perf::with_ring(SMALL_RING).record(rig, &workload)?;
    outcome.expect_complete()
}

fn unwrapped(etr: &Etr, size: u64) -> Result<()> {
    let _size = etr.set("buffer_size", size)?;
    etr.expect_whole(etr.capture(SIZE / 2, || Ok(()))?)
}

fn wrapped(etr: &Etr) -> Result<()> {
    let _size = etr.set("buffer_size", SIZE)?;
    let (trace, watch) = etr.capture(5 * SIZE / 2, || Ok(()))?;
    ensure!(trace.len() as u64 == SIZE, "read {} bytes", trace.len());
    ensure!(trace.starts_with(BARRIER.as_flattened()), "no barrier");
    let coverage = Carrier::new(etr.rig, etr.cpu, SIZE)?.decode(etr.rig, &trace, &watch)?;
    let is_newest =
        |gap: &std::ops::Range<u64>| gap.start == 0 && gap.end < coverage.executed * 5 / 6;
    ensure!(
        matches!(&coverage.gaps[..], [gap] if is_newest(gap)),
        "the buffer should hold the end of the run"
    );
    Ok(())
}

/// A read stops the capture and takes what there is. Closing the file starts a new one.
fn read_while_enabled(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    let workload = Workload::of(SIZE).rounds(2).with("--lockstep");
    let (mut walker, watch) = workload.on(&[etr.cpu]).spawn(rig)?;
    let (source, mut traces) = (etr.start()?, Vec::new());
    for round in 1..=2 {
        walker.tell("go")?;
        watch.wait_for_round(round)?;
        traces.push(etr.read()?);
    }
    drop(source);
    walker.tell("end")?;
    ensure!(walker.wait()?.success(), "the workload failed");

    let carrier = Carrier::new(rig, etr.cpu, SIZE)?;
    let first = carrier.decode(rig, &traces[0], &watch)?;
    let (half, end) = (first.executed / 2, first.executed);
    ensure!(
        matches!(&first.gaps[..], [gap] if *gap == (half..end)),
        "the first read should be the first round"
    );
    // The source is not restarted, so decoding begins at its next periodic sync.
    let second = carrier.decode(rig, &traces[1], &watch)?;
    ensure!(
        matches!(&second.gaps[..], [gap] if gap.start == 0 && (half..half * 11 / 10).contains(&gap.end)),
        "the second read should be the second round"
    );
    Ok(())
}

fn scattered_and_wrapped(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    skip_unless(etr.can_scatter()?, "needs arm,scatter-gather")?;
    let _mode = etr.set("buf_mode_preferred", "tmc-sg")?;
    wrapped(&etr)?;
    let axictl = etr.start().and_then(|_source| etr.number("mgmt/axictl"))?;
    ensure!(axictl & AXICTL_SCATTER_GATHER != 0, "the buffer is flat");
    Ok(())
}

/// It takes scatter-gather, even behind an IOMMU. Without that, the source is refused.
fn beyond_contiguous_memory(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    let largest_block = rustix::param::page_size().pow(2) as u64 / 4;
    let size = system::memory("CmaTotal")?.max(largest_block) + 4 * MIB;
    skip_unless(system::free_memory()? > 2 * size, "needs more memory")?;
    if etr.can_scatter()? {
        return unwrapped(&etr, size);
    }
    let too_large = etr.set("buffer_size", size)?;
    expect_errno("enabling the source", etr.start(), Errno::NOMEM)?;
    drop(too_large);
    unwrapped(&etr, SIZE)
}

/// Starting a capture, or the one that follows a read, is refused or works.
pub fn allocations_fail(rig: &Rig) -> Result<()> {
    let _failures = allow_failures(driver_code)?;
    let etr = Etr::new(rig)?;
    let mut refusals = 0;
    for layout in ["flat", "tmc-sg"]
        .iter()
        .take(1 + usize::from(etr.can_scatter()?))
    {
        let _settings = [
            etr.set("buffer_size", 16 * KIB)?,
            etr.set("buf_mode_preferred", layout)?,
        ];
        each_allocation(|nth| {
            let (result, failed) = failing(nth, || etr.start().and_then(|_source| etr.read()))?;
            ensure!(result.is_ok() || failed, "it is refused for no reason");
            refusals += u64::from(result.is_err());
            Ok(failed)
        })?;
    }
    ensure!(refusals > 0, "no failure reached the driver");
    unwrapped(&etr, SIZE)
}
