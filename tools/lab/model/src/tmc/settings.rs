// SPDX-License-Identifier: GPL-2.0

//! The registers that software may set only while the TMC is disabled, and their checks.

use super::regs::*;
use super::ring::{Ring, Store, PAGE};
use super::{scatter, Kind};
use crate::formatter::FRAME;
use crate::System;

const ETF_WORDS: u32 = 64 * 1024 / 4;
const ADDRESS_MASK: u64 = (1 << 40) - 1;

pub struct Settings {
    kind: Kind,
    words: u32,
    mode: u32,
    watermark: u32,
    axi_control: u32,
    sync_period: u32,
    base: u64,
    pub trigger_words: u32,
    pub read_pointer: u64,
    pub write_pointer: u64,
}

impl Settings {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            words: if kind == Kind::Etf { ETF_WORDS } else { 0 },
            mode: MODE_CIRCULAR,
            watermark: 0,
            axi_control: 0,
            sync_period: 10,
            base: 0,
            trigger_words: 0,
            read_pointer: 0,
            write_pointer: 0,
        }
    }

    pub fn size(&self) -> u64 {
        u64::from(self.words) * 4
    }

    pub fn mode(&self) -> u32 {
        self.mode & MODE_MASK
    }

    pub fn stalls_on_stop(&self) -> bool {
        self.mode & MODE_STALL_ON_STOP != 0
    }

    pub fn scattered(&self) -> bool {
        self.axi_control & AXICTL_SCATTER_GATHER != 0
    }

    /// The fill level, in bytes, at which a FIFO reports Full.
    pub fn full_level(&self) -> u64 {
        let spare = if self.scattered() { 0 } else { self.watermark };
        self.size().saturating_sub(u64::from(spare) * 4)
    }

    pub fn read(&self, offset: u32) -> Option<u32> {
        Some(match offset {
            RSZ => self.words,
            MODE => self.mode,
            BUFWM => self.watermark,
            TRG => self.trigger_words,
            PSCR => self.sync_period,
            RRP => self.read_pointer as u32,
            RRPHI => (self.read_pointer >> 32) as u32,
            RWP => self.write_pointer as u32,
            RWPHI => (self.write_pointer >> 32) as u32,
            AXICTL if self.kind != Kind::Etf => self.axi_control,
            DBALO if self.kind != Kind::Etf => self.base as u32,
            DBAHI if self.kind != Kind::Etf => (self.base >> 32) as u32,
            _ => return None,
        })
    }

    /// Writes one of the registers that [`Self::read`] knows.
    pub fn write(&mut self, offset: u32, value: u32) {
        let set_half = |address: &mut u64, shift: u32| {
            let kept = *address & !(u64::from(u32::MAX) << shift);
            *address = (kept | (u64::from(value) << shift)) & ADDRESS_MASK;
        };
        let soc600 = self.kind == Kind::Etr600;
        match offset {
            RSZ if self.kind != Kind::Etf => self.words = value & 0x7fff_ffff,
            MODE if soc600 => self.mode = value & (MODE_MASK | MODE_STALL_ON_STOP),
            MODE => self.mode = value & MODE_MASK,
            BUFWM => self.watermark = value,
            TRG => self.trigger_words = value,
            PSCR => self.sync_period = value & 0x1f,
            RRP => set_half(&mut self.read_pointer, 0),
            RRPHI => set_half(&mut self.read_pointer, 32),
            RWP => set_half(&mut self.write_pointer, 0),
            RWPHI => set_half(&mut self.write_pointer, 32),
            AXICTL if soc600 => self.axi_control = value & !AXICTL_SCATTER_GATHER,
            AXICTL => self.axi_control = value,
            DBALO => set_half(&mut self.base, 0),
            DBAHI => set_half(&mut self.base, 32),
            _ => {}
        }
    }

    /// The buffer for a new capture, or what is unpredictable about starting one.
    pub fn open(&self, system: &mut impl System, ffcr: u32, full: bool) -> Result<Ring, String> {
        self.check_mode(ffcr)?;
        let size = self.size();
        if size == 0 || size % FRAME as u64 != 0 {
            return Err(format!(
                "RSZ {:#x} is not a whole number of frames",
                self.words
            ));
        }
        let paged = self.kind == Kind::Etr600 || self.scattered();
        let alignment = if paged { PAGE } else { FRAME as u64 };
        if self.base % alignment != 0 {
            return Err(format!(
                "DBA {:#x} is not a multiple of {alignment}",
                self.base
            ));
        }
        let store = match self.kind {
            Kind::Etr600 => return self.resume(full),
            Kind::Etf if self.mode() == MODE_HARDWARE_FIFO => Store::Sram(Vec::new()),
            Kind::Etf => Store::Sram(vec![0; size as usize]),
            Kind::Etr400 if self.scattered() => Store::Pages(scatter::walk(
                system,
                self.base,
                size.div_ceil(PAGE) as usize,
            )?),
            Kind::Etr400 => Store::Flat(self.base),
        };
        Ok(Ring::new(store, size, 0, 0))
    }

    fn check_mode(&self, ffcr: u32) -> Result<(), String> {
        const TRIGGER_EVENT_ACTIONS: u32 =
            FFCR_FLUSH_ON_TRIGGER_EVENT | FFCR_MARK_TRIGGER_EVENT | FFCR_STOP_ON_TRIGGER_EVENT;
        let soc600 = self.kind == Kind::Etr600;
        let problem = match self.mode() {
            MODE_CIRCULAR if soc600 && self.trigger_words % 4 != 0 => {
                "TRG is not a whole number of frames"
            }
            MODE_CIRCULAR => return Ok(()),
            MODE_HARDWARE_FIFO if self.kind != Kind::Etf => "an ETR has no hardware FIFO mode",
            MODE_SOFTWARE_FIFO_2 if !soc600 => "only SoC-600 has software FIFO mode 2",
            _ if ffcr & FFCR_FORMAT == 0 => "a FIFO mode needs the formatter",
            _ if self.watermark >= self.words => "BUFWM is not less than RSZ",
            _ if soc600 && ffcr & TRIGGER_EVENT_ACTIONS != 0 => {
                "FFCR acts on trigger events in a FIFO mode"
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }

    /// SoC-600 carries on from whatever the pointers and Full hold.
    fn resume(&self, full: bool) -> Result<Ring, String> {
        let size = self.size();
        let offset = |name, pointer: u64| {
            pointer
                .checked_sub(self.base)
                .filter(|offset| *offset < size && offset % FRAME as u64 == 0)
                .ok_or_else(|| format!("{name} {pointer:#x} is not at a frame of the buffer"))
        };
        let read = offset("RRP", self.read_pointer)?;
        let write = offset("RWP", self.write_pointer)?;
        let level = match (write + size - read) % size {
            0 if full => size,
            level => level,
        };
        Ok(Ring::new(Store::Flat(self.base), size, write, level))
    }
}
