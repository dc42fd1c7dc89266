// SPDX-License-Identifier: GPL-2.0

//! Where a flight recorder cuts, and what it remembers from before that.

use std::collections::BTreeMap;

use proptest::prelude::*;
use sluice::record::history::{Cut, History};
use sluice_trace::file::{Aux, Event, Mapping, Origin, Record, Task};

const SIZE: u64 = 64 << 10;
const RING: u64 = 1 << 20;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const ITRACE_START: u32 = 12;

struct Machine {
    history: History,
    now: u64,
    heads: [u64; 4],
}

impl Machine {
    fn new() -> Self {
        Self::with_sinks(|cpu| cpu)
    }

    fn with_sinks(sink: fn(u32) -> u32) -> Self {
        let mut history = History::new(SIZE);
        (0..4).for_each(|cpu| {
            history
                .add(Record::of_trace_id(cpu, sink(cpu), 16), RING)
                .unwrap()
        });
        Self {
            history,
            now: 0,
            heads: [0; 4],
        }
    }

    fn origin(&mut self, cpu: u32, tid: u32) -> Origin {
        self.now += 1;
        Origin {
            time: Some(self.now),
            cpu,
            tid,
        }
    }

    fn add(&mut self, record: Record) {
        self.history.add(record, RING).unwrap();
    }

    fn task(&mut self, kind: u32, cpu: u32, ids: &[u32]) {
        let body = Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes()));
        let origin = self.origin(cpu, ids[1]);
        self.add(Record::new(kind, 0, &body, ids[0], origin));
    }

    fn commit(&mut self, cpu: u32, tid: u32, size: u64) {
        self.heads[cpu as usize] += size;
        let (origin, offset) = (self.origin(cpu, tid), self.heads[cpu as usize]);
        self.add(Record::of_aux(
            1,
            Aux {
                origin,
                offset,
                size,
                flags: Aux::OVERWRITE,
            },
        ));
    }

    fn map(&mut self, pid: u32, start: u64, end: u64, path: &str) {
        let (addresses, path) = (start..end, path.into());
        let mapping = Mapping {
            addresses,
            time: None,
            offset: 0,
            path,
            build_id: None,
        };
        self.add(Record::of_mapping(pid, &mapping));
    }

    fn cut(self, end: u64) -> Cut {
        let oldest = |cpu: u32| self.heads[cpu as usize].saturating_sub(RING);
        self.history.cut(end..end, oldest).unwrap()
    }
}

fn commits(cut: &Cut) -> Vec<Aux> {
    let aux = |record: &Record| match record.event().unwrap() {
        Some(Event::Aux(aux)) => Some(aux),
        _ => None,
    };
    cut.records.iter().filter_map(aux).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_thread_keeps_an_unbroken_history_up_to_the_event(
        steps in prop::collection::vec((0..4u32, 1..7u32, 1..8000u64), 100..300),
        after in 0..40usize,
    ) {
        let (mut machine, mut running, mut event) = (Machine::new(), [None; 4], 0);
        // For each thread, when each of its records began and when it was committed.
        let mut records: BTreeMap<u32, Vec<(u64, u64)>> = BTreeMap::new();
        let ends = (0..4).map(|cpu| (cpu, 0, 100));
        for (index, (cpu, next, size)) in steps.iter().copied().chain(ends).enumerate() {
            if index + after <= steps.len() {
                machine.history.trim().unwrap();
                event = machine.now + 1;
            }
            if let Some((tid, began)) = running[cpu as usize].take() {
                machine.commit(cpu, tid, size);
                records.entry(tid).or_default().push((began, machine.now));
                running[cpu as usize] = (tid == next).then_some((tid, machine.now));
            }
            if next != 0 && !running.iter().flatten().any(|&(tid, _)| tid == next) {
                machine.task(ITRACE_START, cpu, &[1, next]);
                running[cpu as usize] = Some((next, machine.now));
            }
        }
        let cut = machine.cut(event);
        let kept = Vec::from_iter(commits(&cut).iter().filter_map(|aux| aux.origin.time));
        let all: u64 = records.values().map(|own| own.len() as u64).sum();
        prop_assert!(!cut.is_short && (cut.bytes >= SIZE || all < 80) && cut.bytes < SIZE + 5 * 8000);
        for (began, ended) in records.into_values().flatten() {
            prop_assert_eq!(kept.contains(&ended), began < event && ended >= kept[0]);
        }
    }
}

#[test]
fn what_has_been_overwritten_is_left_out_and_told_of() {
    let mut machine = Machine::new();
    (0..100).for_each(|_| machine.commit(0, 1, 4096));
    let event = machine.now + 1;
    (0..250).for_each(|_| machine.commit(0, 1, 4096));
    let cut = machine.cut(event);
    assert_eq!((cut.bytes, cut.is_short), (7 * 4096, true));
}

#[test]
fn a_ring_that_the_driver_has_rotated_is_read_where_it_now_is() {
    let mut machine = Machine::new();
    (0..300).for_each(|_| machine.commit(0, 1, 5008));
    let (event, head) = (machine.now + 1, machine.heads[0]);
    // It pads to a block, moves by whole ones, and commits a lap on.
    machine.heads[0] += 496 + 3 * 4096;
    machine.commit(0, 1, RING);
    let kept = commits(&machine.cut(event));
    assert_eq!((kept.len(), kept[13].offset), (14, head + 3 * 4096 + RING));
}

#[test]
fn old_threads_and_code_are_remembered_and_dead_ones_are_not() {
    let mut machine = Machine::new();
    machine.add(Record::of_name(Task { pid: 1, tid: 1 }, "server"));
    machine.map(1, 0x1000, 0x9000, "/old");
    machine.map(1, 0x2000, 0x3000, "/new");
    machine.task(FORK, 0, &[2, 1, 2, 1, 0, 0]);
    for pid in 3..20_000 {
        machine.task(FORK, 0, &[pid, 1, pid, 1, 0, 0]);
        machine.task(EXIT, 0, &[pid, 1, pid, 1, 0, 0]);
        machine.commit(0, 1, 100);
        machine.history.trim().unwrap();
    }
    machine.task(EXIT, 0, &[1, 0, 1, 0, 0, 0]);
    machine.now += 1_000_000_000;
    // The oldest trace that is kept may be from before this.
    machine.task(EXIT, 1, &[2, 0, 2, 0, 0, 0]);
    (0..20).for_each(|_| machine.commit(0, 2, 4096));
    let describe = |record: &Record| match record.event().unwrap() {
        Some(Event::Named(task, name)) => Some(format!("{} {}", task.pid, name.text)),
        Some(Event::Mapped(
            task,
            Mapping {
                addresses,
                offset,
                path,
                ..
            },
        )) => Some(format!(
            "{} {addresses:x?} {offset:x} {}",
            task.pid,
            path.escape_ascii()
        )),
        Some(Event::Aux(_) | Event::TraceId { .. }) => None,
        _ => Some("another".into()),
    };
    let cut = machine.cut(u64::MAX);
    assert_eq!(
        Vec::from_iter(cut.records.iter().filter_map(describe)),
        [
            "2 server",
            "2 1000..2000 0 /old",
            "2 2000..3000 0 /new",
            "2 3000..9000 2000 /old",
            "another"
        ]
    );
}

#[test]
fn a_shared_sink_keeps_the_record_after_the_one_that_it_was_copying() {
    let mut machine = Machine::with_sinks(|_| 0);
    let event = machine.now + 1;
    for size in [16, 32, 48] {
        assert_eq!(machine.history.reaches(event), size == 48);
        machine.commit(3, 1, size);
    }
    assert!(!machine.history.has_unordered_sinks());
    assert_eq!(machine.cut(event).bytes, 16 + 32);
    assert!(Machine::with_sinks(|cpu| cpu / 2)
        .history
        .has_unordered_sinks());
}

#[test]
fn a_loss_is_kept_if_it_may_have_come_before_the_event() {
    const LOST: u32 = 2;
    let mut machine = Machine::new();
    machine.task(LOST, 0, &[0, 0, 5, 0]);
    (0..20).for_each(|_| machine.commit(0, 1, 4096));
    let event = machine.now + 1;
    machine.task(LOST, 0, &[0, 0, 7, 0]);
    let cut = machine.cut(event);
    let last = cut.records.last().unwrap().event();
    assert!(matches!(last, Ok(Some(Event::Lost { records: 7, .. }))) && cut.old_losses == 5);
}
