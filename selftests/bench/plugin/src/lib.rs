// SPDX-License-Identifier: GPL-2.0

//! Feeds the meter from QEMU: `-plugin FILE,dir=DIRECTORY`, under `-icount` only.
//!
//! The boot runs uninstrumented. The guest's first start brings the symbols, and has all code
//! translated again. There are no inline operations: when CPUs share a thread, QEMU 10.0 aims
//! them at wild addresses on any CPU but the first.

mod qemu;
mod registers;

use anyhow::{Context, Result};
use qemu::*;
use registers::Registers;
use sluice_meter::protocol::{COUNTS_FILE, START_HINT, STOP_HINT, SYMBOLS_FILE};
use sluice_meter::{Block, Meter, Symbols};
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{fs, process, ptr};

const START: u32 = hint(START_HINT);
const STOP: u32 = hint(STOP_HINT);

const fn hint(number: u32) -> u32 {
    0xd503_201f | (number << 5)
}

struct Settings {
    id: Id,
    directory: PathBuf,
}

struct State {
    symbols: &'static Symbols,
    registers: Registers,
    meter: Option<Meter<'static>>,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

thread_local! {
    /// Under icount every CPU runs on one thread.
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

#[no_mangle]
#[allow(non_upper_case_globals)]
pub static qemu_plugin_version: c_int = VERSION;

/// # Safety
///
/// Only QEMU may call it, with `count` strings in `arguments`.
#[no_mangle]
pub unsafe extern "C" fn qemu_plugin_install(
    id: Id,
    _info: Handle,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: There is one string.
    let argument = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    let Some(directory) = argument.and_then(|text| text.to_str().ok()?.strip_prefix("dir=")) else {
        eprintln!("meter: the one argument is dir=DIRECTORY");
        return 1;
    };
    SETTINGS.get_or_init(|| Settings {
        id,
        directory: directory.into(),
    });
    // SAFETY: `id` is ours.
    unsafe { watch_translations(id) };
    0
}

unsafe extern "C" fn watch_translations(id: Id) {
    // SAFETY: `id` is ours.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, translated) }
}

unsafe extern "C" fn translated(_id: Id, handle: Handle) {
    // SAFETY: The block and its instructions are valid during this call. The `Block` is leaked,
    // since nothing says when QEMU drops its translation.
    unsafe {
        let instruction = |index| qemu_plugin_tb_get_insn(handle, index);
        let mut code = vec![0u32; qemu_plugin_tb_n_insns(handle)];
        for (index, word) in code.iter_mut().enumerate() {
            qemu_plugin_insn_data(instruction(index), ptr::from_mut(word).cast(), 4);
            if matches!(*word, START | STOP) {
                let word = *word as usize as *mut c_void;
                qemu_plugin_register_vcpu_insn_exec_cb(
                    instruction(index),
                    marked,
                    READS_REGISTERS,
                    word,
                );
            }
        }
        let Some(symbols) = STATE.with_borrow(|state| Some(state.as_ref()?.symbols)) else {
            return;
        };

        let address = qemu_plugin_tb_vaddr(handle);
        let block = Box::into_raw(Box::new(Block::new(symbols, address, &code))).cast();
        qemu_plugin_register_vcpu_tb_exec_cb(handle, entered, READS_REGISTERS, block);
        let last = code.len() - 1;
        // QEMU lets only a block's last instruction reach a device. It abandons the block at any
        // other, and runs that alone with nothing but this callback.
        qemu_plugin_register_vcpu_mem_cb(
            instruction(last),
            accessed,
            READS_REGISTERS,
            LOADS_AND_STORES,
            (address as usize + 4 * last) as *mut c_void,
        );
    }
}

fn while_counting(work: impl FnOnce(&mut Meter<'static>, &mut Registers)) {
    STATE.with_borrow_mut(|state| {
        if let Some(State {
            meter: Some(meter),
            registers,
            ..
        }) = state
        {
            work(meter, registers);
        }
    });
}

unsafe extern "C" fn entered(_translator: c_uint, block: *mut c_void) {
    // SAFETY: `translated` leaked it.
    let block = unsafe { &*block.cast::<Block>() };
    while_counting(|meter, registers| {
        meter.execute(registers.cpu(), block, |register| registers.read(register));
    });
}

unsafe extern "C" fn accessed(_translator: c_uint, access: u32, to: u64, from: *mut c_void) {
    while_counting(|meter, registers| {
        // SAFETY: This is the access's own callback.
        let is_device = unsafe {
            let address = qemu_plugin_get_hwaddr(access, to);
            !address.is_null() && qemu_plugin_hwaddr_is_io(address)
        };
        if is_device {
            meter.device_access(registers.cpu(), from as u64);
        }
    });
}

unsafe extern "C" fn marked(_translator: c_uint, word: *mut c_void) {
    if let Err(error) = STATE.with_borrow_mut(|state| obey(state, word as usize as u32)) {
        eprintln!("meter: {error:#}");
        process::exit(1);
    }
}

fn obey(state: &mut Option<State>, mark: u32) -> Result<()> {
    let settings = SETTINGS.get().context("not installed")?;
    let state = match state {
        Some(state) => state,
        None => state.insert(arm(settings)?),
    };
    if mark == START {
        state.meter = Some(Meter::new(state.symbols, state.registers.cpus));
        return Ok(());
    }
    let mut counts = state.meter.take().context("not started")?.finish();
    state.registers.sort_by_cpu(&mut counts.cpus);
    let path = settings.directory.join(COUNTS_FILE);
    fs::write(&path, serde_json::to_vec(&counts)?).with_context(|| path.display().to_string())
}

fn arm(settings: &Settings) -> Result<State> {
    let path = settings.directory.join(SYMBOLS_FILE);
    let kallsyms = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    // SAFETY: `id` is ours. The reset happens once the running block has ended.
    unsafe { qemu_plugin_reset(settings.id, watch_translations) };
    Ok(State {
        symbols: Box::leak(Box::new(Symbols::parse(&kallsyms)?)),
        registers: Registers::new()?,
        meter: None,
    })
}
