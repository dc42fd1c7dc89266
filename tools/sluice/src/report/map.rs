// SPDX-License-Identifier: GPL-2.0

//! What a report keeps of a mapping.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;

use sluice_trace::file::Mapping;

/// A mapping of user code.
#[derive(Clone, Debug)]
pub struct Map {
    pub addresses: Range<u64>,
    /// When it was made, or 0.
    pub time: u64,
    /// A hash of its name and, for a file, of where its start would lie. The vDSO has none.
    pub contents: Option<u64>,
    /// A hash of that too.
    pub build_id: Option<u64>,
    pub is_anonymous: bool,
    pub is_vdso: bool,
    /// How many programs its process had started to run when it was made.
    pub execs: usize,
    /// It stays until the next exec.
    pub is_loader: bool,
}

impl Map {
    /// Whether the two have different code, where they overlap.
    pub fn differs_from(&self, other: &Self) -> bool {
        let pairs = [
            self.contents.zip(other.contents),
            self.build_id.zip(other.build_id),
        ];
        pairs.iter().flatten().any(|(own, other)| own != other)
            && !self.fills_hole_of(other)
            && !other.fills_hole_of(self)
    }

    /// The record of the loader's mapping covers the holes between its segments too.
    fn fills_hole_of(&self, outer: &Self) -> bool {
        let (own, around) = (&self.addresses, &outer.addresses);
        (outer.is_loader && outer.time < self.time && [0, outer.execs].contains(&self.execs))
            && (around.start < own.start && own.end < around.end)
    }
}

impl From<Mapping> for Map {
    fn from(mapping: Mapping) -> Self {
        let origin = mapping.addresses.start.wrapping_sub(mapping.offset);
        let (is_file, is_anonymous) = (mapping.is_file(), mapping.is_anonymous());
        Self {
            time: mapping.time.unwrap_or(0),
            contents: (is_file || is_anonymous)
                .then(|| hash((&mapping.path, is_file.then_some(origin)))),
            build_id: mapping.build_id.as_ref().map(hash),
            is_anonymous,
            is_vdso: mapping.is_vdso(),
            addresses: mapping.addresses,
            execs: 0,
            is_loader: false,
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
