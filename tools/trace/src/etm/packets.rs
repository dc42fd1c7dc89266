// SPDX-License-Identifier: GPL-2.0

//! The packets of one source.

use memchr::memmem;

use super::is_padding;
use crate::file::{ThreadIds, Unit};

const SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];

/// Where the first sync in `bytes` starts.
pub fn find_sync(bytes: &[u8]) -> Option<usize> {
    memmem::find(bytes, &SYNC)
}

/// What the trace has said of the code that is running.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Context {
    pub is_aarch32: bool,
    /// Present if the unit traces it.
    pub tid: Option<u32>,
}

/// What a packet means to a decoder. Addresses and timestamps are whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packet {
    /// A sync is complete.
    Info,
    /// The trace resumes, at another place.
    TraceOn,
    /// The next `count` branches have run. From the lowest, `taken` has a bit for each.
    Atoms {
        count: u8,
        taken: u32,
    },
    /// Where the next instruction lies.
    Address(u64),
    /// The branch at this address was taken, and none before it.
    Source(u64),
    Context(Context),
    /// Instructions have run up to `resume`, which has not. None has, if `is_target`.
    Exception {
        kind: u8,
        resume: u64,
        is_target: bool,
    },
    Timestamp(u64),
    /// Trace is missing, or cannot be parsed.
    Lost,
    Unsupported(&'static str),
    /// Nothing that moves the decoder, such as a cycle count.
    Other,
}

/// Parses a source's bytes. It starts at the first sync, and ends before a packet that is cut.
#[derive(Clone)]
pub struct Packets<'a> {
    rest: &'a [u8],
    size: usize,
    thread_ids: ThreadIds,
    /// In bytes.
    context_id_size: usize,
    virtual_id_size: usize,
    cycle_counts_commit: bool,
    is_ete: bool,
    /// The newest first.
    addresses: [u64; 3],
    timestamp: u64,
    context: Context,
    /// An exception whose address is the next one.
    exception: Option<(u8, bool)>,
    /// The second meaning of a packet that has two.
    queued: Option<Packet>,
}

impl Iterator for Packets<'_> {
    type Item = Packet;

    #[inline(always)]
    fn next(&mut self) -> Option<Packet> {
        if self.queued.is_some() {
            return self.queued.take();
        }
        let header = self.byte()?;
        match ATOMS[usize::from(header)] {
            (0, _) => self.parse(header),
            (count, taken) => Some(Packet::Atoms { count, taken }),
        }
    }
}

/// What [`atoms`] gives for each header.
static ATOMS: [(u8, u32); 256] = {
    let (mut table, mut header) = ([(0, 0); 256], 0);
    while header < table.len() {
        table[header] = atoms(header as u8);
        header += 1;
    }
    table
};

/// The fields of [`Packet::Atoms`].
const fn atoms(header: u8) -> (u8, u32) {
    let bits = header as u32;
    match header {
        0xf6 | 0xf7 => (1, bits & 1),
        0xd8..=0xdb => (2, bits & 3),
        0xf8..=0xff => (3, bits & 7),
        0xdc => (4, 0b1110),
        0xdd => (4, 0b0000),
        0xde => (4, 0b1010),
        0xdf => (4, 0b0101),
        0xd5 => (5, 0b00000),
        0xd6 => (5, 0b01010),
        0xd7 => (5, 0b10101),
        0xf5 => (5, 0b11110),
        0xc0..=0xd4 => ((header & 0x1f) + 4, u32::MAX),
        0xe0..=0xf4 => ((header & 0x1f) + 4, (8 << (bits & 0x1f)) - 1),
        _ => (0, 0),
    }
}

impl<'a> Packets<'a> {
    pub fn new(unit: &Unit, bytes: &'a [u8]) -> Self {
        let [idr0, _, idr2, _] = unit.idr;
        let (skipped, rest) = bytes.split_at(find_sync(bytes).unwrap_or(bytes.len()));
        Self {
            rest,
            size: bytes.len(),
            thread_ids: unit.thread_ids(),
            context_id_size: ((idr2 >> 5) as usize & 0x1f).min(4),
            virtual_id_size: ((idr2 >> 10) as usize & 0x1f).min(4),
            cycle_counts_commit: idr0 & (1 << 29) == 0,
            is_ete: unit.devarch.is_some(),
            addresses: [0; 3],
            timestamp: 0,
            context: Context::default(),
            exception: None,
            queued: (!is_padding(skipped)).then_some(Packet::Lost),
        }
    }

    /// How many bytes have been parsed.
    pub fn position(&self) -> usize {
        self.size - self.rest.len()
    }

    /// The packets that start a trace, and bring a new parser to the state of this one.
    pub(super) fn restart(&self) -> Vec<u8> {
        const INFO_AND_TRACE_ON: [u8; 3] = [0x01, 0x00, 0x04];
        const AARCH64_USER_CODE: u8 = 0x30;
        let mut bytes = [&SYNC[..], &INFO_AND_TRACE_ON].concat();
        let (flag, size) = match (self.context.tid, self.thread_ids) {
            (Some(_), ThreadIds::ContextId) => (0x80, self.context_id_size),
            (Some(_), ThreadIds::VirtualContextId) => (0x40, self.virtual_id_size),
            _ => (0, 0),
        };
        bytes.extend([0x81, AARCH64_USER_CODE | flag]);
        bytes.extend(&self.context.tid.unwrap_or(0).to_le_bytes()[..size]);
        for address in self.addresses.into_iter().rev() {
            bytes.extend([
                0x9d,
                (address >> 2) as u8 & 0x7f,
                (address >> 9) as u8 & 0x7f,
            ]);
            bytes.extend(&address.to_le_bytes()[2..]);
        }
        if self.timestamp > 0 {
            bytes.push(0x02);
            bytes.extend((0..8).map(|group| (self.timestamp >> (7 * group)) as u8 | 0x80));
            bytes.push((self.timestamp >> 56) as u8);
        }
        bytes
    }

    #[inline(always)]
    fn parse(&mut self, header: u8) -> Option<Packet> {
        Some(match header {
            0x02 | 0x03 => self.timestamp(header & 1 != 0)?,
            0x90..=0x92 | 0x95 | 0x96 | 0x9a | 0x9b | 0x9d | 0x9e => {
                let address = self.address(match header & 0xf {
                    index @ 0..=2 => Form::Earlier(index),
                    5 => Form::Short(2),
                    6 => Form::Short(1),
                    0xa => Form::Long(2, 4),
                    0xb => Form::Long(1, 4),
                    0xd => Form::Long(2, 8),
                    _ => Form::Long(1, 8),
                })?;
                self.destination(address)
            }
            _ => self.parse_rare(header)?,
        })
    }

    #[inline(never)]
    fn parse_rare(&mut self, header: u8) -> Option<Packet> {
        Some(match header {
            0x00 => self.extension()?,
            0x01 => self.info()?,
            0x04 => Packet::TraceOn,
            0x06 => self.exception()?,
            // An exception return, a short cycle count, Ignore, events and a timestamp's marker.
            0x07 | 0x10..=0x1f | 0x70..=0x7f | 0x88 => Packet::Other,
            // Instrumentation.
            0x09 if self.is_ete => self.take(9).map(|_| Packet::Other)?,
            0x0a | 0x0b if self.is_ete => Packet::Unsupported("transactional memory"),
            0x0c | 0x0d => self.take(1).map(|_| Packet::Other)?,
            0x0e | 0x0f => {
                let fields = u8::from(self.cycle_counts_commit) + u8::from(header == 0x0e);
                (0..fields).try_for_each(|_| self.skip_number())?;
                Packet::Other
            }
            0x80 => Packet::Context(self.context),
            0x81 => self.context()?,
            0x82 | 0x83 | 0x85 | 0x86 => {
                let shift = if matches!(header, 0x82 | 0x85) { 2 } else { 1 };
                let address = self.address(Form::Long(shift, if header < 0x85 { 4 } else { 8 }))?;
                let context = self.context()?;
                self.queued = Some(self.destination(address));
                context
            }
            0xb0..=0xb9 if !self.is_ete => self.skip_to_sync(),
            0xb0..=0xb2 => Packet::Source(self.address(Form::Earlier(header & 3))?),
            0xb4 | 0xb5 => Packet::Source(self.address(Form::Short(2 - (header & 1)))?),
            0xb6 | 0xb7 => Packet::Source(self.address(Form::Long(2 - (header & 1), 4))?),
            0xb8 | 0xb9 => Packet::Source(self.address(Form::Long(2 - (header & 1), 8))?),
            _ => self.skip_to_sync(),
        })
    }

    fn skip_to_sync(&mut self) -> Packet {
        self.rest = &self.rest[find_sync(self.rest).unwrap_or(self.rest.len())..];
        self.exception = None;
        Packet::Lost
    }

    fn extension(&mut self) -> Option<Packet> {
        let zeros = 1 + self.rest.iter().take_while(|&&byte| byte == 0).count();
        self.take(zeros - 1)?;
        Some(match (zeros, self.byte()?) {
            (11.., 0x80) => Packet::Other,
            // A discard, after which only the place is unknown.
            (1, 0x03) => Packet::TraceOn,
            // An overflow, or nonsense.
            _ => self.skip_to_sync(),
        })
    }

    fn info(&mut self) -> Option<Packet> {
        let sections = *self.rest.first()? & 0x1f;
        (0..=sections.count_ones()).try_for_each(|_| self.skip_number())?;
        (self.addresses, self.timestamp, self.exception) = ([0; 3], 0, None);
        Some(Packet::Info)
    }

    fn exception(&mut self) -> Option<Packet> {
        let info = self.byte()?;
        self.take(usize::from(info >> 7))?;
        self.exception = Some(((info >> 1) & 0x1f, info & 0x40 != 0));
        Some(Packet::Other)
    }

    #[inline(always)]
    fn destination(&mut self, address: u64) -> Packet {
        match self.exception.take() {
            Some((kind, is_target)) => Packet::Exception {
                kind,
                resume: address,
                is_target,
            },
            None => Packet::Address(address),
        }
    }

    #[inline(always)]
    fn timestamp(&mut self, has_cycle_count: bool) -> Option<Packet> {
        for group in 0..9 {
            let (byte, width) = (self.byte()?, if group < 8 { 7 } else { 8 });
            self.timestamp = with_bits(self.timestamp, 7 * group, width, byte.into());
            if byte & 0x80 == 0 {
                break;
            }
        }
        if has_cycle_count {
            self.skip_number()?;
        }
        Some(Packet::Timestamp(self.timestamp))
    }

    fn context(&mut self) -> Option<Packet> {
        let info = self.byte()?;
        self.context.is_aarch32 = info & 0x10 == 0;
        let fields = [
            (0x40, self.virtual_id_size, ThreadIds::VirtualContextId),
            (0x80, self.context_id_size, ThreadIds::ContextId),
        ];
        for (flag, size, kind) in fields {
            if info & flag != 0 {
                let id = self.little_endian(size)? as u32;
                self.context.tid = (kind == self.thread_ids).then_some(id).or(self.context.tid);
            }
        }
        Some(Packet::Context(self.context))
    }

    #[inline(always)]
    fn address(&mut self, form: Form) -> Option<u64> {
        let [last, before, _] = self.addresses;
        let address = match form {
            Form::Earlier(index) => self.addresses[usize::from(index)],
            Form::Short(shift) => {
                let first = self.byte()?;
                let low = with_bits(last, 0, 7 + shift, u64::from(first & 0x7f) << shift);
                match first & 0x80 {
                    0 => low,
                    _ => with_bits(low, 7 + shift, 8, self.byte()?.into()),
                }
            }
            Form::Long(shift, size) => {
                // The first `shift` bytes have only seven bits each.
                let bytes = self.little_endian(size.into())?;
                let low = match shift {
                    2 => ((bytes & 0x7f) << 2) | ((bytes & 0x7f00) << 1) | (bytes & !0xffff),
                    _ => ((bytes & 0x7f) << 1) | (bytes & !0xff),
                };
                with_bits(last, 0, 8 * size, low)
            }
        };
        self.addresses = [address, last, before];
        Some(address)
    }

    fn skip_number(&mut self) -> Option<()> {
        while self.byte()? & 0x80 != 0 {}
        Some(())
    }

    #[inline(always)]
    fn little_endian(&mut self, size: usize) -> Option<u64> {
        let bytes = self.take(size)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| (value << 8) | u64::from(byte)))
    }

    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.take(1).map(|bytes| bytes[0])
    }

    #[inline(always)]
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(size)?;
        Some(taken)
    }
}

/// How an address is sent. The first number of the last two is how many low bits are left out.
#[derive(Clone, Copy)]
enum Form {
    /// As one of the last three.
    Earlier(u8),
    Short(u8),
    /// In four or eight bytes.
    Long(u8, u8),
}

#[inline(always)]
fn with_bits(old: u64, lowest: u8, width: u8, new: u64) -> u64 {
    let mask = (u64::MAX >> (64 - width)) << lowest;
    (old & !mask) | ((new << lowest) & mask)
}
