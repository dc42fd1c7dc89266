// SPDX-License-Identifier: GPL-2.0

//! A window of strobed trace means alone what it meant in its place.

use proptest::prelude::*;
use sluice_trace::etm::{windows, Packet, Packets};
use sluice_trace::file::Unit;

const UNIT: Unit = Unit {
    configr: (1 << 11) | (1 << 6),
    trace_id: 0x10,
    idr: [0, 0, 4 << 5, 0],
    devarch: None,
    has_virtual_time: false,
};

/// Most of these refer to earlier ones.
fn packet() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        Just(vec![0x04]),
        (0xf8..=0xffu8).prop_map(|atoms| vec![atoms]),
        (0x90..=0x92u8).prop_map(|earlier| vec![earlier]),
        (0..0x80u8).prop_map(|low| vec![0x95, low]),
        any::<u64>().prop_map(|bits| [&[0x9d][..], &(bits & !0x8080).to_le_bytes()].concat()),
        (0..0x80u8).prop_map(|low| vec![0x02, low]),
        any::<u64>().prop_map(|bits| [
            &[0x02][..],
            &(bits | 0x8080_8080_8080_8080).to_le_bytes(),
            &[1]
        ]
        .concat()),
        any::<u32>().prop_map(|tid| [&[0x81, 0xb0][..], &tid.to_le_bytes()].concat()),
        Just(vec![0x06, 0x1d, 0x91]),
    ]
}

/// Each packet of code, with the thread, the time and the last address of its window.
fn meaning(trace: &[u8]) -> Vec<(Packet, Option<u32>, u64, u64)> {
    let (mut tid, mut time, mut address) = (None, 0, 0);
    let mut code = Vec::new();
    for packet in Packets::new(&UNIT, trace) {
        match packet {
            Packet::Info => (tid, time, address) = (None, 0, 0),
            Packet::Context(context) => tid = context.tid,
            Packet::Timestamp(now) => time = now,
            Packet::Address(next) => address = next,
            Packet::Exception { resume, .. } => {
                address = resume;
                code.push((packet, tid, time, address))
            }
            Packet::Atoms { .. } => code.push((packet, tid, time, address)),
            _ => assert_ne!(packet, Packet::Lost),
        }
    }
    code
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_windows_together_mean_the_same(packets in prop::collection::vec(packet(), 0..200)) {
        let trace = [&[0; 11][..], &[0x80, 0x01, 0x00], &packets.concat()].concat();
        let alone = windows(&UNIT, &trace).flat_map(|window| meaning(&window.to_vec()));
        prop_assert_eq!(Vec::from_iter(alone), meaning(&trace));
    }
}
