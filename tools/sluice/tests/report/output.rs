// SPDX-License-Identifier: GPL-2.0

//! The command itself: its output, exit status and memory.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::{json, Value};

use crate::recording::*;
use crate::trace::*;

fn spawn(arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sluice"));
    command.arg("report").args(arguments);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(Stdio::piped()).spawn().unwrap()
}

/// Returns the status, the output and the errors.
fn run(arguments: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut child = spawn(arguments);
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

/// Four records of 1 ms each, of which the third is flagged.
fn lossy() -> Recording {
    let mut recording = Recording::etr();
    for flags in [0, 0, TRUNCATED, 0] {
        recording.commit(0, flags, &frames(id(0), &whole(1400)));
    }
    recording
}

#[test]
fn the_status_is_the_verdict() {
    let (status, text, _) = run(&["--strict", "-"], &Recording::sound().file());
    assert_eq!((status, text.lines().next()), (0, Some("-: complete")));
    let (status, text, _) = run(&["-"], &lossy().pipe());
    assert_eq!(status, 1);
    assert!(
        text.starts_with("-: incomplete, and perf will misread it\n  loss: "),
        "{text}"
    );
    assert!(text.contains("pipe mode"), "{text}");
    assert_eq!(
        run(&["-"], b""),
        (3, "".into(), "sluice: -: the file is empty\n".into())
    );
    assert_eq!(run(&["--no-such-flag"], b"").0, 2);
}

#[test]
fn a_misreading_is_on_the_first_line_and_fails_only_when_strict() {
    let pipe = Recording::sound().pipe();
    let (status, text, _) = run(&["-"], &pipe);
    assert!(
        text.starts_with("-: complete, but perf will misread it\n"),
        "{text}"
    );
    assert_eq!((status, run(&["--strict", "-"], &pipe).0), (0, 1));
}

#[test]
fn the_text_sums_up_and_hides_zeros() {
    let (_, text, _) = run(&["-"], &lossy().file());
    assert!(
        text.contains("\n4.0ms, 1 thread, 6.40 kB of trace at 1.60 MB/s\n"),
        "{text}"
    );
    assert!(text.contains("truncated_records") && !text.contains("bad_packets"));
    assert!(run(&["--verbose", "-"], &lossy().file())
        .1
        .contains("bad_packets"));
}

#[test]
fn names_stay_text() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name).display().to_string();
    let (odd, picture) = (path("a\x1b[2J\u{ffff}"), path("out.svg"));
    let recording = Recording::sound().made_by("perf record -- '\x1b[2J'");
    fs::write(&odd, recording.compressed(83).file()).unwrap();
    let (_, text, _) = run(&[&odd, "--svg", &picture], b"");
    let (_, _, errors) = run(&[&format!("{odd}.absent")], b"");
    for output in [text, errors, fs::read_to_string(picture).unwrap()] {
        assert!(output.contains(r"a\u{1b}[2J"), "{output}");
        assert!(!output.contains(['\x1b', '\u{ffff}']), "{output:?}");
    }
}

#[test]
fn a_bad_file_does_not_hide_the_others() {
    let (status, text, errors) = run(&["/", "-"], &lossy().file());
    assert_eq!(status, 3);
    assert!(text.contains("incomplete") && errors.contains("directory"));
}

#[test]
fn the_json_has_these_names() {
    let (_, text, _) = run(&["--json", "-"], &lossy().file());
    let total = json!({
        "bytes": 6400, "source_bytes": 5600, "records": 4, "unflagged_records": 3,
        "truncated_records": 1, "partial_records": 0, "collision_records": 0,
        "skipped_bytes": 0, "unmatched_bytes": 0, "bad_packets": 0, "overflows": 0,
        "lost_records": 0, "timestamps": 0, "repeated_timestamps": 0, "backward_timestamps": 0,
        "unreachable_starts": 0, "missing_starts": 0, "snapshot_holes": 0,
    });
    let mut cpu = total.clone();
    cpu["cpu"] = json!(0);
    let mut report: Value = serde_json::from_str(&text).unwrap();
    let finding = &report["findings"].take()[0];
    assert!(finding["id"] == "full_ring" && finding["severity"] == "loss");
    assert!(finding["cause"].is_string() && finding["cure"].is_string());
    assert_eq!(
        report,
        json!({
            "file": "-", "complete": false, "snapshot": false, "pipe": false,
            "findings": null, "duration_ns": 4_000_000, "kept_ns": null, "threads": 1,
            "total": total, "cpus": [cpu],
        })
    );
}

#[test]
fn the_picture_puts_rate_and_loss_where_they_were() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name).display().to_string();
    fs::write(path("a<b"), Recording::flawless().file()).unwrap();
    let arguments = ["-", &path("a<b"), "--svg", &path("out.svg")];
    assert_eq!(run(&arguments, &lossy().file()).0, 1);

    let picture = fs::read_to_string(path("out.svg")).unwrap();
    assert_eq!(picture.matches("class=\"loss\"").count(), 1);
    // The third quarter of 400 pixels, and 1.6 MB/s on a scale of 2 in 150 pixels.
    assert!(
        picture.contains(r#"class="loss" x="200.0" width="100.0""#),
        "{picture}"
    );
    assert!(picture.contains("V30.0H400.0V150Z"), "{picture}");
    // A tenth of the rate for half the time, to the same scales.
    assert!(picture.contains("V138.0H200.0V150Z"), "{picture}");
    assert!(picture.contains("a&lt;b: complete"));
}

#[test]
fn the_picture_never_replaces_a_recording() {
    let recording = Recording::flawless().file();
    let file = saved(&recording);
    let path = file.path().to_str().unwrap();
    let (status, _, errors) = run(&["--svg", path, path], b"");
    assert_eq!(fs::read(path).unwrap(), recording);
    assert_eq!(status, 3);
    assert!(errors.contains("is a recording"), "{errors}");
}

#[test]
fn a_recording_with_kcore_is_named_by_its_directory() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("data"), lossy().file()).unwrap();
    assert_eq!(run(&[directory.path().to_str().unwrap()], b"").0, 1);
}

/// The command's peak memory in KiB, read while it waits for a second file.
fn peak_memory(recording: &Recording) -> u64 {
    let file = saved(&recording.file());
    let mut child = spawn(&["--json", file.path().to_str().unwrap(), "-"]);
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    child.wait().unwrap();
    assert!(line.contains(r#""complete":true"#), "{line}");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn memory_is_flat_on_a_file_ten_times_larger() {
    let long_packets = [whole(15), [0x9d; 9].repeat(1000)].concat();
    let trace = frames(id(0), &long_packets);
    let small = frames(id(0), &sync());
    let recording = |scale: usize| {
        let mut recording = Recording::etr();
        // One ever larger record, and ever more small ones.
        recording.commit(0, 0, &trace.repeat(100 * scale));
        for _ in 0..50 * scale {
            let start = recording.advance(0, 100 * small.len());
            (0..100).for_each(|index| recording.aux(0, start + 16 * index, 16, 0));
            recording.chunk(0, start, &small.repeat(100));
            recording.round();
        }
        recording
    };
    let (one, ten) = (peak_memory(&recording(1)), peak_memory(&recording(10)));
    assert!(ten < one + 768, "{one} KiB, then {ten} KiB");
}
