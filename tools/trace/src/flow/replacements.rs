// SPDX-License-Identifier: GPL-2.0

//! Finds the place in the trace at which one file's code has replaced another's.
//!
//! The time of a mapping gives that place only if the trace has the kernel's clock. But new code
//! is first entered at a known address, by an indirect branch, which the packets alone show.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::{Item, Piece};
use super::spaces::Entry;
use super::view::View;
use super::{workers, Recording, Timing};
use crate::etm::{Memory, Packet};

/// For how long after the last change its code is waited for, in nanoseconds.
const LONGEST_WAIT: u64 = 10_000_000_000;

/// A process has come to the address of an [`Entry`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    stamp: u64,
    record: u32,
    place: (usize, u64),
    /// It has not just taken an exception there, as for the first touch of the page.
    has_run: bool,
}

/// Returns each change that was found, with its stamp.
pub fn find(recording: &Recording) -> Result<Vec<(usize, u64)>> {
    let index = &recording.index;
    let entries = match recording.timing() {
        Timing::Exact => Vec::new(),
        _ => index.spaces.entries(),
    };
    let Some(last) = entries
        .last()
        .map(|entry| entry.time.saturating_add(LONGEST_WAIT))
    else {
        return Ok(Vec::new());
    };
    let addresses = entries.iter().map(|entry| entry.address).collect();
    let mut arrivals = Vec::new();
    let _ = workers::map(
        recording,
        || View::new(recording, None),
        |view, item| match item {
            Item::Trace(piece) if index.records[piece.record as usize].times.start > last => {
                Ok(None)
            }
            Item::Trace(piece) => search(&piece, view, &addresses).map(Some),
            Item::Gap { .. } => Ok(Some(Vec::new())),
        },
        |found| {
            let is_over = found.is_none();
            arrivals.extend(found.into_iter().flatten());
            Ok(if is_over {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        },
    )?;
    arrivals.sort();

    let mut queues: FxHashMap<_, (VecDeque<Entry>, Option<u64>)> = FxHashMap::default();
    for entry in entries {
        queues
            .entry((entry.process, entry.address))
            .or_default()
            .0
            .push_back(entry);
    }
    let mut stamps = Vec::new();
    for arrival in arrivals {
        let Some((queue, first)) = queues.get_mut(&arrival.place) else {
            continue;
        };
        let stamp = *first.get_or_insert(arrival.stamp);
        if arrival.has_run {
            *first = None;
            let commit = index.records[arrival.record as usize].times.end;
            // The entry of a change before a loss may be lost too.
            let loss = index.losses.last_before(commit);
            queue.drain(..queue.partition_point(|entry| Some(entry.time) <= loss));
            if queue.front().is_some_and(|entry| entry.time <= commit) {
                stamps.extend(queue.pop_front().map(|entry| (entry.change, stamp)));
            }
        }
    }
    Ok(stamps)
}

fn search(piece: &Piece, view: &mut View, addresses: &FxHashSet<u64>) -> Result<Vec<Arrival>> {
    let (mut arrivals, mut is_open) = (Vec::<Arrival>::new(), false);
    view.start(piece);
    piece.visit(|packet, now| {
        view.now = now;
        let has_run = match packet {
            Packet::Context(context) => {
                view.set_context(context);
                None
            }
            Packet::Address(address) => {
                let process = view.process().filter(|_| addresses.contains(&address));
                is_open = process.is_some();
                arrivals.extend(process.map(|process| Arrival {
                    stamp: now,
                    record: piece.record,
                    place: (process, address),
                    has_run: false,
                }));
                None
            }
            Packet::Atoms { .. } => Some(true),
            Packet::Exception { resume, .. } => arrivals.last().map(|last| last.place.1 != resume),
            _ => None,
        };
        if let (Some(has_run), true, Some(last)) = (has_run, is_open, arrivals.last_mut()) {
            (last.has_run, is_open) = (has_run, false);
        }
        Ok(())
    })?;
    Ok(arrivals)
}
