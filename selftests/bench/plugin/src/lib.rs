// SPDX-License-Identifier: GPL-2.0

//! Feeds the meter from QEMU: `-plugin FILE,dir=DIRECTORY`, under `-icount` only.
//!
//! The boot runs uninstrumented. The guest's first start brings the symbols, and has all code
//! translated again.

mod qemu;
mod registers;

use anyhow::{Context, Result};
use qemu::*;
use registers::Registers;
use sluice_meter::protocol::{COUNTS_FILE, START_HINT, STOP_HINT, SYMBOLS_FILE};
use sluice_meter::{can_stop_block, Block, Meter, Symbols};
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{fs, process, ptr};

const START: u32 = hint(START_HINT);
const STOP: u32 = hint(STOP_HINT);

const fn hint(number: u32) -> u32 {
    0xd503_201f | number << 5
}

struct Settings {
    id: Id,
    directory: PathBuf,
}

struct Running {
    cpu: usize,
    block: &'static Block,
    /// Where the block's code stores how many instructions it has started.
    progress: *const u64,
}

struct State {
    symbols: &'static Symbols,
    registers: Registers,
    cpus: usize,
    progress: Field,
    meter: Option<Meter<'static>>,
    running: Option<Running>,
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
        let armed = STATE.with_borrow(|state| state.as_ref().map(|s| (s.symbols, s.progress)));
        let Some((symbols, progress)) = armed else {
            return;
        };

        let block = Box::new(Block::new(symbols, qemu_plugin_tb_vaddr(handle), &code));
        let block = Box::into_raw(block).cast();
        qemu_plugin_register_vcpu_tb_exec_cb(handle, entered, READS_REGISTERS, block);
        let last = code.len() - 1;
        for index in (0..=last).filter(|&index| index == last || can_stop_block(code[index])) {
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                instruction(index),
                INLINE_STORE,
                progress,
                index as u64 + 1,
            );
        }
        // QEMU lets only a block's last instruction reach a device. It abandons the block at any
        // other, and runs that alone with nothing but this callback.
        qemu_plugin_register_vcpu_mem_cb(
            instruction(last),
            accessed,
            NO_REGISTERS,
            LOADS_AND_STORES,
            ptr::null_mut(),
        );
    }
}

unsafe extern "C" fn entered(slot: c_uint, block: *mut c_void) {
    // SAFETY: `translated` leaked it.
    let block = unsafe { &*block.cast::<Block>() };
    STATE.with_borrow_mut(|state| {
        let Some(state) = state else { return };
        let Some(meter) = &mut state.meter else {
            return;
        };
        if let Some(last) = &state.running {
            // SAFETY: A scoreboard moves only when a CPU is added.
            meter.end(last.cpu, last.block, unsafe { *last.progress });
        }
        let cpu = match state.cpus {
            1 => 0,
            _ => state.registers.cpu(),
        };
        meter.begin(cpu, block, |register| state.registers.read(register));
        // SAFETY: The scoreboard is ours, and `slot` is the index that the block's stores use.
        let progress = unsafe { qemu_plugin_scoreboard_find(state.progress.scoreboard, slot) };
        state.running = Some(Running {
            cpu,
            block,
            progress: progress.cast(),
        });
    });
}

unsafe extern "C" fn accessed(_slot: c_uint, access: u32, address: u64, _data: *mut c_void) {
    STATE.with_borrow_mut(|state| {
        let Some(State {
            meter: Some(meter),
            running: Some(running),
            ..
        }) = state
        else {
            return;
        };
        // SAFETY: This is the access's own callback.
        let is_device = unsafe {
            let address = qemu_plugin_get_hwaddr(access, address);
            !address.is_null() && qemu_plugin_hwaddr_is_io(address)
        };
        if is_device {
            meter.device_access(running.cpu);
        }
    });
}

unsafe extern "C" fn marked(_slot: c_uint, word: *mut c_void) {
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
    state.running = None;
    if mark == START {
        state.meter = Some(Meter::new(state.symbols, state.cpus));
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
    let (cpus, scoreboard) = unsafe {
        qemu_plugin_reset(settings.id, watch_translations);
        let scoreboard = qemu_plugin_scoreboard_new(size_of::<u64>());
        (qemu_plugin_num_vcpus(), scoreboard)
    };
    Ok(State {
        symbols: Box::leak(Box::new(Symbols::parse(&kallsyms)?)),
        registers: Registers::new()?,
        cpus: cpus.try_into()?,
        progress: Field {
            scoreboard,
            offset: 0,
        },
        meter: None,
        running: None,
    })
}
