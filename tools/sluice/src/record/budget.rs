// SPDX-License-Identifier: GPL-2.0

//! `--budget`: the trace units trace short windows, of which a [`Sample`] is kept.
//!
//! A window lasts a fixed number of cycles. So each phase of the program has its true share of the
//! instructions that are kept, however many bytes those take.

use anyhow::Result;
use serde::Serialize;
use sluice_trace::etm;
use sluice_trace::file::{Aux, Event, Origin, Record, Writer};
use sluice_trace::live::Sources;

use super::output::{progress, Output, PERIOD};
use super::sample::{Item, Sample};
use super::session::{Cpu, Session};
use super::Stop;

#[derive(Serialize)]
pub struct Windows {
    pub traced: u64,
    pub kept: usize,
}

struct Sampler {
    writer: Writer,
    sources: Sources,
    sample: Sample,
}

pub fn record(
    session: &Session,
    known: Vec<Record>,
    stop: &Stop,
    output: &Output,
    budget: u64,
) -> Result<Windows> {
    let (mut writer, progress) = (output.create(session.header())?, progress()?);
    known.iter().try_for_each(|record| writer.record(record))?;
    // The file pads each CPU's trace to whole words.
    let padding = 8 * session.cpus.len() as u64;
    let mut sampler = Sampler {
        writer,
        sources: Sources::new(session.metadata()),
        sample: Sample::new(budget.saturating_sub(padding)),
    };
    let mut is_last = false;
    while !is_last {
        is_last = stop.wait(Some(PERIOD))?.is_some();
        if is_last {
            session.stop()?;
        }
        // The first ring's trace may be of a source whose ID is in the last.
        let heads = Vec::from_iter(session.cpus.values().map(|cpu| cpu.ring.head()));
        let mut commits = Vec::new();
        for cpu in session.cpus.values() {
            commits.extend(sampler.take_records(cpu)?.into_iter().map(|aux| (aux, cpu)));
        }
        commits.sort_by_key(|(aux, _)| aux.origin.time);
        for (aux, cpu) in commits {
            sampler.take_trace(cpu, &aux);
            progress.inc(aux.size);
            if aux.has(Aux::TRUNCATED) && !is_last {
                cpu.enable()?;
            }
        }
        (session.cpus.values().zip(heads)).for_each(|(cpu, head)| cpu.ring.free(head));
    }
    sampler.finish(session)
}

impl Sampler {
    /// Writes those that the windows will need. Returns those that have trace.
    fn take_records(&mut self, cpu: &Cpu) -> Result<Vec<Aux>> {
        let mut commits = Vec::new();
        for record in cpu.ring.take_records() {
            match record.event()? {
                Some(Event::Aux(aux)) => {
                    if aux.is_flagged() {
                        let (size, flags) = (0, aux.flags | Aux::RAW);
                        let loss = Aux { size, flags, ..aux };
                        self.writer
                            .record(&Record::of_aux(record.task().pid, loss))?;
                    }
                    commits.push(aux);
                }
                Some(Event::TraceId { cpu, sink, id }) => self.sources.announce(cpu, sink, id),
                Some(Event::Started(..)) | None => {}
                Some(_) => self.writer.record(&record)?,
            }
        }
        Ok(commits)
    }

    fn take_trace(&mut self, Cpu { ring, .. }: &Cpu, aux: &Aux) {
        let trace = ring.trace(aux.offset, aux.size);
        ring.free(aux.offset + aux.size);
        for (cpu, unit, bytes) in self.sources.split(aux, trace) {
            for window in etm::windows(&unit, &bytes) {
                (self.sample).offer(cpu, aux.origin.time.unwrap_or(0), || window.to_vec());
            }
        }
    }

    /// Writes each CPU's windows without frames, as if it had had a sink of its own.
    fn finish(self, session: &Session) -> Result<Windows> {
        let Self {
            mut writer, sample, ..
        } = self;
        let (traced, items) = (sample.offered(), sample.into_items());
        let size = |items: &[Item]| items.iter().map(|item| item.bytes.len() as u64).sum();
        for items in items.chunk_by(|a, b| a.cpu == b.cpu) {
            let (cpu, tid, mut offset) = (items[0].cpu, session.pid, 0);
            let id = session.metadata().units[&cpu].trace_id;
            writer.record(&Record::of_trace_id(cpu, cpu, id))?;
            for items in items.chunk_by(|a, b| a.time == b.time) {
                let (time, size, flags) = (Some(items[0].time), size(items), Aux::RAW);
                let origin = Origin { time, cpu, tid };
                writer.record(&Record::of_aux(
                    tid,
                    Aux {
                        origin,
                        offset,
                        size,
                        flags,
                    },
                ))?;
                offset += size;
            }
            writer.trace(cpu, 0, offset, items.iter().map(|item| &item.bytes))?;
        }
        writer.finish(session.lost()?)?;
        let kept = items.len();
        Ok(Windows { traced, kept })
    }
}
