// SPDX-License-Identifier: GPL-2.0

//! No damage to a recording or an image makes an export panic, hang or leave a part of its output.
//!
//! `PROPTEST_CASES` sets the length of the run, and `PROPTEST_RNG_SEED` its seed.

use std::fs;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, Index};
use proptest::test_runner::RngSeed;
use sluice::export::{self, Format, Options};

use crate::program::*;
use crate::recording::*;
use crate::trace::*;

fn export(desk: &Desk) {
    let ways = [
        (Format::Folded, None),
        (Format::Perfetto, None),
        (Format::Perfetto, Some("work")),
        (Format::Llvm, None),
    ];
    for (format, around) in ways {
        let result = export::run(&Options {
            file: desk.path("perf.data"),
            format,
            output: Some(desk.path("output")),
            around: around.map(String::from),
            span: Duration::from_nanos(4),
            tid: None,
            binary: Some(desk.path("program")),
            symfs: Some(desk.path("")),
            buildid_dir: Some(desk.path("")),
        });
        assert_eq!(fs::remove_file(desk.path("output")).is_ok(), result.is_ok());
        assert_eq!(desk.files(), 2);
    }
}

fn damaged(whole: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edges = (0..64u32, -17..17i64).prop_map(|(bit, by)| (1u64 << bit).wrapping_add_signed(by));
    let word = prop_oneof![0..400u64, (0..20u64).prop_map(|by| u64::MAX - by), edges];
    let cut = proptest::option::weighted(0.1, any::<Index>());
    let harm = (
        vec((any::<Index>(), word), 0..4),
        vec(any::<(Index, u8)>(), 0..4),
        cut,
    );
    (whole, harm).prop_map(|(mut file, (words, bytes, cut))| {
        // Most of an ELF file this small is padding.
        let used: Vec<_> = (0..file.len() - 8)
            .filter(|&at| file[at..at + 8] != [0; 8])
            .collect();
        for (place, value) in words {
            let at = place.get(&used) & !7;
            file[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
        for (place, value) in bytes {
            file[*place.get(&used)] = value;
        }
        file.truncate(cut.map_or(file.len(), |cut| cut.index(file.len())));
        file
    })
}

fn packet() -> impl Strategy<Value = Vec<u8>> {
    let place = || (0..16u16).prop_map(|index| MAIN + 4 * index);
    let exception = (0..32u8, place())
        .prop_map(|(kind, at)| [vec![0x06, (kind << 1) | 1], address(at)].concat());
    prop_oneof![
        8 => (0xc0..=0xffu8).prop_map(|atoms| vec![atoms]),
        8 => place().prop_map(address),
        1 => any::<u64>().prop_map(|at| [&[0x9d][..], &(at | (0xff << 56)).to_le_bytes()].concat()),
        3 => exception,
        2 => (place(), any::<u64>()).prop_map(|(at, time)| start(at, time >> (time & 63))),
        1 => (76..79u32).prop_map(|tid| [&[0x81, 0xb0][..], &tid.to_le_bytes()].concat()),
        1 => vec(any::<u8>(), 1..4),
    ]
}

fn config() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = match config.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1),
        chosen => chosen,
    };
    ProptestConfig {
        failure_persistence: None,
        rng_seed,
        ..config
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn damaged_recordings(file in damaged(select(vec![sound().file(), sound().compressed(83).pipe()]))) {
        export(&Desk::with(&file));
    }

    #[test]
    fn damaged_images(image in damaged(Just(PROGRAM.clone()))) {
        let desk = Desk::with(&sound().file());
        fs::write(desk.path("program"), image).unwrap();
        export(&desk);
    }

    #[test]
    fn any_trace(records in vec((0..2u32, select(vec![0, 0, RAW, PARTIAL]), vec(packet(), 0..60)), 1..6)) {
        let mut recording = mapped(Recording::etr());
        recording.fork(78);
        for (cpu, flags, packets) in records {
            let trace = [start(MAIN, recording.time), packets.concat()].concat();
            recording.commit(cpu, flags, &if flags == RAW { trace } else { frames(id(cpu), &trace) });
        }
        export(&Desk::with(&recording.file()));
    }
}
