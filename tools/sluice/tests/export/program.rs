// SPDX-License-Identifier: GPL-2.0

//! A small program, its trace, and a directory to export them in.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::recording::*;
use crate::trace::*;

pub const MAIN: u16 = 0x1000;
pub const WORK: u16 = 0x100c;
pub const LEFT: u16 = 0x1018;
pub const RIGHT: u16 = 0x1024;

/// What the third function is called in any output.
pub const ODD: &str = r"odd:\u{1b}[31m <b>";

const SOURCE: &str = "
    .macro function name
    .type \"\\name\", %function
    \"\\name\": .cfi_startproc
    .endm
    function main; bl _Z4worki; bl 1f; b main; .cfi_endproc
    function _Z4worki; nop; ret; .cfi_endproc
    .type \"odd;\x1b[31m <b>\", %function
    \"odd;\x1b[31m <b>\": 1: ret
    function left; blr x0; b.ne left; ret; .cfi_endproc
    function right; blr x0; b.ne right; ret; .cfi_endproc
";

pub static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("program.s"), SOURCE).unwrap();
    let mut gcc = Command::new("aarch64-linux-gnu-gcc");
    gcc.args([
        "-g",
        "-nostdlib",
        "-static",
        "-Wl,-e0,--build-id=none,-Ttext=0x1000,-zmax-page-size=4096",
    ]);
    assert!(gcc
        .arg("program.s")
        .current_dir(&directory)
        .status()
        .unwrap()
        .success());
    fs::read(directory.path().join("a.out")).unwrap()
});

pub const TAKEN: u8 = 0xf7;
pub const NOT_TAKEN: u8 = 0xf6;

/// An address and a context.
pub fn at(place: u16) -> Vec<u8> {
    [
        &[0x81, 0xb0][..],
        &(TID as u32).to_le_bytes(),
        &address(place),
    ]
    .concat()
}

pub fn start(place: u16, time: u64) -> Vec<u8> {
    [sync(), TRACE_ON.into(), at(place), timestamp(time)].concat()
}

pub fn interrupt(resume: u16) -> Vec<u8> {
    [vec![0x06, (14 << 1) | 1], address(resume)].concat()
}

/// Once round `main`.
pub fn lap() -> Vec<u8> {
    [
        atoms(2),
        address(MAIN + 4),
        atoms(2),
        address(MAIN + 8),
        atoms(1),
    ]
    .concat()
}

/// The stacks of so many laps.
pub fn laps(count: u64) -> BTreeMap<String, u64> {
    let stacks = [
        ("main".into(), 3),
        ("main;work(int)".into(), 2),
        (format!("main;{ODD}"), 1),
    ];
    stacks.map(|(stack, each)| (stack, each * count)).into()
}

pub fn mapped(mut recording: Recording) -> Recording {
    recording.map_pages(0, 2, "/program");
    recording
}

/// Two laps, on different CPUs.
pub fn sound() -> Recording {
    let mut recording = mapped(Recording::etr());
    for cpu in 0..2 {
        recording.run(
            cpu,
            &[start(MAIN, 10 + u64::from(cpu)), lap(), interrupt(MAIN)].concat(),
        );
    }
    recording
}

pub struct Desk(pub TempDir);

impl Desk {
    pub fn with(recording: &[u8]) -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::write(desk.path("perf.data"), recording).unwrap();
        fs::write(desk.path("program"), &*PROGRAM).unwrap();
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }

    /// Returns the status, the output and the errors.
    pub fn export(&self, arguments: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluice"));
        command
            .args(["export", "--symfs", "."])
            .args(shlex::split(arguments).unwrap());
        let output = command.current_dir(&self.0).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        (
            output.status.code().unwrap(),
            text(&output.stdout),
            text(&output.stderr),
        )
    }

    /// Returns the stacks and the warnings.
    pub fn folded(&self, arguments: &str) -> (BTreeMap<String, u64>, String) {
        let (status, output, errors) = self.export(&format!("--format folded {arguments}"));
        assert_eq!(status, 0, "{errors}");
        let mut stacks = BTreeMap::new();
        for (stack, count) in output.lines().map(|line| line.rsplit_once(' ').unwrap()) {
            *stacks.entry(stack.into()).or_default() += count.parse::<u64>().unwrap();
        }
        (stacks, errors)
    }
}
