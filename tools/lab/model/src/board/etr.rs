// SPDX-License-Identifier: GPL-2.0

//! An ETR, and what lies between it and memory and the GIC.

use super::irq::{Interrupt, Line};
use super::layout::{Design, Device, Layout};
use crate::catu::Catu;
use crate::faults::Faults;
use crate::mapping::Mapping;
use crate::smmu::Smmu;
use crate::tmc::{Kind, Tmc};

pub struct Etr {
    pub tmc: Tmc,
    pub catu: Option<Catu>,
    pub smmu: Option<Smmu>,
    /// Follows FULL.
    pub line: Option<Line>,
}

impl Etr {
    pub fn new(index: usize, layout: &Layout, faults: &Faults) -> Self {
        let kind = match layout.design {
            Design::Soc400 | Design::Soc400Cti => Kind::Etr400,
            Design::Soc600 => Kind::Etr600,
        };
        let catu = Device::Catu(index);
        Self {
            tmc: Tmc::new(Device::Etr(index).name(), kind, faults).timed(layout.timing),
            catu: layout.has(catu).then(|| Catu::new(catu.name(), faults)),
            smmu: (layout.features.iommu && index == 0).then(Smmu::new),
            line: (layout.etr_spi(index)).map(|spi| Line::new(Interrupt::Spi(spi), faults)),
        }
    }

    pub fn mapping(&self) -> Mapping {
        let catu = self.catu.as_ref().map(Catu::mapping);
        (catu.or_else(|| self.smmu.as_ref().map(Smmu::mapping))).unwrap_or(Mapping::Direct)
    }

    pub fn drive_line(&mut self, now: u64) {
        if let Some(line) = &mut self.line {
            line.drive(self.tmc.full(), now);
        }
    }
}
