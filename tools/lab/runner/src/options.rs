// SPDX-License-Identifier: GPL-2.0

//! The command line of `tools/lab/run`.

use crate::series::Series;
use anyhow::{ensure, Context, Result};
use clap::{value_parser, Args, ValueEnum};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt, time::Duration};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Args)]
#[command(override_usage = "tools/lab/run [OPTIONS] [-- COMMAND [ARG]...]")]
pub struct RunOptions {
    /// The board to boot
    #[arg(long, value_name = "NAME", default_value = "soc400")]
    pub board: Board,
    /// Vary the board; may be repeated
    #[arg(long = "with", value_name = "FEATURE")]
    pub features: Vec<Feature>,
    /// The sink driver to load
    #[arg(long, default_value = "sluice")]
    pub driver: Driver,
    /// The kernel to boot: Debian's newest as `debian`, `16k` or `rt`; `debug`; `64k`; or a series, as in 6.18
    #[arg(long, value_name = "NAME", default_value = "debian")]
    pub kernel: KernelChoice,
    /// The guest's perf
    #[arg(long, default_value = "debian")]
    pub perf: PerfBuild,
    /// The number of CPUs, from 1 to 64
    #[arg(long, value_name = "N", default_value = "4", value_parser = value_parser!(u8).range(1..=64))]
    pub cpus: u8,
    /// What drives the guest's time
    #[arg(long, default_value = "icount")]
    pub clock: Clock,
    /// What instructions and devices cost in the guest's time
    #[arg(long, default_value = "ideal")]
    pub timing: Timing,
    /// Multiply the costs of the trace devices under a53 or n1, by 0 to 20
    #[arg(long, value_name = "FACTOR", value_parser = parse_scale)]
    pub device_scale: Option<f64>,
    /// Make the hardware model misbehave; may be repeated
    #[arg(long = "fault", value_name = "SPEC", value_parser = parse_fault)]
    pub faults: Vec<String>,
    /// Add to the kernel's command line; may be repeated
    #[arg(long = "append", value_name = "ARGUMENTS")]
    pub kernel_arguments: Vec<String>,
    /// The directory to mount, writable, as /share [default: an empty, temporary one]
    #[arg(long, value_name = "DIR", value_parser = parse_directory)]
    pub share: Option<PathBuf>,
    /// Give the guest `on-host COMMAND`, which runs COMMAND on the host, as you
    #[arg(long)]
    pub host_commands: bool,
    /// Load a TCG plugin, as QEMU's -plugin does
    #[arg(long, value_name = "FILE[,NAME=VALUE]...")]
    pub plugin: Option<OsString>,
    /// What to run as root in /share [default: a shell]
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Board {
    /// SoC-400 ETR with no interrupt
    Soc400,
    /// SoC-400 ETR whose FULL signal reaches the GIC through CTIs
    Soc400Cti,
    /// SoC-600 ETR with a buffer interrupt
    Soc600,
    /// Armv9 at EL2, with an ETE and a TRBE for each CPU
    Trbe,
    /// The same on Neoverse N2 r0p0, whose TRBE errata misbehave
    TrbeErrata,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Feature {
    /// It boots through UEFI, with ACPI and no device tree
    Acpi,
    /// The SoC-400 ETR's node lacks arm,scatter-gather
    NoScatterGather,
    /// The upper half of the CPUs has a funnel and an ETR of its own
    TwoEtrs,
    /// Each CPU has an ETR and a CATU of its own
    EtrPerCpu,
    /// The ETF is the only sink
    NoEtr,
    /// The first ETR writes through a CATU
    Catu,
    /// Two ETRs share an ETF, and a CTCU filters what each gets
    Ctcu,
    /// The SoC-400 ETR's FULL output has an interrupt of its own
    EtrInterrupt,
    /// Each CPU's CTI raises a PPI
    CtiPpi,
    /// Each ETR has two clocks that Linux can gate
    GatedClocks,
    /// The first ETR writes through an SMMU
    Iommu,
    /// The ETRs are described as not cache-coherent
    NonCoherent,
    /// The CPUs are Neoverse N1, and the kernel runs at EL2
    Vhe,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PerfBuild {
    /// The binary in Debian's backports
    Debian,
    /// The older one of Debian's stable release
    Stable,
    /// Built from the kernel's source with symbols, and with objdump, for `perf test`
    Source,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Driver {
    /// This checkout's module, loaded ahead of coresight-tmc or in place of coresight-trbe
    Sluice,
    /// Only the kernel's own drivers
    Stock,
    /// The same, but none is loaded, as before udev has run
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub enum KernelChoice {
    Debian,
    Pages16k,
    Rt,
    Debug,
    Pages64k,
    Series(Series),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Clock {
    /// The instructions that have run, all CPUs on one host thread
    Icount,
    /// The host's clock, one host thread per CPU
    Real,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Timing {
    /// Everything takes one instruction's time, and the CPUs take turns
    Ideal,
    /// A board with Cortex-A53 cores, which run side by side
    A53,
    /// A server with Neoverse N1 cores, which run side by side
    N1,
}

fn name(choice: &impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no variant is skipped");
    value.get_name().to_owned()
}

impl FromStr for KernelChoice {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut named = [
            Self::Debian,
            Self::Pages16k,
            Self::Rt,
            Self::Debug,
            Self::Pages64k,
        ]
        .into_iter();
        (named.find(|choice| choice.to_string() == name))
            .or(name.parse().ok().map(Self::Series))
            .context("not debian, 16k, rt, debug, 64k, or a series such as 6.18")
    }
}

impl fmt::Display for KernelChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian => f.write_str("debian"),
            Self::Pages16k => f.write_str("16k"),
            Self::Rt => f.write_str("rt"),
            Self::Debug => f.write_str("debug"),
            Self::Pages64k => f.write_str("64k"),
            Self::Series(series) => series.fmt(f),
        }
    }
}

impl Board {
    pub fn has_trbe(self) -> bool {
        matches!(self, Self::Trbe | Self::TrbeErrata)
    }
}

impl RunOptions {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// The board and its features, as the model takes them.
    pub fn board_name(&self) -> String {
        let mut names = vec![name(&self.board)];
        names.extend(self.features.iter().map(name));
        names.join("+")
    }

    /// The timing and its scale, as the model takes them.
    pub fn timing_name(&self) -> String {
        match self.device_scale {
            Some(scale) => format!("{}*{scale}", name(&self.timing)),
            None => name(&self.timing),
        }
    }

    /// Why these options do not go together, if they do not.
    pub fn conflict(&self) -> Option<&'static str> {
        match (self.timing, self.clock, self.device_scale) {
            (Timing::Ideal, _, Some(_)) => Some("--device-scale needs --timing a53 or n1"),
            (Timing::A53 | Timing::N1, Clock::Real, _) => {
                Some("--clock real takes only --timing ideal")
            }
            _ if self.has(Feature::Acpi) && self.kernel == KernelChoice::Debug => {
                Some("the debug kernel has no ACPI")
            }
            _ => None,
        }
    }

    /// How long the board may run, in the host's time.
    pub fn time_limit(&self) -> Result<Option<Duration>> {
        let Some(value) = env::var_os("SLUICE_TIMEOUT").filter(|value| !value.is_empty()) else {
            return Ok((!self.command.is_empty()).then_some(DEFAULT_TIME_LIMIT));
        };
        let value = value.to_string_lossy();
        let seconds: u32 = value
            .parse()
            .with_context(|| format!("SLUICE_TIMEOUT={value} is not a number of seconds"))?;
        Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
    }
}

fn parse_fault(spec: &str) -> Result<String> {
    // The model gets them joined by `+`, and checks the names itself.
    ensure!(
        !spec.is_empty() && !spec.contains('+'),
        "give one fault for each --fault"
    );
    Ok(spec.to_owned())
}

fn parse_scale(factor: &str) -> Result<f64> {
    let factor = factor.parse()?;
    ensure!((0.0..=20.0).contains(&factor), "not from 0 to 20");
    Ok(factor)
}

fn parse_directory(path: &str) -> Result<PathBuf> {
    let path = Path::new(path).canonicalize()?;
    ensure!(path.is_dir(), "not a directory");
    Ok(path)
}
