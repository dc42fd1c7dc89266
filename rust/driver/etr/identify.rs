// SPDX-License-Identifier: GPL-2.0

//! Decides from its registers and from firmware whether a TMC is an ETR that we can drive.

use crate::{
    driver::shared::Shared,
    logic::{
        hw::tmc::{Caps, Generation, Triggers, Unsupported},
        sysfs_capture::{Layout, Options},
    },
    os::{bus, catu::Catu, coresight, firmware, mmio::Registers, tmc},
};
use kernel::{
    c_str,
    device::{property::FwNode, Device},
    prelude::*,
    sizes::SZ_1M,
    sync::{aref::ARef, atomic::Relaxed},
};

/// An ETB, an ETF or an ETR.
pub(super) const SOC400_TMC: u32 = tmc::SOC400;
pub(super) const SOC600_ETR: u32 = 0x000b_b9e8;

/// The one device after an ETR whose stock driver does not take the sink for `coresight-tmc`'s.
const TRACE_ID_FILTER: &CStr = c_str!("qcom,sa8775p-ctcu");

const CATU_IS_TAKEN: &str = "its CATU has a driver already: run 'sluice attach'";

/// An ETR that we can drive and its CATU, or why it is not for us.
type Verdict = Result<(Caps, Option<ARef<Device>>), &'static str>;

/// Returns the CATU among the devices that it has an output to, or why those rule it out.
fn judge_outputs(registers: &Registers, caps: Caps) -> Result<Verdict> {
    let mut catu = None;
    for output in coresight::outputs(registers)? {
        match Catu::find(&output)? {
            Some(device) if bus::has_foreign_driver(&device) => return Ok(Err(CATU_IS_TAKEN)),
            Some(device) => catu = Some(device),
            None if firmware::is_compatible(&output, TRACE_ID_FILTER) => {}
            None => {
                return Ok(Err(
                    "its output goes to a device that is neither a CATU nor a CTCU",
                ))
            }
        }
    }
    Ok(Ok((caps, catu)))
}

/// Fails with `ENODEV` for a TMC that is no ETR.
pub(super) fn judge(registers: &Registers, node: &FwNode) -> Result<Verdict> {
    let generation = match registers.part() {
        SOC600_ETR => Generation::Soc600,
        // ACPI can name any part.
        _ => Generation::Soc400,
    };
    let max_burst = node.property_read(c_str!("arm,max-burst-size")).optional();
    let reason = match Caps::probe(registers, generation, max_burst) {
        Ok(_) if node.property_present(c_str!("memory-region")) => {
            "it has reserved memory, to keep trace across a crash"
        }
        Ok(caps) => return judge_outputs(registers, caps),
        Err(Unsupported::NotAnEtr) => return Err(ENODEV),
        Err(Unsupported::NotAuthorised) => "firmware does not allow non-secure invasive debug",
        Err(Unsupported::Running) => "firmware or a debugger is capturing with it",
        Err(Unsupported::BurstSize) => "arm,max-burst-size is more than 15",
    };
    Ok(Err(reason))
}

/// Binds the ETR's CATU, if it has one. Fails with `ENODEV`, which lets another driver try, for a
/// TMC that is not for us.
pub(super) fn accept(
    shared: &Shared,
    registers: &Registers,
    node: &FwNode,
) -> Result<(Caps, Option<Catu>)> {
    let verdict = judge(registers, node);
    match verdict {
        Err(error) if error == ENODEV => shared.other_tmcs.fetch_add(1, Relaxed),
        _ => shared.etrs.fetch_add(1, Relaxed),
    };
    let decline = |reason| {
        dev_warn!(
            registers.device(),
            "leaving this ETR to coresight-tmc: {reason}\n"
        );
        ENODEV
    };
    let (caps, catu) = verdict?.map_err(decline)?;
    let catu = catu.map(|device| Catu::bind(&shared.helpers, &device));
    match catu.transpose() {
        Err(error) if error == EBUSY => Err(decline(CATU_IS_TAKEN)),
        Err(error) if error == ENODEV => Err(decline("its CATU is of an unknown kind")),
        catu => Ok((caps, catu?)),
    }
}

/// Returns the first options for capture through sysfs.
pub(super) fn options(node: &FwNode, caps: &Caps) -> Options {
    let acpi_allows = node
        .property_read::<u8>(c_str!("arm-armhc97c-sg-enable"))
        .optional();
    let allowed = acpi_allows.map_or(
        node.property_present(c_str!("arm,scatter-gather")),
        |flag| flag != 0,
    );
    Options {
        buffer_size: node
            .property_read(c_str!("arm,buffer-size"))
            .or(SZ_1M as u32),
        layout: Layout::Auto,
        may_scatter: caps.scatters && allowed,
        triggers: Triggers::default(),
    }
}
