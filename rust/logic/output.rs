// SPDX-License-Identifier: GPL-2.0

//! Puts records in the ring of this CPU's event.

use super::{
    budget,
    chunk::{Extent, Loss},
    context::{Context, Env},
    primitives::Event,
    record::{Flags, Gap, Record},
    ring::FRAME,
    stats::Stat,
};

/// Returns how many bytes a record may take, as of when the handle was opened.
pub(crate) fn room(cx: &Context<'_, impl Env>) -> usize {
    cx.event.handle().map_or(0, |handle| cx.ring.room(&handle))
}

/// Returns how many bytes it takes to wake the reader, after a record of `len`.
pub(crate) fn until_wakeup(cx: &Context<'_, impl Env>, len: usize) -> usize {
    let handle = cx.event.handle();
    handle.map_or(0, |handle| cx.ring.until_wakeup(&handle, len))
}

/// Learns what the reader has freed, which perf tells only a handle that is being opened.
pub(crate) fn refresh(cx: &Context<'_, impl Env>) {
    if (cx.event.handle()).is_some_and(|handle| cx.ring.unread(&handle) > 0) {
        cx.event.end(0, Flags::default());
        cx.event.begin();
    }
}

/// Returns whether a record of `len` bytes of trace fits, counting all that the reader has freed.
pub(crate) fn fits(cx: &Context<'_, impl Env>, len: usize) -> bool {
    let needed = len.saturating_add(FRAME);
    if room(cx) < needed {
        refresh(cx);
    }
    room(cx) >= needed
}

/// Closes the handle of an event whose parent has been redirected. perf tells no child, and may
/// free the ring next.
pub(crate) fn close_if_redirected(cx: &Context<'_, impl Env>) {
    if cx.event.is_redirected() {
        cx.event.end(0, Flags::default());
    }
}

/// Fits `extent` into the ring, and counts what is lost. `other_losses` are those that the hardware
/// does not know of. `is_alone` says that no other source feeds the sink.
pub(crate) fn plan_record(
    cx: &Context<'_, impl Env>,
    mut extent: Extent,
    other_losses: [Option<Loss>; 3],
    is_alone: bool,
) -> Record {
    let [stalled, forced, diverted] = other_losses;
    for cause in [extent.loss.or(stalled), forced, diverted]
        .into_iter()
        .flatten()
    {
        cx.report_loss(cause, 0);
        extent.loss.get_or_insert(cause);
    }

    let may_be_full = !fits(cx, extent.len) || extent.loss == Some(Loss::RingFull);
    let record = if cx.ring.overwrite {
        // A record that is too long to last is still better than a gap.
        let fits_whole = cx.event.handle().is_some() && extent.len < cx.ring.size;
        Record::plan_snapshot(extent, if fits_whole { cx.ring.size } else { room(cx) })
    } else {
        // Disabling one event would not stop the other sources, and a task that is about to be
        // throttled needs its event.
        let may_truncate = may_be_full && is_alone && !cx.can_throttle();
        Record::plan(extent, room(cx), may_truncate)
    };
    if record.dropped > 0 {
        cx.report_loss(Loss::RingFull, record.dropped);
    }
    record
}

/// Leaves the rest of the session to the timer if a chunk has `reached` far past its `watermark`,
/// and its `record` has lost trace.
pub(crate) fn check_irq(
    cx: &Context<'_, impl Env>,
    record: &Record,
    watermark: Option<usize>,
    reached: usize,
) {
    let is_late = |at: usize| reached.saturating_sub(at) > budget::quantum(&cx.ring);
    if record.flags.any() && watermark.is_some_and(is_late) {
        cx.session.irq_was_late.set();
    }
}

/// Gives `record` its final flags.
pub(crate) fn flag(cx: &Context<'_, impl Env>, gap: &mut Gap, record: &mut Record) {
    gap.flag(record, cx.event.handle().is_some());
    cx.truncated.set(record.flags.truncated);
}

/// Makes a record of the `len` bytes past the head, if there are any or there is a flag. That
/// closes the handle.
pub(crate) fn commit(cx: &Context<'_, impl Env>, len: usize, flags: Flags) {
    if len > 0 || flags.any() {
        let room = room(cx).saturating_sub(len);
        // A tracepoint can pause or resume the event, which needs the handle.
        cx.env.report(Stat::Commit { len, flags, room });
        cx.event.end(len, flags);
    }
}

/// Opens the handle again, unless perf is about to disable the event.
pub(crate) fn reopen(cx: &Context<'_, impl Env>) {
    if !cx.truncated.get() {
        cx.event.begin();
    }
}

/// Fills `len` bytes at the head with `filler`, and moves the head past them without a record.
pub(crate) fn pad(cx: &Context<'_, impl Env>, filler: &[u8; FRAME], len: usize) {
    #[allow(clippy::disallowed_methods, reason = "the step is a constant")]
    for offset in (0..len).step_by(FRAME) {
        let rest = len.saturating_sub(offset);
        cx.event.write(offset, filler.get(..rest).unwrap_or(filler));
    }
    cx.event.skip(len);
}

/// Pads the ring up to its next wake-up, if the reader would otherwise sleep on.
pub(crate) fn wake_reader(cx: &Context<'_, impl Env>, filler: &[u8; FRAME]) {
    if let Some(len) = (cx.event.handle()).and_then(|handle| cx.ring.padding_to_wake(&handle)) {
        pad(cx, filler, len);
    }
}
