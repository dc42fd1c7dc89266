// SPDX-License-Identifier: GPL-2.0

//! A traced task.

use crate::logic::{port::Nanos, stall};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Blocked,
    Runnable,
    /// Held, and asleep until this time.
    Napping(Nanos),
}

/// The next thing that a held task does. Anything may happen between two stages.
#[derive(Clone, Copy, Debug, Default)]
pub enum Stage {
    #[default]
    Poll,
    /// Sleep, unless the count of wake-ups has changed.
    Sleep { nap: Nanos, wakeups: u32 },
    /// Stop being the lookout, and wake the others.
    Resign,
}

/// A task's way through `driver/hold.rs`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keep {
    pub stage: Stage,
    pub lookout: bool,
    pub held_since: Option<Nanos>,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub state: State,
    /// The CPU whose run queue it is on.
    pub cpu: usize,
    pub on_cpu: bool,
    /// The packets that it has yet to send at full speed.
    pub work: usize,
    pub traits: stall::Task,
    /// It has a task work queued.
    pub ticket: bool,
    pub keep: Option<Keep>,
    /// The rings on which TRUNCATED has disabled its event.
    pub disabled_rings: Vec<usize>,
}
