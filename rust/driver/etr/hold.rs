// SPDX-License-Identifier: GPL-2.0

//! What a session or a capture through sysfs holds of the hardware.

use crate::{
    driver::sink::{sink_warn, SinkInfo},
    logic::hw::claim,
    os::{
        catu::Catu,
        coresight::{Claim, SinkDevice},
        etr_buf::Memory,
        mmio::Powered,
    },
};
use kernel::{prelude::*, sync::Arc};

struct ClaimedCatu {
    catu: Arc<Catu>,
    _powered: Powered,
}

impl Drop for ClaimedCatu {
    fn drop(&mut self) {
        claim::disclaim(&*self.catu);
    }
}

/// Keeps an ETR and its CATU clocked and claimed. The fields are dropped in order.
pub(super) struct Hold {
    etr: Claim,
    catu: Option<ClaimedCatu>,
    _powered: Powered,
}

impl Hold {
    pub(super) fn new(device: SinkDevice<'_>, memory: &Memory, sink: &SinkInfo) -> Result<Self> {
        let refuse = |what| {
            sink_warn!(
                sink,
                "{what}claimed by an external debugger: detach it first"
            )
        };
        let _powered = memory.etr.power_up()?;
        let etr = device.claim().inspect_err(|_| refuse(""))?;
        let claim_catu = |catu: &Arc<Catu>| {
            let (catu, _powered) = (catu.clone(), catu.power_up()?);
            match claim::claim(&*catu) {
                true => Ok(ClaimedCatu { catu, _powered }),
                false => Err(EBUSY).inspect_err(|_| refuse("its CATU is ")),
            }
        };
        Ok(Self {
            catu: memory.catu.as_ref().map(claim_catu).transpose()?,
            etr,
            _powered,
        })
    }

    /// Sets the claim tags again, which a loss of power has cleared.
    pub(super) fn renew(&self) {
        self.etr.renew();
        self.catu
            .iter()
            .for_each(|held| _ = claim::claim(&*held.catu));
    }
}
