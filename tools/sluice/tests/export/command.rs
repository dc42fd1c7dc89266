// SPDX-License-Identifier: GPL-2.0

//! The command line, the errors, and what is left on the disk.

use std::fs;

use serde_json::{json, Value};

use crate::program::*;

#[test]
fn a_failure_names_its_cause_and_leaves_the_output_alone() {
    let desk = Desk::with(&sound().file());
    fs::write(desk.path("old"), "kept").unwrap();
    fs::create_dir(desk.path("cut")).unwrap();
    fs::write(desk.path("cut/program"), &PROGRAM[..PROGRAM.len() / 2]).unwrap();
    let files = desk.files();
    for (arguments, cause) in [
        ("--format perfetto -o old --tid 5", "no thread 5"),
        (
            "--format perfetto -o new --around absent",
            "no call of a function named `absent`",
        ),
        ("--format folded -o old program", "not a perf.data file"),
        ("--format folded -o old absent", "cannot open"),
        ("--format folded -o perf.data", "is an input"),
        ("--format folded -o cut", "is a directory"),
        ("--format folded -o absent/new", "cannot create a file in"),
        ("--format folded -o /dev/full", "No space left"),
        ("--format folded --json", "name a file with -o"),
        ("--format llvm --binary program -o program", "is an input"),
        ("--format llvm --binary old -o new", "not an ELF file"),
        (
            "--format llvm --binary program --around main",
            "does not go with",
        ),
        (
            "--format perfetto --binary cut/program -o new",
            "cut/program is damaged",
        ),
    ] {
        if cause.contains("damaged") {
            fs::rename(desk.path("program"), desk.path("moved")).unwrap();
        }
        let (status, output, errors) = desk.export(arguments);
        assert!(
            status == 3 && errors.contains(cause),
            "{arguments}: {errors}"
        );
        assert_eq!((output.as_str(), desk.files()), ("", files));
        assert_eq!(fs::read_to_string(desk.path("old")).unwrap(), "kept");
    }
}

#[test]
fn a_missing_program_is_named_with_the_way_to_supply_it() {
    let desk = Desk::with(&sound().file());
    fs::remove_file(desk.path("program")).unwrap();
    let (status, _, errors) = desk.export("--format folded");
    assert!(
        status == 3 && errors.contains("Cannot find /program") && errors.contains("--symfs"),
        "{errors}"
    );
}

#[test]
fn a_span_can_be_typed_in_any_usual_way() {
    let desk = Desk::with(&sound().file());
    for span in [
        "50ms", "50MS", "'50 ms'", "0.05s", "50000us", "50000µs", "50msec",
    ] {
        for name in ["work", "'work(int)'", "_Z4worki"] {
            assert_eq!(
                desk.folded(&format!("--around {name} --span {span}")).0,
                laps(2)
            );
        }
    }
    for arguments in [
        "--around work --span 5",
        "--around work --span 0s",
        "--span 5ms",
    ] {
        assert_eq!(desk.export(&format!("--format folded {arguments}")).0, 2);
    }
}

#[test]
fn the_summary_is_json() {
    let (status, output, _) = Desk::with(&sound().file()).export("--format Folded --json -o out");
    let expected = json!({"instructions": 12, "threads": 1, "gaps": 0, "warnings": []});
    assert_eq!(
        (status, serde_json::from_str::<Value>(&output).unwrap()),
        (0, expected)
    );
}

#[test]
fn names_stay_text_in_a_timeline() {
    let (_, output, _) = Desk::with(&sound().file()).export("--format perfetto");
    assert!(output.contains(&ODD.replace(':', ";")) && !output.contains("\x1b[31m"));
}
