// SPDX-License-Identifier: GPL-2.0

//! Decides from its registers and from firmware whether a TMC is an ETR that we can drive.

use crate::{
    logic::{
        hw::tmc::{Caps, Generation, Triggers, Unsupported},
        sysfs_capture::{Layout, Options},
    },
    os::{coresight, firmware, mmio::Registers, tmc},
};
use kernel::{c_str, device::property::FwNode, prelude::*, sizes::SZ_1M};

/// An ETB, an ETF or an ETR.
pub(super) const SOC400_TMC: u32 = tmc::SOC400;
pub(super) const SOC600_ETR: u32 = 0x000b_b9e8;

/// The one device after an ETR whose stock driver does not take the sink for `coresight-tmc`'s.
const TRACE_ID_FILTER: &CStr = c_str!("qcom,sa8775p-ctcu");

/// Returns why an ETR is not for us, if it is not. Fails with `ENODEV` for any other TMC.
pub(super) fn judge(registers: &Registers, node: &FwNode) -> Result<Result<Caps, &'static str>> {
    let generation = match registers.part() {
        SOC600_ETR => Generation::Soc600,
        // ACPI can name any part.
        _ => Generation::Soc400,
    };
    let max_burst = node.property_read(c_str!("arm,max-burst-size")).optional();
    let is_foreign = |output: &FwNode| !firmware::is_compatible(output, TRACE_ID_FILTER);
    let reason = match Caps::probe(registers, generation, max_burst) {
        Ok(_) if coresight::count_outputs(registers, is_foreign)? > 0 => {
            "its output goes to another device, such as a CATU"
        }
        Ok(_) if node.property_present(c_str!("memory-region")) => {
            "it has reserved memory, to keep trace across a crash"
        }
        Ok(caps) => return Ok(Ok(caps)),
        Err(Unsupported::NotAnEtr) => return Err(ENODEV),
        Err(Unsupported::NotAuthorised) => "firmware does not allow non-secure invasive debug",
        Err(Unsupported::Running) => "firmware or a debugger is capturing with it",
        Err(Unsupported::BurstSize) => "arm,max-burst-size is more than 15",
    };
    Ok(Err(reason))
}

/// Fails with `ENODEV`, which lets another driver try, for a TMC that is not for us.
pub(super) fn caps(registers: &Registers, node: &FwNode) -> Result<Caps> {
    judge(registers, node)?.map_err(|reason| {
        dev_warn!(
            registers.device(),
            "leaving this ETR to coresight-tmc: {reason}\n"
        );
        ENODEV
    })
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
