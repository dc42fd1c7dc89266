// SPDX-License-Identifier: GPL-2.0

//! The sources that feed a sink.

use crate::logic::{pace::Ticker, ring::Ring, stall::Hold};
use core::ops::DerefMut;

/// A live source, as the other CPUs know it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    pub(super) cpu: usize,
    pub(super) ring: Ring,
    /// The ring's room when its CPU last looked. Only that CPU can shrink it.
    pub(super) room: usize,
    pub(super) hold: Hold,
    pub(super) ticker: Ticker,
    /// It has paused for the open rendezvous.
    pub(super) parked: bool,
    /// It missed a rendezvous, which was put off, and has not ticked since.
    pub(super) absent: bool,
    /// The capture began while it was running, so it owes a sync.
    pub(super) unsynced: bool,
}

impl Source {
    pub(super) fn runs_user_code(&self) -> bool {
        matches!(self.hold, Hold::Free | Hold::Escaped)
    }

    /// Returns whether a switch now could lose some of its trace.
    pub(super) fn may_be_sending(&self) -> bool {
        !self.parked && (self.ring.traces_kernel || self.runs_user_code())
    }

    pub(super) fn is_short(&self) -> bool {
        self.ring.is_short(self.room)
    }

    /// Returns whether its ring takes a capture of `fill` bytes with `spare` quanta left over.
    pub(super) fn takes(&self, fill: usize, spare: usize) -> bool {
        self.ring.takes(self.room, fill, spare)
    }
}

/// Memory for one [`Source`] per possible CPU, all `None` at first.
pub(crate) trait Slots: DerefMut<Target = [Option<Source>]> {}

impl<T: DerefMut<Target = [Option<Source>]>> Slots for T {}

/// The live sources, packed at the front of the slots so that idle CPUs cost nothing.
pub(super) struct Sources<S>(pub(super) S);

impl<S: Slots> Sources<S> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Source> {
        self.0.iter().map_while(Option::as_ref)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Source> {
        self.0.iter_mut().map_while(Option::as_mut)
    }

    pub(super) fn len(&self) -> usize {
        self.iter().count()
    }

    pub(super) fn get(&self, cpu: usize) -> Option<&Source> {
        self.iter().find(|source| source.cpu == cpu)
    }

    pub(super) fn get_mut(&mut self, cpu: usize) -> Option<&mut Source> {
        self.iter_mut().find(|source| source.cpu == cpu)
    }

    pub(super) fn room(&self, cpu: usize) -> usize {
        self.get(cpu).map_or(0, |source| source.room)
    }

    pub(super) fn any_absent(&self) -> bool {
        self.iter().any(|source| source.absent)
    }

    pub(super) fn roomiest(&self) -> Option<&Source> {
        self.iter().max_by_key(|source| source.room)
    }

    /// Returns the smallest quantum among the live rings.
    pub(super) fn quantum(&self) -> Option<usize> {
        self.iter().map(|source| source.ring.quantum()).min()
    }

    pub(super) fn insert(&mut self, source: Source) {
        let len = self.len();
        if let Some(slot) = self.0.get_mut(len) {
            *slot = Some(source);
        }
    }

    pub(super) fn remove(&mut self, cpu: usize) {
        let len = self.len();
        let Some(index) = self.iter().position(|source| source.cpu == cpu) else {
            return;
        };
        if let Some([removed, rest @ ..]) = self.0.get_mut(index..len) {
            *removed = rest.last_mut().and_then(Option::take);
        }
    }
}
