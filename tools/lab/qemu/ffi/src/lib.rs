// SPDX-License-Identifier: GPL-2.0

//! The entry points that QEMU loads, as `glue/coresight-model.h` declares them.

#![deny(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod host;

use std::error::Error;
use std::ffi::{c_char, CStr};

use coresight_model::board::Board;
use coresight_model::etm::{Exception, Flow, Waypoint};
use coresight_model::timing::Timing;

use crate::host::Host;

/// Lives until QEMU exits.
pub struct Model {
    host: Host,
    board: Board,
}

impl Model {
    fn new(host: Host, board: &CStr, timing: &CStr, faults: &CStr) -> Result<Self, Box<dyn Error>> {
        let timing = Timing::parse(timing.to_str()?)?;
        let board = Board::new(
            board.to_str()?,
            host.cpus as usize,
            timing,
            faults.to_str()?.parse()?,
        )?;
        host.attach(&board);
        if let Some(timing) = &timing {
            host.time_cpus(timing);
        }
        Ok(Self { host, board })
    }

    fn waypoint(&self, cpu: u32, end: u64, target: u64, flow: Flow) {
        let waypoint = Waypoint { end, target, flow };
        self.board
            .waypoint(&mut self.host.call(), cpu as usize, waypoint);
    }
}

/// # Safety
///
/// `host` points to a `CoresightHost` of any version. The others are C strings.
#[no_mangle]
pub unsafe extern "C" fn coresight_model_create(
    host: *const Host,
    board: *const c_char,
    timing: *const c_char,
    faults: *const c_char,
) -> Option<Box<Model>> {
    // SAFETY: Every version of the structure begins with its number.
    let version = unsafe { *host.cast::<u32>() };
    if version != host::VERSION {
        let ours = host::VERSION;
        eprintln!(
            "coresight: QEMU has interface version {version} and the model {ours}; rebuild both"
        );
        return None;
    }
    // SAFETY: The version is ours, so the layout is too. The caller vouches for the strings.
    let (host, board, timing, faults) = unsafe {
        (
            (*host).clone(),
            CStr::from_ptr(board),
            CStr::from_ptr(timing),
            CStr::from_ptr(faults),
        )
    };
    Model::new(host, board, timing, faults)
        .inspect_err(|error| eprintln!("coresight: {error}"))
        .ok()
        .map(Box::new)
}

#[no_mangle]
pub extern "C" fn coresight_model_reset(model: &Model) {
    model.board.reset(&mut model.host.call());
}

#[no_mangle]
pub extern "C" fn coresight_model_read(model: &Model, address: u64, size: u32) -> u64 {
    model.board.read(&mut model.host.call(), address, size)
}

#[no_mangle]
pub extern "C" fn coresight_model_write(model: &Model, address: u64, size: u32, value: u64) {
    model
        .board
        .write(&mut model.host.call(), address, size, value);
}

#[no_mangle]
pub extern "C" fn coresight_model_wake(model: &Model) {
    model.board.wake(&mut model.host.call());
}

/// `kind` is a `CoresightBranch`.
#[no_mangle]
pub extern "C" fn coresight_model_branch(model: &Model, cpu: u32, pc: u64, target: u64, kind: u32) {
    const FLOWS: [Flow; 5] = [
        Flow::NotTaken,
        Flow::Direct,
        Flow::Indirect,
        Flow::Isb,
        Flow::ExceptionReturn,
    ];
    model.waypoint(cpu, pc.wrapping_add(4), target, FLOWS[kind as usize]);
}

/// `kind` is a `CoresightException`.
#[no_mangle]
pub extern "C" fn coresight_model_exception(
    model: &Model,
    cpu: u32,
    return_address: u64,
    vector: u64,
    kind: u32,
    syndrome: u32,
) {
    let exceptions = [
        Exception::from_syndrome(syndrome),
        Exception::Irq,
        Exception::Fiq,
        Exception::SystemError,
    ];
    model.waypoint(
        cpu,
        return_address,
        vector,
        Flow::Exception(exceptions[kind as usize]),
    );
}

#[no_mangle]
pub extern "C" fn coresight_model_read_sysreg(model: &Model, cpu: u32, sysreg: u32) -> u64 {
    model
        .board
        .read_sysreg(&mut model.host.call(), cpu as usize, sysreg)
}

#[no_mangle]
pub extern "C" fn coresight_model_write_sysreg(model: &Model, cpu: u32, sysreg: u32, value: u64) {
    model
        .board
        .write_sysreg(&mut model.host.call(), cpu as usize, sysreg, value);
}

#[no_mangle]
pub extern "C" fn coresight_model_instruction(model: &Model, cpu: u32, instruction: u32) {
    model
        .board
        .instruction(&mut model.host.call(), cpu as usize, instruction);
}

#[no_mangle]
pub extern "C" fn coresight_model_psci(
    model: &Model,
    cpu: u32,
    function: u64,
    argument: u64,
) -> bool {
    model.board.psci(
        &mut model.host.call(),
        cpu as usize,
        function as u32,
        argument,
    )
}
