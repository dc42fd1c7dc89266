// SPDX-License-Identifier: GPL-2.0

//! Cuts strobed trace into windows that each decode alone.
//!
//! A sync comes only once in 4096 bytes, which is several windows. So each gets one of its own, and
//! the packets that restore what a decoder would have known there. Its own packets stay as they are.

use std::iter::from_fn;

use super::{Packet, Packets};
use crate::file::Unit;

/// What a source has traced from one start to the next stop.
pub struct Window<'a> {
    /// As it was before the first packet.
    parser: Packets<'a>,
    packets: &'a [u8],
}

impl Window<'_> {
    /// The trace of the window alone.
    pub fn to_vec(&self) -> Vec<u8> {
        /// perf does not decode the last byte of a record that has timestamps.
        const TRACE_ON: &[u8] = &[0x04];
        [&self.parser.restart(), self.packets, TRACE_ON].concat()
    }
}

/// The windows of one source's `trace` in which code has run.
pub fn windows<'a>(unit: &Unit, trace: &'a [u8]) -> impl Iterator<Item = Window<'a>> {
    let mut packets = Packets::new(unit, trace);
    from_fn(move || {
        let (mut parser, mut end) = (packets.clone(), None);
        loop {
            match (packets.next(), end) {
                (Some(Packet::Atoms { .. } | Packet::Exception { .. } | Packet::Source(_)), _)
                | (Some(Packet::Address(_)), Some(_)) => end = Some(packets.position()),
                (Some(Packet::TraceOn | Packet::Lost), None) => parser = packets.clone(),
                (Some(Packet::TraceOn | Packet::Lost) | None, Some(end)) => {
                    let packets = &trace[parser.position()..end];
                    return Some(Window { parser, packets });
                }
                (None, None) => return None,
                _ => {}
            }
        }
    })
}
