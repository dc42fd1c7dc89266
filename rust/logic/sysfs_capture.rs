// SPDX-License-Identifier: GPL-2.0

//! Capture through sysfs: its options, and the stream that its buffer reads as.
//!
//! Both are those of the stock driver, which users' scripts and decoders expect.

use super::hw::{port::TmcBuffer, tmc::Triggers};
use super::{
    chunk::Extent,
    record::Record,
    ring::FRAME,
    settings::{line, BadValue},
};

/// A frame of synchronisation words, at which a decoder resets.
const BARRIER: [u8; FRAME] = *b"\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f";

/// How the buffer is allocated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// Contiguous if possible.
    Auto,
    /// The same, by the user's choice.
    Contiguous,
    /// Scattered if possible.
    Scattered,
}

impl Layout {
    /// Returns its name in sysfs.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Contiguous => "flat",
            Self::Scattered => "tmc-sg",
        }
    }
}

/// The options. A change applies from the next capture on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) buffer_size: u32,
    pub(crate) layout: Layout,
    /// Whether the ETR and firmware allow [`Layout::Scattered`].
    pub(crate) may_scatter: bool,
    pub(crate) triggers: Triggers,
}

/// Parses a number as C would write it, or a hexadecimal one with an optional prefix.
fn number(text: &[u8], always_hex: bool) -> Result<u32, BadValue> {
    let text = line(text)?;
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None if always_hex => (text, 16),
        None if text.starts_with('0') => (text, 8),
        None => (text, 10),
    };
    u32::from_str_radix(digits, radix).map_err(|_| BadValue)
}

impl Options {
    /// Sets the size to a whole number of pages, at least one.
    pub(crate) fn set_buffer_size(&mut self, text: &[u8], page: u32) -> Result<(), BadValue> {
        let size = number(text, false)?;
        if size == 0 || size.checked_rem(page) != Some(0) {
            return Err(BadValue);
        }
        self.buffer_size = size;
        Ok(())
    }

    /// Sets [`Triggers::words_after`].
    pub(crate) fn set_trigger_count(&mut self, text: &[u8]) -> Result<(), BadValue> {
        number(text, true).map(|words| self.triggers.words_after = words)
    }

    /// Sets [`Triggers::stop_on_flush`].
    pub(crate) fn set_stop_on_flush(&mut self, text: &[u8]) -> Result<(), BadValue> {
        let value = u8::try_from(number(text, false)?).map_err(|_| BadValue)?;
        self.triggers.stop_on_flush = value != 0;
        Ok(())
    }

    /// Sets the layout by its name.
    pub(crate) fn set_layout(&mut self, text: &[u8]) -> Result<(), BadValue> {
        let name = line(text)?;
        self.layout = [Layout::Auto, Layout::Contiguous, Layout::Scattered]
            .into_iter()
            .filter(|&layout| layout != Layout::Scattered || self.may_scatter)
            .find(|layout| layout.name() == name)
            .ok_or(BadValue)?;
        Ok(())
    }
}

/// Lends `reader` up to `len` bytes from `position` in the stream of `extent`: its trace from the
/// oldest byte on. If there is a gap before that, a barrier stands in for the first frame.
pub(crate) fn read(
    (buffer, extent): &(impl TmcBuffer, Extent),
    position: usize,
    len: usize,
    reader: impl FnOnce(&[u8]),
) {
    if len == 0 || position >= extent.len {
        return;
    }
    if extent.loss.is_some() && position < FRAME {
        let end = position.saturating_add(len).min(FRAME);
        return reader(BARRIER.get(position..end).unwrap_or_default());
    }
    let [older, newer] = Record::plan(*extent, usize::MAX, false).parts;
    let (part, skipped) = match position.checked_sub(older.len()) {
        Some(skipped) => (newer, skipped),
        None => (older, position),
    };
    let start = part.start.saturating_add(skipped);
    buffer.read(start..part.end.min(start.saturating_add(len)), reader);
}
