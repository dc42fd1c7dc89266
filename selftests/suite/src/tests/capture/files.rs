// SPDX-License-Identifier: GPL-2.0

//! The ETR's files: their formats and errors, which scripts for the stock driver rely on.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};

use anyhow::{ensure, Result};
use rustix::io::Errno;

use super::{expect_errno, Etr, SIZE};
use crate::rig::Rig;
use crate::system;
use crate::tests::Test;

const REGISTERS: &str = "authstatus axictl ctl dba devid ffcr ffsr mode pscr rrp rsz rwp sts trg";

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("capture.files.settings", settings),
        Test::with_any_driver("capture.files.registers", registers),
        Test::with_any_driver("capture.files.device", device),
    ]
}

fn settings(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    for (name, written, read, refused) in [
        (
            "buffer_size",
            "131072",
            "0x20000",
            &["0x20010", "-65536", "big"][..],
        ),
        ("buffer_size", "0x30000", "0x30000", &[]),
        ("trigger_cntr", "10", "0x10", &["-1", "soon"]),
        ("stop_on_flush", "7", "0x1", &["-1", "yes"]),
        (
            "buf_mode_preferred",
            "flat",
            "flat",
            &["catu", "resrv", "Flat"],
        ),
    ] {
        let _setting = etr.set(name, written)?;
        for value in refused {
            let result = system::write(etr.file(name), value);
            expect_errno(&format!("{name}={value}"), result, Errno::INVAL)?;
        }
        let text = fs::read_to_string(etr.file(name))?;
        ensure!(text == format!("{read}\n"), "{name} reads {text:?}");
    }

    let can_scatter = etr.file("../of_node/arm,scatter-gather").exists();
    let modes = fs::read_to_string(etr.file("buf_modes_available"))?;
    let expected = ["auto flat \n", "auto flat tmc-sg \n"][usize::from(can_scatter)];
    ensure!(modes == expected, "buf_modes_available reads {modes:?}");
    ensure!(
        etr.set("buf_mode_preferred", "tmc-sg").is_ok() == can_scatter,
        "buf_mode_preferred and buf_modes_available disagree"
    );
    ensure!(
        system::read(etr.file("connections/nr_links"))?.parse::<u32>()? > 0
            && etr.file("connections/in:0").exists(),
        "connections/ lacks the input"
    );
    Ok(())
}

fn registers(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    for name in REGISTERS.split(' ') {
        etr.number(&format!("mgmt/{name}"))?;
    }
    let _settings = [
        etr.set("buffer_size", SIZE)?,
        etr.set("trigger_cntr", "40")?,
    ];
    let source = etr.start()?;
    for (name, expected) in [
        ("ctl", 1),
        ("mode", 0),
        ("rsz", SIZE / 4),
        ("trg", 0x40),
        ("ffcr", 0x133),
    ] {
        let found = etr.number(&format!("mgmt/{name}"))?;
        ensure!(
            found == expected,
            "mgmt/{name} is {found:#x}, not {expected:#x}"
        );
    }
    ensure!(etr.number("mgmt/dba")? != 0, "mgmt/dba is 0");
    drop(source);
    ensure!(etr.number("mgmt/ctl")? == 0, "the capture goes on");
    Ok(())
}

fn device(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    let open = || Ok(File::open(&etr.device)?);
    expect_errno("opening before a capture", open(), Errno::INVAL)?;
    drop(etr.start()?);
    let mut file = open()?;
    expect_errno("opening twice", open(), Errno::BUSY)?;
    let seek = file.seek(SeekFrom::Start(16)).map_err(Into::into);
    expect_errno("seeking", seek, Errno::SPIPE)?;
    expect_errno("starting during a read", etr.start(), Errno::BUSY)?;
    drop(file);
    expect_errno("opening once it has been read", open(), Errno::INVAL)
}
