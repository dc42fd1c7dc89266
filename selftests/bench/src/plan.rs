// SPDX-License-Identifier: GPL-2.0

//! The recordings that the measures need, and the boots that make them.

use crate::workload::Workload;
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use std::fmt;

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;

/// perf's defaults for a user and for root.
pub const SMALL_RING: u64 = 128 * KIB;
pub const RING: u64 = 4 * MIB;
/// More than twice any workload's trace, so that not even its watermark is reached.
pub const HUGE_RING: u64 = 64 * MIB;
pub const GIANT_RING: u64 = 256 * MIB;

pub const MOST_CPUS: u8 = 8;
const CPU_COUNTS: [u8; 3] = [1, 4, MOST_CPUS];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Board {
    Soc400,
    Soc400Cti,
    Soc600,
    Trbe,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    /// The tables of instruction counts
    Ideal,
    /// The tables of times, on a slow core
    A53,
    /// The same on a fast one
    N1,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    Stock,
    Sluice,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Plain,
    /// The events are disabled and enabled on a timer.
    Flushed,
    /// The throttle is off, and perf writes to `/dev/null`.
    Unthrottled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Platform {
    pub board: Board,
    pub cpus: u8,
}

/// One recording.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    #[serde(flatten)]
    pub platform: Platform,
    pub driver: Driver,
    pub workload: Workload,
    pub ring: u64,
    pub mode: Mode,
}

/// A choice as the command line spells it.
pub fn name(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no variant is skipped");
    value.get_name().to_owned()
}

impl Platform {
    pub fn all() -> impl Iterator<Item = Self> {
        let boards = [Board::Soc400, Board::Soc400Cti, Board::Trbe].into_iter();
        boards.flat_map(|board| CPU_COUNTS.map(|cpus| Self { board, cpus }))
    }

    pub fn has_etr(self) -> bool {
        self.board != Board::Trbe
    }

    pub fn sluice(self, workload: Workload, ring: u64) -> Case {
        Case {
            platform: self,
            driver: Driver::Sluice,
            workload,
            ring,
            mode: Mode::Plain,
        }
    }

    pub fn stock(self, workload: Workload, ring: u64) -> Case {
        self.sluice(workload, ring).under(Driver::Stock)
    }

    fn cases(self) -> Vec<Case> {
        use Workload::{Dense, Empty, Long};
        let mut cases = vec![self.sluice(Empty, RING)];
        if self.cpus == MOST_CPUS {
            cases.push(self.sluice(Dense, RING));
            return cases;
        }
        cases.extend([RING, HUGE_RING].map(|ring| self.stock(Empty, ring)));
        for workload in Workload::COMPARED {
            cases.push(self.stock(workload, HUGE_RING));
            cases.push(self.stock(workload, RING));
            cases.extend([SMALL_RING, RING].map(|ring| self.sluice(workload, ring)));
            // The stock driver has no use for the interrupt, so these would repeat `soc400`.
            if self.board != Board::Soc400Cti {
                let [small, usual] = [SMALL_RING, RING].map(|ring| self.stock(workload, ring));
                cases.extend([small, small.with(Mode::Flushed), usual.with(Mode::Flushed)]);
            }
        }
        cases.push(self.sluice(Long, RING).with(Mode::Unthrottled));
        if self.cpus == 1 {
            cases.push(self.sluice(Long, RING));
            for workload in [Empty, Dense] {
                cases.push(self.sluice(workload, GIANT_RING));
                cases.push(self.stock(workload, GIANT_RING));
            }
        }
        cases
    }
}

impl Case {
    pub fn with(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    pub fn under(self, driver: Driver) -> Self {
        Self { driver, ..self }
    }

    /// The same recording of next to nothing.
    pub fn empty(self) -> Self {
        Self {
            workload: Workload::Empty,
            ..self
        }
    }

    pub fn is_decoded(self) -> bool {
        Workload::COMPARED.contains(&self.workload)
            && self.ring != GIANT_RING
            && self.platform.cpus != MOST_CPUS
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Platform { board, cpus } = self.platform;
        let [board, driver, workload] = [name(board), name(self.driver), name(self.workload)];
        let ring = self.ring / KIB;
        write!(f, "{board}-{cpus}cpu-{driver}-{workload}-{ring}K")?;
        match self.mode {
            Mode::Plain => Ok(()),
            Mode::Flushed => write!(f, "-flushed"),
            Mode::Unthrottled => write!(f, "-unthrottled"),
        }
    }
}

/// Each list may be left empty, for all.
#[derive(Args, Default, PartialEq)]
pub struct Selection {
    /// Only these timings
    #[arg(long, value_delimiter = ',')]
    pub timing: Vec<Timing>,
    /// Only these boards
    #[arg(long, value_delimiter = ',')]
    pub board: Vec<Board>,
    /// Only these numbers of CPUs, out of 1, 4, 8 and 32
    #[arg(long, value_delimiter = ',')]
    pub cpus: Vec<u8>,
    /// Only this driver
    #[arg(long, value_delimiter = ',')]
    pub driver: Vec<Driver>,
    /// Only these workloads, and the empty one
    #[arg(long, value_delimiter = ',')]
    pub workload: Vec<Workload>,
    /// Only these rings, in KiB, out of 128, 4096, 65536 and 262144
    #[arg(long, value_delimiter = ',')]
    pub ring: Vec<u64>,
}

pub fn allows<T: PartialEq>(list: &[T], value: T) -> bool {
    list.is_empty() || list.contains(&value)
}

impl Selection {
    pub fn has(&self, case: &Case) -> bool {
        allows(&self.timing, Timing::Ideal)
            && allows(&self.board, case.platform.board)
            && allows(&self.cpus, case.platform.cpus)
            && allows(&self.driver, case.driver)
            && allows(&self.ring, case.ring / KIB)
            && (allows(&self.workload, case.workload) || case.workload == Workload::Empty)
    }

    pub fn cases(&self, platform: Platform) -> Vec<Case> {
        let mut cases = platform.cases();
        cases.retain(|case| self.has(case));
        // Nothing needs the empty recordings of a workload that is only timed.
        let wants_empty = allows(&self.workload, Workload::Empty);
        if !wants_empty && cases.iter().all(|case| case.workload == Workload::Empty) {
            cases.clear();
        }
        cases
    }
}
