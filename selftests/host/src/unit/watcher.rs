// SPDX-License-Identifier: GPL-2.0

//! When a task is woken, and when a reader is given up on.

use std::cell::Cell;

use crate::{
    logic::{
        session::Session,
        time::Nanos,
        user_page::UserPage,
        watcher::{Wait, Watch, WatchedRing, Watcher},
    },
    machine::shared::Simulated,
    KIB, MICROSECOND, MILLISECOND, SECOND,
};

const TIMEOUT: Nanos = 2 * SECOND;

struct Ring {
    watch: Watch<Simulated>,
    page: Cell<UserPage>,
    sleepers: Cell<usize>,
}

impl WatchedRing for Ring {
    type Kernel = Simulated;

    fn watch(&self) -> &Watch<Simulated> {
        &self.watch
    }

    fn user_page(&self) -> UserPage {
        self.page.get()
    }

    fn has_sleepers(&self) -> bool {
        self.sleepers.get() > 0
    }

    fn wake_one(&self) {
        self.sleepers.set(self.sleepers.get() - 1);
    }
}

/// A session with two rings, on the first of which tasks sleep.
struct Rig {
    session: Session<Simulated>,
    watcher: Watcher,
    rings: [Ring; 2],
    now: Nanos,
    expiry: Option<Nanos>,
    is_stopping: bool,
    awaits_switch: bool,
}

impl Rig {
    fn with_sleepers(count: usize) -> Self {
        let ring = || Ring {
            watch: Watch::new(),
            page: Cell::new(UserPage {
                data_size: 512 * KIB,
                ..UserPage::default()
            }),
            sleepers: Cell::new(0),
        };
        let mut rig = Self {
            session: Session::new(),
            watcher: Watcher::default(),
            rings: [ring(), ring()],
            now: 0,
            expiry: None,
            is_stopping: false,
            awaits_switch: false,
        };
        rig.sleep(count);
        rig
    }

    fn sleep(&mut self, count: usize) {
        self.rings[0].sleepers.set(count);
        self.rings[0].watch.set_wait(Wait {
            since: self.now,
            tail: self.rings[0].page.get().aux_tail,
            retry_at: Nanos::MAX,
            timeout: TIMEOUT,
            awaits_switch: self.awaits_switch,
            is_stopping: self.is_stopping,
        });
        self.expiry = self.watcher.start(self.now).or(self.expiry);
    }

    fn change(&self, ring: usize, change: impl FnOnce(&mut UserPage)) {
        let mut page = self.rings[ring].page.get();
        change(&mut page);
        self.rings[ring].page.set(page);
    }

    /// Returns the number of ticks.
    fn run(&mut self, time: Nanos) -> usize {
        let (end, mut ticks) = (self.now + time, 0);
        while let Some(now) = self.expiry.filter(|&expiry| expiry <= end) {
            self.expiry = self.watcher.tick(&self.session, || self.rings.iter(), now);
            ticks += 1;
        }
        self.now = end;
        ticks
    }

    fn sleepers(&self) -> usize {
        self.rings[0].sleepers.get()
    }

    fn has_timed_out(&self) -> bool {
        self.session.timed_out.is_set()
    }
}

#[test]
fn nobody_wakes_until_the_timeout_and_then_all_do() {
    let mut rig = Rig::with_sleepers(3);
    assert!(rig.run(TIMEOUT - 1) < 300);
    assert_eq!((rig.sleepers(), rig.has_timed_out()), (3, false));
    rig.run(200 * MICROSECOND);
    assert_eq!((rig.sleepers(), rig.has_timed_out()), (0, true));
    assert_eq!(rig.expiry, None);
}

#[test]
fn a_new_tail_wakes_one_task_a_tick() {
    let mut rig = Rig::with_sleepers(3);
    rig.change(0, |page| page.aux_tail = 16);
    let sleepers = [(); 3].map(|()| (rig.run(50 * MICROSECOND), rig.sleepers()));
    assert_eq!(sleepers, [(1, 2), (1, 1), (1, 0)]);
}

#[test]
fn a_low_data_ring_keeps_them_asleep_unless_the_settings_change() {
    let mut rig = Rig::with_sleepers(1);
    rig.change(0, |page| {
        (page.aux_tail, page.data_tail, page.data_head) = (16, 8, 400 * KIB)
    });
    rig.run(SECOND);
    assert_eq!(rig.sleepers(), 1);
    rig.session.note_settings(rig.now);
    rig.run(10 * MILLISECOND);
    assert_eq!(rig.sleepers(), 0);
}

#[test]
fn a_reader_that_works_through_another_ring_has_not_stopped() {
    let mut rig = Rig::with_sleepers(1);
    // The last step wraps.
    for tail in [1, usize::MAX / 2, usize::MAX - 1, 5] {
        rig.change(1, |page| page.aux_tail = tail);
        rig.run(TIMEOUT - 20 * MILLISECOND);
    }
    for tail in [256 * KIB, 512 * KIB] {
        rig.change(1, |page| (page.data_head, page.data_tail) = (tail, tail));
        rig.run(TIMEOUT - 20 * MILLISECOND);
    }
    assert_eq!((rig.sleepers(), rig.has_timed_out()), (1, false));
}

#[test]
fn a_tail_that_goes_back_and_forth_is_no_progress() {
    let mut rig = Rig::with_sleepers(1);
    for tail in [64, 0, 64] {
        rig.change(1, |page| page.aux_tail = tail);
        rig.run(TIMEOUT / 2 - 100 * MILLISECOND);
    }
    assert!(rig.has_timed_out());
}

#[test]
fn a_trickle_of_records_is_no_progress() {
    let mut rig = Rig::with_sleepers(1);
    for tail in [80, 160, 240] {
        rig.change(0, |page| (page.data_head, page.data_tail) = (tail, tail));
        rig.run(TIMEOUT / 2 - 100 * MILLISECOND);
    }
    assert!(rig.has_timed_out());
}

#[test]
fn the_timeout_stands_still_while_nobody_sleeps() {
    let mut rig = Rig::with_sleepers(1);
    rig.run(SECOND);
    rig.rings[0].wake_one();
    assert_eq!(rig.run(100 * SECOND), 1);
    rig.sleep(1);
    rig.run(SECOND - 20 * MILLISECOND);
    assert!(!rig.has_timed_out());
    rig.run(20 * MILLISECOND);
    assert!(rig.has_timed_out());
}

#[test]
fn the_timeout_stands_still_while_a_task_waits_to_run_its_handler_for_a_stop() {
    let mut rig = Rig::with_sleepers(1);
    rig.is_stopping = true;
    rig.sleep(1);
    assert!(rig.run(10 * SECOND) < 1100);
    rig.is_stopping = false;
    rig.sleep(1);
    rig.run(TIMEOUT - 20 * MILLISECOND);
    assert!(!rig.has_timed_out());
}

#[test]
fn the_timeout_starts_again_when_a_task_finds_room() {
    let mut rig = Rig::with_sleepers(1);
    rig.run(SECOND);
    rig.session.task_found_room.set();
    rig.run(TIMEOUT - MILLISECOND);
    assert!(!rig.has_timed_out());
}

#[test]
fn only_what_is_freed_after_a_timeout_ends_it() {
    let mut rig = Rig::with_sleepers(1);
    rig.change(1, |page| page.aux_tail = 16);
    rig.run(2 * TIMEOUT);
    let shows_progress = |ring: &Ring| ring.watch.shows_progress(&ring.user_page());
    assert!(rig.has_timed_out() && !shows_progress(&rig.rings[1]));
    rig.change(1, |page| page.aux_tail = 32);
    assert!(shows_progress(&rig.rings[1]));
}

#[test]
fn a_wait_for_a_switch_times_out_only_if_the_data_ring_keeps_it_asleep() {
    let mut rig = Rig::with_sleepers(0);
    rig.awaits_switch = true;
    rig.sleep(1);
    rig.run(2 * TIMEOUT);
    assert_eq!(rig.sleepers(), 1);

    rig.change(0, |page| page.data_head = page.data_size);
    rig.run(TIMEOUT + SECOND);
    assert_eq!(rig.sleepers(), 0);
}
