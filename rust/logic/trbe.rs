// SPDX-License-Identifier: GPL-2.0

//! A TRBE as a sink. It has one source, so it needs no lock and no other CPU.

use super::{
    budget::{self, Level},
    chunk::{Fill, Loss},
    context::{Caller, Context, Env},
    hw::{
        port::TrbePort,
        trbe::{Caps, Trbe},
    },
    in_place::{self, Geometry},
    irq::IrqState,
    output,
    primitives::Event,
    record::{Gap, Record},
    ring::FRAME,
    sink::Sink,
    stats::Stat,
    time::Nanos,
};

/// An ETE packet of one byte that means nothing.
const IGNORE: u8 = 0x70;

/// The trigger counter has 32 bits.
const MAX_WATERMARK: usize = 1 << 30;

#[derive(Debug, Default)]
struct Chunk {
    started: Nanos,
    capacity: usize,
    /// Traced code may have run in it.
    is_kept: bool,
    /// The source did not stop or start in time.
    has_stalled: bool,
}

/// The sink of one CPU.
pub(crate) struct TrbeSink<P> {
    /// The hardware.
    pub(crate) trbe: Trbe<P>,
    chunk: Chunk,
    gap: Gap,
    irq: IrqState,
}

/// Returns where a TRBE with these `caps` can write. `overruns` says that it has that erratum, which
/// is described in whole pages.
pub(crate) fn geometry<P: TrbePort>(caps: &Caps, overruns: bool) -> Geometry {
    Geometry {
        align: caps.align,
        page: if overruns { P::PAGE } else { caps.granule },
        overrun: if overruns { P::PAGE } else { 0 },
    }
}

impl<P: TrbePort> TrbeSink<P> {
    /// Creates an idle sink.
    pub(crate) fn new(port: P) -> Self {
        Self {
            trbe: Trbe::new(port),
            chunk: Chunk::default(),
            gap: Gap::None,
            irq: IrqState::default(),
        }
    }

    fn geometry(&self) -> Geometry {
        let caps = self.trbe.caps();
        geometry::<P>(&caps, caps.errata.overruns)
    }

    fn start_chunk(&mut self, cx: &Context<'_, impl Env>) {
        let window = self.geometry().open(cx, &[IGNORE; FRAME]);
        let watermark = budget::watermark(&cx.ring, window.len(), wanted(cx));
        self.chunk = Chunk {
            started: cx.env.now(),
            capacity: window.len(),
            ..Chunk::default()
        };
        (self.trbe).start(window, (!cx.settings.forces_timer()).then_some(watermark));
        self.irq.chunk_started(self.trbe.initial_fill());
    }

    /// Ends the chunk of a source that has stopped, and commits it.
    fn end_chunk(&mut self, cx: &Context<'_, impl Env>) {
        let (mut extent, geometry) = (self.trbe.stop(), self.geometry());
        let is_whole = extent.loss.is_none();
        let mut record = Record::default();
        if self.chunk.is_kept || extent.loss == Some(Loss::Bug) {
            geometry.explain_overflow(cx, &mut extent);
            let stalled = self.chunk.has_stalled.then_some(Loss::FlushTimeout);
            record = output::plan_record(cx, extent, [stalled, None, None], true);
            output::check_irq(cx, &record, self.trbe.watermark(), extent.len);
        }
        output::flag(cx, &mut self.gap, &mut record);

        // Only a tail that has moved back can leave less room than the window. The start is kept.
        let mut len = record.kept();
        // perf does not decode a record's last byte when the trace has timestamps. After a packet
        // that was cut, a decoder would take a trailer for the rest of it.
        if is_whole && len > 0 && len == extent.len {
            cx.event.write(len, &[IGNORE]);
            len = len.saturating_add(1);
        }
        output::commit(cx, len, record.flags);
        if !is_whole && self.chunk.capacity > 0 {
            let written = self.chunk.capacity.saturating_add(geometry.overrun);
            in_place::discard(cx, written.saturating_sub(len));
        }
    }

    fn describe(&mut self, cx: &Context<'_, impl Env>, fill: Fill) -> Level {
        let (watermark, pending) = (self.trbe.watermark(), fill.pending(self.chunk.capacity));
        let must_switch = watermark.is_some_and(|at| pending >= at || cx.settings.forces_timer());
        if cx.caller == Caller::Poll && !must_switch && self.irq.take_unmask() {
            cx.env.irq().unmask();
        }
        Level {
            fill,
            started: self.chunk.started,
            capacity: self.chunk.capacity,
            room: self.geometry().room(cx),
            wanted: wanted(cx),
            has_watermark: watermark.is_some(),
            irq_at: watermark.filter(|_| !self.irq.is_masked),
            must_switch,
            may_miss_switch: false,
            is_blocked: false,
            polls_at_rest: true,
            copier_room: None,
            has_work: self.irq.can_unmask(),
            is_producing: self.chunk.is_kept,
        }
    }
}

/// Each record costs the program an interrupt, so there is one only where it wakes the reader.
fn wanted(cx: &Context<'_, impl Env>) -> usize {
    output::until_wakeup(cx, 0).min(MAX_WATERMARK)
}

impl<E: Env, P: TrbePort> Sink<E> for TrbeSink<P> {
    const FILLER: [u8; FRAME] = [IGNORE; FRAME];

    fn start(&mut self, cx: &Context<'_, E>) -> Level {
        // The last stream may have been another session's.
        self.gap = Gap::None;
        self.start_chunk(cx);
        self.describe(cx, self.trbe.initial_fill())
    }

    fn stop(&mut self, cx: &Context<'_, E>, leaves_gap: bool) {
        if leaves_gap {
            self.gap = Gap::Unflagged;
        }
        self.chunk.has_stalled |= !cx.await_source();
        self.end_chunk(cx);
    }

    fn catch_up(&mut self, cx: &Context<'_, E>) -> bool {
        output::close_if_redirected(cx);
        // More room is of use only to a chunk that is to be given up for it.
        if budget::is_low(&cx.ring, self.chunk.capacity) {
            output::refresh(cx);
        }
        false
    }

    fn level(&mut self, cx: &Context<'_, E>) -> Level {
        self.describe(cx, self.trbe.fill())
    }

    fn set_producing(&mut self, _cx: &Context<'_, E>, is_producing: bool) {
        self.chunk.is_kept |= is_producing;
    }

    fn note_stall(&mut self, _cx: &Context<'_, E>) {
        self.chunk.has_stalled = true;
    }

    /// Enabling a TRBE brings no sync, but resuming its source does.
    fn switch(&mut self, cx: &Context<'_, E>, _force: bool) {
        let paused_at = cx.env.now();
        self.chunk.has_stalled |= !cx.pause_source();
        self.end_chunk(cx);
        if cx.truncated.get() {
            return;
        }
        match cx.event.handle() {
            Some(_) => output::refresh(cx),
            None => output::reopen(cx),
        }
        self.start_chunk(cx);
        self.chunk.has_stalled = !cx.resume_source();
        let paused = self.chunk.started.saturating_sub(paused_at);
        cx.env.report(Stat::Switch { sources: 1, paused });
    }

    fn room(&self, cx: &Context<'_, E>) -> usize {
        self.geometry().room(cx)
    }

    fn count_irq(&mut self, env: &E, is_off: bool) {
        if self.irq.count() || is_off {
            env.irq().mask();
            self.irq.is_masked = true;
        }
    }
}
