// SPDX-License-Identifier: GPL-2.0

//! UEFI firmware, and the tables that describe a board with ACPI.
//!
//! QEMU makes the virt machine's own tables. Linux takes further ones from its initramfs, where one
//! that has the same name and a higher revision replaces the firmware's.

use crate::archive::host_packages;
use crate::options::RunOptions;
use crate::paths::Paths;
use crate::step::Step;
use anyhow::{Context, Result};
use coresight_model::board::Board;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const PACKAGES: &str = "acpica-tools qemu-efi-aarch64";
const TABLES: &str = "kernel/firmware/acpi";

// The virt machine's GICv3.
const DISTRIBUTOR: u64 = 0x0800_0000;
const TRANSLATION_SERVICE: u64 = 0x0808_0000;
const REDISTRIBUTORS: (u64, u32) = (0x080a_0000, 0x00f6_0000);
const CPUS_PER_CLUSTER: u32 = 16;
const PMU_INTID: u32 = 23;
const MAINTENANCE_INTID: u32 = 25;

pub fn firmware(paths: &Paths) -> Result<PathBuf> {
    Ok(host_packages(paths, PACKAGES)?.join("usr/share/qemu-efi-aarch64/QEMU_EFI.fd"))
}

/// Puts the board's tables under the `root` of an initramfs.
pub fn add_tables(paths: &Paths, options: &RunOptions, root: &Path, step: &Step) -> Result<()> {
    let faults = options.faults.join("+").parse()?;
    let board = Board::new(&options.board_name(), options.cpus.into(), None, faults)?;
    let acpi = board.acpi().context("the board has no ACPI")?;
    let tables = root.join(TABLES);
    fs::create_dir_all(&tables)?;
    let source = root.with_file_name("ssdt.asl");
    fs::write(&source, acpi.ssdt)?;
    let mut iasl = Command::new(host_packages(paths, PACKAGES)?.join("usr/bin/iasl"));
    step.run(iasl.arg("-p").arg(tables.join("ssdt")).arg(source))?;
    if let Some(intid) = acpi.trbe_intid {
        fs::write(
            tables.join("madt.aml"),
            madt(options.cpus.into(), intid as u16),
        )?;
    }
    Ok(())
}

/// Returns `len` bytes that are zero but for these fields, each at its offset.
fn structure(len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

/// QEMU's MADT is of ACPI 6.0, whose CPUs have no field for a TRBE's interrupt. This is of 6.5.
fn madt(cpus: u32, trbe_intid: u16) -> Vec<u8> {
    let mut entries = structure(
        24,
        &[(0, &[0xc, 24]), (8, &DISTRIBUTOR.to_le_bytes()), (20, &[3])],
    );
    for cpu in 0..cpus {
        let mpidr = ((cpu / CPUS_PER_CLUSTER) << 8) | (cpu % CPUS_PER_CLUSTER);
        let is_enabled = 1;
        entries.extend(structure(
            82,
            &[
                (0, &[0xb, 82]),
                (8, &cpu.to_le_bytes()),
                (12, &[is_enabled]),
                (20, &PMU_INTID.to_le_bytes()),
                (56, &MAINTENANCE_INTID.to_le_bytes()),
                (68, &mpidr.to_le_bytes()),
                (80, &trbe_intid.to_le_bytes()),
            ],
        ));
    }
    let (base, size) = (
        REDISTRIBUTORS.0.to_le_bytes(),
        REDISTRIBUTORS.1.to_le_bytes(),
    );
    entries.extend(structure(16, &[(0, &[0xe, 16]), (4, &base), (12, &size)]));
    entries.extend(structure(
        20,
        &[(0, &[0xf, 20]), (8, &TRANSLATION_SERVICE.to_le_bytes())],
    ));

    let len = 44 + entries.len();
    let (revision, oem_revision) = (6, 2);
    let mut table = structure(
        len,
        &[
            (0, b"APIC"),
            (4, &(len as u32).to_le_bytes()),
            (8, &[revision]),
            (10, b"BOCHS BXPC    "),
            (24, &[oem_revision]),
            (44, &entries),
        ],
    );
    table[9] = table
        .iter()
        .fold(0u8, |checksum, &byte| checksum.wrapping_sub(byte));
    table
}
