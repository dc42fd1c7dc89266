// SPDX-License-Identifier: GPL-2.0

//! Counts how often each part of an image has run. That needs no order, and no stack.

use std::hash::Hash;
use std::mem;
use std::ops::ControlFlow;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::Item;
use super::view::View;
use super::{workers, Recording};
use crate::code::{Function, Image};
use crate::etm::{Context, Follower, Memory, Observer, Place, Region, Transfer};

/// What has run of the images that were asked for. Addresses are the images' own.
#[derive(Default)]
pub struct Counts<'a> {
    /// How often the instructions from an address on have run, by that and their number.
    pub ranges: FxHashMap<(u64, u32), u64>,
    /// How often the instruction at an address has called a function, or jumped to its start.
    pub calls: FxHashMap<(u64, &'a Function), u64>,
    /// How often each function has been called, from anywhere.
    pub entries: FxHashMap<&'a Function, u64>,
    /// In any image.
    pub instructions: u64,
    pub tids: FxHashSet<u32>,
    /// Places where trace is missing within a record, or does not fit the code.
    pub gaps: u64,
}

struct Counter<'a, F> {
    view: View<'a>,
    tid: Option<u32>,
    is_wanted: F,
    /// The last image that ran, and whether it is wanted.
    image: Option<(&'a Image, bool)>,
    /// The last instruction that ran, if it is wanted, and the function that it has called.
    last: Option<u64>,
    called: Option<&'a Function>,
    function: Option<&'a Function>,
    is_counting: bool,
    counts: Counts<'a>,
}

impl Recording {
    /// Counts the code of the images that are `wanted`, in thread `tid` or else in all.
    pub fn count(
        &self,
        tid: Option<u32>,
        is_wanted: impl Fn(&Image) -> bool + Sync,
    ) -> Result<Counts> {
        let mut total = Counts::default();
        let start = || {
            let counter = Counter {
                view: View::new(self, tid),
                tid,
                is_wanted: &is_wanted,
                image: None,
                last: None,
                called: None,
                function: None,
                is_counting: false,
                counts: Counts::default(),
            };
            (Follower::default(), counter)
        };
        let _ = workers::map(
            self,
            start,
            |(follower, counter), item| {
                if let Item::Trace(piece) = item {
                    counter.view.start(&piece);
                    follower.start(&piece.unit);
                    piece.visit(
                        #[inline(always)]
                        |packet, now| {
                            counter.view.now = now;
                            follower.take(packet, counter)
                        },
                    )?;
                    follower.stop(counter);
                }
                Ok(mem::take(&mut counter.counts))
            },
            |counts| {
                add(&mut total.ranges, counts.ranges);
                add(&mut total.calls, counts.calls);
                add(&mut total.entries, counts.entries);
                total.instructions += counts.instructions;
                total.gaps += counts.gaps;
                total.tids.extend(counts.tids);
                Ok(ControlFlow::Continue(()))
            },
        )?;
        Ok(total)
    }
}

fn add<K: Eq + Hash>(total: &mut FxHashMap<K, u64>, more: FxHashMap<K, u64>) {
    more.into_iter()
        .for_each(|(key, count)| *total.entry(key).or_default() += count);
}

impl<'a, F> Memory<'a> for Counter<'a, F> {
    #[inline(always)]
    fn region(&mut self, address: u64) -> Region<'a> {
        self.view.region(address)
    }

    fn set_context(&mut self, context: Context) {
        self.view.set_context(context);
    }
}

impl<'a, F: Fn(&Image) -> bool> Observer<'a> for Counter<'a, F> {
    #[inline(always)]
    fn entered(&mut self, transfer: Transfer, place: Place<'a>) {
        self.function = Some(place.function);
        match transfer {
            Transfer::Start => {
                self.is_counting = self.tid.is_none_or(|tid| tid == self.view.thread.tid);
                self.counts
                    .tids
                    .extend(self.is_counting.then_some(self.view.thread.tid));
            }
            Transfer::Call(_) | Transfer::Jump | Transfer::IndirectJump
                if place.function.start == Some(place.own_address) =>
            {
                self.called = Some(place.function);
            }
            _ => {}
        }
    }

    /// A piece can end between a call and its callee.
    fn left(&mut self, transfer: Transfer, next: Option<u64>) {
        if let (Transfer::Call(_) | Transfer::Jump | Transfer::IndirectJump, Some(address)) =
            (transfer, next)
        {
            let Region { image, bias, .. } = self.view.region(address);
            let own_address = address.wrapping_sub(bias);
            let place = Place {
                address,
                own_address,
                function: image.function_at(own_address).0,
            };
            if matches!(transfer, Transfer::Call(_)) || self.function != Some(place.function) {
                self.entered(transfer, place);
                self.ran(image, place, 0);
            }
        }
    }

    fn lost(&mut self) {
        // A snapshot starts anywhere.
        self.counts.gaps += u64::from(!self.view.recording.index.is_snapshot);
    }

    #[inline(always)]
    fn ran(&mut self, image: &'a Image, first: Place<'a>, count: u32) {
        let is_wanted = match self.image {
            Some((last, is_wanted)) if std::ptr::eq(last, image) => is_wanted,
            _ => self.image.insert((image, (self.is_wanted)(image))).1,
        } && self.is_counting;
        if let Some(function) = self.called.take() {
            if let Some(site) = self.last {
                *self.counts.calls.entry((site, function)).or_default() += 1;
            }
            if is_wanted {
                *self.counts.entries.entry(function).or_default() += 1;
            }
        }
        self.last = None;
        self.counts.instructions += u64::from(count) * u64::from(self.is_counting);
        if is_wanted && count > 0 {
            *self
                .counts
                .ranges
                .entry((first.own_address, count))
                .or_default() += 1;
            self.last = Some(first.own_address.wrapping_add(4 * u64::from(count - 1)));
        }
    }
}
