// SPDX-License-Identifier: GPL-2.0

//! The timed measures and their targets. Documentation/benchmark.md explains each.

use super::{Outcome, Run, HANDOVERS, PROGRAM_CPU};
use crate::measures::percent_decoded;
use crate::plan::{name, Board, Platform, KIB, MIB, RING};
use crate::results::ratio;
use crate::table::{Figure, Row, Table};
use crate::workload::Workload::{
    self, Dense, Gzip, Idle, Quiet, Short, Sparse, Stamped, Switching,
};

/// `memcpy` takes ten for each cache line, and the loop that invalidates it four.
const COPY_INSTRUCTIONS_PER_LINE: u64 = 14;
const LINE_BYTES: f64 = 64.0;

/// A run, among all the others.
#[derive(Clone, Copy)]
struct Subject<'a> {
    run: Run,
    outcomes: &'a [Outcome],
}

impl<'a> Subject<'a> {
    fn beside(self, run: Run) -> Self {
        Self { run, ..self }
    }

    fn stock(self) -> Self {
        self.beside(self.run.stock())
    }

    fn untraced(self) -> Self {
        self.beside(self.run.untraced())
    }

    fn outcome(self) -> Option<&'a Outcome> {
        self.outcomes.iter().find(|outcome| outcome.run == self.run)
    }

    fn value(self, pick: impl Fn(&Outcome) -> u64) -> Option<f64> {
        Some(pick(self.outcome()?) as f64)
    }

    fn per(self, unit: u64, pick: impl Fn(&Outcome) -> u64) -> Option<f64> {
        Some(self.value(pick)? / unit as f64)
    }

    fn over_untraced(self, pick: fn(&Outcome) -> u64) -> Option<f64> {
        ratio(self.value(pick), self.untraced().value(pick))
    }

    /// The CPU time over the untraced one, had an ETR's bytes been synced and copied for free.
    fn less_copy(self) -> Option<f64> {
        let costs = self.run.costs();
        let line_ns =
            COPY_INSTRUCTIONS_PER_LINE * costs.instruction_ps / 1000 + costs.cache_line_ns;
        let copy_ns = match self.run.platform.has_etr() {
            true => self.value(bytes)? / LINE_BYTES * line_ns as f64,
            false => 0.0,
        };
        ratio(Some(self.value(cpu)? - copy_ns), self.untraced().value(cpu))
    }

    fn added_ns_per_byte(self) -> Option<f64> {
        let added = self.value(cpu)? - self.untraced().value(cpu)?;
        ratio(Some(added), self.value(bytes))
    }

    /// On every CPU, or only on the program's.
    fn added_interrupts(self, everywhere: bool) -> Option<f64> {
        let busy_cpus = match self.run.workload {
            Idle => 0,
            _ if everywhere => self.run.program_cpus().len(),
            _ => 1,
        };
        // A program that runs longer meets more of the scheduler's ticks.
        let beyond_ticks = |subject: Self| {
            let reading = &subject.outcome()?.reading;
            let count = match everywhere {
                true => reading.interrupts.iter().sum(),
                false => *reading.interrupts.get(PROGRAM_CPU)?,
            };
            Some(count as f64 - reading.jiffies as f64 * busy_cpus as f64)
        };
        Some((beyond_ticks(self)? - beyond_ticks(self.untraced())?).max(0.0))
    }

    fn interrupt_rate(self, everywhere: bool) -> Option<f64> {
        Some(1e9 * ratio(self.added_interrupts(everywhere), self.value(window))?)
    }

    fn percent_busy(self) -> Option<f64> {
        let awake = self.outcome()?.awake_ns? as f64 / f64::from(self.run.platform.cpus);
        ratio(Some(100.0 * awake), self.value(window))
    }

    fn percent_decoded(self) -> Option<f64> {
        let outcome = self.outcome()?;
        let (decoded, executed) = (outcome.decoded?, outcome.known.as_ref()?.instructions);
        // The loop is only a part of the trace, so its edges can add samples as well as lose them.
        let mirrored = executed.saturating_sub(executed.abs_diff(decoded));
        Some(
            match percent_decoded(mirrored, executed, self.run.platform) {
                100.0 => 100.0,
                _ => percent_decoded(decoded, executed, self.run.platform),
            },
        )
    }

    fn times(self) -> [Figure; 4] {
        [
            Figure::new("CPU time", self.over_untraced(cpu), 3),
            Figure::new("Stock's CPU time", self.stock().over_untraced(cpu), 3),
            Figure::new("Wall time", self.over_untraced(wall), 3),
            Figure::new("Stock's wall time", self.stock().over_untraced(wall), 3),
        ]
    }

    fn interrupts(self) -> [Figure; 2] {
        [
            Figure::new("Interrupts/s", self.interrupt_rate(true), 0),
            Figure::new("Stock's interrupts/s", self.stock().interrupt_rate(true), 0),
        ]
    }

    /// What every table of a busy program starts with.
    fn costs(self, limit: Option<f64>) -> Vec<Figure> {
        let rate = ratio(self.value(bytes), self.untraced().per(1000, wall));
        let rest = [
            limited(Figure::new("Less the copy", self.less_copy(), 3), limit),
            Figure::new("MB/s", rate, 0),
            Figure::new("Flagged", self.value(|o| o.records.flagged), 0).at_most(0.0),
        ];
        [&self.times()[..], &self.interrupts(), &rest].concat()
    }

    fn decoded(self) -> Figure {
        Figure::new("Decoded", self.percent_decoded(), 2).exactly(100.0)
    }
}

fn cpu(outcome: &Outcome) -> u64 {
    outcome.reading.cpu_ns
}

fn wall(outcome: &Outcome) -> u64 {
    outcome.reading.wall_ns
}

fn window(outcome: &Outcome) -> u64 {
    outcome.reading.window.end - outcome.reading.window.start
}

fn bytes(outcome: &Outcome) -> u64 {
    outcome.records.bytes
}

fn limited(figure: Figure, limit: Option<f64>) -> Figure {
    limit.into_iter().fold(figure, Figure::at_most)
}

type Figures = fn(Subject) -> Vec<Figure>;

const TABLES: [(Workload, &str, Figures); 8] = [
    (
        Quiet,
        "`quiet`, over its untraced time. Target: 1.005 and 20 interrupts/s; \
         on `soc400` 1.10 at 128 KiB, and at 4 MiB 1.01 and 1,500 on its CPU",
        quiet,
    ),
    (
        Idle,
        "An idle machine under `-a`. Target: 1% busy, and twice stock's file",
        idle,
    ),
    (
        Gzip,
        "`gzip` with few timestamps, over its untraced time. Target: 1.02 at 4 MiB, less the copy",
        |s| s.costs((s.run.ring == Some(RING)).then_some(1.02)),
    ),
    (
        Dense,
        "`dense` with few timestamps, over its untraced time. Target: 100% decoded",
        dense,
    ),
    (
        Stamped,
        "`gzip` with perf's default timestamps, over its untraced time",
        |s| s.costs(None),
    ),
    (
        Sparse,
        "`sparse` with few timestamps, over its untraced time. Target: 100% decoded; \
         on an ETR 1.10 less the copy; on TRBEs 1.10 of one thread's cost per byte",
        sparse,
    ),
    (
        Short,
        "`short`, on the program's CPU. Target at 4 MiB: no interrupt added, and one record",
        short,
    ),
    (
        Switching,
        "A handover of `switching` across CPUs, in microseconds. Target: 1.10 of stock's CPU time",
        handover,
    ),
];

pub fn tables(outcomes: &[Outcome]) -> Vec<Table> {
    let table = |(workload, title, figures): (_, _, Figures)| {
        let runs = Run::rows()
            .into_iter()
            .filter(|run| run.workload == workload);
        let subjects = runs.map(|run| Subject { run, outcomes });
        let rows = subjects.filter(|s| s.outcome().is_some()).map(|s| Row {
            label: label(s.run),
            figures: figures(s),
        });
        Table::new(title, rows)
    };
    TABLES.map(table).into()
}

fn label(run: Run) -> String {
    let Platform { board, cpus } = run.platform;
    let ring = match run.ring.unwrap_or(0) {
        ring @ ..MIB => format!("{}K", ring / KIB),
        ring => format!("{}M", ring / MIB),
    };
    format!("{}, {}, {cpus}, {ring}", name(run.timing), name(board))
}

fn quiet(s: Subject) -> Vec<Figure> {
    let (time, everywhere, own) = match (s.run.platform.board, s.run.ring) {
        (Board::Soc400, Some(RING)) => (1.01, None, Some(1500.0)),
        (Board::Soc400, _) => (1.10, None, None),
        _ => (1.005, Some(20.0), None),
    };
    let ([cpu, times @ ..], [rate, stock_rate]) = (s.times(), s.interrupts());
    let own = limited(Figure::new("On its CPU", s.interrupt_rate(false), 0), own);
    let rates = [limited(rate, everywhere), own, stock_rate];
    [&[cpu.at_most(time)][..], &times, &rates].concat()
}

fn idle(s: Subject) -> Vec<Figure> {
    let [sluice, stock] = [s, s.stock()].map(|s| s.per(KIB, |o| o.file_bytes));
    let busy = [
        Figure::new("Busy, %", s.percent_busy(), 2).at_most(1.0),
        Figure::new("Stock's busy", s.stock().percent_busy(), 2),
        Figure::new("Untraced busy", s.untraced().percent_busy(), 2),
    ];
    let files = [
        Figure::new("File, KiB", sluice, 0),
        Figure::new("Stock's file", stock, 0),
        Figure::new("File ratio", ratio(sluice, stock), 1).at_most(2.0),
    ];
    [&busy[..], &s.interrupts(), &files].concat()
}

fn dense(s: Subject) -> Vec<Figure> {
    let stock = Figure::new("Stock's decoded", s.stock().percent_decoded(), 2);
    [s.costs(None), vec![s.decoded(), stock]].concat()
}

fn sparse(s: Subject) -> Vec<Figure> {
    let has_etr = s.run.platform.has_etr();
    let mut one = s.run;
    (one.workload, one.platform.cpus) = (Short, super::FEW_CPUS);
    let growth = ratio(s.added_ns_per_byte(), s.beside(one).added_ns_per_byte());
    let growth = Figure::new("Per byte, over one's", growth, 2);
    let rest = vec![s.decoded(), limited(growth, (!has_etr).then_some(1.10))];
    [s.costs(has_etr.then_some(1.10)), rest].concat()
}

fn short(s: Subject) -> Vec<Figure> {
    let limit = |limit| (s.run.ring == Some(RING)).then_some(limit);
    let records = |name, s: Subject| Figure::new(name, s.value(|o| o.own_records), 0);
    let interrupts = |name, s: Subject| Figure::new(name, s.added_interrupts(false), 0);
    vec![
        Figure::new("CPU time", s.over_untraced(cpu), 3),
        Figure::new("Trace, KiB", s.per(KIB, bytes), 0),
        limited(interrupts("Interrupts", s), limit(0.0)),
        interrupts("Stock's interrupts", s.stock()),
        limited(records("Records", s), limit(1.0)),
        records("Stock's records", s.stock()),
        s.decoded(),
    ]
}

fn handover(s: Subject) -> Vec<Figure> {
    let all = [s, s.stock(), s.untraced()];
    let each = |pick: fn(&Outcome) -> u64| all.map(|s| s.per(1000 * u64::from(HANDOVERS), pick));
    let (cpu, wall) = (each(cpu), each(wall));
    vec![
        Figure::new("CPU time", cpu[0], 1),
        Figure::new("Stock's CPU time", cpu[1], 1),
        Figure::new("Untraced CPU time", cpu[2], 1),
        Figure::new("CPU ratio", ratio(cpu[0], cpu[1]), 2).at_most(1.10),
        Figure::new("Wall time", wall[0], 1),
        Figure::new("Stock's wall time", wall[1], 1),
        Figure::new("Untraced wall time", wall[2], 1),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Selection;
    use crate::timed::{boots, probe::Reading, KnownLoop};

    /// A traced run takes twice as long, and suffers 30 interrupts beside the ticks.
    fn outcome(run: Run) -> Outcome {
        let traced = u64::from(run.ring.is_some());
        let (ns, jiffies) = (100_000_000 << traced, 25 << traced);
        Outcome {
            run,
            reading: Reading {
                cpu_ns: ns,
                wall_ns: ns,
                window: 0..ns,
                interrupts: vec![3 + 10 * traced, jiffies + 20 * traced],
                jiffies,
                known: None,
            },
            awake_ns: Some(ns / 10),
            file_bytes: 1,
            records: sluice_check::records::Totals {
                bytes: 64_000_000,
                ..Default::default()
            },
            own_records: 1,
            known: Some(KnownLoop {
                addresses: 0..1,
                instructions: 10_000_000,
            }),
            decoded: run.is_decoded().then_some(9_998_000),
        }
    }

    fn all_tables() -> Vec<Table> {
        let runs = boots(&Selection::default()).concat();
        tables(&runs.into_iter().map(outcome).collect::<Vec<_>>())
    }

    #[test]
    fn the_plan_has_a_run_for_every_target() {
        for table in all_tables() {
            assert!(!table.rows.is_empty(), "{}", table.title);
            let is_judged = |figure: &Figure| figure.target.is_some() == figure.met.is_some();
            assert!(table.figures().all(is_judged), "{table}");
        }
    }

    #[test]
    fn figures_leave_out_the_ticks_and_the_untraced_program() {
        let tables = all_tables();
        let first = |table: usize, name| {
            let figure = tables[table].figures().find(|figure| figure.name == name);
            figure.unwrap().to_string()
        };
        assert_eq!(first(0, "CPU time"), "2.000 missed");
        assert_eq!(first(0, "Interrupts/s"), "150");
        assert_eq!(first(0, "On its CPU"), "100");
        assert_eq!(first(1, "Busy, %"), "2.50 missed");
        assert_eq!(first(2, "Less the copy"), "1.470");
        assert_eq!(first(3, "Decoded"), "99.98 missed");
    }
}
