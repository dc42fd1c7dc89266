// SPDX-License-Identifier: GPL-2.0

//! The timer's period, and when a capture is due.

use crate::{
    logic::pace::{is_due, period, Loudness, Ticker, MIN_PERIOD},
    KIB, MICROSECOND, MILLISECOND, SECOND,
};

const KERNEL: usize = usize::MAX << 20;

/// Returns the distinct delays of 100 ticks at one kernel instruction, each of them `late`.
fn stand_still(ticker: &mut Ticker, period: u64, late: u64) -> Vec<u64> {
    let mut now = 0;
    let mut delays = Vec::new();
    for _ in 0..100 {
        ticker.tick(now, KERNEL);
        delays.push(ticker.delay(now, period));
        now += delays.last().unwrap() + late;
    }
    delays.sort();
    delays.dedup();
    delays
}

#[test]
fn starved_kernel_code_gets_growing_relief_until_user_code_runs() {
    let mut ticker = Ticker::default();
    assert_eq!(
        stand_still(&mut ticker, 5_000, 300_000)[..4],
        [5_000, 305_000, 605_000, 1_005_000]
    );

    ticker.tick(SECOND, KERNEL + 4);
    ticker.note_progress();
    assert!(ticker.is_relieving());
    assert_eq!(ticker.delay(SECOND, 5_000), 880_000);
    ticker.tick(SECOND, 0x40_0000);
    assert_eq!(ticker.delay(SECOND, 5_000), 5_000);
}

/// A CPU on which the way into a tick takes `entry`, and the way out `exit`, leaves a hold. Returns
/// how many more holds the relief costs, and for how long user code then runs until a tick.
fn leave_hold(period: u64, entry: u64, exit: u64, way_out: u64) -> (u32, u64) {
    let (mut ticker, mut now) = (Ticker::default(), 0);
    for holds in 0..100 {
        ticker.end_relief();
        let mut due = now + ticker.delay(now, period);
        let (mut done, mut has_ticket) = (0, false);
        while done + due.saturating_sub(now) < way_out {
            done += due.saturating_sub(now);
            now = now.max(due) + entry;
            ticker.tick(now, KERNEL + done as usize);
            has_ticket |= ticker.is_relieving();
            due = now + ticker.delay(now, period);
            now += exit;
        }
        now += way_out - done;
        if !has_ticket {
            return (holds, due - now);
        }
    }
    panic!("the task never gets back to user code");
}

#[test]
fn a_task_on_a_slow_cpu_leaves_its_hold_and_overruns_by_one_latency_at_most() {
    let period = 10 * MICROSECOND;
    for exit in (0..200).map(|step| step * 1_500) {
        for entry in [exit / 4, exit, 2 * exit] {
            for way_out in [1, 20, 100, 400].map(|time| time * MICROSECOND) {
                let (holds, user_time) = leave_hold(period, entry, exit, way_out);
                assert!(holds <= 1, "{holds} holds with {entry} and {exit} ns");
                assert!(user_time <= period.max(entry), "{user_time} ns");
            }
        }
    }
}

#[test]
fn the_allowance_is_for_code_that_stands_still_until_user_code_runs() {
    let after_hold = |ticker: &mut Ticker| {
        ticker.end_relief();
        let first = ticker.delay(SECOND, 5_000);
        let [moved, stood] = [1, 2].map(|tick| {
            let now = SECOND + tick * 5_000;
            ticker.tick(now, KERNEL);
            ticker.delay(now, 5_000)
        });
        assert!(!ticker.is_relieving());
        [first, moved, stood]
    };
    let mut ticker = Ticker::default();
    stand_still(&mut ticker, 5_000, 300_000);
    assert_eq!(after_hold(&mut ticker), [5_000, 5_000, 1_005_000]);
    ticker.tick(SECOND, 0x40_0000);
    assert_eq!(after_hold(&mut ticker), [5_000; 3]);
}

#[test]
fn kernel_code_that_only_waits_gets_no_relief() {
    let mut ticker = Ticker::default();
    assert_eq!(stand_still(&mut ticker, 6_000, 1_000), [6_000, 7_000]);
    assert!(!ticker.is_relieving());
}

#[test]
fn the_period_is_headroom_over_the_peak_rate_rounded_down() {
    assert_eq!(period(250_000), 100 * MICROSECOND);
    assert_eq!(period(249_999), 100 * MICROSECOND - 1);
}

#[test]
fn the_period_has_a_floor_and_does_not_overflow() {
    assert_eq!([0, 12_500].map(period), [MIN_PERIOD; 2]);
    assert!(period(usize::MAX) > SECOND);
}

#[test]
fn a_capture_is_due_at_a_quantum() {
    assert!(!is_due(4095, 4096, 0));
    assert!(is_due(4096, 4096, 0));
}

#[test]
fn an_old_capture_is_due_unless_it_is_empty() {
    assert!(!is_due(16, 4096, 100 * MILLISECOND - 1));
    assert!(is_due(16, 4096, 100 * MILLISECOND));
    assert!(!is_due(0, 4096, u64::MAX));
}

/// Returns the delays for a period of 1000, when ticks come `late` at `addresses`.
fn delays<const N: usize>(addresses: [usize; N], late: [u64; N]) -> [u64; N] {
    let (mut ticker, mut now) = (Ticker::default(), 0);
    std::array::from_fn(|tick| {
        now += late[tick];
        ticker.tick(now, addresses[tick]);
        let delay = ticker.delay(now, 1000);
        now += delay;
        delay
    })
}

#[test]
fn a_cpu_that_stands_still_is_given_the_lateness_of_its_ticks() {
    // Twelve ticks show that it is slow. After that six will do.
    let addresses = std::array::from_fn(|tick| if tick < 13 { 4 } else { 8 });
    let mut expected = [1000; 20];
    (expected[12], expected[19]) = (1070, 1070);
    assert_eq!(delays(addresses, [70; 20]), expected);
}

#[test]
fn a_cpu_that_moves_on_keeps_its_period() {
    let addresses = std::array::from_fn(|tick| tick / 6 * 4 + 4);
    assert_eq!(delays(addresses, [70; 30]), [1000; 30]);
}

#[test]
fn a_loop_that_makes_trace_is_not_standing_still() {
    let mut ticker = Ticker::default();
    for now in (0..20).map(|tick| tick * 1070) {
        ticker.tick(now, 4);
        ticker.note_progress();
        assert_eq!(ticker.delay(now, 1000), 1000);
    }
}

#[test]
fn a_few_late_ticks_stretch_no_period() {
    for late_ticks in [&[3, 9, 15][..], &[3, 5], &[6, 7, 8, 9, 10], &[3, 5, 15, 17]] {
        let late = std::array::from_fn(|tick| 44_000 * u64::from(late_ticks.contains(&tick)));
        assert_eq!(delays([4; 20], late), [1000; 20], "{late_ticks:?}");
    }
}

#[test]
fn a_loud_program_is_looked_at_when_it_has_written_320_kib() {
    let mut loudness = Loudness::default();
    assert_eq!(loudness.period(0), period(320 * KIB));
    assert_eq!(loudness.period(320 * KIB), MIN_PERIOD);

    loudness.hear(1_000_000, SECOND);
    loudness.hear(200_000, 200 * MICROSECOND);
    assert_eq!(loudness.period(220 * KIB), 100 * KIB as u64);
    loudness.hear(200_000, MICROSECOND);
    assert_eq!(loudness.period(0), period(320 * KIB));
}

#[test]
fn loudness_fades_with_tracing_time() {
    let mut loudness = Loudness::default();
    loudness.hear(0, 0);
    loudness.hear(0, 8 * MILLISECOND);
    assert_eq!(loudness.period(0), 2 * period(320 * KIB));
    loudness.hear(0, 16 * MILLISECOND);
    assert_eq!(loudness.period(0), u64::MAX);
}
