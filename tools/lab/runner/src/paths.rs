// SPDX-License-Identifier: GPL-2.0

//! The places that `tools/lab/enter` chose, and the user's overrides.

use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};

pub struct Paths {
    pub checkout: PathBuf,
    /// Shared by every checkout.
    pub cache: PathBuf,
    pub build_root: PathBuf,
    /// Where this checkout's own products go.
    pub build: PathBuf,
    pub cargo_target: PathBuf,
}

impl Paths {
    pub fn from_environment() -> Result<Self> {
        let required = |name| {
            env::var_os(name)
                .map(PathBuf::from)
                .with_context(|| format!("{name} is not set: start the runner with tools/lab/lab"))
        };
        Ok(Self {
            checkout: required("SLUICE_CHECKOUT")?,
            cache: required("SLUICE_CACHE")?,
            build_root: required("SLUICE_BUILD_ROOT")?,
            build: required("SLUICE_BUILD")?,
            cargo_target: std::path::absolute(required("CARGO_TARGET_DIR")?)?,
        })
    }
}

/// The path in the environment variable `name` if it is set, or else what `build` makes.
pub fn overridden_or(name: &str, build: impl FnOnce() -> Result<PathBuf>) -> Result<PathBuf> {
    match env::var_os(name).filter(|value| !value.is_empty()) {
        Some(value) => Path::new(&value)
            .canonicalize()
            .with_context(|| format!("{name}={}", value.to_string_lossy())),
        None => build(),
    }
}
