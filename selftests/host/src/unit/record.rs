// SPDX-License-Identifier: GPL-2.0

//! Which bytes of a chunk a record keeps, and its flags.

use coresight_model::bench::unformat;

use crate::logic::{
    chunk::{Extent, Loss},
    record::{Flags, Record, NULL_FRAME},
    ring::FRAME,
};

const BUFFER: usize = 8 * FRAME;

/// Every chunk of a small buffer, with every room.
fn cases() -> impl Iterator<Item = (Extent, usize)> {
    let frames = |most| (0..=most).step_by(FRAME);
    let straight = frames(BUFFER).map(|len| (len, len, None));
    let wrapped = frames(BUFFER).map(|end| (BUFFER, end, Some(Loss::Wrap)));
    (straight.chain(wrapped))
        .map(|(len, end, loss)| Extent { len, end, loss })
        .flat_map(move |extent| frames(2 * BUFFER).map(move |room| (extent, room)))
}

/// Returns the offsets of a chunk's bytes, oldest first.
fn by_age(extent: Extent) -> Vec<usize> {
    (extent.end..extent.len).chain(0..extent.end).collect()
}

fn kept(record: &Record) -> Vec<usize> {
    record.parts.iter().cloned().flatten().collect()
}

/// Returns `(gap, truncated)` for a chunk of four frames.
fn flags(loss: Option<Loss>, room_in_frames: usize, may_truncate: bool) -> (bool, bool) {
    let (len, end) = (4 * FRAME, 4 * FRAME);
    let record = Record::plan(
        Extent { len, end, loss },
        room_in_frames * FRAME,
        may_truncate,
    );
    let Flags { gap, truncated } = record.flags;
    (gap, truncated)
}

#[test]
fn a_record_keeps_all_that_fits_from_the_side_without_a_gap() {
    for (extent, room) in cases() {
        let record = Record::plan(extent, room, true);
        let (kept, by_age) = (kept(&record), by_age(extent));
        assert_eq!(kept.len() + record.dropped, extent.len);
        assert!(kept.is_empty() || kept.len() + NULL_FRAME.len() <= room);
        assert!(record.dropped == 0 || kept.len() + NULL_FRAME.len() >= room);
        if extent.end < extent.len {
            assert!(by_age.ends_with(&kept), "{extent:?} in {room}");
        } else {
            assert!(by_age.starts_with(&kept), "{extent:?} in {room}");
        }
    }
}

#[test]
fn a_snapshot_keeps_the_newest_trace_and_is_never_truncated() {
    for (extent, room) in cases() {
        let record = Record::plan_snapshot(extent, room);
        assert_eq!(record.flags, Record::plan(extent, room, false).flags);
        assert!(
            by_age(extent).ends_with(&kept(&record)),
            "{extent:?} in {room}"
        );
        assert_eq!(kept(&record).len() + record.dropped, extent.len);
    }
}

#[test]
fn a_record_is_flagged_if_and_only_if_trace_is_missing() {
    for (extent, room) in cases() {
        for may_truncate in [false, true] {
            let record = Record::plan(extent, room, may_truncate);
            let missing = record.dropped > 0 || extent.loss.is_some();
            assert_eq!(record.flags.any(), missing, "{extent:?} in {room}");
        }
    }
}

#[test]
fn a_full_ring_truncates_only_where_that_does_no_harm() {
    assert_eq!(flags(None, 4, true), (false, true));
    assert_eq!(flags(None, 4, false), (true, false));
    // perf would never enable the event again after a record without bytes.
    assert_eq!(flags(None, 1, true), (true, false));
}

#[test]
fn a_fault_is_a_gap_and_a_wrap_never_truncates() {
    assert_eq!(flags(Some(Loss::FlushTimeout), 5, true), (true, false));
    assert_eq!(flags(Some(Loss::FlushTimeout), 4, true), (true, true));
    assert_eq!(flags(Some(Loss::Wrap), 4, true), (true, false));
}

#[test]
fn the_null_frame_adds_nothing_to_the_source_before_it() {
    let mut frame = [0x22; FRAME];
    frame[0] = (0x10 << 1) | 1;
    let padded = [frame, NULL_FRAME].concat();
    assert_eq!(unformat(&padded, 0x10), unformat(&frame, 0x10));
}
