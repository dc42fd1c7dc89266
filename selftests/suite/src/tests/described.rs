// SPDX-License-Identifier: GPL-2.0

//! What real device trees say of an ETR. Each test needs a board that says it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::skip_unless;
use crate::process::wait_until;
use crate::record::Perf;
use crate::rig::Rig;
use crate::sink::Driver;
use crate::system;
use crate::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("described.iommu", iommu),
        Test::with_any_driver("described.non_coherent", |rig| {
            need(rig, "../of_node/dma-noncoherent")?;
            records(rig)
        }),
        Test::with_any_driver("described.catu", catu),
        Test::with_any_driver("described.clocks", clocks),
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
    need(rig, "connections/out:0")?;
    ensure!(
        rig.sink.driver() == Some(Driver::Stock),
        "the stock driver should have the ETR"
    );
    records(rig)
}

/// The ETR is powered only while it is in use. An access at any other time hangs a real board,
/// and fails a run in the lab.
fn clocks(rig: &Rig) -> Result<()> {
    let status = rig.sink.directory.join("../power/runtime_status");
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE is powered with its CPU")?;
    let is = |state| Ok(system::read(&status)? == state);
    let wait_until_off = || wait_until("the ETR is off", || is("suspended"));

    wait_until_off()?;
    for directory in [".", "mgmt", "flow", "stats"] {
        let files = std::fs::read_dir(rig.sink.directory.join(directory));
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
