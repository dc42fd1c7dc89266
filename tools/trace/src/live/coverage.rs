// SPDX-License-Identifier: GPL-2.0

//! The branches that a piece of code takes, for a fuzzer.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process;

use anyhow::{Context as _, Result};

use super::{mappings, Event, Pmu, Ring, Sources};
use crate::code::Image;
use crate::etm::{
    self, Context, End, Follower, Memory, Observer, Packets, Place, Region, Transfer,
};
use crate::file;

/// A copy of the code that this process has mapped.
pub struct Code(Image);

impl Code {
    pub fn of_this_process() -> Result<Self> {
        let (mut image, memory) = (Image::empty("self"), File::open("/proc/self/mem")?);
        for mapping in mappings(process::id())? {
            let (start, end) = (mapping.addresses.start, mapping.addresses.end);
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start)?;
            image.add_code(start, &bytes);
        }
        Ok(Self(image))
    }
}

/// Traces the thread that made it, one input at a time.
///
/// ```no_run
/// use std::collections::HashSet;
/// use sluice_trace::live::{Code, Coverage};
///
/// let code = Code::of_this_process()?;
/// let mut coverage = Coverage::new(&code, 1 << 20)?;
/// let mut known = HashSet::new();
/// for input in ["1", "-2.5e3", "nan"] {
///     let run = coverage.trace(|| input.parse::<f64>())?;
///     let new = run.edges.iter().filter(|&&edge| known.insert(edge)).count();
///     println!("{input}: {new} new edges, complete: {}", run.is_complete);
/// }
/// # anyhow::Ok(())
/// ```
pub struct Coverage<'a> {
    code: &'a Image,
    ring: Ring,
    event: Event,
    sources: Sources,
    follower: Follower<'a>,
}

/// What one input has done.
pub struct Run<T> {
    pub result: T,
    /// In order, the address of each branch and that of the next instruction, taken or not.
    pub edges: Vec<(u64, u64)>,
    /// False if the trace outgrew the ring, was lost in another way, or led to code that is newer
    /// than the [`Code`].
    pub is_complete: bool,
}

impl<'a> Coverage<'a> {
    /// `ring_size` is a power of two, from 64 KiB on. It must hold the trace of one input.
    pub fn new(code: &'a Code, ring_size: u64) -> Result<Self> {
        let pmu = Pmu::default();
        let attributes = pmu.attributes(&[])?;
        let event = Event::open(attributes, 0, None).context("cannot open a cs_etm event")?;
        let ring = Ring::map(&event, ring_size, false);
        Ok(Self {
            code: &code.0,
            ring: ring.context("cannot map a ring: see `sluice status` and the kernel's log")?,
            event,
            sources: Sources::new(&pmu.metadata(&attributes)?),
            follower: Follower::default(),
        })
    }

    pub fn trace<T>(&mut self, run: impl FnOnce() -> T) -> Result<Run<T>> {
        self.event.enable()?;
        let result = std::hint::black_box(run());
        self.event.disable()?;
        let mut path = Path {
            code: self.code,
            branch: None,
            edges: Vec::new(),
            is_complete: true,
        };
        for record in self.ring.take_records() {
            match record.event()? {
                Some(file::Event::TraceId { cpu, sink, id }) => {
                    self.sources.announce(cpu, sink, id)
                }
                Some(file::Event::Lost { .. }) => path.lost(),
                Some(file::Event::Aux(aux)) => self.follow(&aux, &mut path)?,
                _ => {}
            }
        }
        self.ring.free(self.ring.head());
        Ok(Run {
            result,
            // Even an empty closure returns.
            is_complete: path.is_complete && !path.edges.is_empty(),
            edges: path.edges,
        })
    }

    fn follow(&mut self, aux: &file::Aux, path: &mut Path<'a>) -> Result<()> {
        if aux.is_flagged() {
            path.lost();
        }
        let trace = self.ring.trace(aux.offset, aux.size);
        for (_, unit, bytes) in self.sources.split(aux, trace) {
            etm::check_support(&unit)?;
            self.follower.start(&unit);
            Packets::new(&unit, &bytes).try_for_each(|packet| self.follower.take(packet, path))?;
        }
        if aux.is_flagged() {
            path.lost();
        }
        Ok(())
    }
}

struct Path<'a> {
    code: &'a Image,
    /// The last instruction, if that was a branch. An interrupt leaves no mark in this way.
    branch: Option<u64>,
    edges: Vec<(u64, u64)>,
    is_complete: bool,
}

impl<'a> Memory<'a> for Path<'a> {
    fn region(&mut self, _address: u64) -> Region<'a> {
        Region {
            start: 0,
            size: u64::MAX,
            bias: 0,
            image: self.code,
        }
    }

    fn set_context(&mut self, _context: Context) {}
}

impl<'a> Observer<'a> for Path<'a> {
    fn entered(&mut self, _transfer: Transfer, place: Place<'a>) {
        if self.code.words(place.address).next().is_none() {
            self.lost();
        }
    }

    fn ran(&mut self, image: &'a Image, first: Place<'a>, count: u32) {
        if count > 0 {
            (self.edges).extend(self.branch.map(|branch| (branch, first.address)));
            let last = first.address + 4 * u64::from(count - 1);
            let end = image
                .words(last)
                .next()
                .map(|word| etm::classify(word, false));
            self.branch = (end != Some(End::Open)).then_some(last);
        }
    }

    fn lost(&mut self) {
        (self.branch, self.is_complete) = (None, false);
    }
}
