// SPDX-License-Identifier: GPL-2.0

//! The ring's arithmetic, against the model of perf.

use crate::{
    aux_ring::Aux,
    logic::ring::{whole_frames, Handle, Ring, FRAME},
    MIB,
};

fn ring(size: usize, aux_watermark: usize) -> Ring {
    Ring {
        size,
        aux_watermark,
        overwrite: false,
        task_bound: true,
        traces_kernel: false,
        no_throttle: false,
        per_cpu: true,
    }
}

fn snapshot(size: usize) -> Ring {
    Ring {
        overwrite: true,
        ..ring(size, 2 * size)
    }
}

fn open(ring: Ring, read: usize, unread: usize) -> (Aux, Handle) {
    let mut aux = Aux::new(ring, read, unread);
    aux.begin();
    let handle = aux.handle().unwrap();
    (aux, handle)
}

#[test]
fn partial_frames_are_cut() {
    assert_eq!([0, 15, 16, 47].map(whole_frames), [0, 0, 16, 32]);
}

#[test]
fn only_task_bound_streams_are_throttled() {
    let cpu_wide = Ring {
        task_bound: false,
        ..ring(MIB, 0)
    };
    assert!(ring(MIB, 0).is_lossless());
    assert!(!cpu_wide.is_lossless());
    assert!(!snapshot(MIB).is_lossless());
}

#[test]
fn room_is_the_most_whole_frames_that_leave_a_byte_free() {
    let ring = ring(256, 0);
    for unread in 0..255 {
        let (_, handle) = open(ring, 1000, unread);
        let room = ring.room(&handle);
        assert_eq!(room % FRAME, 0);
        assert!(room < handle.free && handle.free <= room + FRAME);
        assert_eq!(ring.tail(&handle), 1000);
    }
}

#[test]
fn the_tail_follows_positions_that_wrap() {
    let handle = Handle {
        head: 16,
        free: 255 - 48,
        wakeup: 128,
    };
    assert_eq!(ring(256, 0).tail(&handle), usize::MAX - 31);
}

#[test]
fn a_snapshot_record_takes_half_the_ring_at_most() {
    let (_, handle) = open(snapshot(MIB), 0, 5 * MIB);
    assert_eq!(snapshot(MIB).room(&handle), MIB / 2);
}

#[test]
fn the_distance_to_a_wakeup_allows_for_a_record_on_its_way() {
    let ring = ring(256, 0);
    let (_, handle) = open(ring, 0, 32);
    let distances = [0, 80, 96, 112].map(|len| ring.until_wakeup(&handle, len));
    assert_eq!(distances, [96, 16, 128, 112]);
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
                let (aux, handle) = open(ring, read, unread);
                let least = (FRAME..SIZE - unread)
                    .step_by(FRAME)
                    .find(|padding| Aux::new(ring, read, unread + padding).woken)
                    .filter(|_| !aux.woken);
                assert_eq!(ring.padding_to_wake(&handle), least, "{ring:?} {handle:?}");
                assert!(aux.woken || least.is_some() || !ring.can_wake_reader());
            }
        }
    }
}
