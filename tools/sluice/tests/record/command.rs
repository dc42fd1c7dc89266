// SPDX-License-Identifier: GPL-2.0

//! The command line.

use clap::Parser;
use sluice::cli::{Action, Arguments};
use sluice::record::Options;

fn parse(words: &[&str]) -> Result<Options, String> {
    match Arguments::try_parse_from([&["sluice", "record"], words].concat()) {
        Ok(Arguments {
            action: Action::Record(options),
            ..
        }) => Ok(options),
        Ok(_) => unreachable!(),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn a_size_is_the_same_however_it_is_typed() {
    for text in [
        "4M", "4m", "4MiB", "4mib", "4MB", "4 M", " 4M ", "4096K", "4194304", "4.0M",
    ] {
        assert_eq!(
            parse(&["--last", text, "a"]).unwrap().last,
            Some(4 << 20),
            "{text}"
        );
        assert_eq!(
            parse(&["--budget", text, "a"]).unwrap().budget,
            Some(4 << 20),
            "{text}"
        );
    }
}

#[test]
fn a_bad_line_names_its_fault() {
    for (line, fault) in [
        ("--last 4 a", "counts bytes"),
        ("--last 4X a", "such as 4M"),
        ("--budget 9T a", "64K to 1T"),
        ("--last 4M --budget 2M a", "cannot be used with"),
        ("--on main a", "--last"),
        ("-p 5 a", "cannot be used with"),
        ("-p 0", "not in 1.."),
        ("--last 4M", "COMMAND"),
    ] {
        let error = parse(&Vec::from_iter(line.split(' '))).err().unwrap();
        assert!(error.contains(fault), "{line}: {error}");
    }
}

#[test]
fn options_after_the_command_are_the_commands() {
    let options = parse(&["ls", "-o", "--json", "--last"]).unwrap();
    assert_eq!(options.command, ["ls", "-o", "--json", "--last"]);
    assert_eq!(options.output.as_os_str(), "perf.data");
}
