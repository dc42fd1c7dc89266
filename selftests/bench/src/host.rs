// SPDX-License-Identifier: GPL-2.0

//! The host's side: builds the parts, boots the boards and decodes what they recorded.

use crate::decode;
use crate::guest::{PLAN_FILE, ROOT, SAMPLES_FILE};
use crate::plan::{name, Case, Driver, Platform, Timing};
use crate::results::Sample;
use crate::timed::guest::PROBE;
use crate::workload::{Workload, WALK};
use anyhow::{ensure, Context, Result};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};
use tempfile::TempDir;

const GUEST_TARGET: &str = "aarch64-unknown-linux-gnu";
pub const AGENT: &str = "sluice-bench";
const PLUGIN: &str = "libsluice_meter_plugin.so";
const WORKLOAD: &str = "sluice_workload";

pub struct Lab {
    checkout: PathBuf,
    share: TempDir,
}

fn from_build_root(variable: &str) -> Result<PathBuf> {
    let value = env::var_os(variable).map(PathBuf::from);
    value.with_context(|| format!("{variable} is not set: run this inside tools/lab/enter"))
}

pub fn execute(command: &mut Command) -> Result<String> {
    let command = command.stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = command.output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

impl Lab {
    pub fn build() -> Result<Self> {
        let checkout = from_build_root("SLUICE_CHECKOUT")?;
        let products = from_build_root("SLUICE_BUILD")?;
        let target = from_build_root("CARGO_TARGET_DIR")?;
        let share = tempfile::Builder::new()
            .prefix("bench.")
            .tempdir_in(&products)?;
        let lab = Self { checkout, share };

        eprintln!("bench: building");
        let cargo = |words: &[&str]| {
            let mut cargo = Command::new("cargo");
            execute(cargo.arg("--quiet").args(words).current_dir(&lab.checkout))
        };
        cargo(&["build", "--release", "--package=sluice-meter-plugin"])?;
        fs::copy(target.join("release").join(PLUGIN), lab.path(PLUGIN))?;
        let guest = format!("--target={GUEST_TARGET}");
        let flags = ["-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
        let words = ["rustc", "--release", "--package", AGENT, &guest, "--"];
        cargo(&[&words[..], &flags].concat())?;
        let agent = target.join(GUEST_TARGET).join("release").join(AGENT);
        fs::copy(agent, lab.path(AGENT))?;

        let kernel = execute(lab.runner().arg("kernel-tree"))?;
        let output = products.join("selftests");
        execute(
            Command::new("make")
                .env_remove("MAKEFLAGS")
                .args(["--silent", "CROSS_COMPILE=aarch64-linux-gnu-"])
                .arg(format!("KDIR={}", kernel.trim()))
                .arg(format!("OUTPUT={}", output.display()))
                .arg(output.join(WORKLOAD))
                .current_dir(lab.checkout.join("selftests")),
        )?;
        let workload = lab.path(format!("{ROOT}{WALK}"));
        fs::create_dir_all(workload.parent().context("the walk has a directory")?)?;
        fs::copy(output.join(WORKLOAD), workload)?;
        fs::copy(lab.path(AGENT), lab.path(format!("{ROOT}{PROBE}")))?;
        Ok(lab)
    }

    /// Builds `sluice` for the host.
    pub fn build_command(&self) -> Result<PathBuf> {
        let words = ["build", "--quiet", "--release", "--package=sluice"];
        execute(
            Command::new("cargo")
                .args(words)
                .current_dir(&self.checkout),
        )?;
        Ok(from_build_root("CARGO_TARGET_DIR")?.join("release/sluice"))
    }

    /// Boots once for each driver that has cases. They must all be of `platform`.
    pub fn measure(
        &self,
        platform: Platform,
        cases: &[Case],
        decodes: bool,
    ) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        for driver in [Driver::Stock, Driver::Sluice] {
            let cases: Vec<_> = cases.iter().filter(|case| case.driver == driver).collect();
            if !cases.is_empty() {
                fs::write(self.path(PLAN_FILE), serde_json::to_vec(&cases)?)?;
                samples.extend(self.boot(platform, driver)?);
            }
        }
        for workload in Workload::COMPARED {
            let is_kept = |s: &&mut Sample| s.case.workload == workload && s.case.is_decoded();
            let kept: Vec<_> = samples.iter_mut().filter(is_kept).collect();
            let files: Vec<_> = kept.iter().map(|s| self.path(s.case.to_string())).collect();
            if decodes {
                let results = decode::together(&files, &self.path(ROOT))?;
                for (sample, decode) in kept.into_iter().zip(results) {
                    sample.decode = Some(decode);
                }
            }
            files.iter().try_for_each(fs::remove_file)?;
        }
        Ok(samples)
    }

    fn boot(&self, platform: Platform, driver: Driver) -> Result<Vec<Sample>> {
        let share = self.share.path().display().to_string().replace(',', ",,");
        execute(
            self.board(platform, driver, Timing::Ideal)
                .arg("--host-commands")
                .arg(format!("--plugin={share}/{PLUGIN},dir={share}"))
                .args(["--", &format!("./{AGENT}"), "guest"]),
        )?;
        Ok(serde_json::from_slice(&fs::read(self.path(SAMPLES_FILE))?)?)
    }

    /// `tools/lab/run`, still without its command.
    pub fn board(&self, platform: Platform, driver: Driver, timing: Timing) -> Command {
        let [board, driver, timing] = [name(platform.board), name(driver), name(timing)];
        let cpus = platform.cpus;
        let options = format!("--timing {timing} --board {board} --cpus {cpus} --driver {driver}");
        eprintln!("bench: {options}");
        let mut run = self.runner();
        run.args(["run", "--clock", "icount", "--share"])
            .arg(self.share.path())
            .args(options.split(' '));
        if platform.has_etr() {
            // As on real boards. It makes both drivers pay for cache maintenance.
            run.args(["--with", "non-coherent"]);
        }
        run
    }

    fn runner(&self) -> Command {
        Command::new(self.checkout.join("tools/lab/lab"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.share.path().join(name)
    }
}
