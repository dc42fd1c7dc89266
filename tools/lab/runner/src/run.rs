// SPDX-License-Identifier: GPL-2.0

//! `tools/lab/run`, from the options to the exit status.

use crate::host_command::HostCommands;
use crate::machine::{Files, Machine};
use crate::options::{Feature, RunOptions};
use crate::parts::Parts;
use crate::paths::Paths;
use crate::scratch::Scratch;
use crate::session::Session;
use crate::step::{last_lines, read_log};
use crate::{acpi, initramfs, terminal, verdict};
use anyhow::{bail, Result};
use std::fs;
use std::path::{Path, PathBuf};

const QEMU_LINES_SHOWN: usize = 5;

pub fn run(paths: &Paths, options: &RunOptions) -> Result<u8> {
    let time_limit = options.time_limit()?;
    let scratch = Scratch::new(&paths.cache)?;
    let parts = Parts::gather(
        paths,
        options.driver,
        options.kernel,
        options.perf,
        &scratch,
    )?;

    let share = match &options.share {
        Some(share) => share.clone(),
        None => scratch.create_dir("share")?,
    };
    let host_commands = options
        .host_commands
        .then(|| HostCommands::new(&share, &parts.userland, &scratch))
        .transpose()?;
    let terminal = terminal::describe().filter(|_| options.command.is_empty());
    let interactive = terminal.is_some();
    let files = Files {
        initramfs: initramfs::build(paths, &parts, options, terminal, &scratch)?,
        firmware: (options.has(Feature::Acpi).then(|| acpi::firmware(paths))).transpose()?,
        share,
        spool: host_commands.as_ref().map(|host| host.spool.clone()),
        console_log: scratch.join("console.log"),
        qemu_log: scratch.join("qemu.log"),
    };

    let (machine, port) = Machine::start(&parts, options, &files)?;
    let session = Session {
        machine,
        host_commands,
        cpus: options.cpus,
        interactive,
        time_limit,
    };
    judge(session.run(port), &files, &paths.cache)
}

/// The command's status counts only if nothing else went wrong.
fn judge(outcome: Result<u8>, files: &Files, cache: &Path) -> Result<u8> {
    let (console, qemu) = (read_log(&files.console_log)?, read_log(&files.qemu_log)?);
    let mut problems: Vec<String> = verdict::violation(&qemu).into_iter().collect();
    problems.extend(verdict::console_complaint(&console).map(String::from));
    match outcome {
        Ok(status) if problems.is_empty() => return Ok(status),
        Ok(status) => problems.push(format!("the command's own status was {status}")),
        Err(error) => {
            if problems.is_empty() && !qemu.is_empty() {
                problems.push(last_lines(&qemu, QEMU_LINES_SHOWN));
            }
            problems.insert(0, format!("{error:#}"));
        }
    }
    let kept = keep_log(&console, &qemu, cache)?;
    problems.push(format!("console log: {}", kept.display()));
    bail!(problems.join("\nlab: "))
}

fn keep_log(console: &str, qemu: &str, cache: &Path) -> Result<PathBuf> {
    let failures = cache.join("failures");
    fs::create_dir_all(&failures)?;
    let (_, path) = tempfile::Builder::new()
        .prefix("console-")
        .suffix(".log")
        .tempfile_in(failures)?
        .keep()?;
    fs::write(
        &path,
        format!("{console}\n--- QEMU and the model ---\n{qemu}"),
    )?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violation_overrides_success_and_its_log_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let files = Files {
            initramfs: PathBuf::new(),
            firmware: None,
            share: PathBuf::new(),
            spool: None,
            console_log: dir.path().join("console"),
            qemu_log: dir.path().join("qemu"),
        };
        fs::write(&files.console_log, "[    1.0] reboot: Power down\n").unwrap();
        fs::write(&files.qemu_log, "").unwrap();
        assert_eq!(judge(Ok(0), &files, dir.path()).unwrap(), 0);

        fs::write(&files.qemu_log, "coresight: violation: locked\n").unwrap();
        let report = judge(Ok(0), &files, dir.path()).unwrap_err().to_string();
        assert!(report.starts_with("coresight: violation: locked\n"));
        let (_, kept) = report.split_once("console log: ").unwrap();
        assert!(fs::read_to_string(kept).unwrap().contains("Power down"));
    }
}
