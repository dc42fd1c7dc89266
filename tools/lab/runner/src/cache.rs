// SPDX-License-Identifier: GPL-2.0

//! Directories that are built once for given inputs, and shared between runs and checkouts.

use crate::step::Step;
use anyhow::{Context, Result};
use rustix::fs::{flock, FlockOperation};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// A digest of everything that an entry depends on.
#[derive(Clone, Default)]
pub struct Key(Sha256);

impl Key {
    pub fn with(mut self, input: impl AsRef<[u8]>) -> Self {
        self.0.update(Sha256::digest(input));
        self
    }

    /// Depends on another entry, whose name carries its own key.
    pub fn with_entry(self, entry: &Path) -> Self {
        self.with(entry.as_os_str().as_encoded_bytes())
    }

    pub fn short_hex(self) -> String {
        format!("{:.12x}", self.0.finalize())
    }
}

/// Returns the entry's directory, after calling `fill` on an empty one unless it is complete.
///
/// An entry is filled in place, since build trees record their own path, and marked afterwards.
pub fn entry(
    cache: &Path,
    name: &str,
    key: Key,
    fill: impl FnOnce(&Path, &Step) -> Result<()>,
) -> Result<PathBuf> {
    let dir = cache.join(format!("{name}-{}", key.short_hex()));
    let marker = dir.join(".complete");
    if marker.exists() {
        return Ok(dir);
    }
    let _lock = lock(&dir.with_extension("lock"), || {
        eprintln!("lab: waiting for {name}");
    })?;
    if marker.exists() {
        return Ok(dir);
    }

    let log = dir.with_extension("log");
    eprintln!("lab: preparing {name} (log: {})", log.display());
    let start = Instant::now();
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir(&dir)?;
    fill(&dir, &Step::new(log)?).with_context(|| format!("cannot prepare {name}"))?;
    File::create(marker)?;
    eprintln!("lab: prepared {name} in {} s", start.elapsed().as_secs());
    Ok(dir)
}

/// Excludes other processes and threads until the result is dropped.
pub fn lock(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    if flock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
        on_wait();
        flock(&file, FlockOperation::LockExclusive)?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::bail;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::{thread, time::Duration};

    #[test]
    fn racing_callers_fill_an_entry_once() {
        let cache = tempfile::tempdir().unwrap();
        let fills = AtomicUsize::new(0);
        let fill = |dir: &Path, _: &Step| {
            fills.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(50));
            Ok(fs::write(dir.join("product"), "")?)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let dir = entry(cache.path(), "thing", Key::default(), fill).unwrap();
                    assert!(dir.join("product").exists());
                });
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn an_unfinished_entry_is_filled_again_from_empty() {
        let cache = tempfile::tempdir().unwrap();
        entry(cache.path(), "thing", Key::default(), |dir, _| {
            fs::write(dir.join("debris"), "")?;
            bail!("interrupted")
        })
        .unwrap_err();
        let dir = entry(cache.path(), "thing", Key::default(), |dir, _| {
            Ok(fs::write(dir.join("product"), "")?)
        })
        .unwrap();
        assert!(dir.join("product").exists());
        assert!(!dir.join("debris").exists());
    }

    #[test]
    fn keys_tell_where_one_input_ends() {
        let key = |first, second| Key::default().with(first).with(second).short_hex();
        assert_eq!(key("ab", "c"), key("ab", "c"));
        assert_ne!(key("ab", "c"), key("a", "bc"));
    }
}
