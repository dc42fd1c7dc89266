// SPDX-License-Identifier: GPL-2.0

//! Results in the kernel's format.

use std::fmt::{self, Display};
use std::process::ExitCode;

use anyhow::Result;
use sluice_check::report::percent;

use crate::tests::Test;
use crate::xfail::{Fault, Mark};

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

/// What a test's line of output says.
#[derive(Debug, PartialEq)]
enum Status {
    Pass,
    Gaps(f64),
    Skip(String),
    ExpectedFailure(&'static str),
    UnexpectedPass,
    Fail,
}

impl Status {
    fn of(result: &Result<Option<f64>>, fault: Option<&Fault>) -> Self {
        match (result, fault) {
            (Ok(share), None) => share.map_or(Self::Pass, Self::Gaps),
            (Ok(_), Some(_)) => Self::UnexpectedPass,
            (Err(reason), _) if reason.is::<Skip>() => Self::Skip(reason.to_string()),
            (Err(error), Some(fault)) if fault.explains(error) => {
                Self::ExpectedFailure(fault.cause)
            }
            (Err(_), _) => Self::Fail,
        }
    }
}

/// `run_one` returns the share decoded if the test passes only because gaps are allowed.
pub fn run(
    tests: &[Test],
    marks: &[Mark],
    run_one: impl Fn(&Test) -> Result<Option<f64>>,
) -> ExitCode {
    println!("KTAP version 1\n1..{}", tests.len());
    let [mut pass, mut fail, mut xfail, mut xpass, mut skip] = [0; 5];
    for (number, test) in (1..).zip(tests) {
        let mark = marks.iter().find(|mark| test.is_in(&mark.tests));
        let result = run_one(test);
        let status = Status::of(&result, mark.map(|mark| mark.fault));
        match (&status, result) {
            (Status::Fail, Err(error)) => note(format!("FAILED: {error:#}")),
            (Status::ExpectedFailure(_), Err(error)) => note(format!("as expected: {error:#}")),
            _ => {}
        }
        let (count, word, directive) = match status {
            Status::Pass => (&mut pass, "ok", String::new()),
            Status::Gaps(share) => (&mut pass, "ok", format!(" # GAPS {}", percent(share))),
            Status::Skip(reason) => (&mut skip, "ok", format!(" # SKIP {reason}")),
            Status::ExpectedFailure(cause) => (&mut xfail, "ok", format!(" # XFAIL {cause}")),
            Status::UnexpectedPass => (&mut xpass, "not ok", " # XPASS remove its --xfail".into()),
            Status::Fail => (&mut fail, "not ok", String::new()),
        };
        *count += 1;
        println!("{word} {number} {}{directive}", test.name);
    }
    note(format!(
        "Totals: pass:{pass} fail:{fail} xfail:{xfail} xpass:{xpass} skip:{skip} error:0"
    ));
    match (pass + xfail, fail + xpass) {
        (0, 0) => ExitCode::from(KSFT_SKIP),
        (_, 0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    const FAULT: Fault = Fault {
        name: "late",
        symptom: "it is late",
        cause: "it polls",
    };

    #[test]
    fn a_mark_excuses_only_its_symptom() {
        let marked = |result| Status::of(&result, Some(&FAULT));
        let late = || Err(anyhow!("it is late by 3 ms").context("round 2"));
        assert_eq!(marked(late()), Status::ExpectedFailure("it polls"));
        assert_eq!(Status::of(&late(), None), Status::Fail);
        assert_eq!(marked(Err(anyhow!("perf says it is late"))), Status::Fail);
        assert_eq!(marked(Ok(None)), Status::UnexpectedPass);
        assert_eq!(
            marked(Err(Skip("no".into()).into())),
            Status::Skip("no".into())
        );
    }
}
