// SPDX-License-Identifier: GPL-2.0

//! Takes an ETR's formatted trace apart again.

use crate::logic::ring::FRAME;

const FIRST_ID: u8 = 0x10;

/// The slots of a frame. Its last byte has a flag for each even one.
const SLOTS: usize = FRAME - 1;

/// The bit of each even slot that marks an ID.
const ID_MARKS: u128 = u128::MAX / 0xffff;

pub fn trace_id(cpu: usize) -> u8 {
    FIRST_ID + cpu as u8
}

/// Returns the bytes of each of `cpus` sources. The ID is null until a frame names one.
pub fn split(frames: &[u8], cpus: usize) -> Vec<Vec<u8>> {
    assert_eq!(frames.len() % FRAME, 0, "a partial frame");
    let mut streams: Vec<_> = (0..cpus)
        .map(|_| Vec::with_capacity(frames.len()))
        .collect();
    let mut append = |id: u8, bytes: &[u8]| {
        if id != 0 && !bytes.is_empty() {
            let stream = streams.get_mut(usize::from(id.wrapping_sub(FIRST_ID)));
            (stream.expect("trace that no source sent")).extend_from_slice(bytes);
        }
    };
    let mut id = 0;
    for frame in frames.chunks_exact(FRAME) {
        let slots = u128::from_le_bytes(frame.try_into().unwrap());
        let flags = spread(frame[SLOTS]);
        let data = (slots | flags).to_le_bytes();
        if slots & ID_MARKS == 0 {
            append(id, &data[..SLOTS]);
            continue;
        }
        let mut from = 0;
        for at in (0..SLOTS).step_by(2).filter(|&at| frame[at] & 1 == 1) {
            append(id, &data[from..at]);
            // With its flag, the next slot is still the old ID's.
            let late = usize::from((frame[SLOTS] >> (at / 2)) & 1);
            from = SLOTS.min(at + 1 + late);
            append(id, &data[at + 1..from]);
            id = frame[at] >> 1;
        }
        append(id, &data[from..SLOTS]);
    }
    streams
}

/// Moves each flag to the lowest bit of its slot.
fn spread(flags: u8) -> u128 {
    let half = |nibble: u8| (u64::from(nibble) * 0x2000_4000_8001) & ID_MARKS as u64;
    u128::from(half(flags & 0xf)) | (u128::from(half(flags >> 4)) << 64)
}
