// SPDX-License-Identifier: GPL-2.0

//! Where a snapshot's records go, and when its ring is rotated.

use crate::{
    logic::{
        etr::snapshot::{Rotation, Timeline},
        record::Flags,
        ring::{Ring, BLOCK},
    },
    machine::{Mode, Setup},
    KIB,
};

const SIZE: usize = 64 * KIB;

fn ring() -> Ring {
    let setup = Setup {
        mode: Mode::Snapshot,
        ring_size: SIZE,
        ..Setup::default()
    };
    setup.ring()
}

/// Adds a record to a ring that had the last one.
fn append(timeline: &mut Timeline, len: usize, gap: bool) {
    let truncated = false;
    timeline.place(&ring(), timeline.head, len, Flags { gap, truncated });
}

#[test]
fn a_ring_skips_what_the_others_have_taken_unless_it_follows_a_thread() {
    let mut timeline = Timeline::default();
    let mut place = |ring, own, len| timeline.place(&ring, own, len, Flags::default());
    let skips = [(0, 160), (0, 32), (160, 16)].map(|(own, len)| place(ring(), own, len));
    assert_eq!(skips, [0, 160, 32]);
    let per_cpu = false;
    assert_eq!(place(Ring { per_cpu, ..ring() }, 16, 16), 0);
}

#[test]
fn each_request_that_finds_a_full_ring_ends_whole_laps_after_the_last() {
    let mut timeline = Timeline::default();
    append(&mut timeline, 48, false);
    assert_eq!(timeline.request(&ring(), 48), None);
    append(&mut timeline, SIZE + BLOCK + 16, false);
    let (padding, shift) = (BLOCK - 16, SIZE - 2 * BLOCK);
    let rotation = timeline.request(&ring(), timeline.head);
    assert_eq!(rotation, Some(Rotation { padding, shift }));
    assert_eq!(timeline.head, 48 + 3 * SIZE);
}

#[test]
fn nothing_is_rotated_across_a_gap_a_start_or_another_ring() {
    let breaks: [fn(&mut Timeline); 4] = [
        |timeline| append(timeline, 16, false),
        |timeline| append(timeline, 16, true),
        Timeline::source_started,
        |timeline| _ = timeline.place(&ring(), 0, 16, Flags::default()),
    ];
    let is_rotated = breaks.map(|step| {
        let mut timeline = Timeline::default();
        append(&mut timeline, SIZE, false);
        step(&mut timeline);
        append(&mut timeline, SIZE / 2, false);
        timeline.request(&ring(), timeline.head).is_some()
    });
    assert_eq!(is_rotated, [true, false, false, false]);
}

#[test]
fn the_swaps_rotate_by_any_shift() {
    for blocks in 0..SIZE / BLOCK {
        let mut swapped = Vec::from_iter(0..SIZE / BLOCK);
        let mut rotated = swapped.clone();
        let (padding, shift) = (0, blocks * BLOCK);
        Rotation { padding, shift }.swaps(SIZE, |a, b| swapped.swap(a / BLOCK, b / BLOCK));
        rotated.rotate_right(blocks);
        assert_eq!(swapped, rotated);
    }
}
