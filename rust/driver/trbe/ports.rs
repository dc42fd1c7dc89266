// SPDX-License-Identifier: GPL-2.0

//! The logic's port for a TRBE, on the kernel.

use crate::{
    logic::port::{Barrier, TrbePort},
    os::trbe::{self, TraceBuffer},
};
use kernel::page::PAGE_SIZE;

impl TrbePort for TraceBuffer {
    const PAGE: usize = PAGE_SIZE;

    fn aim(&mut self, base: usize, pointer: usize) {
        TraceBuffer::aim(self, base, pointer);
    }

    fn enable(&mut self, limit: usize, modes: u64) {
        TraceBuffer::enable(self, limit, modes);
    }

    fn disable(&mut self) {
        TraceBuffer::disable(self);
    }

    fn pointer(&self) -> Option<usize> {
        TraceBuffer::pointer(self)
    }

    fn status(&self) -> u64 {
        TraceBuffer::status(self)
    }

    fn set_status(&mut self, status: u64) {
        TraceBuffer::set_status(self, status);
    }

    fn trigger(&self) -> u32 {
        TraceBuffer::trigger(self)
    }

    fn set_trigger(&mut self, bytes: u32) {
        TraceBuffer::set_trigger(self, bytes);
    }

    fn barrier(&self, barrier: Barrier) {
        match barrier {
            Barrier::Context => trbe::synchronise_context(),
            Barrier::Trace => trbe::synchronise_trace(),
            Barrier::Data => trbe::synchronise_data(),
        }
    }
}
