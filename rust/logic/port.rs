// SPDX-License-Identifier: GPL-2.0

//! What the logic needs from the hardware and from the kernel.

use super::{
    record::Flags,
    ring::Window,
    stall::{Hold, Patience, Progress},
    stats::Event,
};
use core::ops::Range;

/// A monotonic time or a duration, in nanoseconds.
pub(crate) type Nanos = u64;

/// A time source for code that runs with interrupts off.
pub(crate) trait Clock {
    /// Returns the current time.
    fn now(&self) -> Nanos;

    /// Marks one turn of a busy wait.
    fn relax(&self);

    /// Spins until `done` holds or `deadline` passes, and returns whether it held.
    fn spin_until(&self, deadline: Nanos, mut done: impl FnMut() -> bool) -> bool {
        loop {
            // Sampled first, so that a stall between the two tests is not taken for a timeout.
            let expired = self.now() >= deadline;
            if done() {
                return true;
            }
            if expired {
                return false;
            }
            self.relax();
        }
    }
}

/// The 32-bit registers of a CoreSight component.
pub(crate) trait ReadRegs {
    /// Reads the register at `offset`.
    fn read(&self, offset: usize) -> u32;
}

/// The registers of a component that is ours to program.
pub(crate) trait Regs: ReadRegs {
    /// Writes the register at `offset`.
    fn write(&self, offset: usize, value: u32);
}

/// An ETR with its two buffers: the *active* one, and the *retired* one that holds the last capture.
///
/// The registers that aim the ETR at memory are reachable through these methods only.
pub(crate) trait EtrPort: Regs {
    /// Returns the size of each buffer.
    fn buffer_size(&self) -> usize;

    /// Aims the disabled ETR at the active buffer and enables it. With `rewind`, also sets the
    /// read and write pointers to the start of that buffer.
    fn capture(&mut self, rewind: bool);

    /// Clears `CTL.TraceCaptEn`.
    fn halt(&mut self);

    /// Exchanges the buffers of the disabled ETR. Returns the offset of the write pointer in the
    /// one now retired, or `None` if it points elsewhere.
    fn retire(&mut self) -> Option<usize>;

    /// Lends `range` of the retired buffer to `reader`.
    fn read_retired(&mut self, range: Range<usize>, reader: impl FnOnce(&[u8]));
}

/// A barrier instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Barrier {
    /// `ISB`.
    Context,
    /// `TSB CSYNC`.
    Trace,
    /// `DSB NSH`.
    Data,
}

/// This CPU's TRBE, and the view of a ring that it writes through:
///
/// ```text
/// | scratch page | the ring | the ring's start again, for the longest window and one more page |
/// ```
///
/// Addresses are offsets into that view. No method implies a barrier.
pub(crate) trait TrbePort {
    /// The size of a page.
    const PAGE: usize;

    /// Sets the base and the write pointer of the disabled TRBE.
    fn aim(&mut self, base: usize, pointer: usize);

    /// Enables it up to `limit`, with `modes` in the other fields of `TRBLIMITR_EL1`.
    fn enable(&mut self, limit: usize, modes: u64);

    /// Clears `TRBLIMITR_EL1.E`.
    fn disable(&mut self);

    /// Reads the write pointer. Returns `None` if it is outside the view.
    fn pointer(&self) -> Option<usize>;

    /// Reads `TRBSR_EL1`.
    fn status(&self) -> u64;

    /// Writes `TRBSR_EL1`.
    fn set_status(&mut self, status: u64);

    /// Reads `TRBTRG_EL1`.
    fn trigger(&self) -> u32;

    /// Writes `TRBTRG_EL1`.
    fn set_trigger(&mut self, bytes: u32);

    /// Executes `barrier`.
    fn barrier(&self, barrier: Barrier);
}

/// The ring of the source on this CPU.
pub(crate) trait AuxRing {
    /// Describes the open transaction, if there is one.
    fn window(&self) -> Option<Window>;

    /// Stores `bytes` at `offset` past the head.
    fn write(&mut self, offset: usize, bytes: &[u8]);

    /// Moves the head by `len` without a record.
    fn skip(&mut self, len: usize);

    /// Ends the transaction. It leaves a record unless `len` is 0 and there are no `flags`.
    fn commit(&mut self, len: usize, flags: Flags);

    /// Opens a new transaction. This fails while the ring is being unmapped.
    fn reopen(&mut self);

    /// Lends `f` the state that follows this ring, and its recording, from CPU to CPU.
    fn with_progress<R>(&self, f: impl FnOnce(&mut Progress, &mut Patience) -> R) -> Option<R>;
}

/// The CPU that runs the logic, with interrupts off.
pub(crate) trait Cpu: Clock + AuxRing {
    /// Returns this CPU's number.
    fn id(&self) -> usize;

    /// Returns the address of the instruction that the current interrupt has interrupted, or 0 if
    /// the CPU was idle.
    fn interrupted_address(&self) -> usize;

    /// Returns for how long it will go on ignoring its timer and kicks, if it is
    /// [resting](super::overload).
    fn rest(&self) -> Option<Nanos>;

    /// Stops this CPU's source.
    fn pause_source(&mut self);

    /// Restarts this CPU's source, which sends a sync, unless the user has paused it.
    fn resume_source(&mut self);

    /// Returns whether this CPU's stopped source has sent all its trace.
    fn is_source_idle(&self) -> bool;

    /// Has [`service`](super::drain::service) run on this CPU after `delay`, in place of any
    /// earlier request.
    fn arm(&mut self, delay: Nanos);

    /// Withdraws the request made with [`Cpu::arm`].
    fn disarm(&mut self);

    /// Has [`service`](super::drain::service) run on `cpu` as soon as it takes interrupts.
    fn kick(&mut self, cpu: usize);

    /// Holds the current task, and each task that follows it here until [`Cpu::stop_holding`].
    fn hold(&mut self) -> Hold;

    /// Lets the tasks that come to this CPU run.
    fn stop_holding(&mut self);

    /// Acknowledges and unmasks the watermark interrupt. Never called with the sink's lock held.
    fn unmask_interrupt(&mut self);

    /// Stores the word that the sink's CPUs spin on, with release ordering.
    fn post(&mut self, word: u32);

    /// Loads the word stored by [`Cpu::post`], with acquire ordering.
    fn posted(&self) -> u32;

    /// Reports `event` to the tracepoints.
    fn trace(&mut self, event: Event);
}
