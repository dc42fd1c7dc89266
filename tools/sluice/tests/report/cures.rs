// SPDX-License-Identifier: GPL-2.0

//! A cure is the user's own command line, changed as little as it can be.

use sluice::report::{Allowance, Report};

use crate::recording::*;
use crate::trace::*;

fn cure_within(recording: &Recording, allowance: u64) -> String {
    let report = Report::of(saved(&recording.file()).path(), Allowance(allowance));
    report.unwrap().findings.remove(0).cure
}

fn line_within(recording: &Recording, allowance: u64) -> String {
    let cure = cure_within(recording, allowance);
    cure.split_once(": ").unwrap().1.into()
}

fn truncated() -> Recording {
    let mut recording = Recording::sound();
    recording.commit(0, TRUNCATED, &[]);
    recording
}

#[test]
fn a_ring_is_no_larger_than_the_user_may_lock() {
    let recording = truncated().made_by("perf record -e cs_etm//u -m,256K ./a");
    let lines = [u64::MAX, 8 << 20, 1 << 20].map(|bytes| line_within(&recording, bytes));
    assert_eq!(
        lines,
        [
            "perf record -e cs_etm//u -m ,64M -- ./a",
            "perf record -e cs_etm//u -m ,2M -- ./a",
            "perf record -e cs_etm/timestamp=12/u -m ,256K -- ./a",
        ]
    );
}

#[test]
fn a_ring_is_at_least_as_large_as_what_perf_read_from_it() {
    let mut recording = truncated();
    recording.run(0, &whole(200_000));
    assert!(line_within(&recording, 4 << 20).contains("-m ,1M"));
    assert!(!line_within(&recording, 2 << 20).contains("-m"));
}

#[test]
fn a_snapshot_is_taken_at_the_end() {
    let recording = Recording::described(&info(3, ETMV4, true)).announced([1, 1]);
    let line = line_within(&recording.with_moving_thread().compressed(83), 0);
    assert_eq!(line, "perf record -e cs_etm//u -Se -- PROGRAM");
}

#[test]
fn a_size_is_read_however_it_was_typed() {
    for option in [
        "-m ,32M",
        "-m,32m",
        "-qm,8192",
        "--mmap-pages=,32768K",
        "--mmap-p ,20M",
    ] {
        let line = line_within(
            &truncated().made_by(&format!("perf record {option} a")),
            u64::MAX,
        );
        assert!(
            line.ends_with(" -m ,128M -- a") && line.matches(',').count() == 1,
            "{line}"
        );
    }
}

#[test]
fn the_rest_of_the_line_is_kept_and_quoted() {
    let line = "/bin/perf record -qz3 --filter 'filter f @ a' -o -z -e cs_etm//u sh -c 'a -z'";
    let recording = Recording::sound().made_by(line).compressed(83);
    assert_eq!(
        line_within(&recording, 0),
        "perf record -q --filter 'filter f @ a' -o -z -e cs_etm//u -- sh -c 'a -z'"
    );
}

#[test]
fn without_a_line_the_file_shows_the_options() {
    let mut recording = Recording::etr().made_by("/bin/perf");
    let event = |name| [&[0; 8][..], &1u32.to_le_bytes(), &string(name), &[0; 8]].concat();
    let counts = [2u32, 8].map(u32::to_le_bytes).concat();
    let names = [counts, event("dummy:u"), event("cs_etm/@etr,cycacc/u")];
    recording.features.insert(12, names.concat());
    recording.tid = Some(u32::MAX.into());
    recording.run(0, &[&whole(20)[..], &OVERFLOW].concat());
    assert_eq!(
        line_within(&recording, 0),
        "perf record -e cs_etm/@etr,timestamp=12/u -a -- PROGRAM"
    );
}

#[test]
fn the_driver_and_its_throttle_come_first() {
    assert!(cure_within(&truncated(), u64::MAX).contains("sluice attach"));
    let mut own = Recording::etr().made_by("perf record -e cs_etm/config1=0x8000000000000000/u a");
    let trailer = 1u128.to_le_bytes().to_vec();
    own.commit(0, TRUNCATED, &[frames(id(0), &whole(28)), trailer].concat());
    assert!(cure_within(&own, u64::MAX).starts_with("use a larger ring"));
    own.config1 = 1 << 63;
    assert_eq!(
        cure_within(&own, u64::MAX),
        "leave the throttle on: perf record -e cs_etm//u -- a"
    );
}

#[test]
fn a_kernel_is_asked_only_for_timestamps_that_it_has() {
    let line = |config| {
        let mut recording = truncated().made_by("perf record -e cs_etm//u a");
        recording.config = Some(config);
        line_within(&recording, 0)
    };
    assert_eq!(line(1 << 4), "perf record -e cs_etm/timestamp=12/u -- a");
    assert_eq!(
        line(1 << 28),
        "taskset -c 0 perf record -e cs_etm/timestamp=0/u -- a"
    );
    assert_eq!(line(0), "perf record -e cs_etm//u -- a");
}

#[test]
fn a_file_that_came_through_a_pipe_is_not_sent_there_again() {
    let mut recording = Recording::sound().made_by("perf record -e cs_etm//u -o - ./a");
    recording.features.remove(&INDEX);
    assert_eq!(
        line_within(&recording, 0),
        "perf record -e cs_etm//u -o perf.data -- ./a"
    );
}
