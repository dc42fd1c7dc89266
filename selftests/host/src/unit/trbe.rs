// SPDX-License-Identifier: GPL-2.0

//! The TRBE's register sequences and windows, on the lab's model with and without its errata.

mod bench;

use coresight_model::trbe::{regs::*, Build};
use proptest::prelude::*;

use self::bench::Port;
use crate::{
    logic::{
        chunk::{Fill, Loss},
        hw::{
            port::Barrier::*,
            trbe::{Caps, Trbe, Unsupported},
        },
        in_place::Geometry,
        ring::Ring,
        trbe::geometry,
    },
    trace_buffer::{self, Registers, NEOVERSE_N2, NEOVERSE_V2, PAGE},
    KIB,
};

const RING: Ring = Ring {
    size: 64 * KIB,
    aux_watermark: 0,
    overwrite: false,
    task_bound: true,
    traces_kernel: false,
    no_throttle: false,
    per_cpu: true,
};
const WATERMARK: usize = 8 * KIB;

const CORTEX_A510: u32 = 0x410f_d460;

struct Rig {
    trbe: Trbe<trace_buffer::Port<Port>>,
    window: usize,
    port: Port,
    noise: fastrand::Rng,
}

impl Rig {
    /// Returns a running TRBE whose ring has `unread` bytes before `head`.
    fn new(midr: u32, head: usize, unread: usize) -> Self {
        let errata = midr == NEOVERSE_N2;
        let port = Port::new(
            RING,
            Build {
                errata,
                ..Build::default()
            },
        );
        port.0.borrow_mut().head = head;
        port.0.borrow_mut().tail = head - unread;
        let mut trbe = Trbe::new(trace_buffer::Port::new(port.clone()));
        trbe.reset(Caps::probe(port.get(IDR), midr, PAGE).unwrap());
        let noise = fastrand::Rng::with_seed(1);
        let mut rig = Self {
            trbe,
            window: 0,
            port,
            noise,
        };
        rig.start();
        rig
    }

    fn start(&mut self) {
        let caps = self.trbe.caps();
        let geometry = geometry::<trace_buffer::Port<Port>>(&caps, caps.errata.overruns);
        let window = geometry.window(&RING, &self.port.0.borrow().handle());
        self.window = window.len();
        if !window.is_empty() {
            let head = &mut self.port.0.borrow_mut().head;
            *head = head.next_multiple_of(caps.align);
        }
        self.trbe.start(window, Some(WATERMARK));
    }

    fn feed(&mut self, len: usize) -> Vec<u8> {
        let bytes: Vec<u8> = (0..len).map(|_| self.noise.u8(1..)).collect();
        self.port.0.borrow_mut().feed(&bytes);
        bytes
    }

    fn interrupts(&self) -> bool {
        self.port.0.borrow().unit.model.irq()
    }

    /// Stops the chunk, and returns its loss and its bytes.
    fn stop(&mut self) -> (Option<Loss>, Vec<u8>) {
        let extent = self.trbe.stop();
        assert!(!self.interrupts());
        let core = &mut *self.port.0.borrow_mut();
        core.head += extent.len;
        (extent.loss, core.bytes(core.head - extent.len..core.head))
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_chunk_anywhere_keeps_its_start_and_spares_what_is_unread(
        midr in prop::sample::select(&[NEOVERSE_V2, NEOVERSE_N2][..]),
        head in RING.size..3 * RING.size,
        unread in 0..RING.size - 1,
        len in 1..RING.size + PAGE,
    ) {
        let mut rig = Rig::new(midr, head, unread);
        let window = rig.window;
        prop_assert!(window + 2 * PAGE + 128 > RING.size - unread, "a window of only {window}");

        let mut sent = rig.feed(len);
        sent.truncate(window);
        let loss = (len >= window).then_some(Loss::RingFull);
        prop_assert_eq!(rig.stop(), (loss, sent));
        let unread = rig.port.0.borrow_mut().bytes(head - unread..head);
        prop_assert!(unread.iter().all(|&byte| byte == 0), "unread bytes were overwritten");
    }
}

#[test]
fn the_watermark_interrupts_without_stopping() {
    let mut rig = Rig::new(NEOVERSE_V2, 0, 0);
    let mut sent = rig.feed(WATERMARK - 64);
    assert!(!rig.interrupts());
    sent.extend(rig.feed(WATERMARK));
    assert!(rig.interrupts());
    assert_eq!(rig.trbe.fill(), Fill::Bytes(sent.len()));
    assert_eq!(rig.stop(), (None, sent));
}

#[test]
fn a_core_that_overruns_interrupts_only_at_the_limit() {
    let mut rig = Rig::new(NEOVERSE_N2, 0, 0);
    assert_eq!(
        rig.port.get(LIMITR) & !PAGE_MASK,
        ENABLE | FILL | IGNORE_TRIGGER
    );
    rig.feed(2 * WATERMARK);
    assert!(!rig.interrupts());
    rig.feed(RING.size);
    assert!(rig.interrupts());
    assert_eq!(rig.trbe.fill(), Fill::Overflowed);
}

#[test]
fn a_chunk_and_its_watermark_survive_a_power_down() {
    let mut rig = Rig::new(NEOVERSE_V2, 0, 0);
    let mut sent = rig.feed(WATERMARK - 1001);
    rig.trbe.save();
    rig.port.0.borrow_mut().unit.model.lose_power();
    rig.trbe.restore();
    sent.extend(rig.feed(900));
    assert!(!rig.interrupts());
    sent.extend(rig.feed(200));
    assert!(rig.interrupts());
    assert_eq!(rig.stop(), (None, sent));
}

#[test]
fn a_full_window_survives_a_power_down() {
    let mut rig = Rig::new(NEOVERSE_V2, 0, 0);
    let mut sent = rig.feed(RING.size);
    sent.truncate(rig.window);
    rig.trbe.save();
    rig.port.0.borrow_mut().unit.model.lose_power();
    rig.trbe.restore();
    rig.feed(100);
    assert_eq!(rig.stop(), (Some(Loss::RingFull), sent));
}

#[test]
fn an_abort_costs_its_chunk_and_a_lasting_one_does_not_storm() {
    let mut rig = Rig::new(NEOVERSE_V2, 0, 0);
    rig.port.0.borrow_mut().view.aborts = true;
    for level in [
        Fill::Overflowed,
        Fill::Overflowed,
        Fill::Stuck,
        Fill::Overflowed,
        Fill::Stuck,
    ] {
        rig.feed(100);
        assert_eq!(rig.trbe.fill(), level);
        assert_eq!(rig.stop(), (Some(Loss::BusError), vec![]));
        rig.start();
    }
    rig.port.0.borrow_mut().view.aborts = false;
    let sent = rig.feed(100);
    assert_eq!(rig.stop(), (None, sent));
}

#[test]
fn a_chunk_without_room_serves_as_the_pause_after_two_aborts() {
    let mut rig = Rig::new(NEOVERSE_V2, RING.size, 0);
    rig.port.0.borrow_mut().view.aborts = true;
    for (loss, next_tail) in [
        (Loss::BusError, RING.size),
        (Loss::BusError, 200),
        (Loss::RingFull, RING.size),
    ] {
        rig.feed(100);
        assert_eq!(rig.stop(), (Some(loss), vec![]));
        rig.port.0.borrow_mut().tail = next_tail;
        rig.start();
    }
    rig.port.0.borrow_mut().view.aborts = false;
    let sent = rig.feed(100);
    assert_eq!(rig.stop(), (None, sent));
}

#[test]
fn without_room_it_stays_enabled_and_discards() {
    let mut rig = Rig::new(NEOVERSE_V2, RING.size + 100, RING.size - 200);
    rig.trbe.save();
    rig.port.0.borrow_mut().unit.model.lose_power();
    rig.trbe.restore();
    assert!(rig.port.0.borrow().unit.model.enabled());
    rig.feed(2 * PAGE);
    assert_eq!(rig.stop(), (Some(Loss::RingFull), vec![]));
    assert!(!rig.port.0.borrow().unit.model.enabled());
}

#[test]
fn an_early_cortex_a510_is_given_time_to_settle() {
    let barriers = |midr| {
        let mut rig = Rig::new(midr, 0, 0);
        rig.port.0.borrow_mut().barriers.clear();
        rig.stop();
        rig.start();
        let barriers = rig.port.0.borrow().barriers.clone();
        barriers
    };
    assert_eq!(
        barriers(CORTEX_A510 | 3),
        [Trace, Data, Trace, Data, Context, Context, Context, Context]
    );
    assert_eq!(
        barriers(CORTEX_A510 | 2),
        [Trace, Data, Trace, Data, Context, Context, Context, Context, Context]
    );
}

#[test]
fn errata_follow_the_model_and_its_revision() {
    let errata = |midr| {
        let errata = Caps::probe(6, midr, PAGE).unwrap().errata;
        (
            errata.overruns,
            errata.needs_second_flush,
            errata.slow_to_settle,
        )
    };
    for midr in [0x412f_d471, NEOVERSE_N2 | 3, 0x6d0f_d490] {
        assert_eq!(errata(midr), (true, true, false), "{midr:#x}");
    }
    assert_eq!(errata(0x412f_d480), (true, false, false));
    assert_eq!(errata(0x412f_d481), (false, false, false));
    assert_eq!(errata(0x411f_d460), (false, false, false));
}

#[test]
fn the_id_register_says_whether_it_updates_page_flags() {
    let updates = |trbidr| {
        Caps::probe(trbidr, NEOVERSE_V2, PAGE)
            .unwrap()
            .updates_flags
    };
    assert_eq!([0x06, 0x26].map(updates), [false, true]);
}

#[test]
fn an_unusable_trbe_is_refused() {
    assert_eq!(
        Caps::probe(6 | 0x10, NEOVERSE_V2, PAGE),
        Err(Unsupported::Owned)
    );
    assert_eq!(
        Caps::probe(12, NEOVERSE_V2, PAGE),
        Err(Unsupported::Alignment)
    );
    assert_eq!(
        Caps::probe(6, CORTEX_A510 | 1, PAGE),
        Err(Unsupported::Corrupts)
    );
    assert_eq!(Caps::probe(11, NEOVERSE_V2, PAGE).unwrap().align, 2048);
}

#[test]
fn a_reset_stops_what_another_kernel_left_running_but_not_a_chunk() {
    let mut rig = Rig::new(NEOVERSE_V2, 0, 0);
    let caps = Caps::probe(rig.port.get(IDR), NEOVERSE_V2, PAGE).unwrap();
    let sent = rig.feed(100);
    rig.trbe.reset(caps);
    assert_eq!(rig.stop(), (None, sent));

    rig.start();
    rig.feed(2 * WATERMARK);
    Trbe::new(trace_buffer::Port::new(rig.port.clone())).reset(caps);
    assert!(!rig.port.0.borrow().unit.model.enabled() && !rig.interrupts());
}

#[test]
fn the_smallest_ring_grows_with_the_page_the_errata_and_snapshots() {
    let cases = [(0, false), (1, false), (0, true), (1, true)];
    let sizes = |page| {
        cases.map(|(pages, snapshot)| {
            let (align, overrun) = (64, pages * page);
            Geometry {
                align,
                page,
                overrun,
            }
            .min_ring(snapshot)
                / KIB
        })
    };
    assert_eq!(sizes(4 * KIB), [64; 4]);
    assert_eq!(sizes(64 * KIB), [128, 256, 256, 512]);
}
