// SPDX-License-Identifier: GPL-2.0

//! A directory for the files of one run.

use crate::cache;
use anyhow::Result;
use rustix::fs::{flock, FlockOperation};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Removed when dropped or, if the run is killed, by the next run.
pub struct Scratch {
    dir: TempDir,
    _in_use: File,
}

impl Scratch {
    pub fn new(cache: &Path) -> Result<Self> {
        let runs = cache.join("runs");
        fs::create_dir_all(&runs)?;
        // Keeps others from sweeping our directory before we have claimed it.
        let _sweeping = cache::lock(&runs.with_extension("lock"), || ())?;
        for other in fs::read_dir(&runs)? {
            let other = other?.path();
            if claim(&other).is_ok() {
                // Best effort: leftovers are no reason to fail this run.
                let _ = fs::remove_dir_all(other);
            }
        }
        let dir = TempDir::with_prefix_in("run-", runs)?;
        let _in_use = claim(dir.path())?;
        Ok(Self { dir, _in_use })
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn create_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.join(name);
        fs::create_dir(&dir)?;
        Ok(dir)
    }
}

fn claim(dir: &Path) -> Result<File> {
    let dir = File::open(dir)?;
    flock(&dir, FlockOperation::NonBlockingLockExclusive)?;
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_run_sweeps_dead_runs_and_spares_live_ones() {
        let cache = tempfile::tempdir().unwrap();
        let live = Scratch::new(cache.path()).unwrap();
        let in_use = live.create_dir("share").unwrap();
        let dead = cache.path().join("runs/run-killed");
        fs::create_dir(&dead).unwrap();

        let _next = Scratch::new(cache.path()).unwrap();
        assert!(in_use.exists());
        assert!(!dead.exists());
    }
}
