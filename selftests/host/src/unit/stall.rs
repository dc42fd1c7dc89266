// SPDX-License-Identifier: GPL-2.0

//! Whom the throttle holds, and for how long.

use crate::{
    logic::stall::{nap, watches_reader, Hold, Patience, Progress, Task, Verdict, Verdict::*},
    MICROSECOND, MILLISECOND, SECOND,
};

const TIMEOUT: u64 = 100;

/// A recording with two rings.
#[derive(Default)]
struct Recording {
    patience: Patience,
    rings: [Progress; 2],
}

impl Recording {
    /// Has given up on ring 0, at the tail 0.
    fn timed_out() -> Self {
        let mut recording = Self::default();
        recording.short(0, 0, 0);
        assert_eq!(recording.short(0, 0, TIMEOUT), GiveUp);
        recording
    }

    fn short(&mut self, ring: usize, tail: usize, now: u64) -> Verdict {
        (self.patience).observe(&mut self.rings[ring], tail, true, now, TIMEOUT)
    }
}

#[test]
fn exempt_tasks_escape_only_if_they_have_user_code_left() {
    let exemption = |mark: fn(&mut Task)| {
        let mut task = Task::default();
        mark(&mut task);
        task.exemption()
    };
    assert_eq!(Task::default().exemption(), None);
    assert_eq!(exemption(|t| t.exiting = true), Some(Hold::Held));
    assert_eq!(exemption(|t| t.killed = true), Some(Hold::Held));
    assert_eq!(exemption(|t| t.kernel_thread = true), Some(Hold::Held));
    assert_eq!(exemption(|t| t.freezing = true), Some(Hold::Escaped));
    assert_eq!(exemption(|t| t.real_time = true), Some(Hold::Escaped));
    assert_eq!(exemption(|t| t.reader = true), Some(Hold::Escaped));
    let dying_reader = exemption(|t| (t.reader, t.killed) = (true, true));
    assert_eq!(dying_reader, Some(Hold::Held));
}

#[test]
fn the_timeout_runs_from_the_first_look_and_is_reported_once() {
    let mut recording = Recording::default();
    let verdicts = [50, 149, 150, 151, 999].map(|now| recording.short(0, 0, now));
    assert_eq!(verdicts, [Wait(0), Wait(99), GiveUp, Run, Run]);
    assert!(recording.patience.is_exhausted());
}

#[test]
fn room_ends_the_wait() {
    let mut recording = Recording::default();
    recording.short(0, 0, 0);
    let Recording { patience, rings } = &mut recording;
    assert_eq!(patience.observe(&mut rings[0], 0, false, 500, TIMEOUT), Run);
    assert_eq!(recording.short(0, 0, 600), Wait(0));
}

#[test]
fn any_progress_restarts_the_timeout() {
    let mut recording = Recording::default();
    // The last step wraps.
    let tails = [1, usize::MAX / 2, usize::MAX - 1, 5];
    for (turn, tail) in (0..).zip(tails) {
        assert_eq!(recording.short(0, tail, turn * TIMEOUT), Wait(0));
    }
}

#[test]
fn a_tail_that_goes_back_and_forth_is_no_progress() {
    let mut recording = Recording::default();
    let verdicts = [(64, 0), (0, 50), (64, 100)].map(|(tail, now)| recording.short(0, tail, now));
    assert_eq!(verdicts, [Wait(0), Wait(50), GiveUp]);
}

#[test]
fn progress_after_a_timeout_brings_the_throttle_back() {
    let mut recording = Recording::timed_out();
    assert_eq!(recording.short(0, 16, 200), Wait(0));
    assert!(!recording.patience.is_exhausted());
}

#[test]
fn progress_that_may_predate_the_timeout_does_not() {
    let mut recording = Recording::timed_out();
    assert_eq!(recording.short(1, 16, 200), Run);
    assert_eq!(recording.short(1, 32, 300), Wait(0));
}

#[test]
fn the_lookout_backs_off_and_the_others_sleep_long() {
    let naps = [0, 2 * MILLISECOND, SECOND].map(|waited| nap(0, waited, 9 * SECOND, true));
    assert_eq!(naps, [100 * MICROSECOND, MILLISECOND, 100 * MILLISECOND]);
    assert_eq!(nap(0, 0, 9 * SECOND, false), SECOND);
}

#[test]
fn the_first_nap_leaves_the_reader_time_for_the_ring() {
    let naps = [128 << 10, 1 << 20, 1 << 30].map(|size| nap(size, 0, SECOND, true) / MICROSECOND);
    assert_eq!(naps, [100, 748, 2_000]);
}

#[test]
fn no_nap_outlasts_the_timeout() {
    for lookout in [false, true] {
        assert_eq!(nap(0, SECOND - 7, SECOND, lookout), 7);
    }
}

#[test]
fn the_lookout_stops_watching_the_reader_after_20_ms() {
    let held = [0, 20 * MILLISECOND - 1, 20 * MILLISECOND];
    assert_eq!(held.map(watches_reader), [true, true, false]);
}

#[test]
fn a_glance_neither_starts_the_timeout_nor_ends_it() {
    let mut recording = Recording::default();
    let Recording { patience, rings } = &mut recording;
    assert!(patience.glance(&mut rings[0], 0, true));
    assert_eq!(recording.short(0, 0, 10 * TIMEOUT), Wait(0));
    let Recording { patience, rings } = &mut recording;
    assert!(patience.glance(&mut rings[0], 0, true));
    assert_eq!(recording.short(0, 0, 11 * TIMEOUT), GiveUp);
}
