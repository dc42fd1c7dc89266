// SPDX-License-Identifier: GPL-2.0

//! What a recording costs its user, on boards that charge silicon's times. No plugin counts here:
//! every figure comes from the guest's own clocks and counters.

pub mod guest;
pub mod host;
mod idle;
pub mod measures;
pub mod probe;

use crate::plan::{allows, name, Board, Driver, Platform, Selection, Timing};
use crate::plan::{KIB, RING, SMALL_RING};
use crate::workload::Workload::{
    self, Dense, Gzip, Idle, Quiet, Short, Sparse, Stamped, Switching,
};
use coresight_model::timing::Timing as Costs;
use probe::Reading;
use serde::{Deserialize, Serialize};
use sluice_check::records::Totals;
use std::fmt;
use std::ops::Range;

/// perf has CPU 0.
const PROGRAM_CPU: usize = 1;
const FEW_CPUS: u8 = 4;
const MANY_CPUS: u8 = 32;
const HANDOVERS: u32 = 500;

/// One run of a program.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    timing: Timing,
    #[serde(flatten)]
    platform: Platform,
    driver: Driver,
    workload: Workload,
    /// Absent if it is not traced.
    ring: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub run: Run,
    reading: Reading,
    /// For `idle`: the time that the CPUs spent awake, summed.
    awake_ns: Option<u64>,
    file_bytes: u64,
    records: Totals,
    /// Those in the ring of the program's CPU.
    own_records: u64,
    known: Option<KnownLoop>,
    /// Of that loop's instructions.
    decoded: Option<u64>,
}

/// Code that runs a known number of instructions.
#[derive(Clone, Serialize, Deserialize)]
pub struct KnownLoop {
    addresses: Range<u64>,
    instructions: u64,
}

impl Run {
    /// Sluice's recordings, one for each row of the tables.
    fn rows() -> Vec<Self> {
        use Board::{Soc400, Soc400Cti, Soc600, Trbe};
        const BOTH: &[u64] = &[SMALL_RING, RING];
        type Group = (&'static [Board], u8, &'static [Workload], &'static [u64]);
        let plan: [Group; 7] = [
            (
                &[Soc400, Soc400Cti, Soc600, Trbe],
                FEW_CPUS,
                &[Quiet, Idle],
                BOTH,
            ),
            (&[Soc400, Soc400Cti, Trbe], FEW_CPUS, &[Gzip, Dense], BOTH),
            (&[Soc400, Soc400Cti, Trbe], FEW_CPUS, &[Switching], &[RING]),
            (&[Soc400, Trbe], FEW_CPUS, &[Stamped], BOTH),
            (&[Trbe], FEW_CPUS, &[Short], BOTH),
            (&[Soc400, Trbe], MANY_CPUS, &[Sparse], BOTH),
            (&[Soc400, Trbe], MANY_CPUS, &[Idle], &[RING]),
        ];
        let mut rows = Vec::new();
        for timing in [Timing::A53, Timing::N1] {
            for (boards, cpus, workloads, rings) in plan {
                for (&workload, &board) in pairs(workloads, boards) {
                    rows.extend(rings.iter().map(|&ring| Self {
                        timing,
                        platform: Platform { board, cpus },
                        driver: Driver::Sluice,
                        workload,
                        ring: Some(ring),
                    }));
                }
            }
        }
        rows
    }

    /// The stock ETR driver uses no interrupt, so one board stands for all three. But the stock CTI
    /// driver programs a CPU's CTI at each handover, under either sink driver.
    fn stock(mut self) -> Self {
        if self.platform.has_etr() && self.workload != Switching {
            self.platform.board = Board::Soc400;
        }
        self.driver = Driver::Stock;
        self
    }

    /// Without Sluice, which has a cost even while nothing is recorded.
    fn untraced(self) -> Self {
        Self {
            ring: None,
            ..self.stock()
        }
    }

    fn costs(self) -> Costs {
        let costs = Costs::parse(&name(self.timing)).ok().flatten();
        costs.expect("the model has costs for every row's timing")
    }

    fn program_cpus(self) -> Range<usize> {
        match self.workload {
            Sparse => 0..self.platform.cpus.into(),
            Switching => PROGRAM_CPU..PROGRAM_CPU + 2,
            _ => PROGRAM_CPU..PROGRAM_CPU + 1,
        }
    }

    /// With many sources the stock ETR driver repeats trace, which takes long to decode.
    fn is_decoded(self) -> bool {
        let is_cheap = match self.workload {
            Dense | Short => true,
            Sparse => self.driver == Driver::Sluice,
            _ => false,
        };
        is_cheap && self.ring.is_some()
    }
}

fn pairs<'a, A, B>(outer: &'a [A], inner: &'a [B]) -> impl Iterator<Item = (&'a A, &'a B)> {
    outer
        .iter()
        .flat_map(move |a| inner.iter().map(move |b| (a, b)))
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Platform { board, cpus } = self.platform;
        let [board, driver, workload] = [name(board), name(self.driver), name(self.workload)];
        write!(
            f,
            "{}-{board}-{cpus}cpu-{driver}-{workload}",
            name(self.timing)
        )?;
        self.ring
            .map_or(Ok(()), |ring| write!(f, "-{}K", ring / KIB))
    }
}

/// The runs that the selected rows need, in a list for each boot.
pub fn boots(selection: &Selection) -> Vec<Vec<Run>> {
    let mut rows = Run::rows();
    rows.retain(|row| {
        allows(&selection.timing, row.timing)
            && allows(&selection.board, row.platform.board)
            && allows(&selection.cpus, row.platform.cpus)
            && allows(&selection.workload, row.workload)
            && row
                .ring
                .is_some_and(|ring| allows(&selection.ring, ring / KIB))
    });
    let runs = rows
        .iter()
        .flat_map(|&row| [row, row.untraced(), row.stock()]);
    let board = |run: &Run| (run.timing, run.platform, run.driver);
    let mut boots: Vec<Vec<Run>> = Vec::new();
    for run in runs.filter(|run| allows(&selection.driver, run.driver)) {
        match boots.iter_mut().find(|boot| board(&boot[0]) == board(&run)) {
            Some(boot) if boot.contains(&run) => {}
            Some(boot) => boot.push(run),
            None => boots.push(vec![run]),
        }
    }
    boots
}
