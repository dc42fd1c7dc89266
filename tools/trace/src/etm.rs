// SPDX-License-Identifier: GPL-2.0

//! Decodes the instruction trace of ETMv4 and ETE, for AArch64 code.
//!
//! A [`Deframer`] parts a shared sink's trace by source, [`Packets`] parses one source's, and a
//! [`Follower`] takes those through the code. OpenCSD is not used for this, because its decoders
//! report errors through one object with no lock, and so cannot run side by side.

mod a64;
mod follow;
mod frames;
mod packets;
mod windows;

use anyhow::{ensure, Result};

use crate::file::Unit;
pub(crate) use a64::{classify, End};
pub use follow::{Cause, Follower, Memory, Observer, Place, Region, Transfer};
pub use frames::{Deframer, FRAME_SIZE};
pub use packets::{find_sync, Context, Packet, Packets};
pub use windows::{windows, Window};

/// Whether `bytes` are what a sink or its driver fills space with: zeros, Ignore packets, or
/// frames of the null ID.
pub fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(byte, 0x00 | 0x01 | 0x70))
}

/// Refuses, by name, a trace unit whose trace a [`Follower`] would get wrong.
pub fn check_support(unit: &Unit) -> Result<()> {
    let features = [
        (unit.idr[3] != 0, "speculative instructions"),
        (unit.configr & (3 << 13) != 0, "Q elements"),
        (unit.configr & (7 << 8) != 0, "conditional instructions"),
        (unit.configr & (3 << 1) != 0, "loads and stores"),
    ];
    features.into_iter().try_for_each(|(is_on, name)| {
        ensure!(!is_on, "a trace unit traces {name}, which is not supported");
        Ok(())
    })
}
