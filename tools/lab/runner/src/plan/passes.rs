// SPDX-License-Identifier: GPL-2.0

//! The results of the lines that have passed, each in a file named after all that decides them.

use super::line::Line;
use crate::cache::Key;
use crate::options::{Driver, KernelChoice, PerfBuild};
use crate::parts::Parts;
use crate::paths::Paths;
use crate::scratch::Scratch;
use crate::Action;
use anyhow::{ensure, Context, Result};
use clap::Parser;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::Mutex;
use walkdir::WalkDir;

const DIRECTORY: &str = "passed";

/// The options that choose a board's parts.
type Choice = (Driver, KernelChoice, PerfBuild);

pub struct Passes<'a> {
    paths: &'a Paths,
    /// The runner, the programs and their command: what every boot has in common.
    tests: Key,
    /// Gathering takes seconds, and a plan has a hundred lines.
    gathered: Mutex<Vec<(Choice, Key)>>,
}

/// This very program, even after a build has replaced its file.
pub fn runner() -> PathBuf {
    format!("/proc/{}/exe", process::id()).into()
}

pub fn forget(paths: &Paths) -> Result<()> {
    let directory = paths.build.join(DIRECTORY);
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}

pub fn keep(entry: &Path, results: &str) -> Result<()> {
    // An interruption must not leave half of them.
    let partial = entry.with_extension("partial");
    fs::write(&partial, results)?;
    Ok(fs::rename(partial, entry)?)
}

impl<'a> Passes<'a> {
    pub fn open(paths: &'a Paths, programs: &Path, command: &[String]) -> Result<Self> {
        fs::create_dir_all(paths.build.join(DIRECTORY))?;
        let key = Key::default().with(format!("{command:?}"));
        Ok(Self {
            paths,
            tests: with_contents(key, [&runner(), programs])?,
            gathered: Mutex::default(),
        })
    }

    pub fn find(&self, line: &Line) -> Option<String> {
        fs::read_to_string(self.locate(line, true)?).ok()
    }

    /// Where the line's results belong, for the checkout as it is now.
    pub fn entry(&self, line: &Line) -> Option<PathBuf> {
        self.locate(line, false)
    }

    pub fn is_current(&self, entry: &Path, line: &Line) -> bool {
        self.entry(line).is_some_and(|now| now == entry)
    }

    fn locate(&self, line: &Line, reuses_parts: bool) -> Option<PathBuf> {
        let key = match line.host_inputs() {
            Some([]) => return None,
            Some(inputs) => {
                let inputs = inputs.iter().map(|input| self.paths.checkout.join(input));
                let seed = env::var("SLUICE_SEED").unwrap_or_default();
                with_contents(Key::default().with(seed), inputs)
            }
            None => self.parts(choice(line)?, reuses_parts),
        };
        let key = key.inspect_err(|error| eprintln!("lab: cannot resume `{line}`: {error:#}"));
        // The build root has the compilers, and the perf that decodes.
        let key = key.ok()?.with_entry(&self.paths.build_root);
        let name = key.with(line.to_string()).short_hex();
        Some(self.paths.build.join(DIRECTORY).join(name))
    }

    fn parts(&self, choice: Choice, reuses: bool) -> Result<Key> {
        let gathered = || self.gathered.lock().unwrap();
        let latest = gathered().iter().rfind(|(c, _)| *c == choice).cloned();
        if let Some((_, key)) = latest.filter(|_| reuses) {
            return Ok(key);
        }
        let (driver, kernel, perf) = choice;
        let scratch = Scratch::new(&self.paths.cache)?;
        let parts = Parts::gather(self.paths, driver, kernel, perf, &scratch)?;
        let key = with_contents(self.tests.clone(), parts.files())?;
        gathered().push((choice, key.clone()));
        Ok(key)
    }
}

/// `None` for bad options, which the boot then reports.
fn choice(line: &Line) -> Option<Choice> {
    let options = line.options.iter().map(String::as_str);
    match Action::try_parse_from(["lab", "run"].into_iter().chain(options)) {
        Ok(Action::Run(run)) => Some((run.driver, run.kernel, run.perf)),
        _ => None,
    }
}

/// Adds what each file holds, and the names of those inside a directory.
fn with_contents(mut key: Key, roots: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Key> {
    for root in roots {
        for file in WalkDir::new(&root).sort_by_file_name() {
            let path = file?.into_path();
            if !path.is_file() {
                continue;
            }
            // The runner is not optimised, and the guest's image is large.
            let sum = Command::new("sha256sum").stdin(File::open(&path)?).output();
            let sum = sum.context("cannot run sha256sum")?;
            ensure!(sum.status.success(), "cannot read {}", path.display());
            key = key.with_entry(path.strip_prefix(&root)?).with(sum.stdout);
        }
    }
    Ok(key)
}
