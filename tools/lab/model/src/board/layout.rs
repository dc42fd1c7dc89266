// SPDX-License-Identifier: GPL-2.0

//! Which devices each ETR board has, where they sit in QEMU's virt machine, and how they are wired.

use super::features::Features;
use crate::funnel::PORTS;
use crate::smmu;
use crate::timing::Timing;

pub const DEVICE_SIZE: u64 = 0x1000;

/// The virt machine leaves these addresses and interrupts unused.
const BASE: u64 = 0x0b00_0000;
/// A second ETR has the next.
pub const ETR_SPI: u32 = 176;
/// For global faults. The next is for those of its context.
pub const SMMU_SPI: u32 = 180;
pub const FIRST_CPU_CTI_SPI: u32 = 184;

/// A TMC's trigger numbers on the system CTI.
pub struct SinkTriggers {
    pub full: u32,
    pub acquisition_complete: u32,
    pub flush_in: u32,
    pub trigger_in: u32,
}

// Both as on Juno.
pub const ETR_TRIGGERS: SinkTriggers = SinkTriggers {
    full: 2,
    acquisition_complete: 3,
    flush_in: 0,
    trigger_in: 1,
};
pub const ETF_TRIGGERS: SinkTriggers = SinkTriggers {
    full: 0,
    acquisition_complete: 1,
    flush_in: 7,
    trigger_in: 6,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Etm(usize),
    Funnel,
    /// Feeds a port of a cluster's funnel, where that has too few for the CPUs.
    LeafFunnel(usize),
    Etf,
    Replicator,
    Etr,
    SystemCti,
    CpuCti(usize),
    SecondFunnel,
    SecondEtr,
    Catu,
    Gates,
    /// One page of its registers.
    Smmu(usize),
}

pub const ETRS: [Device; 2] = [Device::Etr, Device::SecondEtr];

impl Device {
    pub fn address(self) -> u64 {
        BASE + match self {
            Self::Etf => 0x1_0000,
            Self::SystemCti => 0x2_0000,
            Self::Funnel => 0x4_0000,
            Self::Replicator => 0x5_0000,
            Self::Etr => 0x7_0000,
            Self::SecondFunnel => 0x8_0000,
            Self::SecondEtr => 0x9_0000,
            Self::Catu => 0xa_0000,
            Self::Gates => 0xb_0000,
            Self::Smmu(page) => 0xc_0000 + DEVICE_SIZE * page as u64,
            Self::LeafFunnel(leaf) => 0xd_0000 + DEVICE_SIZE * leaf as u64,
            Self::Etm(cpu) => 0x10_0000 + 0x1_0000 * cpu as u64,
            Self::CpuCti(cpu) => 0x80_0000 + 0x1_0000 * cpu as u64,
        }
    }

    /// As violations and faults spell it.
    pub fn name(self) -> String {
        match self {
            Self::Etm(cpu) => format!("etm{cpu}"),
            Self::Funnel => "funnel".into(),
            Self::LeafFunnel(leaf) => format!("funnel-leaf{leaf}"),
            Self::Etf => "etf".into(),
            Self::Replicator => "replicator".into(),
            Self::Etr => "etr".into(),
            Self::SystemCti => "cti-sys".into(),
            Self::CpuCti(cpu) => format!("cti-cpu{cpu}"),
            Self::SecondFunnel => "funnel2".into(),
            Self::SecondEtr => "etr2".into(),
            Self::Catu => "catu".into(),
            Self::Gates => "gates".into(),
            Self::Smmu(_) => "smmu".into(),
        }
    }

    pub(super) fn is_funnel(self) -> bool {
        matches!(
            self,
            Self::Funnel | Self::SecondFunnel | Self::LeafFunnel(_)
        )
    }

    /// Which ETR it is, if it is one.
    pub(super) fn etr(self) -> Option<usize> {
        ETRS.iter().position(|&etr| etr == self)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Design {
    Soc400,
    Soc400Cti,
    Soc600,
}

pub struct Layout {
    pub design: Design,
    pub features: Features,
    pub cpus: usize,
    pub timing: Option<Timing>,
    pub devices: Vec<Device>,
}

/// An input of a funnel.
pub type Port = (Device, usize);

impl Layout {
    pub fn new(design: Design, features: Features, cpus: usize, timing: Option<Timing>) -> Self {
        let mut devices = vec![Device::Etr, Device::Funnel];
        devices.extend((0..cpus).map(Device::Etm));
        if design != Design::Soc600 {
            devices.extend([Device::Etf, Device::Replicator]);
        }
        if design == Design::Soc400Cti {
            devices.push(Device::SystemCti);
            devices.extend((0..cpus).map(Device::CpuCti));
        }
        if features.two_etrs {
            devices.extend([Device::SecondEtr, Device::SecondFunnel]);
        }
        devices.extend(features.catu.then_some(Device::Catu));
        devices.extend(features.gated_clocks.then_some(Device::Gates));
        if features.iommu {
            devices.extend((0..smmu::PAGES).map(Device::Smmu));
        }
        let mut layout = Self {
            design,
            features,
            cpus,
            timing,
            devices,
        };
        for cpu in 0..cpus {
            if let [(leaf, 0), _] = layout.route(cpu)[..] {
                layout.devices.push(leaf);
            }
        }
        layout
    }

    /// The funnels' ports that a CPU's trace passes, in order.
    pub fn route(&self, cpu: usize) -> Vec<Port> {
        let (funnel, first_leaf, place) = match cpu.checked_sub(self.first_cluster()) {
            None => (Device::Funnel, 0, cpu),
            Some(place) => (Device::SecondFunnel, PORTS / 2, place),
        };
        if self.first_cluster() <= PORTS {
            return vec![(funnel, place)];
        }
        let leaf = Device::LeafFunnel(first_leaf + place / PORTS);
        vec![(leaf, place % PORTS), (funnel, place / PORTS)]
    }

    /// How many CPUs feed the first ETR. The others feed the second.
    pub fn first_cluster(&self) -> usize {
        match self.features.two_etrs {
            true => self.cpus.div_ceil(2),
            false => self.cpus,
        }
    }

    /// The device and register offset at `address`.
    pub fn decode(&self, address: u64) -> Option<(Device, u32)> {
        let offset = address % DEVICE_SIZE;
        let device = self
            .devices
            .iter()
            .find(|d| d.address() == address - offset)?;
        Some((*device, offset as u32))
    }
}
