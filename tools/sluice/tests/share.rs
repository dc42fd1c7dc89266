// SPDX-License-Identifier: GPL-2.0

//! The manual pages and completions under `share/` follow the command line's definition.
//!
//! They are committed so that a cross build need not run the command. `SLUICE_REGENERATE=1`
//! rewrites them.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use sluice::cli::Arguments;

const LICENCE: &str = "SPDX-License-Identifier: GPL-2.0";

fn generated() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let mut command = Arguments::command();
    command.build();
    for page in command.get_subcommands().chain([&command]) {
        let man = Man::new(page.clone().after_help(None)).source("Sluice");
        let mut text = Vec::new();
        man.render(&mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let statuses = command.get_after_help().unwrap().to_string();
        let statuses: Vec<_> = statuses.lines().skip(1).map(str::trim).collect();
        let statuses = statuses.join("\n.TP\n").replace("  ", "\n");
        files.insert(
            man.get_filename(),
            format!(".\\\" {LICENCE}\n{text}.SH \"EXIT STATUS\"\n.TP\n{statuses}\n"),
        );
    }
    for (shell, name) in [
        (Shell::Bash, "sluice.bash"),
        (Shell::Fish, "sluice.fish"),
        (Shell::Zsh, "sluice.zsh"),
    ] {
        let mut text = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "sluice", &mut text);
        let text = String::from_utf8(text).unwrap();
        // zsh reads the first line to learn what a file completes.
        let (first, rest) = text.split_at(if shell == Shell::Zsh {
            text.find('\n').unwrap() + 1
        } else {
            0
        });
        files.insert(name.into(), format!("{first}# {LICENCE}\n{rest}"));
    }
    files
}

#[test]
fn the_committed_files_are_current() {
    let share = Path::new(env!("CARGO_MANIFEST_DIR")).join("share");
    let files = generated();
    for (name, text) in &files {
        if env::var_os("SLUICE_REGENERATE").is_some() {
            fs::write(share.join(name), text).unwrap();
        }
        let is_current = fs::read_to_string(share.join(name)).is_ok_and(|found| &found == text);
        assert!(is_current, "{name} is stale: run with SLUICE_REGENERATE=1");
    }
    assert_eq!(fs::read_dir(share).unwrap().count(), files.len());
}
