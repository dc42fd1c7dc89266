// SPDX-License-Identifier: GPL-2.0

//! The logic's state of an ETR, on the kernel's types.

use crate::{
    logic::{
        etr::{self, Member, State},
        hw::tmc,
    },
    os::{
        etr_buf::EtrBuf,
        irqs_off::IrqsOff,
        mmio::Registers,
        sync::{new_raw_lock, Linux},
        tmc::EtrPort,
    },
};
use kernel::{cpu::nr_cpu_ids, prelude::*, sizes::SZ_2M, sync::Arc};

/// The size of each of the two buffers. It bounds the timer's period, whatever the ring's size.
const BUFFER_SIZE: usize = SZ_2M;

type Members = KVec<Option<Member>>;

pub(super) type Etr = etr::Etr<Linux, EtrPort, Members>;

impl Etr {
    /// Takes the ETR behind `registers`, and gives it its buffers.
    pub(super) fn allocate(registers: Registers, caps: tmc::Caps) -> Result<Arc<Self>> {
        let port = EtrPort::new(registers, caps.address_bits, BUFFER_SIZE)?;
        let spare = EtrBuf::contiguous(port.registers(), BUFFER_SIZE)?;
        let members = KVec::from_elem(None, nr_cpu_ids() as usize, GFP_KERNEL)?;
        let state = State::new(tmc::Tmc::new(port, caps), spare, members);
        let etr = Self::new(new_raw_lock!(state, "sluice_etr")?, BUFFER_SIZE);
        Ok(Arc::new(etr, GFP_KERNEL)?)
    }

    /// Runs `f` with the ETR locked, from a context that may sleep.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut State<EtrPort, Members>) -> R) -> R {
        IrqsOff::with(|irqs_off| self.state.with(irqs_off, f))
    }
}
