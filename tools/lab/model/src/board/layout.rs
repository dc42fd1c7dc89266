// SPDX-License-Identifier: GPL-2.0

//! Which devices each ETR board has, where they sit in QEMU's virt machine, and how they are wired.

use std::ops::Range;

use super::features::Features;
use super::irq::Interrupt;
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
/// A board that has an ETR for each CPU has no CTIs, and gives these to the ETRs.
pub const FIRST_CPU_CTI_SPI: u32 = 184;
/// The PPI that Arm's base system architecture recommends for a CPU's CTI.
pub const CTI_INTID: u32 = 24;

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
    /// A cluster's.
    Funnel(usize),
    /// Feeds a port of a cluster's funnel, where that has too few for the CPUs.
    LeafFunnel(usize),
    Etf,
    Replicator,
    Etr(usize),
    /// That of the ETR with this number.
    Catu(usize),
    Ctcu,
    SystemCti,
    CpuCti(usize),
    Gates,
    /// One page of its registers.
    Smmu(usize),
}

impl Device {
    pub fn address(self) -> u64 {
        BASE + match self {
            Self::Etf => 0x1_0000,
            Self::SystemCti => 0x2_0000,
            Self::Ctcu => 0x3_0000,
            Self::Funnel(cluster) => 0x4_0000 + DEVICE_SIZE * cluster as u64,
            Self::Replicator => 0x5_0000,
            Self::Etr(etr) => 0x7_0000 + DEVICE_SIZE * etr as u64,
            Self::Gates => 0xb_0000,
            Self::Smmu(page) => 0xc_0000 + DEVICE_SIZE * page as u64,
            Self::LeafFunnel(leaf) => 0xd_0000 + DEVICE_SIZE * leaf as u64,
            Self::Etm(cpu) => 0x10_0000 + 0x1_0000 * cpu as u64,
            Self::Catu(etr) => 0x60_0000 + DEVICE_SIZE * etr as u64,
            Self::CpuCti(cpu) => 0x80_0000 + 0x1_0000 * cpu as u64,
        }
    }

    /// As violations and faults spell it.
    pub fn name(self) -> String {
        let numbered = |kind: &str, index| match index {
            0 => kind.to_owned(),
            _ => format!("{kind}{}", index + 1),
        };
        match self {
            Self::Etm(cpu) => format!("etm{cpu}"),
            Self::Funnel(cluster) => numbered("funnel", cluster),
            Self::LeafFunnel(leaf) => format!("funnel-leaf{leaf}"),
            Self::Etf => "etf".into(),
            Self::Replicator => "replicator".into(),
            Self::Etr(etr) => numbered("etr", etr),
            Self::Catu(etr) => numbered("catu", etr),
            Self::Ctcu => "ctcu".into(),
            Self::SystemCti => "cti-sys".into(),
            Self::CpuCti(cpu) => format!("cti-cpu{cpu}"),
            Self::Gates => "gates".into(),
            Self::Smmu(_) => "smmu".into(),
        }
    }

    pub(super) fn is_funnel(self) -> bool {
        matches!(self, Self::Funnel(_) | Self::LeafFunnel(_))
    }

    /// Which ETR it is, if it is one.
    pub(super) fn etr(self) -> Option<usize> {
        match self {
            Self::Etr(etr) => Some(etr),
            _ => None,
        }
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

/// An input or an output of a device.
pub type Port = (Device, usize);

impl Layout {
    pub fn new(design: Design, features: Features, cpus: usize, timing: Option<Timing>) -> Self {
        let mut layout = Self {
            design,
            features,
            cpus,
            timing,
            devices: Vec::new(),
        };
        layout.devices = layout.list_devices();
        layout
    }

    fn list_devices(&self) -> Vec<Device> {
        let (features, cpus) = (self.features, self.cpus);
        // Linux numbers the ETRs in this order.
        let mut devices = Vec::from_iter((0..self.etrs()).map(Device::Etr));
        for (from, to) in self.links() {
            for (device, _) in [from, to] {
                if !devices.contains(&device) {
                    devices.push(device);
                }
            }
        }
        if self.design == Design::Soc400Cti {
            devices.push(Device::SystemCti);
            devices.extend((0..cpus).map(Device::CpuCti));
        }
        devices.extend(features.gated_clocks.then_some(Device::Gates));
        if features.iommu {
            devices.extend((0..smmu::PAGES).map(Device::Smmu));
        }
        devices
    }

    pub fn has(&self, device: Device) -> bool {
        self.devices.contains(&device)
    }

    /// The CPUs that share each trace bus.
    pub fn clusters(&self) -> Vec<Range<usize>> {
        let size = match self.features {
            features if features.etr_per_cpu => 1,
            features if features.two_etrs => self.cpus.div_ceil(2),
            _ => self.cpus,
        };
        let firsts = (0..self.cpus).step_by(size);
        Vec::from_iter(firsts.map(|first| first..self.cpus.min(first + size)))
    }

    pub fn etrs(&self) -> usize {
        self.clusters().len() + usize::from(self.features.ctcu) - usize::from(self.features.no_etr)
    }

    pub fn may_scatter(&self) -> bool {
        self.design != Design::Soc600 && !self.features.no_scatter_gather
    }

    /// The interrupt of an ETR that has one of its own.
    pub fn etr_spi(&self, etr: usize) -> Option<u32> {
        let first = match self.features.etr_per_cpu {
            true => FIRST_CPU_CTI_SPI,
            false => ETR_SPI,
        };
        (self.design == Design::Soc600 || self.features.etr_interrupt).then_some(first + etr as u32)
    }

    /// The interrupt of a CPU's CTI.
    pub fn cti_line(&self, cpu: usize) -> Interrupt {
        match self.features.cti_ppi {
            true => Interrupt::Ppi {
                cpu,
                intid: CTI_INTID,
            },
            false => Interrupt::Spi(FIRST_CPU_CTI_SPI + cpu as u32),
        }
    }

    /// The funnels' ports that a CPU's trace passes, in order.
    pub fn route(&self, cpu: usize) -> Vec<Port> {
        let size = self.clusters()[0].len();
        let (cluster, place) = (cpu / size, cpu % size);
        let funnel = Device::Funnel(cluster);
        if self.features.etr_per_cpu {
            Vec::new()
        } else if size <= PORTS {
            vec![(funnel, place)]
        } else {
            let leaf = Device::LeafFunnel(cluster * PORTS / 2 + place / PORTS);
            vec![(leaf, place % PORTS), (funnel, place / PORTS)]
        }
    }

    /// Each output, and the input that it goes to.
    pub fn links(&self) -> Vec<(Port, Port)> {
        let (features, mut links) = (self.features, Vec::new());
        let has_etf = features.ctcu || self.design != Design::Soc600 && !features.etr_per_cpu;
        for (index, cluster) in self.clusters().into_iter().enumerate() {
            let onward = [
                (Device::Etf, index == 0 && has_etf),
                (
                    Device::Replicator,
                    index == 0 && has_etf && !features.no_etr,
                ),
                (Device::Etr(index), !features.no_etr),
                (
                    Device::Catu(index),
                    features.etr_per_cpu || features.catu && index == 0,
                ),
                (Device::Ctcu, features.ctcu),
            ];
            let onward = onward.iter().filter(|(_, is_present)| *is_present);
            let onward = Vec::from_iter(onward.map(|&(device, _)| (device, 0)));
            for cpu in cluster {
                let path = [vec![(Device::Etm(cpu), 0)], self.route(cpu), onward.clone()].concat();
                for pair in path.windows(2) {
                    let link = ((pair[0].0, 0), pair[1]);
                    if !links.contains(&link) {
                        links.push(link);
                    }
                }
            }
        }
        if features.ctcu {
            links.push(((Device::Replicator, 1), (Device::Etr(1), 0)));
            links.push(((Device::Etr(1), 0), (Device::Ctcu, 1)));
        }
        links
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
