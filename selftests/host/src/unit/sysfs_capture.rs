// SPDX-License-Identifier: GPL-2.0

//! The settings of capture through sysfs, and the stream that its buffer reads as.

use crate::logic::{
    chunk::{Extent, Loss},
    hw::{port::TmcBuffer, tmc::Triggers},
    settings::BadValue,
    sysfs_capture::{self, Layout, Options},
};
use std::ops::Range;

const OPTIONS: Options = Options {
    buffer_size: 1 << 20,
    layout: Layout::Auto,
    may_scatter: false,
    triggers: Triggers {
        words_after: 0,
        stop_on_flush: false,
    },
};

/// A buffer in which each byte is its own offset.
struct Offsets;

impl TmcBuffer for Offsets {
    fn read(&self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        reader(&Vec::from_iter(range.map(|offset| offset as u8)));
    }
}

/// Reads such a buffer to its end, `step` bytes at a time.
fn read(extent: Extent, step: usize) -> Vec<u8> {
    let mut stream = Vec::new();
    loop {
        let position = stream.len();
        sysfs_capture::read(&(Offsets, extent), position, step, |bytes| {
            assert!((1..=step).contains(&bytes.len()));
            stream.extend(bytes);
        });
        if stream.len() == position {
            return stream;
        }
    }
}

#[test]
fn a_buffer_that_has_not_wrapped_reads_as_it_is() {
    let extent = Extent {
        len: 48,
        end: 48,
        loss: None,
    };
    for step in [1, 7, 4096] {
        assert_eq!(read(extent, step), Vec::from_iter(0..48));
    }
}

#[test]
fn a_wrapped_buffer_reads_from_its_oldest_frame_which_becomes_a_barrier() {
    for end in [0, 32, 112] {
        let extent = Extent {
            len: 128,
            end,
            loss: Some(Loss::Wrap),
        };
        let mut expected = 0x7fff_ffffu32.to_le_bytes().repeat(4);
        expected.extend((16..128).map(|position| ((end + position) % 128) as u8));
        for step in [1, 7, 4096] {
            assert_eq!(read(extent, step), expected);
        }
    }
}

#[test]
fn the_buffer_size_is_whole_pages_in_any_base() {
    let mut options = OPTIONS;
    for (text, size) in [("8192\n", 8192), ("0x10000", 65536), ("010000", 4096)] {
        assert_eq!(options.set_buffer_size(text.as_bytes(), 4096), Ok(()));
        assert_eq!(options.buffer_size, size);
    }
    for text in ["", "0", "4097", "-4096", "0x100000000", "4096k"] {
        assert_eq!(
            options.set_buffer_size(text.as_bytes(), 4096),
            Err(BadValue)
        );
        assert_eq!(options.buffer_size, 4096);
    }
}

#[test]
fn the_trigger_count_is_always_hexadecimal() {
    let mut options = OPTIONS;
    for text in ["10\n", "0x10"] {
        options.set_trigger_count(text.as_bytes()).unwrap();
        assert_eq!(options.triggers.words_after, 16);
    }
}

#[test]
fn only_an_etr_that_may_scatter_can_be_told_to() {
    let mut options = OPTIONS;
    assert_eq!(options.set_layout(b"tmc-sg\n"), Err(BadValue));
    options.may_scatter = true;
    assert_eq!(options.set_layout(b"tmc-sg\n"), Ok(()));
    assert_eq!(options.set_layout(b"catu"), Err(BadValue));
    assert_eq!(options.layout, Layout::Scattered);
}

#[test]
fn any_byte_but_zero_sets_stop_on_flush() {
    let mut options = OPTIONS;
    for (text, stops) in [("1\n", true), ("0", false), ("255", true)] {
        assert_eq!(options.set_stop_on_flush(text.as_bytes()), Ok(()));
        assert_eq!(options.triggers.stop_on_flush, stops);
    }
    assert_eq!(options.set_stop_on_flush(b"256"), Err(BadValue));
}
