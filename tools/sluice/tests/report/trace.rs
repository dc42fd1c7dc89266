// SPDX-License-Identifier: GPL-2.0

//! ETMv4 packets, and the formatter's frames.

pub const OVERFLOW: [u8; 2] = [0x00, 0x05];
pub const RESERVED: [u8; 1] = [0x08];
/// What the stock drivers write where their buffer wrapped.
pub const BARRIER: [u8; 16] = *b"\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f";

/// An A-sync and a Trace Info packet: 14 bytes.
pub fn sync() -> Vec<u8> {
    [&[0; 11][..], &[0x80, 0x01, 0x00]].concat()
}

pub fn atoms(count: usize) -> Vec<u8> {
    vec![0xf7; count]
}

/// A sync and atoms.
pub fn whole(len: usize) -> Vec<u8> {
    [sync(), atoms(len - sync().len())].concat()
}

pub fn timestamp(value: u64) -> Vec<u8> {
    let groups = (0..8).map(|group| (value >> (7 * group)) as u8 | 0x80);
    [vec![0x02], groups.collect(), vec![(value >> 56) as u8]].concat()
}

pub const TRACE_ON: [u8; 1] = [0x04];

/// A sync, and then a branch of thread `tid` at exception `level` and at `time`.
pub fn visit(tid: u32, level: u8, time: u64) -> Vec<u8> {
    [
        sync(),
        TRACE_ON.into(),
        address(0x1000),
        context(tid, level),
        atoms(1),
        timestamp(time),
    ]
    .concat()
}

pub fn context(tid: u32, level: u8) -> Vec<u8> {
    [&[0x81, 0xb0 | level][..], &tid.to_le_bytes()].concat()
}

pub fn address(at: u16) -> Vec<u8> {
    vec![0x9a, (at >> 2) as u8 & 0x7f, (at >> 9) as u8, 0, 0]
}

/// Frames that each name `id` and carry 14 bytes, filled up with Ignore packets.
pub fn frames(id: u8, bytes: &[u8]) -> Vec<u8> {
    let frame = |bytes: &[u8]| {
        let mut frame = [&[(id << 1) | 1], bytes].concat();
        frame.resize(15, 0x70);
        let mut low_bits = 0;
        for pair in 1..8 {
            low_bits |= (frame[2 * pair] & 1) << pair;
            frame[2 * pair] &= !1;
        }
        frame.push(low_bits);
        frame
    };
    bytes.chunks(14).flat_map(frame).collect()
}
