// SPDX-License-Identifier: GPL-2.0

//! The trace units' registers, from PERF_RECORD_AUXTRACE_INFO.

use std::collections::BTreeMap;

use anyhow::{bail, ensure, Context, Result};
use byteorder::{ByteOrder, LittleEndian};

const CORESIGHT: u32 = 3;
const ETMV3: u64 = 0x3030_3030_3030_3030;
const ETMV4: u64 = 0x4040_4040_4040_4040;
const ETE: u64 = 0x5050_5050_5050_5050;
const CORRUPT: &str = "the file is corrupt: cannot read the description of the trace units";

/// Where a trace unit keeps the ID of the current thread.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ThreadIds {
    #[default]
    Nowhere,
    ContextId,
    /// As a kernel at EL2 does.
    VirtualContextId,
}

/// What a decoder must know of a CPU's trace unit.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub configr: u32,
    /// Only a guess of perf's, unless the kernel is too old to announce the real one.
    pub trace_id: u8,
    /// TRCIDR0, 1, 2 and 8.
    pub idr: [u32; 4],
    /// Present for an ETE.
    pub devarch: Option<u32>,
    /// Its timestamps are known to come from the kernel's clock.
    pub has_virtual_time: bool,
}

impl Unit {
    pub fn has_timestamps(&self) -> bool {
        self.configr & (1 << 11) != 0
    }

    /// As perf reads it.
    pub fn thread_ids(&self) -> ThreadIds {
        match self.configr {
            bits if bits & ((1 << 15) | (1 << 7)) != 0 => ThreadIds::VirtualContextId,
            bits if bits & (1 << 6) != 0 => ThreadIds::ContextId,
            _ => ThreadIds::Nowhere,
        }
    }
}

/// A trace unit that has traced, and its sink.
#[derive(Clone, Copy)]
pub struct Source {
    pub unit: Unit,
    pub sink: u32,
}

/// What a recording says of its trace units.
#[derive(Clone)]
pub struct Metadata {
    /// That of the events which make the trace.
    pub pmu: u32,
    pub snapshot: bool,
    pub units: BTreeMap<u32, Unit>,
}

impl Metadata {
    /// The error for a recording that has none.
    pub const MISSING: &str = "it is not a CoreSight recording, or perf inject has replaced its \
                               trace: record with -e cs_etm//";

    /// By CPU, given the sink and the trace ID that the kernel has `announced` for each. A CPU that
    /// never traced may be absent.
    pub fn sources(&self, announced: &BTreeMap<u32, (u32, u8)>) -> BTreeMap<u32, Source> {
        let source = |(&cpu, &unit): (&u32, &Unit)| {
            let (sink, trace_id) = match announced.is_empty() {
                true => (0, unit.trace_id),
                false => *announced.get(&cpu)?,
            };
            let unit = Unit { trace_id, ..unit };
            Some((cpu, Source { unit, sink }))
        };
        self.units.iter().filter_map(source).collect()
    }

    /// What [`parse`](Self::parse) takes, in the newest version.
    pub(super) fn words(&self) -> Vec<u64> {
        let pmu_and_cpus = (u64::from(self.pmu) << 32) | self.units.len() as u64;
        let mut words = vec![CORESIGHT.into(), 2, pmu_and_cpus, self.snapshot.into()];
        for (&cpu, unit) in &self.units {
            // No decoder looks at TRCAUTHSTATUS, which follows the IDs.
            let mut registers =
                [&[unit.configr, unit.trace_id.into()], &unit.idr[..], &[0]].concat();
            registers.extend(unit.devarch);
            registers.push(unit.has_virtual_time.into());
            let magic = if unit.devarch.is_some() { ETE } else { ETMV4 };
            words.extend([magic, cpu.into(), registers.len() as u64]);
            words.extend(registers.into_iter().map(u64::from));
        }
        words
    }

    pub fn parse(body: &[u8]) -> Result<Self> {
        let words: Vec<_> = body.chunks_exact(8).map(LittleEndian::read_u64).collect();
        match *words.first().context(CORRUPT)? as u32 {
            CORESIGHT => {}
            1 => bail!("it is not a CoreSight recording: it holds Intel PT trace"),
            4 => bail!("it is not a CoreSight recording: it holds Arm SPE samples"),
            kind => bail!("it is not a CoreSight recording: its trace is of type {kind}"),
        }
        let (&[_, version, pmu_and_cpus, snapshot], mut rest) =
            words.split_first_chunk().context(CORRUPT)?;
        ensure!(
            version <= 2,
            "its CoreSight header has version {version}, and only those up to 2 are supported"
        );

        let mut units = BTreeMap::new();
        for _ in 0..pmu_and_cpus as u32 {
            let (&[magic, cpu], after) = rest.split_first_chunk().context(CORRUPT)?;
            // The first version does not count the registers.
            let (count, after) = match (version, magic) {
                (0, ETMV3) => (4, after),
                (0, _) => (7, after),
                _ => after
                    .split_first()
                    .map(|(&count, after)| (count, after))
                    .context(CORRUPT)?,
            };
            let registers;
            (registers, rest) = after.split_at_checked(count as usize).context(CORRUPT)?;
            let devarch = match magic {
                ETMV4 => None,
                ETE => Some(*registers.get(7).context(CORRUPT)? as u32),
                ETMV3 => bail!("it holds ETMv3 or PTM trace, and only ETMv4 and ETE are supported"),
                _ => bail!(CORRUPT),
            };
            let has_virtual_time = registers.get(7 + usize::from(magic == ETE)) == Some(&1);
            let registers = registers.first_chunk::<6>().context(CORRUPT)?;
            let [configr, trace_id, idr @ ..] = registers.map(|value| value as u32);
            let unit = Unit {
                configr,
                trace_id: trace_id as u8 & 0x7f,
                idr,
                devarch,
                has_virtual_time,
            };
            units.insert(cpu as u32, unit);
        }
        Ok(Self {
            pmu: (pmu_and_cpus >> 32) as u32,
            snapshot: snapshot != 0,
            units,
        })
    }
}
