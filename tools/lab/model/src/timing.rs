// SPDX-License-Identifier: GPL-2.0

//! What things cost on two kinds of silicon. Documentation/lab-model.md gives the sources.

use crate::ConfigError;

/// How far the emulator lets one CPU run ahead of another.
pub const TURN_NS: u64 = 500;
pub const TRACE_CLOCK_MHZ: u64 = 250;

const MOST_DEVICE_SCALE: f64 = 20.0;

// Masks and patterns of A64 instructions.
const DSB: (u32, u32) = (0xffff_f0ff, 0xd503_309f);
const ISB: (u32, u32) = (0xffff_f0ff, 0xd503_30df);
const YIELD: (u32, u32) = (u32::MAX, 0xd503_203f);
const WFE: (u32, u32) = (u32::MAX, 0xd503_205f);
/// `op1` and `CRm` of IC IVAU and of DC IVAC, CVAC, CVAU, CVAP, CVADP and CIVAC.
const CACHE_MAINTENANCE: [(u32, u32); 7] =
    [(3, 5), (0, 6), (3, 10), (3, 11), (3, 12), (3, 13), (3, 14)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub instruction_ps: u64,
    /// Entry and return together.
    pub exception_ns: u64,
    pub ipi_ns: u64,
    pub dsb_ns: u64,
    pub isb_ns: u64,
    pub cache_line_ns: u64,
    /// One pass of a loop that waits for another CPU.
    pub spin_ns: u64,

    pub read_ns: u64,
    pub write_ns: u64,
    pub sysreg_ns: u64,
    pub flush_ns: u64,
    /// From disabling a source until it says that it is idle.
    pub idle_ns: u64,

    // Widths, in bytes for each cycle of the trace clock.
    pub port_width: usize,
    pub bus_width: usize,
}

#[derive(Clone, Copy)]
enum Core {
    A53,
    N1,
}

impl Timing {
    fn new(core: Core, device_scale: f64) -> Self {
        let pick = |a53: u64, n1: u64| match core {
            Core::A53 => a53,
            Core::N1 => n1,
        };
        // Nothing ends in the instant in which it began.
        let device = |ns: u32| (f64::from(ns) * device_scale).round().max(1.0) as u64;
        Self {
            instruction_ps: pick(2000, 500),
            exception_ns: pick(300, 100),
            ipi_ns: pick(2000, 3000),
            dsb_ns: pick(100, 50),
            isb_ns: pick(20, 10),
            cache_line_ns: pick(25, 4),
            spin_ns: 100,
            read_ns: device(300),
            write_ns: device(200),
            sysreg_ns: device(20),
            flush_ns: device(3000),
            idle_ns: device(1500),
            port_width: pick(4, 8) as usize,
            bus_width: pick(4, 8) as usize,
        }
    }

    /// Reads `NAME[*DEVICE_SCALE]`. The timing `ideal` has no costs.
    pub fn parse(spec: &str) -> Result<Option<Self>, ConfigError> {
        let (name, scale) = spec.split_once('*').unwrap_or((spec, "1"));
        let in_range = |scale: &f64| (0.0..=MOST_DEVICE_SCALE).contains(scale);
        let Some(device_scale) = scale.parse().ok().filter(in_range) else {
            return Err(ConfigError(format!(
                "device costs scale by a number from 0 to {MOST_DEVICE_SCALE}, not '{scale}'"
            )));
        };
        match name {
            "a53" => Ok(Some(Self::new(Core::A53, device_scale))),
            "n1" => Ok(Some(Self::new(Core::N1, device_scale))),
            "ideal" if name == spec => Ok(None),
            "ideal" => Err(ConfigError(
                "the timing ideal has no device costs to scale; use a53 or n1".into(),
            )),
            _ => Err(ConfigError(format!(
                "unknown timing '{name}'; the timings are ideal, a53 and n1"
            ))),
        }
    }

    /// The mask and pattern of each instruction that costs more than others, and how much more.
    pub fn costly_instructions(&self) -> impl Iterator<Item = ((u32, u32), u64)> + '_ {
        let by_address = |(op1, crm): (u32, u32)| (!0x1f, 0xd508_7020 | (op1 << 16) | (crm << 8));
        let maintenance = CACHE_MAINTENANCE.map(by_address).into_iter();
        [
            (DSB, self.dsb_ns),
            (ISB, self.isb_ns),
            (YIELD, self.spin_ns),
            (WFE, self.spin_ns),
        ]
        .into_iter()
        .chain(maintenance.map(|instruction| (instruction, self.cache_line_ns)))
    }
}
