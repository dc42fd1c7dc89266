// SPDX-License-Identifier: GPL-2.0

//! Walks the records of a recording in the file's order, through compression too.

use anyhow::{anyhow, ensure, Context, Result};
use byteorder::{LittleEndian, ReadBytesExt};
use linux_perf_event_reader::PerfEventHeader;
use zstd_safe::{DCtx, InBuffer, OutBuffer};

use super::event::{self, Event};
use super::input::Input;

const HEADER_SIZE: usize = PerfEventHeader::STRUCT_SIZE;

const HEADER_ATTR: u32 = 64;
const HEADER_TRACING_DATA: u32 = 66;
const ID_INDEX: u32 = 69;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

/// perf's records shrink some tenfold. A file that goes far beyond could keep a reader busy for days.
const MOST_RATIO: u64 = 200;
const LEAST_BUDGET: u64 = 64 << 20;

/// Gives `visit` each record that bears on the trace.
pub fn walk(input: &Input, mut visit: impl FnMut(Event) -> Result<()>) -> Result<()> {
    let mut layouts = input.layouts.clone();
    let mut inflater = Inflater {
        budget: input.data.end.saturating_mul(MOST_RATIO).max(LEAST_BUDGET),
        ..Inflater::default()
    };
    let mut window = Window::default();
    let mut position = input.data.start;
    while position < input.data.end {
        let start = position;
        let corrupt = || format!("the file is corrupt at byte {start}");
        let header = parse_header(window.read(input, start, HEADER_SIZE)?).with_context(corrupt)?;
        let size = usize::from(header.size);
        let mut body = &window.read(input, start, size)?[HEADER_SIZE..];
        position += size as u64;

        let mut events = |header: &PerfEventHeader, body: &[u8]| {
            let event = layouts.parse(header, body).with_context(corrupt)?;
            event.map_or(Ok(()), &mut visit)
        };
        // Two kinds of record are followed by bytes that their size leaves out.
        match header.type_ {
            AUXTRACE => {
                let [size] = event::words(body).with_context(corrupt)?;
                let chunk = event::parse_chunk(body, position).with_context(corrupt)?;
                position = input.section(position, size)?.end;
                visit(chunk)?;
            }
            HEADER_TRACING_DATA => {
                let size = body.read_u32::<LittleEndian>();
                position = input
                    .section(position, size.with_context(corrupt)?.into())?
                    .end;
            }
            HEADER_ATTR => {
                layouts.add(body)?;
                visit(Event::Attributes(body))?;
            }
            ID_INDEX => layouts.add_cpus(body).with_context(corrupt)?,
            COMPRESSED => inflater.feed(body, &mut events)?,
            COMPRESSED2 => inflater.feed(unpadded(body).with_context(corrupt)?, &mut events)?,
            _ => events(&header, body)?,
        }
        if matches!(header.type_, COMPRESSED | COMPRESSED2) {
            visit(Event::Compressed)?;
        }
        ensure!(position <= input.data.end, corrupt());
    }
    ensure!(
        inflater.pending.is_empty(),
        "the file is cut short: its last compressed record is incomplete"
    );
    Ok(())
}

/// The part of the file that was read last. Most records are far too small for a read each.
#[derive(Default)]
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn read(&mut self, input: &Input, start: u64, size: usize) -> Result<&[u8]> {
        const READ_AHEAD: u64 = 8 << 10;
        if start + size as u64 > self.start + self.bytes.len() as u64 {
            let ahead = READ_AHEAD.min(input.data.end - start) as usize;
            self.start = start;
            self.bytes.resize(size.max(ahead), 0);
            input.read_at(start, &mut self.bytes)?;
        }
        Ok(&self.bytes[(start - self.start) as usize..][..size])
    }
}

fn parse_header(bytes: &[u8]) -> Result<PerfEventHeader> {
    let header = PerfEventHeader::parse::<_, LittleEndian>(bytes)?;
    let size = usize::from(header.size);
    ensure!(size >= HEADER_SIZE, "a record has a size of {size}");
    Ok(header)
}

fn unpadded(mut body: &[u8]) -> Option<&[u8]> {
    let size = body.read_u64::<LittleEndian>().ok()?;
    body.get(..size.try_into().ok()?)
}

/// All compressed records are one Zstandard stream, cut without regard to the records in it.
#[derive(Default)]
struct Inflater {
    context: DCtx<'static>,
    pending: Vec<u8>,
    /// How many more bytes they may come to.
    budget: u64,
}

impl Inflater {
    fn feed(
        &mut self,
        data: &[u8],
        visit: &mut impl FnMut(&PerfEventHeader, &[u8]) -> Result<()>,
    ) -> Result<()> {
        const CORRUPT: &str = "the file's compressed records are corrupt";
        let mut data = InBuffer::around(data);
        let mut block = [0; 16 << 10];
        loop {
            let mut output = OutBuffer::around(block.as_mut_slice());
            self.context
                .decompress_stream(&mut output, &mut data)
                .map_err(|code| anyhow!("{CORRUPT}: {}", zstd_safe::get_error_name(code)))?;
            self.budget = (self.budget.checked_sub(output.pos() as u64)).with_context(|| {
                format!("{CORRUPT}: they come to over {MOST_RATIO} times the file's size")
            })?;
            self.pending.extend_from_slice(output.as_slice());

            let mut rest = self.pending.as_slice();
            while rest.len() >= HEADER_SIZE {
                let header = parse_header(rest).context(CORRUPT)?;
                let Some((record, after)) = rest.split_at_checked(header.size.into()) else {
                    break;
                };
                visit(&header, &record[HEADER_SIZE..])?;
                rest = after;
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if data.pos() == data.src.len() && output.pos() < output.capacity() {
                return Ok(());
            }
        }
    }
}
