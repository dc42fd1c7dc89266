// SPDX-License-Identifier: GPL-2.0

//! The guest's functions, and which of them mean something to the meter.

use anyhow::{ensure, Context, Result};

const SINK_MODULES: [&str; 3] = ["coresight_sluice", "coresight_tmc", "coresight_trbe"];

/// What it means that a function is entered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// One or more tables of exception vectors.
    Vectors,
    SinkDriver,
    /// Any other CoreSight function.
    CoreSight,
    PauseSource,
    ResumeSource,
    DisableSource,
    Schedule,
    /// Allocates or frees a ring, and a driver's buffers with it.
    Setup,
    SwitchTask,
    NewTask,
    Exec,
    Copy,
    AllocateOrder,
    AllocateBulk,
    AllocateContiguous,
}

const ROLES: [(&str, Role); 17] = [
    ("vectors", Role::Vectors),
    // In use on cores that need a Spectre-BHB workaround.
    ("__bp_harden_el1_vectors", Role::Vectors),
    ("etm4_pause_perf", Role::PauseSource),
    ("etm4_resume_perf", Role::ResumeSource),
    ("etm4_disable", Role::DisableSource),
    ("__schedule", Role::Schedule),
    ("perf_mmap", Role::Setup),
    ("perf_mmap_close", Role::Setup),
    ("rb_free_aux", Role::Setup),
    ("free_event_data", Role::Setup),
    ("cpu_switch_to", Role::SwitchTask),
    ("wake_up_new_task", Role::NewTask),
    ("begin_new_exec", Role::Exec),
    // `memmove` is an alias.
    ("memcpy", Role::Copy),
    ("__alloc_frozen_pages_noprof", Role::AllocateOrder),
    ("alloc_pages_bulk_noprof", Role::AllocateBulk),
    ("cma_alloc", Role::AllocateContiguous),
];

pub(crate) struct Function {
    pub address: u64,
    pub name: String,
    pub role: Option<Role>,
}

pub struct Symbols {
    /// In order of address, without aliases.
    pub(crate) functions: Vec<Function>,
}

impl Symbols {
    /// Fails if a function that the meter relies on is missing, or its count would silently be 0.
    pub fn parse(kallsyms: &str) -> Result<Self> {
        let mut functions = Vec::new();
        for line in kallsyms.lines() {
            functions.extend(parse_line(line).with_context(|| format!("bad symbol {line:?}"))?);
        }
        for (name, _) in ROLES {
            let is_it = |function: &Function| function.name == name && function.address != 0;
            let is_known = functions.iter().any(is_it);
            ensure!(is_known, "the kernel shows no address for {name}");
        }
        functions.sort_by_key(|function| (function.address, function.role.is_none()));
        functions.dedup_by_key(|function| function.address);
        Ok(Self { functions })
    }

    /// The index of the function that holds `address`.
    pub(crate) fn find(&self, address: u64) -> usize {
        let after = self.functions.partition_point(|f| f.address <= address);
        after.saturating_sub(1)
    }
}

fn parse_line(line: &str) -> Result<Option<Function>> {
    let mut words = line.split_whitespace();
    let mut word = || words.next().context("too few fields");
    let (address, kind, name) = (u64::from_str_radix(word()?, 16)?, word()?, word()?);
    let module = word().unwrap_or("").trim_matches(['[', ']']);
    let role = match ROLES.iter().find(|(known, _)| *known == name) {
        Some(&(_, role)) => Some(role),
        None if SINK_MODULES.contains(&module) => Some(Role::SinkDriver),
        None => module.starts_with("coresight").then_some(Role::CoreSight),
    };
    Ok(matches!(kind, "t" | "T" | "w" | "W").then(|| Function {
        address,
        name: name.to_owned(),
        role,
    }))
}
