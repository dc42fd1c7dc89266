// SPDX-License-Identifier: GPL-2.0

//! Packs the bytes of several trace sources into 16-byte frames.
//!
//! An even slot holds an ID (bit 0 set) or the top seven bits of a data byte. An odd slot holds
//! data. The last byte has a flag for each even slot: the data's bit 0, or, for an ID, that the
//! next slot still belongs to the previous ID.

pub const FRAME: usize = 16;
pub const TRIGGER_ID: u8 = 0x7d;

const FLAGS: usize = FRAME - 1;
const NULL_ID: u8 = 0;
/// Captures from Juno repeat an unchanged ID this often, so that a wrapped buffer can be read.
const FRAMES_PER_ID: u8 = 8;

#[derive(Default)]
pub struct Formatter {
    bypassed: bool,
    frame: [u8; FRAME],
    slot: usize,
    id: Option<u8>,
    frames_since_id: u8,
}

impl Formatter {
    /// A bypassed formatter stores bytes as they come, without IDs.
    pub fn new(bypassed: bool) -> Self {
        Self {
            bypassed,
            ..Self::default()
        }
    }

    /// Appends to `out` the frames that `bytes` complete.
    pub fn push(&mut self, id: u8, mut bytes: &[u8], out: &mut Vec<u8>) {
        if self.bypassed {
            return bytes.iter().for_each(|&byte| self.fill_slot(byte, out));
        }
        while !bytes.is_empty() {
            if self.id != Some(id) {
                self.change_id(id, out);
            }
            let (run, rest) = bytes.split_at(bytes.len().min(FLAGS - self.slot));
            let end = self.slot + run.len();
            self.frame[self.slot..end].copy_from_slice(run);
            let mut flags = self.frame[FLAGS];
            for flag in self.slot.div_ceil(2)..end.div_ceil(2) {
                flags |= (self.frame[2 * flag] & 1) << flag;
                self.frame[2 * flag] &= !1;
            }
            self.frame[FLAGS] = flags;
            self.advance_to(end, out);
            bytes = rest;
        }
    }

    /// Completes the open frame, then adds `extra_frames` empty ones.
    pub fn pad(&mut self, extra_frames: u8, out: &mut Vec<u8>) {
        if self.bypassed {
            self.fill_slot(1, out);
        }
        let spare = if self.bypassed { FRAME } else { FLAGS };
        let used = self.slot;
        if used > 0 {
            self.close_frame(spare - used, out);
        }
        for _ in 0..extra_frames {
            self.close_frame(spare, out);
        }
    }

    fn close_frame(&mut self, free_slots: usize, out: &mut Vec<u8>) {
        let needs_id = !self.bypassed && self.id != Some(NULL_ID);
        if needs_id {
            self.change_id(NULL_ID, out);
        }
        for _ in usize::from(needs_id)..free_slots {
            self.fill_slot(0, out);
        }
    }

    fn change_id(&mut self, id: u8, out: &mut Vec<u8>) {
        self.id = Some(id);
        self.frames_since_id = 0;
        let mut next = (id << 1) | 1;
        if self.slot % 2 == 1 {
            // An ID needs an even slot, so it trades places with the last data byte.
            let flag = self.slot / 2;
            std::mem::swap(&mut next, &mut self.frame[self.slot - 1]);
            next |= (self.frame[FLAGS] >> flag) & 1;
            self.frame[FLAGS] |= 1 << flag;
        }
        self.fill_slot(next, out);
    }

    fn fill_slot(&mut self, byte: u8, out: &mut Vec<u8>) {
        self.frame[self.slot] = byte;
        self.advance_to(self.slot + 1, out);
    }

    fn advance_to(&mut self, slot: usize, out: &mut Vec<u8>) {
        self.slot = slot;
        if self.slot == if self.bypassed { FRAME } else { FLAGS } {
            out.extend_from_slice(&std::mem::take(&mut self.frame));
            self.slot = 0;
            self.frames_since_id = (self.frames_since_id + 1) % FRAMES_PER_ID;
            if self.frames_since_id == 0 {
                self.id = None;
            }
        }
    }
}
