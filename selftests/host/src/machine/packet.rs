// SPDX-License-Identifier: GPL-2.0

//! A trace protocol in which each packet says where in its source's stream it belongs.
//!
//! A sync is one byte. Any other packet is a serial number in four, of which only the first has
//! its top bit set, so a stream that was cut anywhere can still be read.

use crate::logic::ring::FRAME;

pub const SIZE: usize = 4;
pub const SYNC: u8 = 0xff;

const FIRST_ID: u8 = 0x10;

#[derive(Clone, Copy, PartialEq)]
pub enum Packet {
    Sync,
    Serial(usize),
}

pub fn trace_id(cpu: usize) -> u8 {
    FIRST_ID + cpu as u8
}

pub fn encode(serial: usize) -> [u8; SIZE] {
    let seven_bits = |shift: u32| (serial >> shift) as u8 & 0x7f;
    let top = 0x80 | seven_bits(21);
    [top, seven_bits(14), seven_bits(7), seven_bits(0)]
}

/// Returns the packets of each of `cpus` sources in formatted `frames`.
pub fn decode(frames: &[u8], cpus: usize) -> Vec<Vec<Packet>> {
    let mut streams = vec![Vec::new(); cpus];
    for (id, byte) in deframe(frames).filter(|&(id, _)| id != 0) {
        let stream = streams.get_mut(id.wrapping_sub(FIRST_ID) as usize);
        stream.expect("trace that no source sent").push(byte);
    }
    streams.iter().map(|bytes| parse(bytes)).collect()
}

/// Pairs each data byte with its trace ID, which is 0 until a frame names one.
fn deframe(frames: &[u8]) -> impl Iterator<Item = (u8, u8)> + '_ {
    assert_eq!(frames.len() % FRAME, 0, "a partial frame");
    let mut id = 0;
    frames.chunks(FRAME).flat_map(move |frame| {
        let mut data = [(0, 0); FRAME];
        for at in (0..FRAME).step_by(2) {
            let (flag, previous) = ((frame[FRAME - 1] >> (at / 2)) & 1, id);
            if frame[at] & 1 == 1 {
                id = frame[at] >> 1;
            } else {
                data[at] = (id, frame[at] | flag);
            }
            data[at + 1] = (if flag == 1 { previous } else { id }, frame[at + 1]);
        }
        data.into_iter().take(FRAME - 1)
    })
}

fn parse(bytes: &[u8]) -> Vec<Packet> {
    (bytes.chunk_by(|_, next| next & 0x80 == 0))
        .filter_map(|packet| match *packet {
            [SYNC] => Some(Packet::Sync),
            [0x80..=0xfe, _, _, _] => {
                let digits = packet.iter().map(|byte| usize::from(byte & 0x7f));
                Some(Packet::Serial(digits.fold(0, |n, digit| (n << 7) | digit)))
            }
            _ => None,
        })
        .collect()
}
