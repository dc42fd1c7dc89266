// SPDX-License-Identifier: GPL-2.0

//! The guest's root file system for one run: init, its job, the modules, `sluice` and `/etc`.

use crate::checkout::MODULE_FILE;
use crate::kernel::modules_dir;
use crate::options::{Board, Driver, Feature, RunOptions};
use crate::parts::Parts;
use crate::paths::Paths;
use crate::scratch::Scratch;
use crate::step::Step;
use crate::{acpi, stock_modules};
use anyhow::{Context, Result};
use lab_protocol::{path, Job, Terminal};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const ETC: [(&str, &str); 3] = [
    (
        "passwd",
        "root:x:0:0::/root:/bin/bash\n\
         user:x:1000:1000::/tmp:/bin/bash\n\
         nobody:x:65534:65534::/tmp:/bin/sh\n",
    ),
    ("group", "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n"),
    // Lets root use su and runuser.
    (
        "pam.d/other",
        "auth required pam_rootok.so\n\
         account required pam_permit.so\n\
         session required pam_permit.so\n",
    ),
];

pub fn build(
    paths: &Paths,
    parts: &Parts,
    options: &RunOptions,
    terminal: Option<Terminal>,
    scratch: &Scratch,
) -> Result<PathBuf> {
    let step = Step::new(scratch.join("initramfs.log"))?;
    let root = scratch.create_dir("initramfs")?;
    let inside = |path: &str| root.join(path.trim_start_matches('/'));
    let overlay = inside(path::OVERLAY);

    fs::copy(&parts.init, inside("/init"))?;
    fs::create_dir_all(inside("/etc/pam.d"))?;
    for (name, content) in ETC {
        fs::write(inside("/etc").join(name), content)?;
    }
    step.run(
        Command::new("cp")
            .arg("-r")
            .args([&parts.kernel.stock_modules, &overlay]),
    )?;
    if options.has(Feature::Acpi) {
        acpi::add_tables(paths, options, &root, &step)?;
    }
    let own = (parts.module.iter()).map(|file| (file, MODULE_FILE.as_ref()));
    let extra = (parts.extra_modules.iter()).filter_map(|file| Some((file, file.file_name()?)));
    for (module, name) in own.chain(extra) {
        let updates = overlay
            .join(modules_dir(&parts.kernel.release))
            .join("updates");
        fs::create_dir_all(&updates)?;
        fs::copy(module, updates.join(name))
            .with_context(|| format!("cannot copy {}", module.display()))?;
    }
    let bin = overlay.join("usr/local/bin");
    fs::create_dir_all(&bin)?;
    fs::copy(&parts.command, bin.join("sluice"))?;
    if options.host_commands {
        symlink("/init", bin.join("on-host"))?;
    }

    let names = modules_to_load(options, parts.module.is_some());
    let modules = stock_modules::load_order(&overlay, &parts.kernel.release, &names, &step)?;
    let job = Job {
        modules: modules
            .iter()
            .map(|file| Path::new(path::OVERLAY).join(file).display().to_string())
            .collect(),
        command: match options.command.as_slice() {
            [] => vec![b"bash".into()],
            words => words.iter().map(|w| w.as_encoded_bytes().into()).collect(),
        },
        terminal,
        host_commands: options.host_commands,
    };
    lab_protocol::send(File::create(inside(path::JOB))?, &job)?;

    step.run(
        Command::new("sh")
            .args(["-c", "find . | cpio -o -H newc -R 0:0 -O ../initramfs.cpio"])
            .current_dir(&root),
    )?;
    Ok(scratch.join("initramfs.cpio"))
}

/// Sluice comes before the stock drivers, which take whichever ETRs it declines.
fn modules_to_load(options: &RunOptions, sluice: bool) -> Vec<&'static str> {
    let board = options.board;
    let mut names = stock_modules::PLATFORM.to_vec();
    names.push("host_link");
    if options.driver == Driver::None {
        // The guest mounts it, and it otherwise comes with the CoreSight core.
        names.push("configfs");
        return names;
    }
    names.push("coresight");
    names.extend(sluice.then_some("coresight_sluice"));
    if board.has_trbe() {
        names.extend((!sluice).then_some("coresight_trbe"));
    } else {
        names.extend(["coresight_tmc", "coresight_funnel", "coresight_replicator"]);
    }
    let has_catu = options.has(Feature::Catu) || options.has(Feature::EtrPerCpu);
    names.extend(has_catu.then_some("coresight_catu"));
    names.extend(options.has(Feature::Ctcu).then_some("coresight_ctcu"));
    names.push("coresight_etm4x");
    names.extend((board == Board::Soc400Cti).then_some("coresight_cti"));
    names
}
