// SPDX-License-Identifier: GPL-2.0

//! What the user must know about an export that has succeeded.

use serde::Serialize;
use sluice_trace::code::{Absence, Wanted};
use sluice_trace::flow::{Recording, Timing, Totals};

use super::{name, Format, Options};

#[derive(Debug, Serialize)]
pub struct Warning {
    pub id: &'static str,
    pub cause: String,
    pub cure: String,
}

fn warning(id: &'static str, cause: impl Into<String>, cure: impl Into<String>) -> Warning {
    Warning {
        id,
        cause: cause.into(),
        cure: cure.into(),
    }
}

pub fn all(recording: &Recording, totals: &Totals, options: &Options) -> Vec<Warning> {
    const ASK_REPORT: &str = "`sluice report` gives the cause and the cure.";
    let mut warnings: Vec<_> = of_code(recording).collect();
    match (totals.gaps, recording.flagged_records()) {
        (0, 0) => {}
        (0, _) => warnings.push(warning("gaps", "The recording has lost trace.", ASK_REPORT)),
        (gaps, _) => {
            let cause =
                format!("The threads' trace has gaps ({gaps}), and no stack is joined across one.");
            warnings.push(warning("gaps", cause, ASK_REPORT));
        }
    }
    if totals.threads > 1 && recording.guesses_threads() {
        warnings.push(warning(
            "no_thread_ids",
            "The trace has no context IDs, so some of one thread's code may be given to another.",
            ASK_REPORT,
        ));
    }
    let uses_time = options.format == Format::Perfetto || options.around.is_some();
    let cause = match recording.timing() {
        Timing::Spread if uses_time => "The trace has no timestamps, so each record's calls are spread over the time that it took.",
        Timing::Ticks if uses_time => "One record does not show how fast the trace's clock runs, so a tick counts as a nanosecond.",
        Timing::None if uses_time => "The recording has no times, so a bit of trace counts as a nanosecond.",
        _ => return warnings,
    };
    warnings.push(warning(
        "no_times",
        cause,
        "For real times, record a longer run, with timestamps and without --per-thread.",
    ));
    warnings
}

/// One for each image that the trace has led to, and that is not at hand.
pub fn of_code(recording: &Recording) -> impl Iterator<Item = Warning> + '_ {
    recording.missing_code().map(|(wanted, absence)| {
        let id = (wanted.build_id()).map_or(String::new(), |id| format!(" (build ID {})", hex::encode(id)));
        let reason = match absence {
            Absence::Mismatch(path, reason) => format!(": {} {reason}", name(path)),
            _ => String::new(),
        };
        let (cause, cure) = match wanted {
            Wanted::File { path, .. } => (
                format!("Cannot find {}{id}{reason}.", name(path)),
                "Copy it into a directory and name that with --symfs, or give it to `perf buildid-cache --add`.",
            ),
            Wanted::Vdso { .. } => (
                format!("Cannot find the vDSO{id}{reason}."),
                "Export on the machine that recorded, or record with `--no-buildid-mmap --buildid-all` and copy ~/.debug.",
            ),
            Wanted::Kernel => ("The recording lacks the kernel's code.".into(), "Record with --kcore, and export the directory that it makes."),
            Wanted::Anonymous => ("Code that was made at run time is in no file.".into(), "It cannot be followed, and shows as [anonymous]."),
            Wanted::Unmapped => ("Code ran at addresses for which the recording has no mapping.".into(), "It shows as [unmapped], and `sluice report` gives the cause."),
            Wanted::Aarch32 => ("AArch32 code is not supported.".into(), "It shows as [AArch32]."),
        };
        warning("missing_code", cause, cure)
    })
}
