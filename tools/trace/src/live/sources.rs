// SPDX-License-Identifier: GPL-2.0

//! Parts the trace of a record by the CPU that made it.

use std::collections::BTreeMap;
use std::mem::take;

use crate::etm::Deframer;
use crate::file::{Aux, Metadata, Unit};

/// The trace units of a recording, as its records have announced them so far.
pub struct Sources {
    units: BTreeMap<u32, Unit>,
    /// By CPU.
    sinks: BTreeMap<u32, u32>,
}

impl Sources {
    pub fn new(metadata: &Metadata) -> Self {
        Self {
            units: metadata.units.clone(),
            sinks: BTreeMap::new(),
        }
    }

    /// Takes the fields of an [`Event::TraceId`](crate::file::Event::TraceId).
    pub fn announce(&mut self, cpu: u32, sink: u32, id: u8) {
        self.sinks.insert(cpu, sink);
        self.units.entry(cpu).and_modify(|unit| unit.trace_id = id);
    }

    /// Each CPU that can have a part in the `trace` of `aux`, with its unit and that part.
    pub fn split(&self, aux: &Aux, trace: Vec<u8>) -> Vec<(u32, Unit, Vec<u8>)> {
        let own = aux.origin.cpu;
        if aux.has(Aux::RAW) {
            return Vec::from_iter(self.units.get(&own).map(|&unit| (own, unit, trace)));
        }
        let mut deframer = Deframer::starting_with(0);
        deframer.feed(&trace);
        let sink = self.sinks.get(&own);
        let feeding = (self.sinks.iter()).filter(|(_, other)| Some(*other) == sink);
        let part = |(&cpu, _)| {
            let unit = *self.units.get(&cpu)?;
            let bytes = deframer.streams.get_mut(usize::from(unit.trace_id))?;
            Some((cpu, unit, take(bytes)))
        };
        feeding.filter_map(part).collect()
    }
}
