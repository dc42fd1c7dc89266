// SPDX-License-Identifier: GPL-2.0

//! What real firmware says of a sink. Each test needs a board that says it.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use super::command::{entry, sluice, FINDING};
use super::throttle::allow_unprivileged_perf;
use super::{module, Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::wait_until;
use crate::record::{Perf, Reader, NOBODY};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::system::{self, KernelLog};
use crate::workload::Workload;
use crate::KIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("described.iommu", iommu),
        Test::with_any_driver("described.non_coherent", |rig| {
            need(rig, "../of_node/dma-noncoherent")?;
            records(rig)
        }),
        Test::with_any_driver("described.catu", catu),
        Test::with_any_driver("described.ctcu", ctcu),
        Test::with_any_driver("described.clocks", clocks),
        Test::new("described.late_cti", late_cti),
        Test::new("described.default_ring", default_ring),
        Test::with_any_driver("described.no_etr", no_etr),
    ]
}

fn need(rig: &Rig, file: &str) -> Result<()> {
    let exists = rig.sink.directory.join(file).exists();
    skip_unless(exists, format!("needs {}/{file}", rig.sink.name))
}

fn workload(rig: &Rig) -> Workload {
    Workload::of(3 * SMALL_RING).on(&rig.cpus[..1])
}

fn perf(rig: &Rig) -> Perf {
    Perf {
        cpu: Some(rig.cpus[0]),
        ..Perf::lossless(rig)
    }
}

fn records(rig: &Rig) -> Result<()> {
    perf(rig).record(rig, &workload(rig))?.expect_complete()
}

fn iommu(rig: &Rig) -> Result<()> {
    need(rig, "../iommu_group")?;
    let domain = system::read(rig.sink.directory.join("../iommu_group/type"))?;
    skip_unless(domain.starts_with("DMA"), "the IOMMU does not translate")?;
    records(rig)
}

fn catu(rig: &Rig) -> Result<()> {
    let has_device = |driver: &str| {
        let entries = fs::read_dir(format!("/sys/bus/amba/drivers/{driver}"));
        (entries.into_iter().flatten().flatten()).any(|entry| entry.path().join("id").exists())
    };
    let (ours, stock) = (
        has_device("coresight-sluice-catu"),
        has_device("coresight-catu"),
    );
    skip_unless(ours || stock, "needs a CATU")?;
    ensure!(
        ours == fs::exists("/sys/module/coresight_sluice")?
            && ours == (rig.sink.driver() == Some(Driver::Sluice)),
        "Sluice must have both the ETR and its CATU"
    );
    records(rig)
}

/// Each walker leaves many times while another keeps the ETR running, and its ID is filtered out.
fn ctcu(rig: &Rig) -> Result<()> {
    need(rig, "connections/out:0")?;
    let output = fs::canonicalize(rig.sink.directory.join("connections/out:0"))?;
    skip_unless(output.ends_with("ctcu0"), "needs a CTCU")?;
    if rig.sink.driver() == Some(Driver::Stock) {
        return records(rig);
    }
    rig.need_cpus(4)?;
    let workload = Workload::of(8 * SMALL_RING).walkers(4).rounds(200);
    let workload = workload.with("--spread --sleep-us=30").on(&rig.cpus[..4]);
    Perf::lossless(rig)
        .record(rig, &workload)?
        .expect_complete()
}

/// The CTI cannot probe while its clock has no driver.
fn late_cti(rig: &Rig) -> Result<()> {
    let clock = Path::new("/sys/bus/platform/devices/cti-clock");
    skip_unless(clock.exists(), "needs a CTI with a clock of its own")?;
    let driver = fs::canonicalize(clock.join("driver"))?;
    module::unload()?;
    module::modprobe(&["-r", "coresight_cti"])?;
    system::write(driver.join("unbind"), "cti-clock")?;
    module::load(rig)?;
    module::modprobe(&["coresight_cti"])?;
    let early = rig
        .sink
        .flow("mode")
        .and_then(|mode| records(rig).map(|()| mode));

    let log = KernelLog::follow()?;
    system::write(driver.join("bind"), "cti-clock")?;
    ensure!(early? == "timer", "the CTI was not late");
    wait_until(
        "the ETR has its CTI",
        || Ok(rig.sink.flow("mode")? == "cti"),
    )?;
    log.expect_line_with(&["cti mode"])?;
    let _slow_timer = rig.sink.set_flow("drain_period_us", 1_000_000)?;
    records(rig)?;
    ensure!(
        system::sluice_interrupts()?.iter().sum::<u64>() > 0,
        "it never interrupts"
    );
    Ok(())
}

/// A user who gives perf no size gets a complete recording, or is told the size that gives one.
fn default_ring(rig: &Rig) -> Result<()> {
    let _paranoia = allow_unprivileged_perf()?;
    let mut perf = Perf {
        user: Some(NOBODY),
        ..Perf::default()
    };
    let needed: u64 = rig.sink.flow("min_ring_kb")?.parse()?;
    if needed * KIB > SMALL_RING {
        let log = KernelLog::follow()?;
        let mut command = perf.command(rig, &rig.new_file("data"))?;
        ensure!(
            !command.arg("true").output()?.status.success(),
            "perf was not refused"
        );
        log.expect_line_with(&[&format!("{needed}")])?;
        let status = sluice(&["status"], 0)?;
        let cure = &entry(&status["findings"], "id", "min_ring")?["cure"];
        ensure!(
            *cure == format!("record with -m,{needed}K"),
            "the cure is {cure}"
        );
        perf.ring = Some(needed * KIB);
    }
    let workload = Workload::of(16 * SMALL_RING).walkers(3);
    perf.record_with(Reader::SLOW, rig, &workload)?
        .expect_complete()
}

fn no_etr(rig: &Rig) -> Result<()> {
    skip_unless(
        rig.sink.driver().is_none(),
        "needs a board with only an ETF",
    )?;
    let mut log = KernelLog::since_boot()?;
    ensure!(
        log.has_line_with(&["sluice: cannot help", "ETF"])?,
        "the log does not say why"
    );
    ensure!(
        !log.has_line_with(&["sluice: "])?,
        "the log has more to say"
    );
    let status = sluice(&["status"], FINDING)?;
    let cause = &entry(&status["findings"], "id", "small_sink")?["cause"];
    note(cause);
    ensure!(
        cause.to_string().contains("cannot help"),
        "status does not say why"
    );
    Ok(())
}

/// The ETR is powered only while it is in use. An access at any other time hangs a real board,
/// and fails a run in the lab.
fn clocks(rig: &Rig) -> Result<()> {
    let status = rig.sink.directory.join("../power/runtime_status");
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE is powered with its CPU")?;
    let is = |state| anyhow::Ok(system::read(&status)? == state);
    let clock = Path::new("/sys/kernel/debug/clk/etr0-atclk/clk_enable_count");
    skip_unless(
        clock.exists(),
        "needs debugfs, and a trace clock with a gate",
    )?;
    let is_off = || Ok(is("suspended")? && system::read(clock)? == "0");
    let wait_until_off = || wait_until("the ETR and its trace clock are off", is_off);

    wait_until_off()?;
    for directory in [".", "mgmt", "flow", "stats"] {
        let files = fs::read_dir(rig.sink.directory.join(directory));
        for file in files.into_iter().flatten() {
            let file = file?;
            if file.file_type()?.is_file() {
                wait_until_off()?;
                system::read(file.path())?;
            }
        }
    }
    // The second recording finds the registers as the power-down left them.
    for is_killed in [true, false] {
        let recording = perf(rig).start(rig, &workload(rig).with("--lockstep"))?;
        ensure!(is("active")?, "the ETR is off during a recording");
        recording.open_gate()?;
        if is_killed {
            drop(recording);
        } else {
            recording.open_gate()?;
            recording.finish()?.check(&[])?.expect_complete()?;
        }
        wait_until_off()?;
        // Long enough for any timer that was left behind.
        sleep(Duration::from_millis(300));
    }
    Ok(())
}
