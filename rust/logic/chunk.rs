// SPDX-License-Identifier: GPL-2.0

//! What the hardware says of a chunk, while it runs and once it has ended.

/// Why trace was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    /// The buffer filled before it was switched.
    Wrap,
    /// A flush, a stop or a source's start did not finish in time.
    FlushTimeout,
    /// The sink could not write to memory.
    BusError,
    /// The ring had no room for the whole chunk.
    RingFull,
    /// The buffers were switched while a source was running.
    ForcedSwitch,
    /// perf stopped the event under a running program.
    PerfThrottle,
    /// The event was stopped for a system suspend, through which it had code to trace.
    Suspend,
    /// An ETF on the way to the sink was someone else's sink, and kept the trace.
    Diverted,
    /// One of the driver's own invariants did not hold.
    Bug,
}

/// How full the buffer of a running chunk is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fill {
    /// It holds this many bytes, and has lost none.
    Bytes(usize),
    /// It has filled or wrapped, or the sink has stopped by itself.
    Overflowed,
    /// The sink could not be started.
    Stuck,
    /// It is left to grow, because no ring could take it.
    Unwatched,
}

impl Fill {
    /// Returns how many bytes a buffer of `capacity` may have to deliver.
    pub(crate) fn pending(self, capacity: usize) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Overflowed => capacity,
            Self::Stuck | Self::Unwatched => 0,
        }
    }
}

/// A chunk that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Extent {
    /// The number of valid bytes.
    pub(crate) len: usize,
    /// The offset past the newest byte. It is less than `len` if the chunk wrapped.
    pub(crate) end: usize,
    /// Why the chunk is not all that the sources sent.
    pub(crate) loss: Option<Loss>,
}

impl Extent {
    /// A chunk of which no byte can be trusted.
    pub(crate) fn nothing(cause: Loss) -> Self {
        Self {
            loss: Some(cause),
            ..Self::default()
        }
    }
}
