// SPDX-License-Identifier: GPL-2.0

//! The frames in which a shared sink mixes its sources.

/// In bytes.
pub const FRAME_SIZE: usize = 16;

/// The IDs from here on carry no source's trace, and nor does 0.
const RESERVED_IDS: usize = 0x70;

/// The stock drivers fill a frame with this where their buffer wrapped.
const BARRIER: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];

/// The bit of each even byte that makes it an ID.
const ID_FLAGS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;

/// Parts formatted trace by source.
pub struct Deframer {
    /// The bytes of each trace ID, until the caller takes them.
    pub streams: Vec<Vec<u8>>,
    id: usize,
}

impl Deframer {
    /// The bytes before the first ID go to `id`, or are dropped if that is 0.
    pub fn starting_with(id: usize) -> Self {
        Self {
            streams: vec![Vec::new(); RESERVED_IDS],
            id,
        }
    }

    /// Forgets whose bytes come next, as at the start of a record.
    pub fn reset(&mut self) {
        self.id = 0;
    }

    /// Takes whole frames.
    pub fn feed(&mut self, mut frames: &[u8]) {
        while let Some((&frame, rest)) = frames.split_first_chunk::<FRAME_SIZE>() {
            frames = rest;
            // The last byte has the lowest bit of each even one.
            let [mut bytes @ .., low_bits] = frame;
            if u128::from_le_bytes(frame) & ID_FLAGS == 0 {
                (0..8).for_each(|pair| bytes[2 * pair] |= (low_bits >> pair) & 1);
                self.put(&bytes);
            } else if frame.starts_with(&BARRIER) {
                self.reset();
            } else {
                for (index, pair) in bytes.chunks(2).enumerate() {
                    self.take_pair(pair, (low_bits >> index) & 1);
                }
            }
        }
    }

    /// Beside an ID, `low_bit` says that the byte after it is still the old source's.
    fn take_pair(&mut self, pair: &[u8], low_bit: u8) {
        let (first, second) = (pair[0], &pair[1..]);
        if first & 1 == 0 {
            self.put(&[first | low_bit]);
            self.put(second);
        } else if low_bit == 1 {
            self.put(second);
            self.id = usize::from(first >> 1);
        } else {
            self.id = usize::from(first >> 1);
            self.put(second);
        }
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        if (1..RESERVED_IDS).contains(&self.id) {
            self.streams[self.id].extend_from_slice(bytes);
        }
    }
}
