// SPDX-License-Identifier: GPL-2.0

//! When perf's data ring is low, and when it will be.

use crate::{
    logic::user_page::{DataPace, UserPage},
    KIB, MILLISECOND,
};

fn page(unread: usize) -> UserPage {
    UserPage {
        data_head: 64 + unread,
        data_tail: 64,
        data_size: 512 * KIB,
        ..UserPage::default()
    }
}

#[test]
fn three_eighths_are_kept_free() {
    assert!(!page(320 * KIB - 1).is_data_low());
    assert!(page(320 * KIB).is_data_low());
}

#[test]
fn it_is_not_low_before_perf_has_woken_the_reader() {
    let is_low = |unread| {
        let data_watermark = 400 * KIB;
        let page = UserPage {
            data_watermark,
            ..page(unread)
        };
        page.is_data_low()
    };
    assert!(!is_low(400 * KIB) && is_low(400 * KIB + 8));
}

#[test]
fn it_is_never_low_for_a_reader_that_only_takes_the_trace() {
    let is_low = |aux_tail| {
        let page = UserPage {
            aux_tail,
            data_tail: 0,
            ..page(400 * KIB)
        };
        page.is_data_low()
    };
    assert!(is_low(0) && !is_low(16));
    assert!(!UserPage::default().is_data_low());
}

#[test]
fn a_steady_rate_tells_when_it_will_be_low() {
    let mut pace = DataPace::default();
    pace.start(&page(0), 0);
    assert_eq!(pace.until_low(&page(KIB), MILLISECOND / 2), None);
    let until_low = pace.until_low(&page(64 * KIB), 2 * MILLISECOND);
    assert_eq!(until_low, Some(8 * MILLISECOND));
    assert_eq!(pace.until_low(&page(64 * KIB), 3 * MILLISECOND), None);
}
