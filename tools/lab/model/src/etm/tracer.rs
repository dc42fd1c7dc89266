// SPDX-License-Identifier: GPL-2.0

//! Turns waypoints into packets, from one enable of the trace unit to the next disable.

use super::filter::{Block, Filter};
use super::packets::{Encoder, Ids};
use super::regs::*;
use super::resources::Resources;
use super::{Architecture, Context, Core, Flow, Waypoint};

/// A block that finds more than this in the FIFO overflows it.
const FIFO_SIZE: usize = 256;
/// A longer block did not run: the core was reset or moved.
const LONGEST_BLOCK: u64 = 1 << 24;

pub struct Tracer {
    architecture: Architecture,
    filter: Filter,
    resources: Resources,
    view_event: u8,
    timestamp_event: u8,
    event_0: u8,
    marks_event_0: bool,
    timestamps: bool,
    least_cycles_per_timestamp: u64,
    ids: Ids,
    sync_period: u64,

    /// Unknown until the first waypoint.
    block_start: Option<u64>,
    context: Context,
    /// Whether the last block was traced, so that a decoder knows where the next starts.
    continuous: bool,
    overflowed: bool,
    synced: bool,
    /// Event 0 has happened, which a TRBE takes as its trigger.
    pub triggered: bool,
    timestamp_requested: bool,
    cycles_since_timestamp: u64,
}

impl Tracer {
    pub fn start(
        architecture: Architecture,
        settings: &Settings,
        least_cycles_per_timestamp: u64,
        skips_sync: bool,
        out: &mut Encoder,
    ) -> Self {
        let mut tracer = Self {
            architecture,
            filter: Filter::new(settings),
            resources: Resources::new(settings),
            view_event: settings.get(VICTLR) as u8,
            timestamp_event: settings.get(TSCTLR) as u8,
            event_0: settings.get(EVENTCTL0R) as u8,
            marks_event_0: settings.get(EVENTCTL1R) != 0,
            timestamps: settings.get(CONFIGR) & CONFIGR_TIMESTAMPS != 0,
            least_cycles_per_timestamp,
            ids: Ids {
                context: settings.get(CONFIGR) & CONFIGR_CONTEXT_ID != 0,
                virtual_context: settings.get(CONFIGR) & CONFIGR_VIRTUAL_CONTEXT_ID != 0,
            },
            sync_period: match settings.get(SYNCPR) {
                0 => u64::MAX,
                power => 1 << power,
            },
            block_start: None,
            context: Context::default(),
            continuous: false,
            overflowed: out.fifo.len() > FIFO_SIZE,
            synced: skips_sync,
            triggered: false,
            timestamp_requested: false,
            cycles_since_timestamp: 0,
        };
        // An ETE may send nothing from a prohibited region, so its sync waits for a traced block.
        if !skips_sync && !tracer.overflowed && architecture != Architecture::Ete {
            tracer.sync(out);
        }
        tracer
    }

    /// Leaves the state that software can read in `settings`.
    pub fn stop(self, settings: &mut Settings, out: &mut Encoder) {
        self.filter.save(settings);
        self.resources.save(settings);
        out.finish_atoms();
        if self.overflowed {
            out.overflow();
        }
    }

    pub fn has_overflowed(&self) -> bool {
        self.overflowed
    }

    /// Reports an overflow once the FIFO has drained, and starts afresh.
    pub fn recover(&mut self, out: &mut Encoder) {
        if self.overflowed && out.fifo.len() < FIFO_SIZE / 4 {
            self.overflowed = false;
            out.overflow();
            self.sync(out);
        }
    }

    pub fn waypoint(&mut self, waypoint: Waypoint, core: &impl Core, out: &mut Encoder) {
        let Some(start) = self.block_start.replace(waypoint.target) else {
            self.context = core.context();
            return;
        };
        let context = self.context;
        let synchronises = waypoint.flow.synchronises();
        if synchronises {
            self.context = core.context();
        }

        let length = waypoint.end.wrapping_sub(start);
        let traced = context.aarch64
            && !context.prohibited
            && length <= LONGEST_BLOCK
            && self.observe(start, length, context.el);
        self.overflowed |= traced && out.fifo.len() > FIFO_SIZE;
        if !traced || self.overflowed {
            self.continuous = false;
            return;
        }

        self.open_block(start, context, out);
        self.close_block(waypoint, context, out);
        if self.resources.is_active(self.event_0) {
            self.triggered = true;
            if self.marks_event_0 {
                out.event();
            }
        }
        if synchronises {
            self.demand_timestamp();
        }
        if self.timestamps
            && self.timestamp_requested
            && self.cycles_since_timestamp >= self.least_cycles_per_timestamp
        {
            out.timestamp(core.timestamp());
            self.timestamp_requested = false;
            self.cycles_since_timestamp = 0;
        }
    }

    /// Shows a block to the resources and the filter. Returns whether to trace it.
    fn observe(&mut self, start: u64, length: u64, el: u8) -> bool {
        let block = Block {
            first: start,
            last: start.wrapping_add(length.saturating_sub(4)),
            el,
        };
        self.resources.step(length / 4, block, &self.filter);
        self.cycles_since_timestamp += length / 4;
        self.timestamp_requested |= self.resources.is_active(self.timestamp_event);
        self.filter.admits(block) && self.resources.is_active(self.view_event)
    }

    fn open_block(&mut self, start: u64, context: Context, out: &mut Encoder) {
        let sync_due = !self.synced || out.bytes_since_sync() >= self.sync_period;
        if sync_due {
            self.sync(out);
        }
        if !self.continuous {
            out.trace_on();
            self.demand_timestamp();
        }
        if sync_due || !self.continuous {
            out.address_with_context(start, context, self.ids);
        }
        self.continuous = true;
    }

    fn close_block(&mut self, waypoint: Waypoint, before: Context, out: &mut Encoder) {
        match waypoint.flow {
            Flow::NotTaken => return out.atom(false),
            Flow::Direct => return out.atom(true),
            Flow::Exception(kind) => out.exception(kind as u8, waypoint.end),
            Flow::Indirect | Flow::Isb | Flow::ExceptionReturn => out.atom(true),
        }

        let after = self.context;
        let changed = after.el != before.el || self.ids.differ(before, after);
        // The trace must not reveal an address at a level that is excluded.
        if after.aarch64 && !after.prohibited && self.filter.admits_level(after.el) {
            match (waypoint.flow, changed) {
                (Flow::Isb, false) => {}
                (Flow::Isb, true) => out.context(after, self.ids),
                (_, false) => out.address(waypoint.target),
                (_, true) => out.address_with_context(waypoint.target, after, self.ids),
            }
        }
        if waypoint.flow == Flow::ExceptionReturn && self.architecture != Architecture::Ete {
            out.exception_return();
        }
    }

    fn sync(&mut self, out: &mut Encoder) {
        out.sync();
        self.synced = true;
        self.demand_timestamp();
    }

    /// Asks for a timestamp after the next traced block, however recent the last one.
    fn demand_timestamp(&mut self) {
        self.timestamp_requested = true;
        self.cycles_since_timestamp = self.least_cycles_per_timestamp;
    }
}
