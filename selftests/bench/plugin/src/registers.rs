// SPDX-License-Identifier: GPL-2.0

//! The registers of the CPU that is running, and which CPU that is.

use crate::qemu::*;
use anyhow::{Context, Result};
use sluice_meter::Register;
use std::ffi::CStr;
use std::slice;

/// For use only in QEMU's callbacks, which a CPU makes.
pub struct Registers {
    arguments: [Handle; 4],
    pstate: Handle,
    exception_link: Handle,
    syndrome: Handle,
    /// Holds the offset of Linux's per-CPU data.
    per_cpu: Handle,
    /// Its values, in the order in which they were first seen.
    offsets: Vec<u64>,
    pub cpus: usize,
    buffer: *mut Array<u8>,
}

impl Registers {
    pub fn new() -> Result<Self> {
        // SAFETY: A CPU is running. The array holds `length` descriptors, and is never freed.
        let all = unsafe {
            let array = &*qemu_plugin_get_registers();
            slice::from_raw_parts(array.data, array.length as usize)
        };
        let find = |name: &CStr| {
            // SAFETY: QEMU interns the names.
            let found = all
                .iter()
                .find(|r| unsafe { CStr::from_ptr(r.name) } == name);
            let handle = found.map(|register| register.handle);
            handle.with_context(|| format!("the CPU has no register {name:?}"))
        };
        Ok(Self {
            arguments: [find(c"x0")?, find(c"x1")?, find(c"x2")?, find(c"x3")?],
            pstate: find(c"cpsr")?,
            // Linux runs at EL2 if there is one.
            exception_link: find(c"ELR_EL2").or_else(|_| find(c"ELR_EL1"))?,
            syndrome: find(c"ESR_EL2").or_else(|_| find(c"ESR_EL1"))?,
            per_cpu: find(c"TPIDR_EL2").or_else(|_| find(c"TPIDR_EL1"))?,
            offsets: Vec::new(),
            // SAFETY: The function has no requirement.
            cpus: unsafe { qemu_plugin_num_vcpus() }.try_into()?,
            // SAFETY: The function has no requirement.
            buffer: unsafe { g_byte_array_new() },
        })
    }

    pub fn read(&self, register: Register) -> u64 {
        self.value(match register {
            Register::Argument(number) => self.arguments[number],
            Register::Pstate => self.pstate,
            Register::ExceptionLink => self.exception_link,
            Register::Syndrome => self.syndrome,
        })
    }

    /// Numbers the CPUs as they appear. When they share a thread, QEMU 10.0 gives a callback the
    /// index of the CPU that translated the block, not of the one that runs it.
    pub fn cpu(&mut self) -> usize {
        if self.cpus == 1 {
            return 0;
        }
        let offset = self.value(self.per_cpu);
        let known = self.offsets.iter().position(|&known| known == offset);
        known.unwrap_or_else(|| {
            self.offsets.push(offset);
            self.offsets.len() - 1
        })
    }

    /// Puts a list that is indexed by [`Self::cpu`] into Linux's order. CPUs that never ran come
    /// last.
    pub fn sort_by_cpu(&self, list: &mut [u64]) {
        let mut pairs: Vec<_> = self.offsets.iter().zip(list.to_vec()).collect();
        pairs.sort();
        for (place, (_, value)) in list.iter_mut().zip(pairs) {
            *place = value;
        }
    }

    fn value(&self, register: Handle) -> u64 {
        // SAFETY: A CPU is running, and the handle is QEMU's. Each of our registers has 4 or 8
        // bytes, which the read puts in the emptied buffer.
        unsafe {
            g_byte_array_set_size(self.buffer, 0);
            let size = qemu_plugin_read_register(register, self.buffer);
            let data = (*self.buffer).data;
            match size {
                8 => u64::from_le_bytes(data.cast::<[u8; 8]>().read()),
                4 => u32::from_le_bytes(data.cast::<[u8; 4]>().read()).into(),
                _ => panic!("a register has {size} bytes"),
            }
        }
    }
}
