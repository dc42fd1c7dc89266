// SPDX-License-Identifier: GPL-2.0

//! The findings for a whole trace that stock perf decodes wrongly or not at all, and the notes.
//!
//! Each follows from perf's decoder, `tools/perf/util/cs-etm.c`, as of Linux 7.3.

use std::collections::BTreeSet;

use sluice_trace::file::ThreadIds;

use super::Severity::{Loss, Misread, Note};
use super::{amount, list, Case};
use crate::report::threads::Thread;
use crate::system::terms_for_old_perf;

impl Case<'_> {
    pub(super) fn misreadings(&mut self) {
        if self.input.is_from_simpleperf {
            let cause = "simpleperf made this file, and perf cannot read its index of the trace";
            let cure = "decode it with simpleperf: simpleperf inject -i perf.data";
            return self.add(("simpleperf", Misread), cause.into(), cure.into());
        }
        self.file_format();
        if self.audit.threads.has_code() && !self.audit.is_unreadable {
            match self.survey.rings.is_per_thread() {
                true => self.thread_rings(),
                false => self.cpu_rings(),
            }
            self.clock();
            self.kernel();
            self.code();
        }
    }

    /// Returns that, and the cure.
    fn why_no_timestamps(&self) -> (&'static str, String) {
        let command = self.command().with_term("timestamp", "");
        match self.survey.attributes.timestamp_interval {
            0 => (
                "the trace has no timestamps",
                format!("leave timestamps on: {command}"),
            ),
            interval => (
                "perf is older than the kernel, and does not know that the trace has timestamps",
                format!(
                    "use perf 7.0 or later, or set the bit that this one looks at: {}",
                    (command.with_term("contextid", ""))
                        .with_term("config=", &terms_for_old_perf(interval))
                ),
            ),
        }
    }

    /// perf finds a record's trace through the file's index, and reads neither through compression.
    fn file_format(&mut self) {
        let (survey, input) = (self.survey, self.input);
        let mut plain = self
            .command()
            .without(&["compression-level", "tail-synthesize", "overwrite"])
            .in_one_file();
        if input.is_pipe || plain.writes_to_pipe() {
            plain = plain.without(&["output"]).with(&["-o", "perf.data"]);
        }
        for (id, holds, cause, advice) in [
            (
                "pipe_mode",
                input.is_pipe,
                "perf cannot decode trace that was recorded in pipe mode",
                "record to a file",
            ),
            (
                "no_index",
                !input.is_pipe && !input.has_index,
                "the file has no index of its trace, without which perf decodes none",
                "record again, and do not rewrite the file",
            ),
            (
                "compressed",
                survey.is_compressed,
                "perf cannot decode trace whose records are compressed",
                "record without -z",
            ),
            (
                "late_description",
                survey.is_described_late,
                "the file describes the trace units only after their trace, at which perf \
                 gives up",
                "record without --tail-synthesize or --overwrite",
            ),
            (
                "torn_header",
                survey.has_torn_header,
                "a CPU came or went while perf wrote the file's header, so perf refuses the file",
                "keep the CPUs online until perf has ended",
            ),
            // The kernel announces a trace ID once.
            (
                "no_trace_ids",
                self.audit.is_unreadable,
                "this file goes on from another, as all but the first of --switch-output \
                 do, and lacks the CPUs' trace IDs. perf cannot decode it, and only its \
                 flags were checked",
                "record to one file",
            ),
        ] {
            if holds {
                self.add((id, Misread), cause.into(), format!("{advice}: {plain}"));
            }
        }
    }

    /// perf has one decoder and one thread for all the rings of `--per-thread`.
    fn thread_rings(&mut self) {
        let (survey, audit) = (self.survey, self.audit);
        let cure = format!(
            "record a ring for each CPU: {}",
            self.command().without(&["per-thread"])
        );
        if survey.rings.chunks.len() > 1 {
            let threads = amount(survey.rings.chunks.len() as u64, "thread");
            self.add(
                ("threads_merged", Misread),
                format!("perf decodes all {threads} of a --per-thread recording as one"),
                cure.clone(),
            );
        }
        let ids = BTreeSet::from_iter(survey.sources.values().map(|source| source.unit.trace_id));
        let is_mixed = !audit.raw_cpus.is_empty() && (audit.has_frames || survey.sources.len() > 1);
        if survey.has_trace_ids && (is_mixed || ids.len() < survey.sources.len()) {
            let cpus = list("CPU", survey.sources.keys().copied());
            self.add(
                ("several_sinks", Misread),
                format!(
                    "perf cannot decode a --per-thread recording that has used the sinks of {cpus}"
                ),
                cure.clone(),
            );
        }
        let untraced = survey
            .tasks
            .created
            .keys()
            .filter(|tid| !survey.tasks.scheduled.contains(tid))
            .count() as u64;
        if untraced > 0 {
            let threads = amount(untraced, "task");
            self.add(
                ("untraced_tasks", Note),
                format!("the program created {threads}, which --per-thread does not follow"),
                cure,
            );
        }
    }

    /// In a CPU's ring, only the context ID tells perf whose code it is.
    fn cpu_rings(&mut self) {
        let (survey, threads) = (self.survey, &self.audit.threads);
        let is_stranger = |tid: &&u32| **tid != 0 && Some(**tid) != survey.rings.default_tid;
        let strangers = survey
            .tasks
            .scheduled
            .iter()
            .chain(survey.tasks.created.keys())
            .filter(is_stranger);
        let strangers = BTreeSet::from_iter(strangers.copied());
        let is_zero = threads.0.keys().eq([&Some(0)]) && threads.any(|thread| thread.has_user_code);
        if threads.are_named() || (strangers.is_empty() && !is_zero) {
            return;
        }
        let whom = match strangers.is_empty() {
            true => "the program".into(),
            false => list("thread", strangers.into_iter()),
        };
        let cause = format!(
            "the trace has no thread IDs, so perf gives the code of {whom} to another \
             thread, or drops it"
        );
        let command = self.command().with_term("contextid", "");
        let cure = match self.thread_ids() {
            ThreadIds::Nowhere if command.to_string() != self.command().to_string() => {
                format!("leave the IDs on: {command}")
            }
            _ => format!(
                "run perf outside any PID namespace, such as a container's, on a kernel \
                 with CONFIG_PID_IN_CONTEXTIDR: {command}"
            ),
        };
        self.add(("no_thread_ids", Misread), cause, cure);
    }

    /// perf takes the first CPU's settings for all.
    fn thread_ids(&self) -> ThreadIds {
        self.survey
            .units
            .values()
            .next()
            .map_or(ThreadIds::Nowhere, |unit| unit.thread_ids())
    }

    /// perf puts the trace of different CPUs in order by its timestamps.
    fn clock(&mut self) {
        let (survey, audit) = (self.survey, self.audit);
        let moved = |test: fn(&Thread) -> bool| {
            let count = audit
                .threads
                .0
                .values()
                .filter(|thread| test(thread))
                .count();
            (count > 0).then(|| amount(count as u64, "thread"))
        };
        let pinned = format!(
            "keep the program on one CPU: taskset -c 0 {}",
            self.command()
        );
        if !survey
            .units
            .values()
            .next()
            .is_some_and(|unit| unit.has_timestamps())
        {
            if let Some(threads) =
                moved(|thread| thread.has_moved).filter(|_| !survey.rings.is_per_thread())
            {
                let (cause, cure) = self.why_no_timestamps();
                self.add(
                    ("no_timestamps", Misread),
                    format!(
                        "{cause}, so perf decodes the pieces of {threads} out \
                         of order, where they move between CPUs or rings"
                    ),
                    cure,
                );
            }
        } else if !audit.threads.any(|thread| thread.has_time) {
            self.add(
                ("dead_clock", Misread),
                "the trace should have timestamps, but has none above 0, so perf drops it \
                 while it waits for one"
                    .into(),
                "decode without them, which loses the order across CPUs: perf script \
                 --itrace=Zb"
                    .into(),
            );
        } else {
            // Threads that the trace does not tell apart tie with each other, and trace that is
            // delivered twice with itself, whatever the clock.
            let are_apart = audit.threads.are_named() || audit.threads.count(&survey.tasks) <= 1;
            if !audit.ties.threads.is_empty() && are_apart && audit.total.backward_timestamps == 0 {
                let threads = amount(audit.ties.threads.len() as u64, "thread");
                self.add(
                    ("slow_clock", Misread),
                    format!(
                        "the timestamp clock ticks so seldom that perf may decode the pieces of \
                         {threads} out of order"
                    ),
                    pinned,
                );
            }
            if !survey.units.values().all(|unit| unit.has_virtual_time) {
                self.add(
                    ("unknown_clock", Note),
                    "these CPUs do not say which clock their timestamps come from, so perf \
                     gives its samples no true times. perf inject then writes none for AutoFDO"
                        .into(),
                    "if it is the kernel's clock, as on most boards, add T: perf script \
                     --itrace=Tb"
                        .into(),
                );
            }
        }
    }

    fn kernel(&mut self) {
        let threads = &self.audit.threads;
        if threads.any(|thread| thread.has_el1_code) && self.thread_ids() == ThreadIds::Nowhere {
            let cure = format!(
                "record context IDs: {}",
                self.command().with_term("contextid", "contextid")
            );
            self.add(
                ("kernel_as_guest", Misread),
                "without context IDs perf takes the kernel's code for a guest's, and \
                 decodes none of it"
                    .into(),
                cure,
            );
        } else if threads.any(|thread| thread.has_kernel_code) && !self.input.has_kcore {
            let cure = format!(
                "as root, keep a copy of it: {}",
                self.command().with(&["--kcore"])
            );
            self.add(
                ("kernel_code", Note),
                "the kernel patches its own code, so perf can decode that only from \
                 /proc/kcore of the same boot"
                    .into(),
                cure,
            );
        }
    }

    /// perf decodes only once it has read every record, and so with each process's last mappings.
    fn code(&mut self) {
        let (tasks, threads) = (&self.survey.tasks, &self.audit.threads);
        let users = threads.0.iter().filter(|(_, thread)| thread.has_user_code);
        let tids = BTreeSet::from_iter(users.filter_map(|(&id, _)| self.survey.tid_of(id)));
        let pids = BTreeSet::from_iter(tids.iter().map(|&tid| tasks.pid_of(tid)));
        let such = |unit, ids: &BTreeSet<u32>, test: &dyn Fn(u32) -> bool| {
            let mut ids = ids.iter().copied().filter(|&id| test(id)).peekable();
            ids.peek().is_some().then(|| list(unit, ids))
        };

        // Code that perf gives to the wrong thread is not in that thread's mappings either.
        let is_explained = self
            .found
            .iter()
            .any(|finding| finding.severity == Loss || finding.id == "no_thread_ids");
        let unmapped = &self.audit.unmapped;
        if let Some(page) = unmapped.values().next().filter(|_| !is_explained) {
            let cause = format!(
                "code ran in {} for which the file has no mapping, as at {page:#x}, so perf \
                 skips it",
                list("PID", unmapped.keys().copied())
            );
            let command = self
                .command()
                .without(&["synth", "per-thread"])
                .starting_program();
            let cure = format!("let perf start the program, and follow all its threads: {command}");
            self.add(("no_mappings", Misread), cause, cure);
        }
        if let Some(threads) = such("thread", &tids, &|tid| tasks.is_reused(tid)) {
            let cause = format!(
                "the ID of {threads} was used again, and perf decodes the trace of both \
                 tasks with the code of the last"
            );
            let cure = format!(
                "have root run `sysctl kernel.pid_max=4194304`, and record again: {}",
                self.command()
            );
            self.add(("reused_id", Misread), cause, cure);
        }
        if let Some((pid, at)) = pids
            .iter()
            .find_map(|&pid| Some((pid, tasks.replaced_code(pid)?)))
        {
            let cause = format!(
                "PID {pid} has had the code of two files at {at:#x}, as after an exec or a \
                 dlclose, and perf decodes all its trace with the last"
            );
            let cure = format!(
                "start the program itself and not through another, or attach once it has \
                 loaded its code: {} -p PID",
                self.command().without_workload()
            );
            self.add(("replaced_code", Misread), cause, cure);
        }
        if let Some(pids) = such("PID", &pids, &|pid| tasks.has_anonymous_code(pid)) {
            self.add(
                ("anonymous_code", Note),
                format!(
                    "{pids} had code that is in no file, as a JIT compiler makes. perf skips \
                     what ran there"
                ),
                "have the compiler write a jitdump whose times are the CPU's counter's, since perf \
                 refuses -k here, and merge that: perf inject --jit -i perf.data -o jit.data"
                    .into(),
            );
        }
    }
}
