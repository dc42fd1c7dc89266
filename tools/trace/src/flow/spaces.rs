// SPDX-License-Identifier: GPL-2.0

//! Which code each process has had at each address, and when.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::iter::successors;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::OnceLock;

use anyhow::Result;

use crate::code::{is_kernel, Absence, Finder, Image, Wanted};
use crate::file::{limits, Mapping};

/// How many ancestors a process is searched through for the code that it inherited.
const GENERATIONS: usize = 256;

/// The first of [`Spaces::code`].
const FIXED: [Wanted; 3] = [Wanted::Unmapped, Wanted::Kernel, Wanted::Aarch32];
const UNMAPPED: usize = 0;
const KERNEL: usize = 1;
pub const AARCH32: usize = 2;

/// An image, which is read when it is first needed.
struct Code {
    wanted: Wanted,
    found: OnceLock<(Image, Option<Absence>)>,
    has_run: AtomicBool,
}

/// A part of a file at some addresses.
struct Placement {
    addresses: Range<u64>,
    offset: u64,
    code: usize,
    /// Indexes into [`Spaces::changes`]: each time that it was mapped there.
    loads: Vec<usize>,
    /// The furthest end of the placements up to this one.
    reach: u64,
}

/// A mapping or an exec.
struct Change {
    time: u64,
    /// Where in the trace it takes effect.
    stamp: u64,
    /// How many execs of its process it follows.
    execs: usize,
}

#[derive(Default)]
struct Space {
    /// With the time of the fork.
    parent: Option<(usize, u64)>,
    /// By address, once settled.
    placements: Vec<Placement>,
    /// Each with the mapping in which the new program starts.
    execs: Vec<(usize, Option<usize>)>,
    /// Until the vDSO ends an exec, the last mapping since.
    starting: Option<Option<usize>>,
}

/// A change that takes effect when its process first runs the instruction at `address`.
pub struct Entry {
    pub process: usize,
    pub address: u64,
    pub time: u64,
    pub change: usize,
}

#[derive(Default)]
pub struct Spaces {
    spaces: Vec<Space>,
    changes: Vec<Change>,
    /// Until they are settled, with the indexes of their changes.
    mappings: Vec<(usize, usize, Range<u64>, u64, usize)>,
    names: HashMap<(Vec<u8>, Option<Vec<u8>>), usize>,
    code: Vec<Code>,
    finder: Finder,
}

impl Spaces {
    fn space(&mut self, process: usize) -> &mut Space {
        if self.spaces.len() <= process {
            self.spaces.resize_with(process + 1, Space::default);
        }
        &mut self.spaces[process]
    }

    fn add_change(&mut self, process: usize, time: u64) -> Result<usize> {
        let execs = self.space(process).execs.len();
        self.changes.push(Change {
            time,
            stamp: 0,
            execs,
        });
        limits::MAPS.check(self.changes.len())?;
        Ok(self.changes.len() - 1)
    }

    pub fn add_fork(&mut self, process: usize, parent: usize, time: u64) {
        self.space(process.max(parent));
        self.space(process).parent = Some((parent, time));
    }

    pub fn add_exec(&mut self, process: usize, time: u64) -> Result<()> {
        let change = self.add_change(process, time)?;
        let space = self.space(process);
        space.execs.push((change, None));
        space.starting = Some(None);
        Ok(())
    }

    pub fn add_mapping(&mut self, process: usize, mapping: Mapping, time: u64) -> Result<()> {
        let change = self.add_change(process, time)?;
        let space = self.space(process);
        // An exec ends by mapping the loader, if there is one, and then the vDSO.
        match (space.starting.take(), space.execs.last_mut()) {
            (Some(last), Some((_, first))) if mapping.is_vdso() => *first = last,
            (Some(_), _) => space.starting = Some(Some(change)),
            (None, _) => {}
        }
        let next = FIXED.len() + self.names.len();
        let code = *self
            .names
            .entry((mapping.path, mapping.build_id))
            .or_insert(next);
        self.mappings
            .push((process, change, mapping.addresses, mapping.offset, code));
        Ok(())
    }

    /// Ends the additions. `build_ids` are by path, for the mappings that have none.
    pub fn settle(&mut self, finder: Finder, build_ids: &HashMap<Vec<u8>, Vec<u8>>) {
        let mut names = Vec::from_iter(self.names.drain());
        names.sort_by_key(|(_, index)| *index);
        let named = names.into_iter().map(|((path, build_id), _)| {
            let build_id = build_id.or_else(|| build_ids.get(&path).cloned());
            match path.as_slice() {
                b"[vdso]" => Wanted::Vdso { build_id },
                [b'/', b'/', ..] | [b'[', ..] => Wanted::Anonymous,
                path => Wanted::File {
                    path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path))
                        .into(),
                    build_id,
                },
            }
        });
        let code = FIXED.into_iter().chain(named).map(|wanted| Code {
            wanted,
            found: OnceLock::new(),
            has_run: AtomicBool::new(false),
        });
        (self.code, self.finder) = (code.collect(), finder);

        let mut mappings = std::mem::take(&mut self.mappings);
        mappings.sort_by_key(|(_, _, addresses, offset, code)| {
            (addresses.start, addresses.end, *offset, *code)
        });
        for (process, change, addresses, offset, code) in mappings {
            let placements = &mut self.spaces[process].placements;
            match placements.last_mut() {
                Some(last)
                    if (&last.addresses, last.offset, last.code) == (&addresses, offset, code) =>
                {
                    last.loads.push(change)
                }
                last => {
                    let reach = last.map_or(0, |last| last.reach).max(addresses.end);
                    placements.push(Placement {
                        addresses,
                        offset,
                        code,
                        loads: vec![change],
                        reach,
                    });
                }
            }
        }
    }

    /// Places each change in the trace, by its time.
    pub fn set_stamps(&mut self, stamp: impl Fn(u64) -> u64) {
        (self.changes.iter_mut()).for_each(|change| change.stamp = stamp(change.time));
    }

    pub fn set_stamp(&mut self, change: usize, stamp: u64) {
        self.changes[change].stamp = stamp;
    }

    fn image(&self, code: usize) -> &Image {
        let Code { wanted, found, .. } = &self.code[code];
        let find = || match self.finder.find(wanted) {
            Ok(image) => (image, None),
            Err(absence) => (Image::empty(&wanted.name()), Some(absence)),
        };
        &found.get_or_init(find).0
    }

    /// The image of `code`, which has run.
    pub fn running(&self, code: usize) -> &Image {
        self.code[code].has_run.store(true, Relaxed);
        self.image(code)
    }

    pub fn missing(&self) -> impl Iterator<Item = (&Wanted, &Absence)> {
        let used = self.code.iter().filter(|code| code.has_run.load(Relaxed));
        used.filter_map(|code| Some((&code.wanted, code.found.get()?.1.as_ref()?)))
    }

    /// The addresses at which `placement` has instructions, and its bias. A loader's first mapping
    /// of a file also covers its data, and holes that other files fill later.
    fn instructions(&self, placement: &Placement) -> Option<(Range<u64>, u64)> {
        let (
            Placement {
                addresses, offset, ..
            },
            image,
        ) = (placement, self.image(placement.code));
        if !image.has_code() {
            return Some((addresses.clone(), 0));
        }
        let end = offset.saturating_add(addresses.end - addresses.start);
        let mut segments = image.segments();
        let (bytes, own) = segments.find(|(bytes, _)| bytes.start < end && *offset < bytes.end)?;
        let address = |at: u64| addresses.start + (at.clamp(*offset, end) - offset);
        let bias = (addresses.start.wrapping_sub(*offset))
            .wrapping_add(bytes.start)
            .wrapping_sub(own);
        Some((address(bytes.start)..address(bytes.end), bias))
    }

    /// The placements that `process` itself has made at any of `addresses`.
    fn near(&self, process: usize, addresses: Range<u64>) -> impl Iterator<Item = &Placement> {
        let all = self
            .spaces
            .get(process)
            .map_or(&[][..], |space| &space.placements);
        let below =
            &all[..all.partition_point(|placement| placement.addresses.start < addresses.end)];
        let near = below
            .iter()
            .rev()
            .take_while(move |placement| placement.reach > addresses.start);
        near.filter(move |placement| placement.addresses.end > addresses.start)
    }

    /// Those of them that have instructions there, each with its bias.
    fn overlapping(
        &self,
        process: usize,
        addresses: Range<u64>,
    ) -> impl Iterator<Item = (&Placement, u64)> {
        self.near(process, addresses.clone())
            .filter_map(move |placement| {
                let (own, bias) = self.instructions(placement)?;
                (own.start < addresses.end && addresses.start < own.end)
                    .then_some((placement, bias))
            })
    }

    /// Each with the time of the fork that led away from it.
    fn ancestors(&self, process: usize) -> impl Iterator<Item = (usize, u64)> + '_ {
        let parent = |process: usize| self.spaces.get(process)?.parent;
        successors(parent(process), move |&(process, _)| parent(process)).take(GENERATIONS)
    }

    fn inherited(&self, process: usize, addresses: Range<u64>) -> Option<(&Placement, u64)> {
        self.ancestors(process).find_map(|(ancestor, fork)| {
            let loads = self
                .overlapping(ancestor, addresses.clone())
                .filter_map(|found| {
                    let mut loads = found.0.loads.iter();
                    Some((
                        *loads.rfind(|&&load| self.changes[load].time <= fork)?,
                        found,
                    ))
                });
            loads.max_by_key(|(load, _)| *load).map(|(_, found)| found)
        })
    }

    /// The image that `process` has in `page` at `now`, its bias, and the stamps for which that holds.
    pub fn lookup(
        &self,
        process: Option<usize>,
        page: Range<u64>,
        now: u64,
    ) -> (&Image, u64, Range<u64>) {
        let mut holds = 0..u64::MAX;
        let Some(process) =
            process.filter(|&process| process < self.spaces.len() && !is_kernel(page.start))
        else {
            let code = if is_kernel(page.start) {
                KERNEL
            } else {
                UNMAPPED
            };
            return (self.running(code), 0, holds);
        };
        let mut has_begun = |change: usize| {
            let stamp = self.changes[change].stamp;
            match stamp <= now {
                true => holds.start = holds.start.max(stamp),
                false => holds.end = holds.end.min(stamp),
            }
            stamp <= now
        };
        let execs = (self.spaces[process].execs).partition_point(|(exec, _)| has_begun(*exec));
        // A stamp may be an estimate, so a mapping that seems not to exist yet is better than none.
        let mut best =
            (self.inherited(process, page.clone())).map(|found| ((execs == 0, true, 0), found));
        for found in self.overlapping(process, page) {
            let loads = &found.0.loads;
            let key = |load: usize| (self.changes[load].execs, self.changes[load].stamp);
            let next = loads.partition_point(|&load| key(load) <= (execs, now));
            for &load in loads.iter().take(next + 1).skip(next.saturating_sub(1)) {
                let (is_old, order) = (has_begun(load), load as i64 + 1);
                let merit = (
                    self.changes[load].execs == execs,
                    is_old,
                    if is_old { order } else { -order },
                );
                best = best
                    .filter(|(other, _)| *other > merit)
                    .or(Some((merit, found)));
            }
        }
        let (code, bias) = best.map_or((UNMAPPED, 0), |(_, (placement, bias))| {
            (placement.code, bias)
        });
        (self.running(code), bias, holds)
    }

    /// Whether `process` has also had other code where it has `placement`.
    fn is_contested(&self, process: usize, placement: &Placement) -> bool {
        let lineage = || {
            self.ancestors(process)
                .map(|(ancestor, _)| ancestor)
                .chain([process])
        };
        let origin = |of: &Placement| (of.code, of.addresses.start.wrapping_sub(of.offset));
        let differs = |other: &Placement| origin(other) != origin(placement);
        // The first test reads no image.
        lineage().any(|process| self.near(process, placement.addresses.clone()).any(differs))
            && self.instructions(placement).is_some_and(|(own, _)| {
                lineage().any(|process| {
                    self.overlapping(process, own.clone())
                        .any(|(other, _)| differs(other))
                })
            })
    }

    /// The changes whose exact place in the trace matters, in order.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (process, space) in self.spaces.iter().enumerate() {
            let mut add = |change: usize, placement: &Placement, own: fn(&Image) -> Option<u64>| {
                let found = own(self.image(placement.code)).zip(self.instructions(placement));
                entries.extend(found.map(|(own, (_, bias))| Entry {
                    process,
                    address: own.wrapping_add(bias),
                    time: self.changes[change].time,
                    change,
                }));
            };
            let placements = || space.placements.iter();
            let contested: Vec<_> = placements()
                .filter(|placement| self.is_contested(process, placement))
                .collect();
            for placement in &contested {
                (placement.loads.iter())
                    .for_each(|&load| add(load, placement, |image| image.initialiser));
            }
            for &(exec, first) in space.execs.iter().filter(|_| !contested.is_empty()) {
                let first = placements()
                    .find(|placement| first.is_some_and(|first| placement.loads.contains(&first)));
                first
                    .into_iter()
                    .for_each(|placement| add(exec, placement, |image| image.entry));
            }
        }
        entries.sort_by_key(|entry| entry.change);
        entries
    }
}
