// SPDX-License-Identifier: GPL-2.0

//! A file that cannot be judged gets a message that names the cause.

use std::path::Path;

use sluice::report::{Allowance, Report};

use crate::recording::*;
use crate::trace::*;

#[track_caller]
fn expect(bytes: &[u8], cause: &str) {
    let message = format!("{:#}", report_of(bytes).err().expect("it was accepted"));
    assert!(message.contains(cause), "{} bytes: {message}", bytes.len());
}

fn with_word(offset: usize, value: u64) -> Vec<u8> {
    let mut file = Recording::flawless().file();
    file[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    file
}

#[test]
fn a_file_cut_anywhere_is_said_to_be() {
    let file = Recording::flawless().file();
    (1..file.len()).for_each(|len| expect(&file[..len], "cut short"));
    let pipe = Recording::flawless().pipe();
    expect(&pipe[..pipe.len() - 3], "cut short");
    expect(&pipe[..pipe.len() - 40], "cut short");
}

#[test]
fn other_files_are_named_for_what_they_are() {
    expect(b"", "empty");
    expect(b"\x7fELF and so on", "not a perf.data file");
    expect(b"2ELIFREP\0\0\0\0\0\0\0\x68", "big-endian");
    expect(&with_word(48, 0), "did not finish");
    for (path, cause) in [
        ("/", "directory"),
        ("/dev/zero", "not a perf.data file"),
        ("/dev/null/none", "cannot open"),
    ] {
        let error = Report::of(Path::new(path), Allowance(0)).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn other_recordings_are_named_for_what_they_are() {
    let mut samples = Recording::default();
    samples.kernel(9, 0, &[0]);
    expect(&samples.file(), "not a CoreSight recording");
    expect(&Recording::described(&info(4, 0, false)).file(), "Arm SPE");
    let etmv3 = info(3, 0x3030_3030_3030_3030, false);
    expect(&Recording::described(&etmv3).file(), "ETMv3");
    expect(&Recording::etr().file(), "holds no trace");
}

#[test]
fn syncs_alone_are_no_trace_on_either_sink() {
    for (flags, trace) in [(0, frames(id(0), &sync())), (RAW, sync()), (RAW, vec![])] {
        let mut recording = Recording::etr();
        recording.commit(0, flags, &trace);
        expect(&recording.file(), "no trace of any instruction");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut recording = Recording::flawless();
    (0..5000).for_each(|cpu| recording.start(cpu));
    expect(&recording.file(), "more than 4096 CPUs");

    let mut recording = Recording::etr();
    recording.run(0, &whole(14_000));
    (0..10).for_each(|_| recording.aux(0, 0, 16_000, 0));
    expect(&recording.file(), "the same trace again");
}

#[test]
fn damage_is_not_trusted_for_a_size() {
    expect(&with_word(16, 0), "corrupt");
    expect(&with_word(32, 1 << 50), "corrupt");
    expect(&with_word(184, u64::MAX), "corrupt");
    expect(&with_word(192, 70), "corrupt at byte 192");
    expect(
        &Recording::described(&info(3, ETMV4, false)[..20]).file(),
        "trace units",
    );

    let mut huge_chunk = Recording::flawless();
    huge_chunk.user(71, &[0xff; 40]);
    expect(&huge_chunk.file(), "cut short");
    let mut not_zstd = Recording::flawless();
    not_zstd.user(81, &[0x55; 40]);
    expect(&not_zstd.file(), "compressed records are corrupt");
}
