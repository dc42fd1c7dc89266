// SPDX-License-Identifier: GPL-2.0

//! The ways to the registers.

use core::ops::Range;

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

/// Memory for an ETR's trace, which the ETR cannot write to while anyone else has it.
pub(crate) trait TmcBuffer {
    /// Lends `reader` as much of `range` as is contiguous, unless that is empty or out of bounds.
    fn read(&self, range: Range<usize>, reader: impl FnOnce(&[u8]));
}

/// An ETR and the buffer that it writes to.
///
/// The registers that aim the ETR at memory are reachable through these methods only.
pub(crate) trait TmcPort: Regs {
    /// The kind of buffer.
    type Buffer: TmcBuffer;

    /// Returns the size of its buffer.
    fn buffer_size(&self) -> usize;

    /// Aims the disabled ETR at its buffer and enables it. With `rewind`, also sets the read and
    /// write pointers to the start of that buffer.
    fn enable(&mut self, rewind: bool);

    /// Clears `CTL.TraceCaptEn`.
    fn disable(&mut self);

    /// Makes sure that the disabled ETR is done with its buffer. Returns the offset of the write
    /// pointer, or `None` if that points elsewhere.
    fn release(&mut self) -> Option<usize>;

    /// Exchanges its buffer for `other`, if it has been released. Returns whether it did.
    fn exchange(&mut self, other: &mut Self::Buffer) -> bool;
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
/// | scratch page | the ring | the ring again | one more page of it |
/// ```
///
/// Addresses are offsets into that view. The base is always the scratch page.
pub(crate) trait TrbePort {
    /// The size of a page.
    const PAGE: usize;

    /// Aims the disabled TRBE at `window` and enables it, with `modes` in the other fields of
    /// `TRBLIMITR_EL1`. There is an `ISB` before and after the enable. Returns false, and does
    /// nothing, if the window is not in the view.
    fn enable(&mut self, window: Range<usize>, modes: u64) -> bool;

    /// Drains the TRBE if [`TrbePort::enable`] has enabled it, disables it, drains it again and
    /// executes an `ISB`. Tracing must be prohibited.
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
