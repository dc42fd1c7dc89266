// SPDX-License-Identifier: GPL-2.0

//! The part of QEMU's plugin interface, version 4, that the meter uses, and of GLib's.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub const VERSION: c_int = 4;
pub const READS_REGISTERS: c_int = 1;
pub const LOADS_AND_STORES: c_int = 3;

pub type Id = u64;
/// Any object that only QEMU looks into.
pub type Handle = *mut c_void;

type OnTranslation = unsafe extern "C" fn(Id, Handle);
type OnExecution = unsafe extern "C" fn(c_uint, *mut c_void);
type OnAccess = unsafe extern "C" fn(c_uint, u32, u64, *mut c_void);

#[repr(C)]
pub struct RegisterDescriptor {
    pub handle: Handle,
    pub name: *const c_char,
    pub feature: *const c_char,
}

/// A `GArray` or a `GByteArray`.
#[repr(C)]
pub struct Array<T> {
    pub data: *mut T,
    pub length: c_uint,
}

extern "C" {
    pub fn qemu_plugin_reset(id: Id, done: unsafe extern "C" fn(Id));
    pub fn qemu_plugin_num_vcpus() -> c_int;

    pub fn qemu_plugin_register_vcpu_tb_trans_cb(id: Id, callback: OnTranslation);
    pub fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    pub fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    pub fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    pub fn qemu_plugin_insn_data(instruction: Handle, to: *mut c_void, size: usize) -> usize;

    pub fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Handle,
        callback: OnExecution,
        flags: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: OnExecution,
        flags: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        callback: OnAccess,
        flags: c_int,
        directions: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_get_hwaddr(access: u32, address: u64) -> Handle;
    pub fn qemu_plugin_hwaddr_is_io(address: Handle) -> bool;

    pub fn qemu_plugin_get_registers() -> *mut Array<RegisterDescriptor>;
    pub fn qemu_plugin_read_register(register: Handle, append_to: *mut Array<u8>) -> c_int;

    pub fn g_byte_array_new() -> *mut Array<u8>;
    pub fn g_byte_array_set_size(array: *mut Array<u8>, length: c_uint) -> *mut Array<u8>;
}
