// SPDX-License-Identifier: GPL-2.0

//! The ETMv4 instruction trace packets, and the state that compresses them.

use super::Context;

const A_SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
/// With an INFO section that turns nothing on.
const TRACE_INFO: [u8; 3] = [0x01, 0x01, 0x00];
const OVERFLOW: [u8; 2] = [0x00, 0x05];
const TIMESTAMP: u8 = 0x02;
const TRACE_ON: u8 = 0x04;
const EXCEPTION: u8 = 0x06;
const EXCEPTION_RETURN: u8 = 0x07;
const EVENT_0: u8 = 0x71;
const CONTEXT: u8 = 0x81;
const ADDRESS_64_WITH_CONTEXT: u8 = 0x85;
const ADDRESS_MATCH: u8 = 0x90;
const ADDRESS_SHORT: u8 = 0x95;
const ADDRESS_32: u8 = 0x9a;
const ADDRESS_64: u8 = 0x9d;

/// Which identifiers a context packet carries.
#[derive(Clone, Copy)]
pub struct Ids {
    pub context: bool,
    pub virtual_context: bool,
}

impl Ids {
    pub fn differ(self, a: Context, b: Context) -> bool {
        self.context && a.context_id != b.context_id
            || self.virtual_context && a.virtual_context_id != b.virtual_context_id
    }
}

#[derive(Default)]
pub struct Encoder {
    /// Packets that the trace bus has not taken yet.
    pub fifo: Vec<u8>,
    taken: u64,
    synced_at: u64,
    /// Atoms not yet in a packet, the oldest in bit 0, with 1 for taken.
    atoms: u32,
    atom_count: u32,
    addresses: [u64; 3],
    timestamp: u64,
}

/// The one-byte packet for a pattern of atoms, if it has one. Each prefix of such a pattern has.
fn atom_packet(atoms: u32, count: u32) -> Option<u8> {
    Some(match (count, atoms) {
        (1, _) => 0xf6 | atoms as u8,
        (2, _) => 0xd8 | atoms as u8,
        (3, _) => 0xf8 | atoms as u8,
        (4, 0b1110) => 0xdc,
        (4, 0b0000) => 0xdd,
        (4, 0b1010) => 0xde,
        (4, 0b0101) => 0xdf,
        (5, 0b00000) => 0xd5,
        (5, 0b01010) => 0xd6,
        (5, 0b10101) => 0xd7,
        (5, 0b11110) => 0xf5,
        (4..=24, _) if atoms.trailing_ones() == count => 0xc0 | (count - 4) as u8,
        (4..=24, _) if atoms.trailing_ones() == count - 1 => 0xe0 | (count - 4) as u8,
        _ => return None,
    })
}

impl Encoder {
    /// Removes bytes that the trace bus took.
    pub fn take(&mut self, count: usize) {
        self.fifo.drain(..count);
        self.taken += count as u64;
    }

    fn total(&self) -> u64 {
        self.taken + self.fifo.len() as u64
    }

    pub fn bytes_since_sync(&self) -> u64 {
        self.total() - self.synced_at
    }

    pub fn atom(&mut self, taken: bool) {
        let atom = u32::from(taken);
        if atom_packet(self.atoms | (atom << self.atom_count), self.atom_count + 1).is_none() {
            self.finish_atoms();
        }
        self.atoms |= atom << self.atom_count;
        self.atom_count += 1;
    }

    pub fn finish_atoms(&mut self) {
        if let Some(packet) = atom_packet(self.atoms, self.atom_count) {
            self.fifo.push(packet);
        }
        (self.atoms, self.atom_count) = (0, 0);
    }

    fn packet<const N: usize>(&mut self, bytes: [u8; N]) {
        self.finish_atoms();
        self.fifo.extend_from_slice(&bytes);
    }

    /// A decoder can start here, so nothing after it may depend on anything before it.
    pub fn sync(&mut self) {
        self.finish_atoms();
        self.synced_at = self.total();
        self.packet(A_SYNC);
        self.packet(TRACE_INFO);
        self.addresses = [0; 3];
        self.timestamp = 0;
    }

    pub fn overflow(&mut self) {
        self.packet(OVERFLOW);
    }

    pub fn trace_on(&mut self) {
        self.packet([TRACE_ON]);
    }

    pub fn event(&mut self) {
        self.packet([EVENT_0]);
    }

    pub fn exception(&mut self, number: u8, return_address: u64) {
        self.packet([EXCEPTION, (number << 1) | 1]);
        self.address(return_address);
    }

    pub fn exception_return(&mut self) {
        self.packet([EXCEPTION_RETURN]);
    }

    pub fn address(&mut self, address: u64) {
        let address = address & !3;
        let changed = address ^ self.addresses[0];
        let [b0, b1, b2, b3, ..] = address_payload(address);
        if let Some(index) = self.addresses.iter().position(|&old| old == address) {
            self.packet([ADDRESS_MATCH | index as u8]);
        } else if changed >> 9 == 0 {
            self.packet([ADDRESS_SHORT, b0]);
        } else if changed >> 17 == 0 {
            self.packet([ADDRESS_SHORT, b0 | 0x80, (address >> 9) as u8]);
        } else if changed >> 32 == 0 {
            self.packet([ADDRESS_32, b0, b1, b2, b3]);
        } else {
            self.packet([ADDRESS_64]);
            self.fifo.extend_from_slice(&address_payload(address));
        }
        self.remember(address);
    }

    pub fn address_with_context(&mut self, address: u64, context: Context, ids: Ids) {
        self.packet([ADDRESS_64_WITH_CONTEXT]);
        self.fifo.extend_from_slice(&address_payload(address));
        self.context_payload(context, ids);
        self.remember(address & !3);
    }

    pub fn context(&mut self, context: Context, ids: Ids) {
        self.packet([CONTEXT]);
        self.context_payload(context, ids);
    }

    fn context_payload(&mut self, context: Context, ids: Ids) {
        const AARCH64_NON_SECURE: u8 = 0x30;
        let present = (u8::from(ids.virtual_context) << 6) | (u8::from(ids.context) << 7);
        self.fifo.push(context.el | AARCH64_NON_SECURE | present);
        if ids.virtual_context {
            self.fifo.extend(context.virtual_context_id.to_le_bytes());
        }
        if ids.context {
            self.fifo.extend(context.context_id.to_le_bytes());
        }
    }

    fn remember(&mut self, address: u64) {
        self.addresses = [address, self.addresses[0], self.addresses[1]];
    }

    /// Sends the low bits that changed, seven to a byte. A ninth byte holds eight.
    pub fn timestamp(&mut self, mut value: u64) {
        let mut changed = value ^ std::mem::replace(&mut self.timestamp, value);
        self.packet([TIMESTAMP]);
        for _ in 0..8 {
            changed >>= 7;
            if changed == 0 {
                return self.fifo.push(value as u8 & 0x7f);
            }
            self.fifo.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.fifo.push(value as u8);
    }
}

fn address_payload(address: u64) -> [u8; 8] {
    let mut bytes = address.to_le_bytes();
    bytes[0] = (address >> 2) as u8 & 0x7f;
    bytes[1] = (address >> 9) as u8 & 0x7f;
    bytes
}
