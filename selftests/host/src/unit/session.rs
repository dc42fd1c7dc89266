// SPDX-License-Identifier: GPL-2.0

//! When a reader is given up on.

use std::cell::Cell;

use crate::{
    logic::{
        primitives::Locker,
        session::{Progress, ReaderState, ReaderState::*, Session, Waiters},
        time::{Clock, Nanos},
    },
    machine::shared::{Lock, Rank, Simulated},
};

const TIMEOUT: Nanos = 100;

/// A session with two rings.
struct Rig {
    session: Session<Simulated>,
    rings: [Progress<Simulated>; 2],
    now: Cell<Nanos>,
}

impl Clock for Rig {
    fn now(&self) -> Nanos {
        self.now.get()
    }

    fn relax(&self) {}
}

impl Locker for Rig {
    type Kernel = Simulated;

    fn locked<T, R>(&self, lock: &Lock<T>, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut lock.data.borrow_mut())
    }
}

impl Rig {
    fn new() -> Self {
        Self {
            session: Session::new(Lock::new(Rank::Session, Waiters::default())),
            rings: [Progress::new(), Progress::new()],
            now: Cell::new(0),
        }
    }

    /// Has given up on ring 0, at the tail 0.
    fn timed_out() -> Self {
        let rig = Self::new();
        rig.wait(0, 0, 0);
        assert_eq!(rig.wait(0, 0, TIMEOUT), TimedOut);
        rig
    }

    fn wait(&self, ring: usize, tail: usize, now: Nanos) -> ReaderState {
        self.now.set(now);
        self.look(ring, tail);
        let state = self.session.time_reader(self, TIMEOUT);
        // A task that has been let go looks once more.
        self.look(ring, tail);
        state
    }

    fn look(&self, ring: usize, tail: usize) {
        self.session.note_tail(self, &self.rings[ring], tail, true);
    }
}

#[test]
fn the_timeout_runs_from_the_first_wait_and_is_reported_once() {
    let rig = Rig::new();
    rig.look(0, 0);
    let verdicts = [50, 149, 150, 151].map(|now| rig.wait(0, 0, now));
    assert_eq!(
        verdicts,
        [Stalled(0), Stalled(99), TimedOut, TimedOutEarlier]
    );
}

#[test]
fn the_next_poller_times_the_reader_anew() {
    let rig = Rig::new();
    assert_eq!(
        [(); 2].map(|()| rig.session.start_polling(&rig)),
        [Some(0), None]
    );
    rig.wait(0, 0, 0);
    rig.session.stop_polling(&rig, 70);
    assert_eq!(rig.session.start_polling(&rig), Some(70));
    assert_eq!(rig.wait(0, 0, 600), Stalled(0));
}

#[test]
fn progress_in_any_ring_restarts_the_timeout() {
    let rig = Rig::new();
    // The last step wraps.
    for (turn, tail) in (0..).zip([1, usize::MAX / 2, usize::MAX - 1, 5]) {
        assert_eq!(rig.wait(1, tail, turn * TIMEOUT), Stalled(0));
        assert_eq!(rig.wait(0, 0, turn * TIMEOUT + 1), Stalled(1));
    }
}

#[test]
fn a_tail_that_goes_back_and_forth_is_no_progress() {
    let rig = Rig::new();
    let verdicts = [(64, 0), (0, 50), (64, 100)].map(|(tail, now)| rig.wait(0, tail, now));
    assert_eq!(verdicts, [Stalled(0), Stalled(50), TimedOut]);
}

#[test]
fn progress_after_a_timeout_brings_the_throttle_back() {
    assert_eq!(Rig::timed_out().wait(0, 16, 200), Stalled(0));
}

#[test]
fn an_old_handle_hides_no_earlier_progress() {
    let rig = Rig::timed_out();
    rig.session.note_tail(&rig, &rig.rings[1], 0, false);
    assert_eq!(rig.wait(1, 16, 200), TimedOutEarlier);
}

#[test]
fn progress_that_may_predate_the_timeout_does_not() {
    let rig = Rig::timed_out();
    assert_eq!(rig.wait(1, 16, 200), TimedOutEarlier);
    assert_eq!(rig.wait(1, 32, 300), Stalled(0));
}
