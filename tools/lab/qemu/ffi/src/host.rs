// SPDX-License-Identifier: GPL-2.0

//! QEMU's services, as `glue/coresight-model.h` declares them.

use std::cell::OnceCell;
use std::ffi::{c_char, CString};
use std::sync::atomic::{AtomicU32, Ordering};

use coresight_model::board::device_tree::{Node, Value};
use coresight_model::board::{Board, Interrupt, Machine, DEVICE_SIZE};
use coresight_model::etm::Context;
use coresight_model::timing::{Timing, TURN_NS};
use coresight_model::{BusError, System};

pub const VERSION: u32 = 3;

/// A driver that errs in a loop must not fill the disk.
const MOST_VIOLATIONS_PRINTED: u32 = 100;

/// QEMU also marks an abort with the format bit of AArch32's status register.
const CLASS_AND_STATUS: u32 = (0x3f << 26) | 0x3f;

#[repr(C)]
struct CpuContext {
    context_id: u32,
    context_id_el2: u32,
    el: u8,
    aarch64: bool,
}

#[repr(C)]
struct CpuTiming {
    instruction_ps: u64,
    exception_ns: u64,
    ipi_ns: u64,
    turn_ns: u64,
}

#[derive(Clone)]
#[repr(C)]
pub struct Host {
    version: u32,
    pub cpus: u32,
    counter_period_ns: u64,
    now: extern "C" fn() -> u64,
    wake_at: extern "C" fn(u64),
    read_memory: unsafe extern "C" fn(u64, *mut u8, usize) -> bool,
    write_memory: unsafe extern "C" fn(u64, *const u8, usize) -> bool,
    watch_cpu: extern "C" fn(u32, bool),
    cpu_context: extern "C" fn(u32) -> CpuContext,
    cpu_sysreg: extern "C" fn(u32, u32) -> u64,
    translate: extern "C" fn(u32, u32, u64, &mut u64) -> u32,
    charge: extern "C" fn(u64),
    set_irq: extern "C" fn(u32, bool),
    set_ppi: extern "C" fn(u32, u32, bool),
    add_region: extern "C" fn(u64, u64),
    add_sysreg: extern "C" fn(u32),
    add_instruction: extern "C" fn(u32, u32),
    set_timing: extern "C" fn(&CpuTiming),
    add_cost: extern "C" fn(u32, u32, u32),
    add_node: unsafe extern "C" fn(*const c_char),
    set_property: unsafe extern "C" fn(*const c_char, *const c_char, *const u8, usize),
    phandle: unsafe extern "C" fn(*const c_char) -> u32,
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("the model's names hold no NUL")
}

impl Host {
    /// Adds the board's devices and registers, and describes them in the device tree.
    pub fn attach(&self, board: &Board) {
        for device in board.devices() {
            (self.add_region)(device.address(), DEVICE_SIZE);
        }
        for sysreg in board.sysregs() {
            (self.add_sysreg)(sysreg);
        }
        for &(mask, pattern) in board.instructions() {
            (self.add_instruction)(mask, pattern);
        }
        // A property can refer to any node, so all must exist first.
        let nodes = board.device_tree();
        for node in &nodes {
            let path = c_string(&node.path);
            // SAFETY: `path` is a C string that outlives the call.
            unsafe { (self.add_node)(path.as_ptr()) };
        }
        for node in &nodes {
            self.set_properties(node);
        }
    }

    /// Tells the emulator what its CPUs' own work costs.
    pub fn time_cpus(&self, timing: &Timing) {
        (self.set_timing)(&CpuTiming {
            instruction_ps: timing.instruction_ps,
            exception_ns: timing.exception_ns,
            ipi_ns: timing.ipi_ns,
            turn_ns: TURN_NS,
        });
        for ((mask, pattern), ns) in timing.costly_instructions() {
            (self.add_cost)(mask, pattern, ns as u32);
        }
    }

    fn set_properties(&self, node: &Node) {
        let path = c_string(&node.path);
        for (name, value) in &node.properties {
            let (name, value) = (c_string(name), self.encode(value));
            // SAFETY: Both C strings and the `value.len()` bytes of `value` outlive the call.
            unsafe {
                (self.set_property)(path.as_ptr(), name.as_ptr(), value.as_ptr(), value.len())
            };
        }
    }

    fn encode(&self, value: &Value) -> Vec<u8> {
        match value {
            Value::Cells(cells) => cells.iter().flat_map(|cell| cell.to_be_bytes()).collect(),
            Value::Strings(strings) => strings.iter().flat_map(|s| s.bytes().chain([0])).collect(),
            Value::List(values) => values.iter().flat_map(|value| self.encode(value)).collect(),
            Value::Reference(path) => {
                let path = c_string(path);
                // SAFETY: `path` is a C string that outlives the call.
                unsafe { (self.phandle)(path.as_ptr()) }
                    .to_be_bytes()
                    .into()
            }
        }
    }

    pub fn call(&self) -> Call<'_> {
        Call {
            host: self,
            now: OnceCell::new(),
        }
    }
}

/// The host for the length of one call into the model, during which time stands still.
pub struct Call<'a> {
    host: &'a Host,
    now: OnceCell<u64>,
}

impl System for Call<'_> {
    fn now(&self) -> u64 {
        *self.now.get_or_init(|| (self.host.now)())
    }

    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        // SAFETY: QEMU writes at most `data.len()` bytes, and keeps no pointer to them.
        let done = unsafe { (self.host.read_memory)(address, data.as_mut_ptr(), data.len()) };
        done.then_some(()).ok_or(BusError)
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        // SAFETY: QEMU reads at most `data.len()` bytes, and keeps no pointer to them.
        let done = unsafe { (self.host.write_memory)(address, data.as_ptr(), data.len()) };
        done.then_some(()).ok_or(BusError)
    }

    fn violation(&mut self, message: String) {
        static SEEN: AtomicU32 = AtomicU32::new(0);
        if SEEN.fetch_add(1, Ordering::Relaxed) < MOST_VIOLATIONS_PRINTED {
            // One write, so that nothing else on stderr can split the line.
            let line = format!("coresight: violation: {message}\n");
            eprint!("{line}");
        }
    }
}

impl Machine for Call<'_> {
    fn wake_at(&mut self, ns: u64) {
        (self.host.wake_at)(ns);
    }

    fn charge(&mut self, ns: u64) {
        (self.host.charge)(ns);
    }

    fn set_irq(&mut self, interrupt: Interrupt, level: bool) {
        match interrupt {
            Interrupt::Spi(spi) => (self.host.set_irq)(spi, level),
            Interrupt::Ppi { cpu, intid } => (self.host.set_ppi)(cpu as u32, intid, level),
        }
    }

    fn watch_cpu(&mut self, cpu: usize, watch: bool) {
        (self.host.watch_cpu)(cpu as u32, watch);
    }

    fn cpu_context(&self, cpu: usize) -> Context {
        let context = (self.host.cpu_context)(cpu as u32);
        Context {
            el: context.el,
            context_id: context.context_id,
            virtual_context_id: context.context_id_el2,
            aarch64: context.aarch64,
            prohibited: false,
        }
    }

    fn cpu_sysreg(&self, cpu: usize, sysreg: u32) -> u64 {
        (self.host.cpu_sysreg)(cpu as u32, sysreg)
    }

    fn translate(&mut self, cpu: usize, el: u8, address: u64) -> Result<u64, u32> {
        let mut physical = 0;
        match (self.host.translate)(cpu as u32, el.into(), address, &mut physical) {
            0 => Ok(physical),
            syndrome => Err(syndrome & CLASS_AND_STATUS),
        }
    }

    fn counter_at(&self, ns: u64) -> u64 {
        ns / self.host.counter_period_ns
    }
}
