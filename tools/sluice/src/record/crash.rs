// SPDX-License-Identifier: GPL-2.0

//! Finds the thread that a fatal signal came from, and its last calls.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::path::Path;

use anyhow::Result;
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use serde::Serialize;
use sluice_trace::code::{Finder, Function};
use sluice_trace::etm::{Cause, Transfer};
use sluice_trace::flow::{self, Recording, Selection, Sink, ThreadId};

use super::say;
use crate::report::printable;

const MOST_CALLS: usize = 16;
const MOST_THREADS: usize = 3;
/// `kill`, `tkill`, `tgkill`, the two that queue a signal, and `rt_sigprocmask`, after which musl's
/// `raise` takes effect.
const RAISING_CALLS: [u16; 6] = [129, 130, 131, 138, 240, 135];

#[derive(Serialize)]
pub struct Crash {
    signal: i32,
    name: &'static str,
    /// Whether a thread has caused the signal, as far as the trace shows.
    caused: bool,
    /// Each that may have, the likeliest first. If none has, the one that ran last.
    threads: Vec<Thread>,
}

#[derive(Serialize)]
struct Thread {
    tid: u32,
    name: String,
    /// The innermost first.
    stack: Vec<String>,
    /// The last call last, each with its depth below the shallowest.
    calls: Vec<(usize, String)>,
}

struct Track<'a> {
    tid: u32,
    name: String,
    is_own: bool,
    stack: Vec<&'a Function>,
    /// An unknown caller makes the depths before it too small.
    calls: VecDeque<(usize, &'a Function)>,
    ending: Option<Transfer>,
    time: u64,
}

/// The last stack of each thread of one process.
struct Endings<'a> {
    pid: u32,
    tracks: Vec<Track<'a>>,
}

impl<'a> Sink<'a> for Endings<'a> {
    type Track = Track<'a>;

    fn open(&mut self, id: ThreadId, thread: Option<&flow::Thread>, time: u64) -> Track<'a> {
        Track {
            tid: id.tid,
            name: thread.map(|thread| thread.name.clone()).unwrap_or_default(),
            is_own: thread.is_none_or(|thread| thread.pid == self.pid),
            stack: Vec::new(),
            calls: VecDeque::new(),
            ending: None,
            time,
        }
    }

    fn push(&mut self, track: &mut Track<'a>, function: &'a Function, _time: u64) {
        // The way through the loader would crowd out the program's own calls.
        let symbol = function.symbol.as_str();
        if !(symbol.ends_with("@plt") || symbol == "[plt]" || symbol.starts_with("[ld-")) {
            track
                .calls
                .drain(..usize::from(track.calls.len() == MOST_CALLS));
            track.calls.push_back((track.stack.len(), function));
        }
        track.stack.push(function);
    }

    fn pop(&mut self, track: &mut Track<'a>, _time: u64) {
        track.stack.pop();
    }

    fn adopt(&mut self, track: &mut Track<'a>, function: &'a Function, _time: u64) {
        track.calls.iter_mut().for_each(|(depth, _)| *depth += 1);
        track.stack.push(function);
    }

    fn end(&mut self, track: &mut Track<'a>, transfer: Transfer) {
        track.ending = Some(transfer);
    }

    fn close(&mut self, track: Track<'a>, time: u64) {
        if track.is_own && track.ending.is_some() {
            self.tracks.push(Track { time, ..track });
        }
    }

    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Track<'_> {
    fn may_have_caused(&self, signal: i32) -> bool {
        match self.ending {
            Some(Transfer::Exception(_, Cause::Fault)) => {
                [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP].contains(&signal)
            }
            Some(Transfer::Exception(_, Cause::SystemCall(Some(number)))) => {
                RAISING_CALLS.contains(&number)
            }
            _ => false,
        }
    }

    fn describe(self) -> Thread {
        let top = self
            .calls
            .iter()
            .map(|&(depth, _)| depth)
            .min()
            .unwrap_or(0);
        let calls = self
            .calls
            .iter()
            .map(|(depth, function)| (depth - top, function.name()));
        Thread {
            tid: self.tid,
            name: self.name,
            stack: self
                .stack
                .iter()
                .rev()
                .take(MOST_CALLS)
                .map(|frame| frame.name())
                .collect(),
            calls: calls.collect(),
        }
    }
}

/// Returns whether they may have caused it, too.
fn threads(path: &Path, pid: u32, signal: i32) -> Result<(bool, Vec<Thread>)> {
    let recording = Recording::open(path, Finder::default())?;
    let tracks = Vec::new();
    let mut endings = Endings { pid, tracks };
    recording.play(Selection::default(), &mut endings)?;
    let mut tracks = endings.tracks;
    // Another thread can be killed in a harmless page fault, but mostly in a later one.
    tracks.sort_by_key(|track| track.time);
    let caused = tracks.iter().any(|track| track.may_have_caused(signal));
    match caused {
        true => tracks.retain(|track| track.may_have_caused(signal)),
        false => tracks = Vec::from_iter(tracks.pop()),
    }
    Ok((
        caused,
        tracks
            .into_iter()
            .take(MOST_THREADS)
            .map(Track::describe)
            .collect(),
    ))
}

/// `path` is the recording of the process `pid`, which `signal` has killed.
pub fn explain(path: &Path, pid: u32, signal: i32) -> Crash {
    let found = threads(path, pid, signal);
    let found =
        found.inspect_err(|error| say(format_args!("cannot find the last calls: {error:#}")));
    let (caused, threads) = found.unwrap_or_default();
    Crash {
        signal,
        name: signal_hook::low_level::signal_name(signal).unwrap_or("a real-time signal"),
        caused,
        threads,
    }
}

impl Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "\nThe program was killed by {}.", self.name)?;
        for (index, thread) in self.threads.iter().enumerate() {
            let role = match (self.caused, index) {
                (true, 0) => "It came from",
                (true, _) => "Or it came from",
                (false, _) => "No thread has faulted or raised it. The last to run was",
            };
            let (tid, name) = (thread.tid, printable(&thread.name));
            writeln!(f, "{role} thread {tid} ({name}), whose last calls were:")?;
            for (depth, name) in &thread.calls {
                writeln!(f, "  {:1$}{2}", "", 2 * depth, printable(name))?;
            }
            writeln!(
                f,
                "It ended in {}",
                printable(&thread.stack.join(", from "))
            )?;
        }
        Ok(())
    }
}
