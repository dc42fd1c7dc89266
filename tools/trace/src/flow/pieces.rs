// SPDX-License-Identifier: GPL-2.0

//! Cuts the trace into pieces that decode alone, and gives them in order of their first stamps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::Result;

use super::clock::Clock;
use super::Recording;
use crate::etm::{find_sync, is_padding, Context, Deframer, Packet, Packets};
use crate::file::Unit;

/// A piece ends at the first sync after this many bytes. A byte can stand for 24 calls.
const LEAST_SIZE: usize = 12 << 10;
/// No source goes without a sync for so long.
const MOST_SIZE: usize = 128 << 10;
/// A piece also has the start of the next, which can follow the code only from its first address.
const OVERLAP: usize = 256;
/// A unit sends a timestamp within a few packets of its start.
const LOOK_AHEAD: usize = 16;
/// A multiple of the frame's size.
const BLOCK: u64 = 64 << 10;

/// Trace of one source.
pub struct Piece {
    pub record: u32,
    /// Unique among all sinks.
    pub source: u32,
    pub cpu: u32,
    pub unit: Unit,
    /// No later piece has a lower one.
    pub stamp: u64,
    /// It goes on where the source's last piece ended.
    pub is_sequel: bool,
    pub bytes: Vec<u8>,
    /// Where the next piece starts.
    end: usize,
    has_timestamps: bool,
}

pub enum Item {
    Trace(Piece),
    /// The sink has lost trace between this and its next piece.
    Gap {
        sink: u32,
        stamp: u64,
    },
}

/// What a decoder has yet to hear after a sync, before it can follow the code.
#[derive(Default)]
struct Bearings {
    has_context: bool,
    has_address: bool,
}

impl Bearings {
    /// Returns whether it has heard all.
    fn hear(&mut self, packet: Packet) -> bool {
        match packet {
            Packet::Context(_) => self.has_context = true,
            Packet::Address(_) => self.has_address = true,
            Packet::Atoms { .. } | Packet::Exception { .. } | Packet::Source(_) => {
                self.has_address = false
            }
            _ => {}
        }
        self.has_context && self.has_address
    }
}

impl Piece {
    /// Gives `visit` each packet that no neighbour follows, with its stamp.
    #[inline(always)]
    pub fn visit(&self, mut visit: impl FnMut(Packet, u64) -> Result<()>) -> Result<()> {
        let mut packets = Packets::new(&self.unit, &self.bytes);
        let (mut start, mut sequel) = (self.is_sequel.then(Bearings::default), Bearings::default());
        let (mut now, mut is_last) = (self.stamp, false);
        while let Some(packet) = packets.next().filter(|_| !is_last) {
            if let Some(bearings) = &mut start {
                if bearings.hear(packet) {
                    start = None;
                } else if matches!(
                    packet,
                    Packet::Atoms { .. } | Packet::Exception { .. } | Packet::Source(_)
                ) {
                    continue;
                }
            }
            is_last = packets.position() > self.end && sequel.hear(packet);
            match packet {
                _ if !self.has_timestamps => now = self.stamp + packets.position() as u64,
                Packet::Timestamp(timestamp) => now = now.max(timestamp),
                // Its time must tell whose code follows, and the last timestamp may be another's.
                Packet::Context(Context { tid: None, .. }) => {
                    now = now.max(first_timestamp(packets.clone().take(LOOK_AHEAD)))
                }
                _ => {}
            }
            visit(packet, now)?;
        }
        Ok(())
    }
}

/// 0 if there is none.
fn first_timestamp(mut packets: impl Iterator<Item = Packet>) -> u64 {
    let found = packets.find_map(|packet| match packet {
        Packet::Timestamp(now) => Some(now),
        _ => None,
    });
    found.unwrap_or(0)
}

/// How far a sink's records have been read.
struct Cursor {
    /// The record, counted among the sink's own, and how many of its bytes.
    record: usize,
    read: u64,
    /// Its streams hold what is not yet in a piece. A TRBE's trace is the first.
    deframer: Deframer,
    /// For each stream, how many bytes of this record are in pieces, and the last one's stamp.
    cut: Vec<(u64, u64)>,
    /// No piece to come has a lower stamp.
    floor: u64,
}

pub struct Pieces<'a> {
    recording: &'a Recording,
    cursors: Vec<Cursor>,
    /// The sinks that have more to read, by their floors.
    unread: BinaryHeap<Reverse<(u64, u32)>>,
    /// By stamp, and then in the order of their making.
    ready: BTreeMap<(u64, u64), Item>,
    made: u64,
}

impl<'a> Pieces<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        recording.input.rewind();
        let mut pieces = Self {
            recording,
            cursors: Vec::new(),
            unread: BinaryHeap::new(),
            ready: BTreeMap::new(),
            made: 0,
        };
        for (number, sink) in (0..).zip(&recording.index.sinks) {
            let mut deframer = Deframer::starting_with(0);
            if sink.units.is_none() {
                deframer.streams.truncate(1);
            }
            pieces.cursors.push(Cursor {
                record: 0,
                read: 0,
                cut: vec![(0, 0); deframer.streams.len()],
                deframer,
                floor: 0,
            });
            pieces
                .unread
                .extend((!sink.records.is_empty()).then_some(Reverse((0, number))));
            if sink.starts_with_gap {
                pieces.add(
                    0,
                    Item::Gap {
                        sink: number,
                        stamp: 0,
                    },
                );
            }
        }
        pieces
    }

    fn add(&mut self, stamp: u64, item: Item) {
        self.ready.insert((stamp, self.made), item);
        self.made += 1;
    }

    /// Reads a block.
    fn advance(&mut self, number: u32) -> Result<()> {
        let Recording {
            input,
            index,
            clock,
            ..
        } = self.recording;
        let (sink, cursor) = (
            &index.sinks[number as usize],
            &mut self.cursors[number as usize],
        );
        let record_number = sink.records[cursor.record];
        let record = &index.records[record_number as usize];
        let start = record.trace.start + cursor.read;
        let end = record.trace.end.min(start + BLOCK);
        input.blocks(start..end, |block| match sink.units {
            Some(_) => cursor.deframer.feed(block),
            None => cursor.deframer.streams[0].extend_from_slice(block),
        })?;
        cursor.read += end - start;

        let (is_whole, mut made) = (end == record.trace.end, Vec::new());
        let (mut lowest, mut highest) = (None::<u64>, cursor.floor);
        let streams = (0..).zip(&mut cursor.deframer.streams).zip(&mut cursor.cut);
        for ((id, stream), (position, stamp)) in
            streams.filter(|((_, stream), _)| !stream.is_empty())
        {
            let known = sink.units.as_ref().and_then(|units| units.get(&id));
            let (cpu, unit) = known.copied().unwrap_or((sink.cpu, sink.unit));
            let mut rest = stream.as_slice();
            while let Some(end) = end_of_piece(rest, is_whole) {
                let mut piece = Piece {
                    record: record_number,
                    source: (number << 7) | u32::from(id),
                    cpu,
                    unit,
                    stamp: 0,
                    is_sequel: *position > 0,
                    bytes: rest[..rest.len().min(end + OVERLAP)].to_vec(),
                    end,
                    has_timestamps: clock.has_timestamps(),
                };
                let own = match clock.has_timestamps() {
                    true => first_timestamp(Packets::new(&unit, &piece.bytes)),
                    false => Clock::stamp_of_byte(record_number, *position),
                };
                *stamp = own.max(*stamp).max(cursor.floor);
                (piece.stamp, highest) = (*stamp, highest.max(*stamp));
                (rest, *position) = (&rest[end..], *position + end as u64);
                if rest.is_empty() && record.precedes_gap {
                    piece.visit(|_, now| {
                        highest = highest.max(now);
                        Ok(())
                    })?;
                }
                made.extend((!is_padding(&piece.bytes)).then_some(piece));
            }
            stream.drain(..stream.len() - rest.len());
            lowest = Some(lowest.map_or(*stamp, |lowest| lowest.min(*stamp)));
            if is_whole {
                *position = 0;
            }
        }

        if is_whole {
            (cursor.record, cursor.read, cursor.floor) = (cursor.record + 1, 0, highest);
            cursor.deframer.reset();
        } else {
            cursor.floor = cursor.floor.max(lowest.unwrap_or(0));
        }
        if cursor.record < sink.records.len() {
            self.unread.push(Reverse((cursor.floor, number)));
        }
        made.into_iter()
            .for_each(|piece| self.add(piece.stamp, Item::Trace(piece)));
        if is_whole && record.precedes_gap {
            self.add(
                highest,
                Item::Gap {
                    sink: number,
                    stamp: highest,
                },
            );
        }
        Ok(())
    }
}

/// Where the first piece of `stream` ends, if that is known. No more follows if it `is_whole`.
fn end_of_piece(stream: &[u8], is_whole: bool) -> Option<usize> {
    let searched = stream.get(LEAST_SIZE..stream.len().saturating_sub(OVERLAP).min(MOST_SIZE));
    match searched.and_then(find_sync) {
        Some(sync) => Some(LEAST_SIZE + sync),
        None if stream.len() > MOST_SIZE + OVERLAP => Some(MOST_SIZE),
        None => (is_whole && !stream.is_empty()).then_some(stream.len()),
    }
}

impl Iterator for Pieces<'_> {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        while let Some(&Reverse((floor, sink))) = self.unread.peek() {
            if (self.ready.first_key_value()).is_some_and(|(&(stamp, _), _)| stamp <= floor) {
                break;
            }
            self.unread.pop();
            if let Err(error) = self.advance(sink) {
                return Some(Err(error));
            }
        }
        self.ready.pop_first().map(|(_, item)| Ok(item))
    }
}
