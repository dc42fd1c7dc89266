// SPDX-License-Identifier: GPL-2.0

//! The sample fits its budget, and is even.

use sluice::record::sample::Sample;

#[test]
fn each_phase_has_its_share_whatever_its_bytes_and_the_length() {
    let phases = [
        (7, 3000),
        (30, 70),
        (10, 200),
        (23, 400),
        (13, 900),
        (17, 5000),
    ];
    for scale in [10, 100, 1000, 10_000] {
        let mut sample = Sample::new(2 << 20);
        for (phase, (share, bytes)) in (0..).zip(phases) {
            (0..share * scale).for_each(|_| sample.offer(0, phase, || vec![0; bytes]));
        }
        let items = sample.into_items();
        let size: usize = items.iter().map(|item| item.bytes.len()).sum();
        assert!(
            size <= 2 << 20 && (scale == 10 || size > (2 << 20) - 5000),
            "{size}"
        );
        for (phase, (share, _)) in (0..).zip(phases) {
            let count = items.iter().filter(|item| item.time == phase).count();
            let error = 100.0 * count as f64 / items.len() as f64 - f64::from(share);
            assert!(
                error.abs() < 0.3,
                "phase {phase} at {scale} is off by {error}"
            );
        }
    }
}

#[test]
fn it_does_not_fall_into_step_with_a_loop() {
    for period in [2, 3, 4, 8] {
        let mut sample = Sample::new(1000);
        (0..256_000)
            .for_each(|index| sample.offer(index % 2, u64::from(index / 2 % period), || vec![0]));
        let count = sample
            .into_items()
            .iter()
            .filter(|item| item.time == 0)
            .count();
        assert!(
            count.abs_diff(1000 / period as usize) < 10,
            "{count} at {period}"
        );
    }
}

#[test]
fn small_items_do_not_slip_into_the_room_that_is_left() {
    let mut sample = Sample::new(10_900);
    for bytes in [1000, 1] {
        (0..500).for_each(|_| sample.offer(0, bytes as u64, || vec![0; bytes]));
    }
    let count = sample.into_items().len();
    assert!((18..=23).contains(&count), "{count}");
}
