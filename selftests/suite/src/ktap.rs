// SPDX-License-Identifier: GPL-2.0

//! Results in the kernel's format.

use std::fmt::{self, Display};
use std::process::ExitCode;

use anyhow::Result;

use crate::tests::Test;

const KSFT_SKIP: u8 = 4;

/// The error of a test that cannot run on this machine.
#[derive(Debug)]
struct Skip(String);

impl Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

pub fn skip_unless(condition: bool, reason: impl Display) -> Result<()> {
    match condition {
        true => Ok(()),
        false => Err(Skip(reason.to_string()).into()),
    }
}

/// Returns the value of a command-line option without which the test cannot run.
pub fn need<'a, T>(option: &'a Option<T>, name: &str) -> Result<&'a T> {
    option
        .as_ref()
        .ok_or_else(|| Skip(format!("needs {name}")).into())
}

pub fn note(text: impl Display) {
    text.to_string()
        .lines()
        .for_each(|line| println!("# {line}"));
}

pub fn run(tests: &[Test], run_one: impl Fn(&Test) -> Result<()>) -> ExitCode {
    println!("KTAP version 1\n1..{}", tests.len());
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (number, test) in (1..).zip(tests) {
        match run_one(test) {
            Ok(()) => {
                passed += 1;
                println!("ok {number} {}", test.name);
            }
            Err(reason) if reason.is::<Skip>() => {
                skipped += 1;
                println!("ok {number} {} # SKIP {reason}", test.name);
            }
            Err(error) => {
                failed += 1;
                note(format!("FAILED: {error:#}"));
                println!("not ok {number} {}", test.name);
            }
        }
    }
    note(format!(
        "Totals: pass:{passed} fail:{failed} xfail:0 xpass:0 skip:{skipped} error:0"
    ));
    match (passed, failed) {
        (0, 0) => ExitCode::from(KSFT_SKIP),
        (_, 0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
