// SPDX-License-Identifier: GPL-2.0

//! What the logic needs from the kernel.
//!
//! Every method runs on one CPU, with interrupts and pseudo-NMIs off.

use super::{
    record::Flags,
    ring::{Handle, Ring},
    stats::Stat,
    time::{Clock, Nanos},
};

/// The types that CPUs share.
pub(crate) trait Kernel {
    /// A raw spinlock, which [`Locker::locked`] takes.
    type Lock<T>;
    /// A word.
    type Atomic: Atomic;
}

/// A word that needs no lock. It starts at 0.
pub(crate) trait Atomic {
    /// Creates one.
    fn zero() -> Self;

    /// Loads it, with acquire ordering.
    fn get(&self) -> u64;

    /// Stores `value`, fully ordered, and returns the old one.
    fn swap(&self, value: u64) -> u64;
}

/// The current task, as far as that bears on throttling it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Task {
    /// It is exiting.
    pub(crate) exiting: bool,
    /// A fatal signal is pending.
    pub(crate) killed: bool,
    /// It is a kernel thread, or a worker that stays in the kernel.
    pub(crate) kernel_thread: bool,
    /// It has a signal on which the kernel acts without user code, as to stop or freeze it.
    pub(crate) is_signalled: bool,
    /// It has been told to stop, and has a handler for that. `SIGCONT` would take that back.
    pub(crate) is_stopping: bool,
    /// It has a real-time or deadline priority.
    pub(crate) real_time: bool,
    /// It belongs to the process that mapped the ring.
    pub(crate) reader: bool,
}

impl Task {
    /// Returns whether it can ever run another user instruction.
    pub(crate) fn has_user_code_left(&self) -> bool {
        !(self.exiting || self.killed || self.kernel_thread)
    }

    /// Returns whether it must not wait for the reader.
    pub(crate) fn is_exempt(&self) -> bool {
        self.real_time || self.reader
    }
}

/// Something that the user should know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Advice {
    /// This CPU cannot poll a ring of `size` bytes often enough. One of `enough` would do.
    RingTooSmall { size: usize, enough: usize },
    /// Trace has come at this `rate` in MB/s, which is more than the timer is paced for.
    TooFast { rate: u64 },
    /// The watermark interrupt came too late, or not at all.
    LateIrq,
    /// The sink has failed to write to memory, for which it has no interrupt.
    BusError,
    /// An ETF has kept trace that was meant for the sink.
    Diverted,
}

/// A context in which locks can be taken.
pub(crate) trait Locker: Clock {
    /// The types that CPUs share.
    type Kernel: Kernel;

    /// Runs `f` with `lock` held.
    fn locked<T, R>(
        &self,
        lock: &<Self::Kernel as Kernel>::Lock<T>,
        f: impl FnOnce(&mut T) -> R,
    ) -> R;
}

/// This CPU.
pub(crate) trait Cpu: Locker {
    /// Returns its number.
    fn id(&self) -> usize;

    /// Spins while `word` holds `value`, until `deadline` at the latest.
    fn spin_while(&self, word: &<Self::Kernel as Kernel>::Atomic, value: u64, deadline: Nanos);

    /// Has this CPU's stream polled at `expiry`, in place of any earlier request.
    fn start_timer(&self, expiry: Nanos);

    /// Withdraws the request, if that can be done from here.
    fn cancel_timer(&self);

    /// Has the stream of another CPU polled as soon as that takes interrupts.
    fn send_ipi(&self, cpu: usize);

    /// Sets whether this CPU's stream is told of each task that comes out of the scheduler.
    fn hook_scheduler(&self, on: bool);

    /// Returns whether the current task is the idle task.
    fn is_idle(&self) -> bool;

    /// Returns whether this is an interrupt, as when perf disables an event from another CPU.
    fn in_interrupt(&self) -> bool;

    /// Describes the current task.
    fn task(&self) -> Task;

    /// Has the current task run [`wait`](super::throttle::wait) before its next user instruction.
    /// In an interrupt, or while a worker makes more works, this can only [`Cpu::reschedule`] it,
    /// for the hook to ask again. `may_wake` allows waking that worker. Returns false if there is
    /// no memory.
    fn queue_task_work(&self, may_wake: bool) -> bool;

    /// Has the current task pass through the scheduler before its next user instruction.
    fn reschedule(&self);

    /// Emits the tracepoint for `stat`, if it has one.
    fn trace(&self, stat: Stat);

    /// Writes to the kernel log. Not under the scheduler's locks.
    fn log(&self, advice: Advice);

    /// Reports a broken invariant, as `WARN_ONCE` does.
    fn warn(&self, what: &'static str);
}

/// The sink's level-triggered interrupt. Under the scheduler's locks it can only be looked at.
pub(crate) trait Irq {
    /// Returns whether it comes to this CPU. With `may_move`, it is first routed here if it can be.
    fn is_local(&self, may_move: bool) -> bool;

    /// Notes that this CPU no longer owns it. Returns whether it still comes, which it does not if
    /// each CPU has its own.
    fn release(&self) -> bool {
        true
    }

    /// Masks it, from its handler.
    fn mask(&self);

    /// Undoes [`Irq::mask`].
    fn unmask(&self);

    /// Lowers the line if that outlasts its cause, as a CTI's does.
    fn acknowledge(&self) {}
}

/// The perf event that is running on this CPU: its `perf_output_handle`, and its source.
pub(crate) trait Event {
    /// Describes it and its ring.
    fn ring(&self) -> Ring;

    /// Describes the handle, if it is open.
    fn handle(&self) -> Option<Handle>;

    /// Stores `bytes` at `offset` past the head.
    fn write(&self, offset: usize, bytes: &[u8]);

    /// Exchanges the [blocks](super::ring::BLOCK) at two different offsets into the ring.
    fn swap_blocks(&self, a: usize, b: usize);

    /// Moves the head by `len` without a record.
    fn skip(&self, len: usize);

    /// Closes the handle, if it is open. That leaves a record if there is a `len` or a flag.
    fn end(&self, len: usize, flags: Flags);

    /// Opens it, if it is closed. This fails while the ring is being unmapped. An event whose
    /// handle stays closed is stopped before this CPU takes another interrupt.
    fn begin(&self);

    /// Returns whether the event's output has been sent to another ring.
    fn is_redirected(&self) -> bool;

    /// Stops the source.
    fn pause_source(&self);

    /// Restarts it, which sends a sync, unless the user has paused it. Returns false on a failure.
    fn resume_source(&self) -> bool;

    /// Returns whether the stopped source has sent all its trace.
    fn is_source_idle(&self) -> bool;

    /// Returns whether an ETF on the source's path is set up as a sink, and so passes nothing on.
    fn is_diverted(&self) -> bool;
}
