// SPDX-License-Identifier: GPL-2.0

//! The timer's period, and when a capture is due.

use crate::{
    logic::pace::{is_due, period, Loudness, Ticker, MIN_PERIOD, PEAK_RATE},
    KIB, MICROSECOND, MILLISECOND, SECOND,
};

const KERNEL: usize = usize::MAX << 20;
const USER: usize = 0x40_0000;

/// Periods, each with a lateness of its ticks that would starve the CPU.
fn slow_cpus() -> impl Iterator<Item = (u64, u64)> {
    let periods = [5, 12, 45, 210].map(|period| period * MICROSECOND);
    (periods.into_iter())
        .flat_map(|period| [period / 2, period, 4 * period].map(|late| (period, late)))
}

/// Returns the delays of 100 ticks at one kernel instruction, each of them `late`.
fn stand_still(ticker: &mut Ticker, period: u64, late: u64) -> Vec<u64> {
    let mut now = 0;
    let mut delays = Vec::new();
    for _ in 0..100 {
        ticker.tick(now, KERNEL);
        delays.push(ticker.delay(now, period));
        now += delays.last().unwrap() + late;
    }
    delays
}

#[test]
fn starved_kernel_code_gets_bounded_relief_until_user_code_runs() {
    for (period, late) in slow_cpus() {
        let mut ticker = Ticker::default();
        let delays = stand_still(&mut ticker, period, late);
        assert!(delays
            .iter()
            .all(|&delay| delay <= period + late + MILLISECOND));
        assert!(delays[20..].iter().all(|&delay| delay >= period + late));

        ticker.tick(SECOND, KERNEL + 4);
        ticker.note_progress();
        assert!(ticker.is_relieving());
        let fading = ticker.delay(SECOND, period);
        assert!(period < fading && fading < delays[99]);
        ticker.tick(SECOND, USER);
        assert_eq!(ticker.delay(SECOND, period), period);
    }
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
    for (period, late) in slow_cpus() {
        let after_hold = |ticker: &mut Ticker| {
            ticker.end_relief();
            let first = ticker.delay(SECOND, period);
            let [moved, stood] = [1, 2].map(|tick| {
                let now = SECOND + tick * period;
                ticker.tick(now, KERNEL);
                ticker.delay(now, period)
            });
            assert!(!ticker.is_relieving());
            assert_eq!([first, moved], [period; 2]);
            stood
        };
        let mut ticker = Ticker::default();
        stand_still(&mut ticker, period, late);
        assert!(after_hold(&mut ticker) >= period + late);
        ticker.tick(SECOND, USER);
        assert_eq!(after_hold(&mut ticker), period);
    }
}

#[test]
fn kernel_code_that_only_waits_gets_no_relief() {
    for (period, _) in slow_cpus() {
        let (mut ticker, late) = (Ticker::default(), period / 5);
        let delays = stand_still(&mut ticker, period, late);
        assert!(delays.iter().all(|&delay| delay <= period + late));
        assert!(!ticker.is_relieving());
    }
}

#[test]
fn the_period_is_the_longest_in_which_the_peak_rate_fits_the_headroom() {
    for headroom in (0..4096 * KIB).step_by(997) {
        let fits = |time| time * PEAK_RATE <= headroom as u64 * MICROSECOND;
        let time = period(headroom);
        assert!(time >= MIN_PERIOD && (fits(time) || time == MIN_PERIOD));
        assert!(!fits(time + 1), "{time} ns for {headroom} bytes");
    }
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
fn user_code_that_stands_still_is_soon_given_the_lateness_of_its_ticks_and_no_more() {
    for late in [1, 70, 1000, 44_000] {
        let addresses = std::array::from_fn(|tick| USER + tick / 20 * 4);
        for at_one_address in delays(addresses, [late; 60]).chunks(20) {
            assert_eq!(at_one_address.iter().max(), Some(&(1000 + late)));
        }
    }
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
fn a_steady_program_is_looked_at_when_it_has_written_about_320_kib() {
    for rate in [1, 100, 1_000, PEAK_RATE] {
        let mut loudness = Loudness::default();
        loudness.hear(rate as usize * 1_000_000, SECOND);
        for fill in [0, 100 * KIB, 250 * KIB] {
            let written = fill + (loudness.period(fill) * rate / MICROSECOND) as usize;
            assert!((300 * KIB..=320 * KIB).contains(&written), "{written}");
        }
        assert!(loudness.period(usize::MAX) >= MIN_PERIOD);
    }
}

#[test]
fn loudness_fades_with_tracing_time_and_returns_at_once() {
    let mut loudness = Loudness::default();
    let loudest = loudness.period(0);
    for age in [0, 1, 4, 8].map(|age| age * MILLISECOND) {
        let before = loudness.period(0);
        loudness.hear(0, age);
        assert_eq!(loudness.period(0).cmp(&before), age.cmp(&0));
    }
    loudness.hear(200 * KIB, MICROSECOND);
    assert_eq!(loudness.period(0), loudest);
}
