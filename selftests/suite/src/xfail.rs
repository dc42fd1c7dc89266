// SPDX-License-Identifier: GPL-2.0

//! The driver's known faults, and the marks with which a plan says where they show.

use std::str::FromStr;

use anyhow::{Context, Error, Result};

pub struct Fault {
    /// What a mark calls it.
    pub name: &'static str,
    /// How the test's error begins. The check that gives it should be the test's last, or the mark
    /// hides those after it.
    pub symptom: &'static str,
    pub cause: &'static str,
}

const FAULTS: &[Fault] = &[];

impl Fault {
    pub fn explains(&self, error: &Error) -> bool {
        error.root_cause().to_string().starts_with(self.symptom)
    }
}

/// `FAULT=TEST`: the test, or each test of the group, must fail with the fault's symptom.
#[derive(Clone)]
pub struct Mark {
    pub fault: &'static Fault,
    pub tests: String,
}

impl FromStr for Mark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, tests) = text.split_once('=').context("expected FAULT=TEST")?;
        let fault = FAULTS.iter().find(|fault| fault.name == name);
        let known = Vec::from_iter(FAULTS.iter().map(|fault| fault.name));
        Ok(Self {
            fault: fault.with_context(|| format!("the known faults are {known:?}"))?,
            tests: tests.to_owned(),
        })
    }
}
