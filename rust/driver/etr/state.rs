// SPDX-License-Identifier: GPL-2.0

//! The logic's state of an ETR, on the kernel's types.

use crate::{
    driver::streams::Streams,
    logic::{
        etr::{self, EtrSink, Member, State},
        hw::tmc,
    },
    os::{
        etr_buf::{EtrBuf, Memory},
        irqs_off::IrqsOff,
        sync::{new_raw_lock, Linux},
        tmc::EtrPort,
    },
};
use kernel::{cpu::nr_cpu_ids, prelude::*, sizes::SZ_2M, sync::Arc};

/// The size of each of the two buffers. It bounds the timer's period, whatever the ring's size.
const BUFFER_SIZE: usize = SZ_2M;

type Members = KVec<Option<Member>>;

pub(super) type Etr = etr::Etr<Linux, EtrPort, Members>;

pub(super) type EtrStreams = Streams<EtrSink<Arc<Etr>, EtrBuf>>;

impl Etr {
    /// Takes the ETR of `port`. It gets its buffers now if they must be contiguous, since later
    /// there may be no such memory.
    pub(super) fn allocate(port: EtrPort, caps: tmc::Caps) -> Result<Arc<Self>> {
        let memory = port.memory().clone();
        let members = KVec::from_elem(None, nr_cpu_ids() as usize, GFP_KERNEL)?;
        let state = State::new(tmc::Tmc::new(port, caps), EtrBuf::default(), members);
        let etr = Self::new(new_raw_lock!(state, "sluice_etr")?, BUFFER_SIZE);
        if memory.catu.is_none() {
            etr.add_buffers(&memory)?;
        }
        Ok(Arc::new(etr, GFP_KERNEL)?)
    }

    fn add_buffers(&self, memory: &Memory) -> Result {
        let buffer = || EtrBuf::contiguous(memory, BUFFER_SIZE);
        let mut buffers = [buffer()?, buffer()?];
        self.with(|state| state.exchange_buffers(&mut buffers));
        Ok(())
    }

    /// Runs `f` with the ETR locked, from a context that may sleep.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut State<EtrPort, Members>) -> R) -> R {
        IrqsOff::with(|irqs_off| self.state.with(irqs_off, f))
    }
}

/// Lends buffers to an ETR behind a CATU, for one session. A machine may have one for each CPU.
pub(super) struct LentBuffers(Arc<Etr>);

impl LentBuffers {
    pub(super) fn new(etr: &Arc<Etr>, memory: &Memory) -> Result<Option<Self>> {
        let lend = |_| etr.add_buffers(memory).map(|()| Self(etr.clone()));
        memory.catu.as_ref().map(lend).transpose()
    }
}

impl Drop for LentBuffers {
    fn drop(&mut self) {
        let mut buffers = Default::default();
        self.0.with(|state| state.exchange_buffers(&mut buffers));
    }
}
