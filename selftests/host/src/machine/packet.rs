// SPDX-License-Identifier: GPL-2.0

//! A trace protocol in which each packet says where in its source's stream it belongs.
//!
//! A sync is one byte. Any other packet is a serial number in four, of six bits each. Only the first
//! has its top bit set, so a stream that was cut anywhere can still be read, and none is an Ignore.

use std::ops::Range;

pub const SIZE: usize = 4;
pub const SYNC: u8 = 0xff;

/// What a TRBE's trace is padded with.
pub const IGNORE: u8 = 0x70;

const MARK: u32 = 0x80;
const DIGITS: u32 = 0x3f3f_3f3f;

/// The packets of one source in one record.
pub struct Run {
    pub first: usize,
    /// The first that a decoder would see.
    pub synced: usize,
    pub end: usize,
}

/// Replaces `bytes` with the packets of `serials`.
pub fn encode(serials: Range<usize>, bytes: &mut Vec<u8>) {
    assert!(serials.end <= 1 << 24, "out of serial numbers");
    bytes.resize(serials.len() * SIZE, 0);
    for (packet, serial) in bytes.chunks_exact_mut(SIZE).zip(serials) {
        packet.copy_from_slice(&word(serial).to_le_bytes());
    }
}

/// Reads the bytes of one source. Returns `None` if they hold no serial number.
pub fn decode(mut bytes: &[u8]) -> Option<Run> {
    let (mut first, mut end, mut unsynced) = (None, 0, None);
    while let [byte, rest @ ..] = bytes {
        let Some(found) = serial(bytes) else {
            if *byte == SYNC {
                unsynced.get_or_insert(first.map_or(0, |first| end - first));
            } else if *byte != IGNORE {
                assert_ne!(rest.first(), Some(&IGNORE), "filler completes a cut packet");
            }
            bytes = rest;
            continue;
        };
        assert!(
            first.is_none() || found == end,
            "a gap or a repeat inside a record"
        );
        first.get_or_insert(found);
        let in_order = (bytes.chunks_exact(SIZE).zip(found..))
            .take_while(|&(packet, serial)| packet == word(serial).to_le_bytes())
            .count();
        (end, bytes) = (found + in_order, &bytes[in_order * SIZE..]);
    }
    let first = first?;
    let synced = unsynced.map_or(end, |count| first + count);
    Some(Run { first, synced, end })
}

fn word(serial: usize) -> u32 {
    let digit = |index: u32| ((serial as u32) << (2 * index)) & (0x3f << (8 * index));
    MARK | digit(0) | digit(1) | digit(2) | digit(3)
}

fn serial(bytes: &[u8]) -> Option<usize> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let digit = |index: u32| (word & (0x3f << (8 * index))) >> (2 * index);
    (word & !DIGITS == MARK).then(|| (0..4).map(digit).sum::<u32>() as usize)
}
