// SPDX-License-Identifier: GPL-2.0

//! Perfetto's own format: a slice for each call, on a track for each thread.

use std::io::Write;
use std::mem;
use std::ops::Range;

use anyhow::{Context, Result};
use protobuf::rt::{bytes_size, uint64_size, WireType};
use protobuf::CodedOutputStream;
use rustc_hash::FxHashMap;
use sluice_trace::code::Function;
use sluice_trace::etm::Cause;
use sluice_trace::flow::{Recording, Selection, Sink, Thread, ThreadId, Totals};

use crate::report::printable;
use Field::{Message, Number, Text};

// The fields of Trace, TracePacket, TrackEvent and the messages that they hold.
const PACKET: u32 = 1;
const TIMESTAMP: u32 = 8;
const SEQUENCE: u32 = 10;
const EVENT: u32 = 11;
const INTERNED: u32 = 12;
const SEQUENCE_FLAGS: u32 = 13;
const DESCRIPTOR: u32 = 60;
const EVENT_TYPE: u32 = 9;
const EVENT_NAME: u32 = 10;
const EVENT_TRACK: u32 = 11;
const INTERNED_NAMES: u32 = 2;
const ID: u32 = 1;
const NAME: u32 = 2;
const TRACK_PROCESS: u32 = 3;
const TRACK_THREAD: u32 = 4;
const TRACK_PARENT: u32 = 5;
const PID: u32 = 1;
const TID: u32 = 2;
const THREAD_NAME: u32 = 5;
const PROCESS_NAME: u32 = 6;

const STATE_CLEARED: u64 = 1;
const BEGIN: u64 = 1;
const END: u64 = 2;

/// The slices that are no calls. Their names have the first numbers.
const MARKS: [&str; 5] = [
    "[system call]",
    "[interrupt]",
    "[fault]",
    "[gap]",
    "[off CPU]",
];
const GAP: u64 = 4;
const OFF_CPU: u64 = 5;

/// Slices nest by their starts, so a caller that comes to light later must start a nanosecond
/// before its callees. A gap leaves this much time free for that.
const ROOM_FOR_CALLERS: u64 = 256;

pub fn write(
    recording: &Recording,
    selection: Selection,
    mut output: impl Write,
) -> Result<Totals> {
    let mut timeline = Timeline {
        stream: CodedOutputStream::new(&mut output),
        written: Ok(()),
        names: FxHashMap::default(),
        lanes: FxHashMap::default(),
    };
    timeline.packet(&[Number(SEQUENCE_FLAGS, STATE_CLEARED)]);
    (1..)
        .zip(MARKS)
        .for_each(|(number, name)| timeline.intern(number, name));
    let totals = recording.play(selection, &mut timeline)?;
    recording.times_off_cpu(|id, times| timeline.off_cpu(id, times))?;
    timeline.check()?;
    timeline.written = timeline.stream.flush();
    timeline.check()?;
    Ok(totals)
}

enum Field<'f> {
    Number(u32, u64),
    Text(u32, &'f str),
    Message(u32, &'f [Field<'f>]),
}

impl Field<'_> {
    fn size(&self) -> u64 {
        match *self {
            Number(field, value) => uint64_size(field, value),
            Text(field, text) => bytes_size(field, text.as_bytes()),
            Message(field, fields) => {
                let size = fields.iter().map(Field::size).sum();
                uint64_size(field, size) + size
            }
        }
    }

    fn write(&self, stream: &mut CodedOutputStream) -> protobuf::Result<()> {
        match *self {
            Number(field, value) => stream.write_uint64(field, value),
            Text(field, text) => stream.write_string(field, text),
            Message(field, fields) => {
                stream.write_tag(field, WireType::LengthDelimited)?;
                stream.write_raw_varint64(fields.iter().map(Field::size).sum())?;
                fields.iter().try_for_each(|field| field.write(stream))
            }
        }
    }
}

/// A thread's tracks: `track` for its calls, and the next for the time that it is off its CPU.
struct Lane {
    track: u64,
    /// What its calls cover so far.
    times: Range<u64>,
    has_second_track: bool,
}

struct Track {
    id: ThreadId,
    track: u64,
    /// The start of the outermost slice, and how much earlier a caller of that can start.
    start: u64,
    room: u64,
    /// No event may come before this.
    time: u64,
    depth: usize,
}

struct Timeline<'a, 'o> {
    stream: CodedOutputStream<'o>,
    written: protobuf::Result<()>,
    names: FxHashMap<&'a Function, u64>,
    lanes: FxHashMap<ThreadId, Lane>,
}

impl<'a> Timeline<'a, '_> {
    fn packet(&mut self, fields: &[Field]) {
        let size = fields.iter().map(Field::size).sum();
        let written = (self.start_packet(size)).and_then(|()| {
            fields
                .iter()
                .try_for_each(|field| field.write(&mut self.stream))
        });
        self.note(written);
    }

    /// `size` is that of the fields to come.
    #[inline(always)]
    fn start_packet(&mut self, size: u64) -> protobuf::Result<()> {
        self.stream.write_tag(PACKET, WireType::LengthDelimited)?;
        self.stream
            .write_raw_varint64(uint64_size(SEQUENCE, 1) + size)?;
        self.stream.write_uint64(SEQUENCE, 1)
    }

    #[inline(always)]
    fn note(&mut self, written: protobuf::Result<()>) {
        if written.is_err() {
            self.written = written;
        }
    }

    /// Begins a slice with a name, or else ends one. Nearly all packets are these, so they do
    /// without a [`Field`].
    fn event(&mut self, track: u64, time: u64, name: Option<u64>) {
        let kind = if name.is_some() { BEGIN } else { END };
        let size = uint64_size(EVENT_TYPE, kind)
            + uint64_size(EVENT_TRACK, track)
            + name.map_or(0, |name| uint64_size(EVENT_NAME, name));
        let mut write = || {
            self.start_packet(uint64_size(TIMESTAMP, time) + uint64_size(EVENT, size) + size)?;
            self.stream.write_uint64(TIMESTAMP, time)?;
            self.stream.write_tag(EVENT, WireType::LengthDelimited)?;
            self.stream.write_raw_varint64(size)?;
            self.stream.write_uint64(EVENT_TYPE, kind)?;
            self.stream.write_uint64(EVENT_TRACK, track)?;
            name.map_or(Ok(()), |name| self.stream.write_uint64(EVENT_NAME, name))
        };
        let written = write();
        self.note(written);
    }

    /// Returns its end.
    fn slice(&mut self, track: u64, times: Range<u64>, name: u64) -> u64 {
        let end = times.end.max(times.start.saturating_add(1));
        self.event(track, times.start, Some(name));
        self.event(track, end, None);
        end
    }

    fn intern(&mut self, number: u64, name: &str) {
        let entry = [Number(ID, number), Text(NAME, name)];
        self.packet(&[Message(INTERNED, &[Message(INTERNED_NAMES, &entry)])]);
    }

    #[inline]
    fn name(&mut self, function: &'a Function) -> u64 {
        self.names.get(function).copied().unwrap_or_else(|| {
            let number = (MARKS.len() + self.names.len()) as u64 + 1;
            self.names.insert(function, number);
            self.intern(number, &printable(&function.name()));
            number
        })
    }

    /// Describes the track for a thread's calls. The one after next may be its process's.
    fn describe(&mut self, track: u64, id: ThreadId, thread: Option<&Thread>) {
        if id.tid == 0 {
            return self.packet(&[Message(
                DESCRIPTOR,
                &[Number(ID, track), Text(NAME, "idle")],
            )]);
        }
        let pid = thread.map_or(id.tid, |thread| thread.pid);
        let name = printable(thread.map_or("", |thread| &thread.name));
        let signed = |id: u32| i64::from(id as i32) as u64;
        if pid == id.tid {
            let process = [Number(PID, signed(pid)), Text(PROCESS_NAME, &name)];
            self.packet(&[Message(
                DESCRIPTOR,
                &[Number(ID, track + 2), Message(TRACK_PROCESS, &process)],
            )]);
        }
        let thread = [
            Number(PID, signed(pid)),
            Number(TID, signed(id.tid)),
            Text(THREAD_NAME, &name),
        ];
        self.packet(&[Message(
            DESCRIPTOR,
            &[Number(ID, track), Message(TRACK_THREAD, &thread)],
        )]);
    }

    fn off_cpu(&mut self, id: ThreadId, times: Range<u64>) {
        let Some(lane) = self.lanes.get_mut(&id) else {
            return;
        };
        let (track, times) = (
            lane.track,
            times.start.max(lane.times.start)..times.end.min(lane.times.end),
        );
        if times.is_empty() {
            return;
        }
        if !mem::replace(&mut lane.has_second_track, true) {
            let fields = [
                Number(ID, track + 1),
                Text(NAME, "off CPU"),
                Number(TRACK_PARENT, track),
            ];
            self.packet(&[Message(DESCRIPTOR, &fields)]);
        }
        self.slice(track + 1, times, OFF_CPU);
    }
}

impl<'a> Sink<'a> for Timeline<'a, '_> {
    type Track = Track;

    fn open(&mut self, id: ThreadId, thread: Option<&Thread>, time: u64) -> Track {
        let next = 3 * self.lanes.len() as u64 + 1;
        let lane = self.lanes.entry(id).or_insert(Lane {
            track: next,
            times: time..0,
            has_second_track: false,
        });
        let (track, start) = (lane.track, time.max(lane.times.end));
        let room = start - lane.times.end;
        if track == next {
            self.describe(track, id, thread);
        }
        Track {
            id,
            track,
            start,
            room,
            time: start,
            depth: 0,
        }
    }

    #[inline]
    fn push(&mut self, track: &mut Track, function: &'a Function, time: u64) {
        let (name, time) = (self.name(function), time.max(track.time));
        self.event(track.track, time, Some(name));
        // A slice without length would be drawn as an instant.
        (track.time, track.depth) = (time.saturating_add(1), track.depth + 1);
    }

    #[inline]
    fn pop(&mut self, track: &mut Track, time: u64) {
        (track.time, track.depth) = (time.max(track.time), track.depth - 1);
        self.event(track.track, track.time, None);
    }

    fn adopt(&mut self, track: &mut Track, function: &'a Function, time: u64) {
        if track.room == 0 {
            return self.push(track, function, time);
        }
        (track.start, track.room, track.depth) = (track.start - 1, track.room - 1, track.depth + 1);
        let name = self.name(function);
        self.event(track.track, track.start, Some(name));
    }

    fn absent(&mut self, track: &mut Track, times: Range<u64>, cause: Cause) {
        let name = match cause {
            Cause::SystemCall(_) => 1,
            Cause::Interrupt => 2,
            Cause::Fault => 3,
        };
        track.time = self.slice(track.track, times.start.max(track.time)..times.end, name);
    }

    fn close(&mut self, mut track: Track, time: u64) {
        (0..track.depth).for_each(|_| self.pop(&mut track, time));
        self.lanes
            .entry(track.id)
            .and_modify(|lane| lane.times.end = track.time);
    }

    fn gap(&mut self, id: ThreadId, times: Range<u64>) {
        if let Some(&Lane {
            track,
            times: Range { end: start, .. },
            ..
        }) = self.lanes.get(&id)
        {
            let end = self.slice(
                track,
                start.max(times.start)..times.end.saturating_sub(ROOM_FOR_CALLERS),
                GAP,
            );
            self.lanes.entry(id).and_modify(|lane| lane.times.end = end);
        }
    }

    fn check(&mut self) -> Result<()> {
        mem::replace(&mut self.written, Ok(())).context("cannot write the output")
    }
}
