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
}

pub struct Metadata {
    pub snapshot: bool,
    pub units: BTreeMap<u32, Unit>,
}

impl Metadata {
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
            matches!(version, 1 | 2),
            "its CoreSight header has version {version}, and only 1 and 2 are supported"
        );

        let mut units = BTreeMap::new();
        for _ in 0..pmu_and_cpus as u32 {
            let (&[magic, cpu, count], after) = rest.split_first_chunk().context(CORRUPT)?;
            let registers;
            (registers, rest) = after.split_at_checked(count as usize).context(CORRUPT)?;
            let devarch = match magic {
                ETMV4 => None,
                ETE => Some(*registers.get(7).context(CORRUPT)? as u32),
                ETMV3 => bail!("it holds ETMv3 or PTM trace, and only ETMv4 and ETE are supported"),
                _ => bail!(CORRUPT),
            };
            let registers = registers.first_chunk::<6>().context(CORRUPT)?;
            let [configr, trace_id, idr @ ..] = registers.map(|value| value as u32);
            let unit = Unit {
                configr,
                trace_id: trace_id as u8 & 0x7f,
                idr,
                devarch,
            };
            units.insert(cpu as u32, unit);
        }
        Ok(Self {
            snapshot: snapshot != 0,
            units,
        })
    }
}
