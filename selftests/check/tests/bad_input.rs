// SPDX-License-Identifier: GPL-2.0

//! The command names what is wrong with its input.

use std::fs;
use std::process::Command;

const MANIFEST: &str = r#"{"program":"/w","code":{"step":8192,"leaf":9216,"pads":9220,"filler":0},"rounds":1,"steps":9,"signals":0,"interruptions":0,"priority_changes":0,"walkers":[{"tid":1,"first":0,"elapsed_ns":1,"longest_round_ns":1}]}"#;

fn assert_refused(recording: &[u8], manifest: &str, cause: &str) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("perf.data"), recording).unwrap();
    fs::write(directory.path().join("manifest"), manifest).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sluice-check"))
        .current_dir(&directory)
        .args(["perf.data", "manifest"])
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

fn perf_header(words: &[u64]) -> Vec<u8> {
    let words = words.iter().flat_map(|word| word.to_le_bytes());
    b"PERFILE2".iter().copied().chain(words).collect()
}

#[test]
fn bad_manifests() {
    assert_refused(b"", "", "the workload did not finish");
    assert_refused(b"", "ready\n", "not a manifest");
    assert_refused(
        b"",
        &MANIFEST.replace("\"steps\":9", "\"steps\":0"),
        "steps for each",
    );
    assert_refused(
        b"",
        &MANIFEST.replace("9220", "18446744073709551615"),
        "code addresses",
    );
}

#[test]
fn bad_recordings() {
    assert_refused(b"", MANIFEST, "cut short");
    assert_refused(
        b"#!/bin/sh\necho hello\n",
        MANIFEST,
        "not a little-endian perf.data",
    );
    assert_refused(&perf_header(&[16]), MANIFEST, "recorded to a pipe");
    assert_refused(
        &perf_header(&[104, 152, 104, 152, 256, 0]),
        MANIFEST,
        "did not finish it",
    );
    assert_refused(
        &perf_header(&[104, 152, 104, 152, 256, 64]),
        MANIFEST,
        "cut short",
    );
}
