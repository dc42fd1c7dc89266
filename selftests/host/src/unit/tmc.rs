// SPDX-License-Identifier: GPL-2.0

//! The ETR's register sequences, on both generations of the lab's model.

use std::{cell::RefCell, rc::Rc};

use coresight_model::{
    bench::unformat,
    tmc::{regs::*, Kind},
};

use crate::{
    hardware::{Buffer, Hardware, Port},
    logic::{
        chunk::{Extent, Fill, Loss},
        hw::{
            port::{ReadRegs, TmcBuffer, TmcPort},
            tmc::{Caps, Generation, Tmc, Triggers, Unsupported},
        },
        record::Record,
        time::{Clock, Nanos},
    },
    KIB, MICROSECOND, MILLISECOND, SECOND,
};

const BUFFER: usize = 8 * KIB;
const WATERMARK: usize = KIB;
const ID: u8 = 0x10;

const CIRCULAR: &[Option<usize>] = &[None];
const FIFO: &[Option<usize>] = &[Some(WATERMARK)];
const EITHER: &[Option<usize>] = &[None, Some(WATERMARK)];

impl Clock for Port<Hardware> {
    fn now(&self) -> Nanos {
        self.0.borrow().now()
    }

    fn relax(&self) {
        self.0.borrow_mut().pass(250);
    }
}

fn port(kind: Kind, faults: &str) -> Port<Hardware> {
    let hardware = Hardware::new(kind, BUFFER, &faults.parse().unwrap());
    Port(Rc::new(RefCell::new(hardware)))
}

struct Rig {
    etr: Tmc<Port<Hardware>>,
    spare: Buffer<Hardware>,
    port: Port<Hardware>,
    watermark: Option<usize>,
    noise: fastrand::Rng,
}

/// Returns a running ETR of each generation in each of `modes`.
fn running(modes: &[Option<usize>], faults: &str) -> Vec<Rig> {
    let rig = |kind, watermark| {
        let port = port(kind, faults);
        let (mut etr, spare) = Port(port.0.clone()).probe();
        etr.start(&port, watermark);
        let noise = fastrand::Rng::with_seed(1);
        Rig {
            etr,
            spare,
            port,
            watermark,
            noise,
        }
    };
    (modes.iter())
        .flat_map(|&mode| [rig(Kind::Etr400, mode), rig(Kind::Etr600, mode)])
        .collect()
}

impl Rig {
    fn feed(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.noise.fill(&mut bytes);
        self.port.0.borrow_mut().feed(ID, &bytes);
        bytes
    }

    /// Stops the chunk, and returns its loss and its trace.
    fn stop(&mut self) -> (Option<Loss>, Vec<u8>) {
        let extent = self.etr.stop(&self.port);
        let mut frames = Vec::new();
        if extent.len > 0 {
            self.etr.port().exchange(&mut self.spare);
        }
        for part in Record::plan(extent, usize::MAX, false).parts {
            self.spare
                .read(part, |bytes| frames.extend_from_slice(bytes));
        }
        (extent.loss, unformat(&frames, ID))
    }

    fn flush(&mut self) -> bool {
        let number = self.etr.next_flush();
        loop {
            match self.etr.poll_flush(&self.port, number) {
                Some(outcome) => return outcome,
                None => self.port.relax(),
            }
        }
    }

    #[track_caller]
    fn assert_next_chunk_is_whole(&mut self) {
        self.etr.restart(self.watermark);
        assert_eq!(self.etr.fill(), Fill::Bytes(0));
        let sent = self.feed(100);
        assert_eq!(self.stop(), (None, sent));
    }
}

#[test]
fn each_chunk_holds_what_was_sent_during_it() {
    for faults in ["", "stop-padding=3", "flush-delay=990"] {
        for mut rig in running(EITHER, faults) {
            for len in [5000, 1, 0, 14, 15, 3000] {
                let sent = rig.feed(len);
                assert_eq!(rig.stop(), (None, sent));
                rig.etr.restart(rig.watermark);
            }
        }
    }
}

#[test]
fn the_level_counts_whole_frames() {
    for mut rig in running(EITHER, "") {
        rig.feed(50);
        assert_eq!(rig.etr.fill(), Fill::Bytes(48));
    }
}

#[test]
fn the_retired_buffer_is_safe_from_the_next_chunk() {
    for mut rig in running(EITHER, "") {
        let sent = rig.feed(2000);
        let extent = rig.etr.stop(&rig.port);
        rig.etr.port().exchange(&mut rig.spare);
        rig.etr.restart(rig.watermark);
        rig.feed(2 * BUFFER);
        let mut kept = Vec::new();
        rig.spare
            .read(0..extent.len, |frames| kept = unformat(frames, ID));
        assert_eq!(kept, sent);
    }
}

#[test]
fn full_rises_at_the_watermark_and_falls_with_the_next_chunk() {
    for mut rig in running(FIFO, "") {
        while rig.etr.fill() != Fill::Bytes(WATERMARK) {
            assert!(!rig.port.0.borrow().full());
            rig.feed(1);
        }
        assert!(rig.port.0.borrow().full());
        assert_eq!(rig.stop().0, None);
        rig.etr.restart(rig.watermark);
        assert!(!rig.port.0.borrow().full());
    }
}

#[test]
fn a_wrapped_buffer_yields_the_newest_trace() {
    for mut rig in running(CIRCULAR, "") {
        let sent = rig.feed(BUFFER * 5 / 2);
        assert_eq!(rig.etr.fill(), Fill::Overflowed);
        let (loss, kept) = rig.stop();
        assert_eq!(loss, Some(Loss::Wrap));
        assert!(kept.len() > BUFFER * 7 / 8 && sent.ends_with(&kept));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn a_fifo_that_stalled_the_bus_is_a_wrap() {
    for mut rig in running(FIFO, "") {
        let sent = rig.feed(2 * BUFFER);
        let (loss, kept) = rig.stop();
        assert_eq!(loss, Some(Loss::Wrap));
        assert!(sent.starts_with(&kept));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn a_fifo_filled_to_the_last_byte_keeps_its_trace() {
    for mut rig in running(FIFO, "") {
        let mut sent = Vec::new();
        while rig.etr.fill() != Fill::Bytes(BUFFER) {
            sent.extend(rig.feed(1));
        }
        assert_eq!(rig.stop(), (Some(Loss::Wrap), sent));
    }
}

#[test]
fn a_flush_that_hangs_is_given_up_after_a_millisecond() {
    for mut rig in running(EITHER, "flush-hang=2") {
        rig.stop();
        rig.etr.restart(rig.watermark);
        let (sent, since) = (rig.feed(1000), rig.port.now());
        let (loss, kept) = rig.stop();
        assert_eq!(loss, Some(Loss::FlushTimeout));
        assert!((rig.port.now() - since).abs_diff(MILLISECOND) < 10 * MICROSECOND);
        // Only a circular buffer is sound after a stop without a flush.
        assert_eq!(kept.is_empty(), rig.watermark.is_some());
        assert!(sent.starts_with(&kept));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn a_wrapped_buffer_stays_in_order_when_its_flush_hangs() {
    for mut rig in running(CIRCULAR, "flush-hang") {
        let sent = rig.feed(BUFFER * 3 / 2);
        let (loss, kept) = rig.stop();
        assert_eq!(loss, Some(Loss::FlushTimeout));
        assert!(kept.len() > BUFFER * 7 / 8);
        assert!(sent.windows(kept.len()).any(|part| part == kept));
    }
}

#[test]
fn a_bus_error_spoils_one_chunk() {
    for mut rig in running(EITHER, "bus-error=3000") {
        rig.feed(4000);
        assert_eq!(rig.etr.fill(), Fill::Overflowed);
        assert_eq!(rig.stop(), (Some(Loss::BusError), vec![]));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn a_bus_error_in_the_last_write_is_seen() {
    for mut rig in running(EITHER, "bus-error=150") {
        rig.feed(140);
        assert_eq!(rig.etr.fill(), Fill::Bytes(144));
        assert_eq!(rig.stop(), (Some(Loss::BusError), vec![]));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn an_etr_that_stopped_by_itself_yields_nothing() {
    for mut rig in running(EITHER, "") {
        rig.feed(1000);
        rig.port.0.borrow_mut().write(CTL, 0);
        rig.port.0.borrow_mut().pass(MICROSECOND);
        assert_eq!(rig.etr.fill(), Fill::Overflowed);
        assert_eq!(rig.stop(), (Some(Loss::BusError), vec![]));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn an_etr_that_does_not_stop_is_left_alone_until_it_does() {
    for mut rig in running(EITHER, "") {
        rig.feed(1000);
        rig.port.0.borrow_mut().wedged_until = SECOND;
        for _ in 0..3 {
            assert_eq!(rig.stop(), (Some(Loss::FlushTimeout), vec![]));
            rig.etr.restart(rig.watermark);
            assert_eq!(rig.etr.fill(), Fill::Stuck);
        }
        assert!(rig.port.now() < 3 * MILLISECOND, "only the first try waits");
        rig.port.0.borrow_mut().pass(SECOND);
        assert_eq!(rig.stop(), (Some(Loss::FlushTimeout), vec![]));
        rig.assert_next_chunk_is_whole();
    }
}

#[test]
fn nothing_restarts_an_etr_that_was_shut_down() {
    for mut rig in running(EITHER, "") {
        rig.etr.shut_down(&rig.port);
        let Extent { len, .. } = rig.etr.stop(&rig.port);
        rig.etr.restart(rig.watermark);
        assert_eq!((len, rig.port.read(CTL as usize)), (0, 0));
    }
}

#[test]
fn an_etr_that_is_not_ready_is_not_programmed() {
    for mut rig in running(EITHER, "") {
        rig.stop();
        rig.port.0.borrow_mut().wedged_until = SECOND;
        rig.etr.start(&rig.port, rig.watermark);
        assert_eq!(
            (rig.etr.fill(), rig.port.read(CTL as usize)),
            (Fill::Stuck, 0)
        );
    }
}

#[test]
fn a_flush_is_waited_for_and_does_not_end_the_chunk() {
    for mut rig in running(EITHER, "") {
        let mut sent = rig.feed(5);
        assert!(rig.flush());
        assert!(rig.port.now() >= MICROSECOND);
        sent.extend(rig.feed(100));
        assert_eq!(rig.stop(), (None, sent));
    }
    assert!(running(EITHER, "flush-hang")
        .iter_mut()
        .all(|rig| !rig.flush()));
}

#[test]
fn the_rate_is_the_width_times_a_plausible_clock() {
    let rate = |(width, hz): (u32, u64)| {
        let regs = Altered(DEVID, (1 << 6) | (width << 8));
        Caps::probe(&regs, Generation::Soc400, None)
            .unwrap()
            .max_rate(hz)
    };
    let boards = [(2, 250_000_000), (4, 400_000_000), (3, 19_200_000), (3, 0)];
    assert_eq!(boards.map(rate), [Some(1000), Some(6400), None, None]);
}

#[test]
fn a_soc600_fifo_is_the_kind_that_is_read_from_memory() {
    let modes = running(FIFO, "")
        .into_iter()
        .map(|rig| rig.port.read(MODE as usize));
    assert_eq!(Vec::from_iter(modes), [1, 3]);
}

#[test]
fn a_capture_through_sysfs_obeys_the_cross_triggers() {
    let always = FFCR_FORMAT
        | FFCR_INSERT_TRIGGERS
        | FFCR_FLUSH_ON_FLUSHIN
        | FFCR_FLUSH_ON_TRIGGER_EVENT
        | FFCR_MARK_TRIGIN;
    for (stop_on_flush, ffcr) in [(false, always), (true, always | FFCR_STOP_ON_FLUSH)] {
        for mut rig in running(FIFO, "") {
            rig.stop();
            rig.etr.start_capture(
                &rig.port,
                Triggers {
                    words_after: 8,
                    stop_on_flush,
                },
            );
            let settings = [FFCR, TRG, MODE].map(|offset| rig.port.read(offset as usize));
            assert_eq!(settings, [ffcr, 8, MODE_CIRCULAR]);
            let sent = rig.feed(100);
            assert_eq!(rig.stop(), (None, sent));
        }
    }
}

const AUTHSTATUS: usize = 0xfb8;
const DEVID: usize = 0xfc8;

/// A SoC-400 ETR of which one register reads otherwise.
struct Altered(usize, u32);

impl ReadRegs for Altered {
    fn read(&self, offset: usize) -> u32 {
        if offset == self.0 {
            self.1
        } else {
            port(Kind::Etr400, "").read(offset)
        }
    }
}

fn probe(regs: &impl ReadRegs) -> Result<u32, Unsupported> {
    Caps::probe(regs, Generation::Soc400, None).map(|caps| caps.address_bits)
}

#[test]
fn the_probe_declines_what_is_not_ours() {
    assert_eq!(probe(&port(Kind::Etf, "")), Err(Unsupported::NotAnEtr));
    let forbidden = Altered(AUTHSTATUS, 0b1110);
    assert_eq!(probe(&forbidden), Err(Unsupported::NotAuthorised));
    for rig in running(CIRCULAR, "") {
        assert_eq!(probe(&rig.port), Err(Unsupported::Running));
    }
}

#[test]
fn the_address_width_is_40_bits_unless_the_etr_reports_a_sane_one() {
    let width =
        |(valid, bits): (u32, u32)| probe(&Altered(DEVID, (1 << 6) | (valid << 16) | (bits << 17)));
    let reported = [(1, 32), (1, 64), (0, 48), (1, 31), (1, 65)];
    assert_eq!(reported.map(width), [32, 64, 40, 40, 40].map(Ok));
}

#[test]
fn writes_are_non_secure_and_cacheable_in_the_firmwares_bursts() {
    let axictl = |kind, generation, burst| {
        let port = port(kind, "");
        let caps = Caps::probe(&port, generation, burst)?;
        Tmc::new(Port(port.0.clone()), caps).start(&port, None);
        Ok(port.read(AXICTL as usize))
    };
    let soc400 = |burst| axictl(Kind::Etr400, Generation::Soc400, burst);
    assert_eq!(soc400(None), Ok(0xf3e));
    assert_eq!(soc400(Some(3)), Ok(0x33e));
    assert_eq!(soc400(Some(16)), Err(Unsupported::BurstSize));
    assert_eq!(axictl(Kind::Etr600, Generation::Soc600, None), Ok(0xf_0f3e));
}

#[test]
fn only_a_soc400_etr_that_says_so_follows_a_page_table() {
    let scatters = |kind, generation| {
        Caps::probe(&port(kind, ""), generation, None)
            .unwrap()
            .scatters
    };
    assert!(scatters(Kind::Etr400, Generation::Soc400));
    assert!(!scatters(Kind::Etr400, Generation::Soc600));
    assert!(!scatters(Kind::Etr600, Generation::Soc400));
}
