// SPDX-License-Identifier: GPL-2.0

//! Wires a trigger input of one CTI to a trigger output of another, or of the same.
//!
//! CTIs and their channels are shared with debuggers, and output 0 of a CPU's CTI halts the core.
//! So this takes only what is provably unused, and puts back all that it changed.

use super::{
    claim,
    port::{ReadRegs, Regs},
};
use core::ops::Deref;

const CONTROL: usize = 0x000;
const CONTROL_ENABLE: u32 = 1 << 0;
const INTACK: usize = 0x010;
/// One register per input, with a bit for each channel that it drives.
const INEN: usize = 0x020;
/// One register per output, with a bit for each channel that drives it.
const OUTEN: usize = 0x0a0;
const TRIGOUTSTATUS: usize = 0x134;
const CHINSTATUS: usize = 0x138;
const CHOUTSTATUS: usize = 0x13c;
/// A bit for each channel that is connected to the matrix.
const GATE: usize = 0x140;
const DEVID: usize = 0xfc8;

/// The most triggers or channels that the registers have room for.
const MAX_SIGNALS: u32 = 32;

/// Why a route cannot be wired.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refused {
    /// A debugger has claimed a CTI.
    Claimed,
    /// A CTI has no such trigger.
    NoSuchTrigger,
    /// The trigger is mapped already, or the CTI is off with mappings that would come to life.
    InUse,
    /// Every channel is in use.
    NoChannel,
}

/// A trigger of the CTI that `R` points to.
#[derive(Clone)]
pub(crate) struct Trigger<R> {
    /// The CTI.
    pub(crate) cti: R,
    /// The number of the input or output.
    pub(crate) number: u32,
}

/// A route from an input to an output.
pub(crate) struct Route<R> {
    /// Where the signal enters.
    pub(crate) input: Trigger<R>,
    /// Where it leaves.
    pub(crate) output: Trigger<R>,
}

/// What [`Route::connect`] or [`Trigger::broadcast`] changed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wiring {
    pub(crate) input: Mapped,
    output: Option<Mapped>,
}

impl Wiring {
    /// Returns the channel, as a mask.
    pub(crate) fn channel(&self) -> u32 {
        self.input.channel
    }
}

/// A trigger's place on a channel, and what its CTI was like before.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mapped {
    table: usize,
    channel: u32,
    control: u32,
    gate: u32,
}

/// Takes the highest, because what debuggers map on other CTIs is unseen, and they start from 0.
fn choose(free_channels: u32) -> Result<u32, Refused> {
    Ok(bit(free_channels
        .checked_ilog2()
        .ok_or(Refused::NoChannel)?))
}

fn bit(number: u32) -> u32 {
    1u32.checked_shl(number).unwrap_or(0)
}

fn mapping(table: usize, trigger: u32) -> usize {
    table.saturating_add((trigger as usize).saturating_mul(4))
}

impl<R: Deref<Target: Regs + Sized>> Trigger<R> {
    /// Returns the channels that this trigger, which is listed in `table`, could take.
    fn free_channels(&self, table: usize) -> Result<u32, Refused> {
        if claim::is_debugged(&*self.cti) {
            return Err(Refused::Claimed);
        }
        let devid = self.cti.read(DEVID);
        let triggers = ((devid >> 8) & 0xff).min(MAX_SIGNALS);
        let channels = bit((devid >> 16) & 0x3f).wrapping_sub(1);
        if self.number >= triggers {
            return Err(Refused::NoSuchTrigger);
        }
        let mapped = (0..triggers)
            .flat_map(|trigger| [mapping(INEN, trigger), mapping(OUTEN, trigger)])
            .fold(0, |mapped, offset| mapped | self.cti.read(offset));
        let enabled = self.cti.read(CONTROL) & CONTROL_ENABLE != 0;
        if self.cti.read(mapping(table, self.number)) != 0 || (mapped != 0 && !enabled) {
            return Err(Refused::InUse);
        }
        Ok(channels & !(mapped | self.cti.read(CHINSTATUS) | self.cti.read(CHOUTSTATUS)))
    }

    fn claim(&self) -> Result<(), Refused> {
        claim::claim(&*self.cti)
            .then_some(())
            .ok_or(Refused::Claimed)
    }

    fn map(&self, table: usize, channel: u32, crosses: bool) -> Mapped {
        let mapped = Mapped {
            table,
            channel,
            control: self.cti.read(CONTROL),
            gate: self.cti.read(GATE),
        };
        self.cti.write(mapping(table, self.number), channel);
        let gate = if crosses { channel } else { 0 };
        self.cti.write(GATE, (mapped.gate & !channel) | gate);
        self.cti.write(CONTROL, mapped.control | CONTROL_ENABLE);
        mapped
    }

    fn unmap(&self, mapped: Mapped) {
        // The CTI may have been powered down, and so locked, by a system suspend.
        claim::unlock(&*self.cti);
        self.cti.write(mapping(mapped.table, self.number), 0);
        let others = self.cti.read(GATE) & !mapped.channel;
        self.cti
            .write(GATE, others | (mapped.gate & mapped.channel));
        self.cti.write(CONTROL, mapped.control);
        if mapped.table == OUTEN {
            self.acknowledge();
        }
    }

    /// Claims the CTI and has this input drive a channel, for outputs that come and go.
    pub(crate) fn broadcast(&self) -> Result<Wiring, Refused> {
        let channel = choose(self.free_channels(INEN)?)?;
        self.claim()?;
        Ok(Wiring {
            input: self.map(INEN, channel, true),
            output: None,
        })
    }

    /// Claims the CTI and has this output follow `channel`, which must be low.
    pub(crate) fn listen(&self, channel: u32) -> Result<Mapped, Refused> {
        choose(self.free_channels(OUTEN)? & channel)?;
        self.claim()?;
        Ok(self.map(OUTEN, channel, true))
    }

    /// Undoes either.
    pub(crate) fn release(&self, mapped: Mapped) {
        self.unmap(mapped);
        claim::disclaim(&*self.cti);
    }

    /// Lowers this output. The CTI ignores that while the cause is still there.
    pub(crate) fn acknowledge(&self) {
        self.cti.write(INTACK, bit(self.number));
        // The write must have arrived before the interrupt is unmasked.
        self.cti.read(TRIGOUTSTATUS);
    }
}

impl<R: Deref<Target: Regs + Sized>> Route<R> {
    /// Claims the CTIs and wires the route, or fails and leaves them as they were.
    pub(crate) fn connect(&self) -> Result<Wiring, Refused> {
        let channel = choose(self.input.free_channels(INEN)? & self.output.free_channels(OUTEN)?)?;
        self.input.claim()?;
        (self.output.claim()).inspect_err(|_| claim::disclaim(&*self.input.cti))?;
        // A route within one CTI stays off the matrix, where others may listen.
        let crosses = !core::ptr::eq(&*self.input.cti, &*self.output.cti);
        let output = Some(self.output.map(OUTEN, channel, crosses));
        let input = self.input.map(INEN, channel, crosses);
        Ok(Wiring { input, output })
    }

    /// Undoes [`Route::connect`].
    pub(crate) fn disconnect(&self, wiring: Wiring) {
        self.input.unmap(wiring.input);
        wiring.output.inspect(|&mapped| self.output.release(mapped));
        claim::disclaim(&*self.input.cti);
    }
}
