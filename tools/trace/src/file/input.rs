// SPDX-License-Identifier: GPL-2.0

//! Opens a recording, and reads its header.
//!
//! `linux-perf-data` would do this and the framing, but it allocates whatever size a damaged file
//! states, and takes a cut pipe for a whole one. Its record parser is used instead.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{bail, ensure, Context, Result};
use byteorder::{ByteOrder, LittleEndian};
use indicatif::{ProgressBar, ProgressStyle};

use super::features::{
    BUILD_IDS, COMMAND_LINE, CPU_COUNTS, EVENT_NAMES, KERNEL_RELEASE, SCHEDULER_DOMAINS,
    TRACE_INDEX,
};
use super::layout::Layouts;

const MAGIC: &[u8; 8] = b"PERFILE2";
const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;
/// Far more than the events and IDs of any real recording take.
const MOST_DESCRIPTION: u64 = 16 << 20;

/// A reader does without a longer section.
const MOST_FEATURE: u64 = 4 << 20;

const FIRST_OF_SIMPLEPERF: u64 = 128;

/// A smaller file is judged in about a second.
const LARGE: u64 = 16 << 20;

/// An open recording.
pub struct Input {
    file: File,
    len: u64,
    pub is_pipe: bool,
    /// Where the records lie.
    pub(super) data: Range<u64>,
    /// Empty in pipe mode, where the events are described by records.
    pub(super) layouts: Layouts,
    /// Their `perf_event_attr`, and the sections that tell how it was recorded. These too.
    pub attributes: Vec<Vec<u8>>,
    pub features: Vec<(u64, Vec<u8>)>,
    pub is_from_simpleperf: bool,
    /// It has the table by which perf finds the trace of a record.
    pub has_index: bool,
    /// It is in a directory, beside a copy of the kernel's code.
    pub has_kcore: bool,
    trace_read: AtomicU64,
    progress: ProgressBar,
}

impl Drop for Input {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}

impl Input {
    /// `path` is a file, the directory that `--kcore` makes, or `-` for standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let file = seekable(path)?;
        let len = file.metadata()?.len();
        ensure!(len > 0, "the file is empty");
        let mut input = Self {
            file,
            len,
            is_pipe: true,
            data: PIPE_HEADER_SIZE..len,
            layouts: Layouts::default(),
            attributes: Vec::new(),
            features: Vec::new(),
            is_from_simpleperf: false,
            has_index: false,
            has_kcore: path.join("kcore_dir").is_dir(),
            trace_read: AtomicU64::new(0),
            progress: progress_bar(len)?,
        };
        match input.bytes(0, len.min(8))?.as_slice() {
            b"2ELIFREP" => bail!("it was recorded on a big-endian machine, which is not supported"),
            magic => ensure!(MAGIC.starts_with(magic), "it is not a perf.data file"),
        }
        match input.words(8)? {
            [PIPE_HEADER_SIZE] => {}
            [size] if size >= FILE_HEADER_SIZE => input.read_file_header()?,
            [size] => bail!("the file is corrupt: its header has a size of {size}"),
        }
        Ok(input)
    }

    fn read_file_header(&mut self) -> Result<()> {
        let [entry_size, attrs, attrs_size, data, data_size, _, _, features @ ..] =
            self.words::<11>(16)?;
        ensure!(
            data_size > 0,
            "perf record did not finish the file: it is still running, or was killed"
        );
        self.is_pipe = false;
        self.data = self.section(data, data_size)?;

        // The features follow the data, so a cut may have spared all else.
        let numbers = (0..256).filter(|number| (features[number / 64] >> (number % 64)) & 1 != 0);
        for (index, number) in (0..).zip(numbers) {
            let [start, size] = self.words(self.data.end + index * SECTION_SIZE)?;
            self.section(start, size)?;
            match number as u64 {
                number @ (BUILD_IDS | KERNEL_RELEASE | CPU_COUNTS | COMMAND_LINE | EVENT_NAMES
                | SCHEDULER_DOMAINS)
                    if size <= MOST_FEATURE =>
                {
                    self.features.push((number, self.bytes(start, size)?))
                }
                TRACE_INDEX => self.has_index = true,
                FIRST_OF_SIMPLEPERF.. => self.is_from_simpleperf = true,
                _ => {}
            }
        }

        let mut budget = MOST_DESCRIPTION;
        let mut spend = |size| {
            budget = budget
                .checked_sub(size)
                .context("the file is corrupt: its list of events is too long")?;
            anyhow::Ok(size)
        };
        ensure!(
            entry_size > SECTION_SIZE,
            "the file is corrupt: its events have a size of {entry_size}"
        );
        let entries = self.bytes(attrs, spend(attrs_size)?)?;
        for entry in entries.chunks_exact(entry_size.try_into()?) {
            let (attr, ids) = entry.split_at(entry.len() - SECTION_SIZE as usize);
            let (start, size) = (
                LittleEndian::read_u64(ids),
                LittleEndian::read_u64(&ids[8..]),
            );
            let ids = self.bytes(start, spend(size)?)?;
            self.layouts.add(&[attr, &ids].concat())?;
            self.attributes.push(attr.to_vec());
        }
        Ok(())
    }

    /// Checks that the file has `size` bytes at `start`.
    pub fn section(&self, start: u64, size: u64) -> Result<Range<u64>> {
        let end = start.saturating_add(size);
        ensure!(
            end <= self.len,
            "the file is cut short: it has {} bytes, and needs at least {end}",
            self.len
        );
        Ok(start..end)
    }

    pub fn read_at(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        self.section(start, buffer.len() as u64)?;
        self.file
            .read_exact_at(buffer, start)
            .context("cannot read the file")
    }

    /// Gives `visit` the bytes of `range`, a block at a time. Blocks are whole formatter frames.
    pub fn blocks(&self, range: Range<u64>, mut visit: impl FnMut(&[u8])) -> Result<()> {
        const BLOCK: u64 = 64 << 10;
        // A range costs something even if it is empty.
        let read = self
            .trace_read
            .load(Relaxed)
            .saturating_add(range.end.saturating_sub(range.start).max(16));
        // Or a small file could ask for years of decoding.
        ensure!(
            read <= 4 * self.len,
            "the file is corrupt: its records claim the same trace again and again"
        );
        let before = self.trace_read.swap(read, Relaxed);
        for start in range.clone().step_by(BLOCK as usize) {
            let block = self.bytes(start, BLOCK.min(range.end - start))?;
            self.progress.set_position(before + (start - range.start));
            visit(&block);
        }
        Ok(())
    }

    /// Starts another pass over the trace.
    pub fn rewind(&self) {
        self.trace_read.store(0, Relaxed);
    }

    fn bytes(&self, start: u64, size: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size.try_into()?];
        self.read_at(start, &mut bytes)?;
        Ok(bytes)
    }

    fn words<const N: usize>(&self, start: u64) -> Result<[u64; N]> {
        let mut words = [0; N];
        LittleEndian::read_u64_into(&self.bytes(start, 8 * N as u64)?, &mut words);
        Ok(words)
    }
}

/// It shows only on a terminal.
fn progress_bar(len: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {percent}% of {total_bytes}")?;
    Ok(match len >= LARGE {
        true => ProgressBar::new(len).with_style(style),
        false => ProgressBar::hidden(),
    })
}

/// Whether `path` is a file that perf wrote.
pub fn is_recording(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    // Opening a FIFO would wait for a writer.
    path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == *MAGIC
}

/// A stream is copied to a temporary file, because it must be read twice.
fn seekable(path: &Path) -> Result<File> {
    // `perf record --kcore` makes a directory.
    let inner = path.join("data");
    let mut file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ if inner.is_file() => File::open(inner).context("cannot open its file `data`")?,
        _ => File::open(path).context("cannot open the file")?,
    };
    let kind = file.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a directory without a recording");
    if kind.is_file() && file.stream_position()? == 0 {
        return Ok(file);
    }
    // A device such as /dev/zero never ends, so look before copying it all.
    let mut copy = tempfile::tempfile().context("cannot create a temporary file: set TMPDIR")?;
    let mut magic = Vec::new();
    io::copy(&mut (&file).take(8), &mut magic).context("cannot read the stream")?;
    let rest = if magic == MAGIC { u64::MAX } else { 0 };
    let mut stream = magic.as_slice().chain((&file).take(rest));
    io::copy(&mut stream, &mut copy).context("cannot copy the stream to a temporary file")?;
    Ok(copy)
}
