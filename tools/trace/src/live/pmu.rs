// SPDX-License-Identifier: GPL-2.0

//! What sysfs says of the `cs_etm` PMU and its trace units.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};

use super::Attributes;
use crate::file::{Metadata, Unit};

/// The terms of an event, as in perf's `cs_etm/timestamp=12,contextid/`.
pub type Terms<'a> = [(&'a str, u64)];

/// For each term, the bits that it sets in TRCCONFIGR.
const CONFIGR: [(&str, u32); 3] = [
    ("timestamp", 1 << 11),
    ("contextid1", 1 << 6),
    ("contextid2", (1 << 15) | (1 << 7)),
];

/// The PMU's directory.
pub struct Pmu(PathBuf);

impl Default for Pmu {
    fn default() -> Self {
        Self::under("/".as_ref())
    }
}

impl Pmu {
    /// That of the machine whose files lie under `root`.
    pub fn under(root: &Path) -> Self {
        Self(root.join("sys/bus/event_source/devices/cs_etm"))
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.0.join(name);
        let text = fs::read_to_string(&path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text.trim().into())
    }

    fn read_hex(&self, name: &str) -> Result<u64> {
        let text = self.read(name)?;
        let digits = text.rsplit("0x").next().unwrap_or_default();
        u64::from_str_radix(digits, 16).with_context(|| format!("cs_etm's {name} reads {text}"))
    }

    /// The value of the term `sinkid` that selects a sink.
    pub fn sink_id(&self, name: &str) -> Result<u64> {
        self.read_hex(&format!("sinks/{name}"))
    }

    /// The value of the term `configid` that selects a configuration, such as `autofdo`.
    pub fn configuration_id(&self, name: &str) -> Result<u64> {
        self.read_hex(&format!("events/{name}"))
    }

    /// The field of the attributes that a term sets, and its bits there.
    fn format(&self, term: &str) -> Result<(String, RangeInclusive<u32>)> {
        let format = self.read(&format!("format/{term}"))?;
        let (field, bits) = format.split_once(':').unwrap_or_default();
        let (low, high) = bits.split_once('-').unwrap_or((bits, bits));
        Ok((field.into(), low.parse()?..=high.parse()?))
    }

    /// The largest value of a term. Before Linux 7.0, that of `timestamp` is 1.
    pub fn largest(&self, term: &str) -> Result<u64> {
        Ok(u64::MAX >> (64 - self.format(term)?.1.count()))
    }

    pub fn attributes(&self, terms: &Terms) -> Result<Attributes> {
        let (mut config, mut config2) = (0, 0);
        for &(term, value) in terms {
            ensure!(value <= self.largest(term)?, "{term} cannot be {value}");
            match self.format(term)? {
                (field, bits) if field == "config" => config |= value << bits.start(),
                (field, bits) if field == "config2" => config2 |= value << bits.start(),
                (field, _) => bail!("{term} is in {field}, which is not supported"),
            }
        }
        let mut attributes = Attributes::new(self.read("type")?.parse()?, config);
        attributes.0.__bindgen_anon_4.config2 = config2;
        Ok(attributes)
    }

    /// The trace unit of `cpu`, as an event with these attributes sets it up.
    pub fn unit(&self, cpu: u32, attributes: &Attributes) -> Result<Unit> {
        let register = |name: &str| Ok(self.read_hex(&format!("cpu{cpu}/{name}"))? as u32);
        let idr = |number: u8| -> Result<u32> { register(&format!("trcidr/trcidr{number}")) };
        let device = fs::read_link(self.0.join(format!("cpu{cpu}")))?;
        let is_ete =
            (device.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"ete"));
        let mut configr = 0;
        for (term, bits) in CONFIGR {
            let value = attributes.0.config >> self.format(term)?.1.start();
            configr |= if value & self.largest(term)? > 0 {
                bits
            } else {
                0
            };
        }
        let clock = self.read(&format!("cpu{cpu}/ts_source"));
        Ok(Unit {
            configr,
            // Only a record can give the real one.
            trace_id: 0x10,
            idr: [idr(0)?, idr(1)?, idr(2)?, idr(8)?],
            devarch: is_ete.then(|| register("mgmt/trcdevarch")).transpose()?,
            has_virtual_time: clock.is_ok_and(|source| source == "1"),
        })
    }

    /// Describes each unit that answers. That of a CPU which is offline does not.
    pub fn metadata(&self, attributes: &Attributes) -> Result<Metadata> {
        let mut units = BTreeMap::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            let cpu = (name.to_str()).and_then(|name| name.strip_prefix("cpu")?.parse().ok());
            units.extend(cpu.and_then(|cpu| Some((cpu, self.unit(cpu, attributes).ok()?))));
        }
        ensure!(!units.is_empty(), "no CPU has an ETMv4 or an ETE");
        Ok(Metadata {
            pmu: attributes.0.type_,
            snapshot: false,
            units,
        })
    }
}
