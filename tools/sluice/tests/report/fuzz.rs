// SPDX-License-Identifier: GPL-2.0

//! No file makes the report panic or hang, and none is called complete with a record flagged.
//!
//! `PROPTEST_CASES` sets the length of the run.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, Index};
use sluice::report::{Picture, Severity, Text};

use crate::recording::*;
use crate::trace::*;

/// Values at which arithmetic goes wrong, and those that real records have.
fn word() -> impl Strategy<Value = u64> {
    let edges = (0..64u32, -17..17i64).prop_map(|(bit, by)| (1u64 << bit).wrapping_add_signed(by));
    prop_oneof![
        0..400u64,
        (0..20u64).prop_map(|by| u64::MAX - by),
        edges,
        any::<u64>()
    ]
}

fn judge(file: &[u8]) -> Option<bool> {
    let mut report = report_of(file).ok()?;
    // The random name of a temporary file can spell what is looked for below.
    report.file = "perf.data".into();
    let complete = report.complete;
    let text = Text {
        report: &report,
        verbose: true,
    };
    assert!(text.to_string().contains("total"));
    let mut severities = report.findings.iter().map(|finding| finding.severity);
    assert_eq!(severities.any(|own| own == Severity::Loss), !complete);
    let picture = Picture(&[report]).to_string();
    assert!(
        !picture.contains("NaN") && !picture.contains("inf"),
        "{picture}"
    );
    Some(complete)
}

fn forms() -> Vec<Vec<u8>> {
    let mut recording = Recording::sound().made_by("perf record -qm,4M -e cs_etm/@a/u -- b");
    recording.commit(1, RAW, &[sync(), timestamp(9)].concat());
    recording.aux(0, 160, 160, OVERWRITE);
    recording.kernel(2, 0, &[5, 1]);
    let compressed = recording.clone().compressed(83);
    vec![
        recording.file(),
        recording.pipe(),
        compressed.file(),
        compressed.pipe(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_files(
        mut file in select(forms()),
        words in vec((any::<Index>(), word()), 0..4),
        bytes in vec((any::<Index>(), any::<u8>()), 0..4),
        cut in proptest::option::weighted(0.1, any::<Index>()),
    ) {
        for (place, value) in words {
            let at = 8 * place.index(file.len() / 8);
            file[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
        for (place, value) in bytes {
            *place.get_mut(&mut file) = value;
        }
        file.truncate(cut.map_or(file.len(), |cut| cut.index(file.len())));
        judge(&file);
    }

    #[test]
    fn any_records_and_any_trace(
        records in vec((0..3u32, word(), word(), word(), 0..0x200u64), 0..8),
        chunks in vec((0..3u32, word(), vec(any::<u8>(), 0..200)), 0..4),
        noise in vec(any::<u8>(), 0..300),
    ) {
        let mut recording = Recording::etr();
        let synced = [sync(), noise].concat();
        recording.commit(0, PARTIAL, &frames(id(0), &synced));
        recording.commit(1, RAW, &synced);
        recording.commit(1, 0, &synced);
        for (cpu, time, offset, size, flags) in records {
            recording.time = time.min(u64::MAX - 1_000_000);
            recording.aux(cpu, offset, size, flags);
            recording.round();
        }
        for (cpu, offset, bytes) in chunks {
            recording.chunk(cpu, offset, &bytes);
        }
        prop_assert_eq!(judge(&recording.file()), Some(false));
    }
}
