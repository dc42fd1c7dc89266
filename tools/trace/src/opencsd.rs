// SPDX-License-Identifier: GPL-2.0

//! Splits trace into packets with the OpenCSD library, which perf decodes with.
//!
//! It is loaded at run time, so that building needs neither its headers nor a C++ compiler for the
//! target, and all else works without it.

#![allow(unsafe_code)]

mod follow;

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void, CStr};
use std::ptr;
use std::sync::{Mutex, MutexGuard, OnceLock};

use anyhow::{anyhow, ensure, Result};
use libloading::Library;

use crate::file::Unit;
pub use follow::Follower;

const LIBRARY: &str = "libopencsd_c_api.so.1";
const DECODER: &CStr = c"ETMV4I";
const FRAME: usize = 16;

const SOURCE_FORMATTED: c_int = 0;
const SOURCE_SINGLE: c_int = 1;
/// Frames are aligned in memory, and the stock drivers' barrier resets the decoders.
const DEFORMATTER_FLAGS: u32 = 0x04 | 0x20;
const PACKETS_ONLY: c_int = 1;
const MONITOR: c_int = 1;
const ARCH_V8: u32 = 0x800;
const PROFILE_A: u32 = 3;
const OP_DATA: c_int = 0;
const OP_END: c_int = 1;
const OP_RESET: c_int = 3;
/// This response and those after it are fatal.
const FATAL: c_int = 6;

type Handle = *mut c_void;
type Monitor = unsafe extern "C" fn(*const c_void, c_int, u32, *const RawPacket, u32, *const u8);

/// The start of `ocsd_etmv4_i_pkt`.
#[repr(C)]
struct RawPacket {
    kind: c_int,
    /// Its size, its value, and which bits are valid.
    address: [u64; 3],
    instruction_set: u8,
    /// From the lowest bit: the exception level, two more, and which of the context was updated.
    context_bits: u32,
    context_id: u32,
    virtual_context_id: u32,
    timestamp: u64,
}

/// The start of `ocsd_decode_stats_t`.
#[repr(C)]
struct RawStats {
    version_and_channel: [u64; 4],
    decoded_bytes: u64,
    bytes_without_decoder: u64,
    reserved_id_bytes: u64,
    bytes_before_any_id: u64,
}

struct Api {
    create: unsafe extern "C" fn(c_int, u32) -> Handle,
    destroy: unsafe extern "C" fn(Handle),
    add: unsafe extern "C" fn(Handle, *const c_char, c_int, *const u32, *mut u8) -> c_int,
    attach: unsafe extern "C" fn(Handle, u8, c_int, Monitor, *const c_void) -> c_int,
    process: unsafe extern "C" fn(Handle, c_int, u32, u32, *const u8, *mut u32) -> c_int,
    stats: unsafe extern "C" fn(Handle, u8, *mut *const RawStats) -> c_int,
    add_memory: unsafe extern "C" fn(Handle, u64, c_int, *const u8, u32) -> c_int,
    set_output: unsafe extern "C" fn(Handle, follow::Output, *const c_void) -> c_int,
    _library: Library,
}

/// The library has global state and no lock.
static TREES: Mutex<()> = Mutex::new(());

fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api, libloading::Error>> = OnceLock::new();
    // SAFETY: the types are those of the library's C API, which its soname keeps stable, and the
    // library is never unloaded.
    let load = || unsafe {
        let library = Library::new(LIBRARY)?;
        Ok(Api {
            create: *library.get(b"ocsd_create_dcd_tree")?,
            destroy: *library.get(b"ocsd_destroy_dcd_tree")?,
            add: *library.get(b"ocsd_dt_create_decoder")?,
            attach: *library.get(b"ocsd_dt_attach_packet_callback")?,
            process: *library.get(b"ocsd_dt_process_data")?,
            stats: *library.get(b"ocsd_dt_get_decode_stats")?,
            add_memory: *library.get(b"ocsd_dt_add_buffer_mem_acc")?,
            set_output: *library.get(b"ocsd_dt_set_gen_elem_outfn")?,
            _library: library,
        })
    };
    API.get_or_init(load).as_ref().map_err(|error| {
        anyhow!("cannot load OpenCSD 1.2 or later, which Debian calls libopencsd1: {error}")
    })
}

/// The use of the library, which one thread has at a time.
pub struct OpenCsd {
    api: &'static Api,
    _turn: MutexGuard<'static, ()>,
}

impl OpenCsd {
    pub fn load() -> Result<Self> {
        Ok(Self {
            api: api()?,
            _turn: TREES.lock().unwrap_or_else(|poison| poison.into_inner()),
        })
    }
}

/// What a packet says of the code that follows.
#[derive(Clone, Copy, PartialEq)]
pub struct Context {
    pub level: usize,
    pub id: Option<u32>,
    pub virtual_id: Option<u32>,
}

impl RawPacket {
    fn context(&self) -> Option<Context> {
        let has = |bit: u32| self.context_bits & (1 << bit) != 0;
        has(4).then_some(Context {
            level: self.context_bits as usize & 3,
            id: has(5).then_some(self.context_id),
            virtual_id: has(6).then_some(self.virtual_context_id),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packet {
    Sync,
    /// The trace resumes, at another place.
    TraceOn,
    Context(Context),
    /// Where the next instruction lies.
    Address(u64),
    /// Instructions have run, up to a branch.
    Code,
    Exception,
    Timestamp(u64),
    Overflow,
    Bad,
    /// The start of a packet that the trace ends in.
    Unfinished,
    Other,
}

/// Takes the packets of one source.
pub trait Listener {
    fn packet(&mut self, packet: Packet, bytes: &[u8]);
    /// The decoder has lost its sync, at a record's edge or at a barrier.
    fn reset(&mut self);
}

unsafe extern "C" fn monitor<L: Listener>(
    context: *const c_void,
    operation: c_int,
    _index: u32,
    packet: *const RawPacket,
    size: u32,
    bytes: *const u8,
) {
    // SAFETY: `Decoder::new` gave this context, which outlives the decoder.
    let mut listener = unsafe { &*context.cast::<RefCell<L>>() }.borrow_mut();
    if operation == OP_RESET {
        listener.reset();
    } else if operation == OP_DATA && size > 0 {
        // SAFETY: with data, the library passes a packet and its `size` bytes.
        let bytes = unsafe { std::slice::from_raw_parts(bytes, size as usize) };
        // SAFETY: as above. The library initialises the fields that are read.
        let raw = unsafe { &*packet };
        let address = Packet::Address(raw.address[1]);
        let packet = match raw.kind {
            0x02 | 0x03 => Packet::Timestamp(raw.timestamp),
            0x04 => Packet::TraceOn,
            0x80..=0x86 => raw.context().map_or(Packet::Other, Packet::Context),
            0x95..=0x9e => address,
            0x06 => Packet::Exception,
            // A Q packet, a source address, and atoms.
            0xa0 | 0xb0..=0xb9 | 0xc0..=0xff => Packet::Code,
            // Surplus zeros before a sync are reported under its type.
            0x100 if bytes.ends_with(&[0x80]) => Packet::Sync,
            0x105 => Packet::Overflow,
            0x201 => Packet::Unfinished,
            0x300..=0x3ff => Packet::Bad,
            _ => Packet::Other,
        };
        listener.packet(packet, bytes);
        // These have an address beside their context.
        if matches!(raw.kind, 0x82..=0x86) {
            listener.packet(address, &[]);
        }
    }
}

/// The packet decoders of one sink.
pub struct Decoder<'a> {
    api: &'a Api,
    tree: Handle,
    formatted: bool,
    /// Any of the decoders, by which to ask for the deformatter's counts.
    channel: Option<u8>,
    position: u32,
    failed: bool,
    /// Bytes of this record that were never given to a source's decoder.
    dropped: u64,
    unclaimed_before: u64,
}

impl<'a> Decoder<'a> {
    fn empty(library: &'a OpenCsd, formatted: bool) -> Result<Self> {
        let api = library.api;
        let kind = if formatted {
            SOURCE_FORMATTED
        } else {
            SOURCE_SINGLE
        };
        // SAFETY: takes no pointer.
        let tree = unsafe { (api.create)(kind, DEFORMATTER_FLAGS) };
        ensure!(!tree.is_null(), "OpenCSD cannot create a decoder");
        Ok(Self {
            api,
            tree,
            formatted,
            channel: None,
            position: 0,
            failed: false,
            dropped: 0,
            unclaimed_before: 0,
        })
    }

    /// Trace that is not `formatted` has one source.
    pub fn new<L: Listener + 'a>(
        library: &'a OpenCsd,
        formatted: bool,
        sources: impl Iterator<Item = (Unit, &'a RefCell<L>)>,
    ) -> Result<Self> {
        let mut decoder = Self::empty(library, formatted)?;
        let (api, tree) = (library.api, decoder.tree);
        for (unit, listener) in sources {
            let (id, [idr0, idr1, idr2, idr8]) = (u32::from(unit.trace_id), unit.idr);
            ensure!(
                !formatted || (1..0x70).contains(&id),
                "the file is corrupt: a CPU has the trace ID {id}"
            );
            // The C API attaches no monitor to an ETE's decoder. ETMv4's takes the same packets once
            // TRCIDR1 has the version, which an ETE keeps in TRCDEVARCH.
            let version = |devarch: u32| ((devarch >> 4) & 0xf00) | ((devarch >> 12) & 0xf0);
            let idr1 = unit
                .devarch
                .map_or(idr1, |devarch| idr1 & !0xff0 | version(devarch));
            // An `ocsd_etmv4_cfg`.
            let config = [
                [idr0, idr1, idr2, idr8].as_slice(),
                &[0; 5],
                &[unit.configr, id, ARCH_V8, PROFILE_A],
            ]
            .concat();
            let mut channel = 0;
            // SAFETY: `config` is the structure that `DECODER` takes, and is copied. The listener
            // lives as long as the tree, and has the type that the monitor expects.
            let error = unsafe {
                match (api.add)(
                    tree,
                    DECODER.as_ptr(),
                    PACKETS_ONLY,
                    config.as_ptr(),
                    &mut channel,
                ) {
                    0 => {
                        let context = ptr::from_ref(listener).cast();
                        (api.attach)(tree, channel, MONITOR, monitor::<L>, context)
                    }
                    error => error,
                }
            };
            ensure!(
                error == 0,
                "OpenCSD rejects the trace unit with ID {id} (error {error})"
            );
            decoder.channel = Some(channel);
        }
        Ok(decoder)
    }

    fn process(&mut self, operation: c_int, data: &[u8]) -> usize {
        let (size, mut used) = (data.len() as u32, 0);
        // SAFETY: the tree is live, and `data` has `size` bytes, in whole frames if formatted.
        let response = unsafe {
            (self.api.process)(
                self.tree,
                operation,
                self.position,
                size,
                data.as_ptr(),
                &mut used,
            )
        };
        self.failed |= response >= FATAL;
        self.position = self.position.wrapping_add(used);
        used as usize
    }

    /// Takes the next bytes of a record. Only the last call may end within a frame.
    pub fn feed(&mut self, data: &[u8]) {
        let whole = data.len()
            - if self.formatted {
                data.len() % FRAME
            } else {
                0
            };
        let mut used = 0;
        if !self.failed && self.channel.is_some() && whole > 0 {
            used = self.process(OP_DATA, &data[..whole]);
        }
        self.dropped += data.len().saturating_sub(used) as u64;
    }

    /// Ends a record. Returns how many of its bytes belong to no known source or cannot be parsed.
    pub fn finish(&mut self) -> u64 {
        if self.channel.is_some() {
            self.process(OP_END, &[]);
            self.process(OP_RESET, &[]);
        }
        (self.position, self.failed) = (0, false);
        let unclaimed = self.unclaimed();
        let before = std::mem::replace(&mut self.unclaimed_before, unclaimed);
        std::mem::take(&mut self.dropped) + unclaimed.saturating_sub(before)
    }

    fn unclaimed(&self) -> u64 {
        let mut stats = ptr::null();
        match self.channel.filter(|_| self.formatted) {
            // SAFETY: the tree is live, and on success `stats` points into it.
            Some(channel) if unsafe { (self.api.stats)(self.tree, channel, &mut stats) } == 0 => unsafe {
                (*stats).bytes_without_decoder + (*stats).bytes_before_any_id
            },
            _ => 0,
        }
    }
}

impl Drop for Decoder<'_> {
    fn drop(&mut self) {
        // SAFETY: the tree is live, and is not used again.
        unsafe { (self.api.destroy)(self.tree) }
    }
}
