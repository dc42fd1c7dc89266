// SPDX-License-Identifier: GPL-2.0

//! The numbers of Linux releases.

use anyhow::{Context, Error, Result};
use std::fmt;
use std::str::FromStr;

/// The first two numbers of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series(u32, u32);

/// All three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub series: Series,
    patch: u32,
}

impl Version {
    /// Reads the start of a release's name or a package's version. A release candidate has none.
    pub fn of(name: &str) -> Option<Self> {
        let (series, patch) = name.split(['+', '-']).next()?.rsplit_once('.')?;
        Some(Self {
            series: series.parse().ok()?,
            patch: patch.parse().ok()?,
        })
    }
}

impl FromStr for Series {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (major, minor) = text.split_once('.').context("a series has two numbers")?;
        Ok(Self(major.parse()?, minor.parse()?))
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.series, self.patch)
    }
}
