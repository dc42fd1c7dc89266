// SPDX-License-Identifier: GPL-2.0

//! The ring's arithmetic, against the model of perf.

use crate::{
    aux_ring::Aux,
    logic::{
        pace,
        ring::{whole_frames, Ring, Window, FRAME, MIN_SIZE},
    },
    KIB, MIB,
};

fn ring(size: usize, aux_watermark: usize) -> Ring {
    Ring {
        size,
        aux_watermark,
        overwrite: false,
        task_bound: true,
        traces_kernel: false,
    }
}

fn snapshot(size: usize) -> Ring {
    Ring {
        overwrite: true,
        ..ring(size, 2 * size)
    }
}

fn open(ring: Ring, read: usize, unread: usize) -> (Aux, Window) {
    let mut aux = Aux::new(ring, read, unread);
    aux.begin();
    let window = aux.window().unwrap();
    (aux, window)
}

#[test]
fn partial_frames_are_cut() {
    assert_eq!([0, 15, 16, 47].map(whole_frames), [0, 0, 16, 32]);
}

#[test]
fn the_quantum_is_an_eighth_up_to_a_bound() {
    let quanta = [64 * KIB, MIB, 2 * MIB, 64 * MIB].map(|size| ring(size, 0).quantum() / KIB);
    assert_eq!(quanta, [8, 128, 256, 256]);
}

#[test]
fn only_task_bound_streams_are_throttled() {
    let cpu_wide = Ring {
        task_bound: false,
        ..ring(MIB, 0)
    };
    assert!(ring(MIB, 0).is_throttled());
    assert!(!cpu_wide.is_throttled());
    assert!(!snapshot(MIB).is_throttled());
}

#[test]
fn room_is_the_most_whole_frames_that_leave_a_byte_free() {
    let ring = ring(256, 0);
    for unread in 0..255 {
        let (_, window) = open(ring, 1000, unread);
        let room = ring.room(&window);
        assert_eq!(room % FRAME, 0);
        assert!(room < window.free && window.free <= room + FRAME);
        assert_eq!(ring.tail(&window), 1000);
    }
}

#[test]
fn the_tail_follows_positions_that_wrap() {
    let window = Window {
        head: 16,
        free: 255 - 48,
        wakeup: 128,
    };
    assert_eq!(ring(256, 0).tail(&window), usize::MAX - 31);
}

#[test]
fn a_snapshot_record_takes_half_the_ring_at_most() {
    let (_, window) = open(snapshot(MIB), 0, 5 * MIB);
    assert_eq!(snapshot(MIB).room(&window), MIB / 2);
}

#[test]
fn budgets_count_in_quanta() {
    let ring = ring(64 * KIB, 0);
    assert!(ring.is_short(24 * KIB - 1) && !ring.is_short(24 * KIB));
    assert!(ring.takes(17 * KIB + 1, KIB, 2) && !ring.takes(17 * KIB, KIB, 2));
    let limits = [0, 24, 40].map(|room| ring.fill_limit(room * KIB) / KIB);
    assert_eq!(limits, [16, 16, 32]);
}

#[test]
fn the_smallest_ring_outlasts_the_shortest_period() {
    // The worst tick finds the capture just short of due.
    let survives = |ring: Ring| ring.is_short(ring.quantum() + pace::MIN_HEADROOM + FRAME);
    assert!(survives(ring(MIN_SIZE, 0)));
    assert!(!survives(ring(MIN_SIZE / 2, 0)));
}

#[test]
fn a_watermark_in_the_last_frame_is_out_of_reach() {
    let reachable = [0, 1, MIB - 16, MIB - 15, 2 * MIB].map(|at| ring(MIB, at).can_wake_reader());
    assert_eq!(reachable, [true, true, true, false, false]);
    assert!(snapshot(MIB).can_wake_reader());
}

/// Every watermark, tail and head of a small ring.
#[test]
fn padding_is_the_least_that_wakes_a_sleeping_reader() {
    const SIZE: usize = 256;
    for watermark in 0..=SIZE + FRAME {
        let ring = ring(SIZE, watermark);
        for read in (0..FRAME * SIZE).step_by(FRAME) {
            for unread in (0..SIZE).step_by(FRAME) {
                let (aux, window) = open(ring, read, unread);
                let least = (FRAME..SIZE - unread)
                    .step_by(FRAME)
                    .find(|padding| Aux::new(ring, read, unread + padding).woken)
                    .filter(|_| !aux.woken);
                assert_eq!(ring.padding_to_wake(&window), least, "{ring:?} {window:?}");
                assert!(aux.woken || least.is_some() || !ring.can_wake_reader());
            }
        }
    }
}
