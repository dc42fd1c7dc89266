// SPDX-License-Identifier: GPL-2.0

//! What a stream needs from its sink.

use super::{
    budget::Level,
    context::{Context, Env},
    ring::FRAME,
};

/// One CPU's end of a sink.
///
/// Whether other CPUs share the sink, and whether it copies or writes straight into the ring, is
/// its own business.
pub(crate) trait Sink<E: Env> {
    /// Bytes that a decoder of its trace discards.
    const FILLER: [u8; FRAME];

    /// Adds this CPU's source, which starts once perf is done. This waits for no round or copy.
    fn start(&mut self, cx: &Context<'_, E>) -> Level;

    /// Removes the source, which has stopped, and makes sure that its trace reaches a ring.
    /// `leaves_gap` says that its task runs on untraced. This may close the handle.
    fn stop(&mut self, cx: &Context<'_, E>, leaves_gap: bool);

    /// Goes on with the sink's own work, and learns what the reader has freed. This may close the
    /// handle. Returns whether there was such work, which is enough for one interrupt.
    fn catch_up(&mut self, cx: &Context<'_, E>) -> bool;

    /// Looks at the chunk.
    fn level(&mut self, cx: &Context<'_, E>) -> Level;

    /// Notes whether this CPU can run traced code. A chunk in which none could is dropped: it holds
    /// only the syncs of throttled tasks that woke to look at their ring.
    fn set_producing(&mut self, cx: &Context<'_, E>, is_producing: bool);

    /// Has the chunk flagged, because the source did not start in time.
    fn note_stall(&mut self, cx: &Context<'_, E>);

    /// Ends the chunk and starts the next. With `force`, that may cost trace of a CPU that does
    /// not answer. After a TRUNCATED record the source is removed, and stays paused.
    fn switch(&mut self, cx: &Context<'_, E>, force: bool);

    /// Returns the most that a new chunk could put in the ring.
    fn room(&self, cx: &Context<'_, E>) -> usize;

    /// Counts an interrupt, and masks it if the chunk has had too many or the stream `is_off`.
    fn count_irq(&mut self, env: &E, is_off: bool);
}
