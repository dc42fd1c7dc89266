// SPDX-License-Identifier: GPL-2.0

//! Wires a trigger input of one CTI to a trigger output of another, or of the same.
//!
//! CTIs and their channels are shared with debuggers, and output 0 of a CPU's CTI halts the core.
//! So this takes only what is provably unused, and puts back all that it changed.

use super::port::{ReadRegs, Regs};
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
const CLAIMSET: usize = 0xfa0;
const CLAIMCLR: usize = 0xfa4;
const CLAIM_DEBUGGER: u32 = 1 << 0;
const CLAIM_SELF_HOSTED: u32 = 1 << 1;
const LAR: usize = 0xfb0;
const LAR_KEY: u32 = 0xc5ac_ce55;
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

/// What [`Route::connect`] changed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wiring {
    /// The channel, as a mask.
    channel: u32,
    input: Saved,
    output: Saved,
}

#[derive(Clone, Copy, Debug)]
struct Saved {
    control: u32,
    gate: u32,
}

fn bit(number: u32) -> u32 {
    1u32.checked_shl(number).unwrap_or(0)
}

fn mapping(table: usize, trigger: u32) -> usize {
    table.saturating_add((trigger as usize).saturating_mul(4))
}

impl<R: Deref<Target: Regs>> Trigger<R> {
    /// Returns the channels that this trigger, which is listed in `table`, could take.
    fn free_channels(&self, table: usize) -> Result<u32, Refused> {
        if self.cti.read(CLAIMCLR) & CLAIM_DEBUGGER != 0 {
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

    /// Sets the claim tag. One that is set already is stale, since no other driver is bound.
    fn claim(&self) -> Result<(), Refused> {
        self.cti.write(LAR, LAR_KEY);
        self.cti.write(CLAIMSET, CLAIM_SELF_HOSTED);
        if self.cti.read(CLAIMCLR) & CLAIM_DEBUGGER != 0 {
            self.disclaim();
            return Err(Refused::Claimed);
        }
        Ok(())
    }

    fn disclaim(&self) {
        self.cti.write(LAR, LAR_KEY);
        self.cti.write(CLAIMCLR, CLAIM_SELF_HOSTED);
        self.cti.write(LAR, 0);
    }

    fn map(&self, table: usize, channel: u32, crosses: bool) -> Saved {
        let saved = Saved {
            control: self.cti.read(CONTROL),
            gate: self.cti.read(GATE),
        };
        self.cti.write(mapping(table, self.number), channel);
        let gate = if crosses { channel } else { 0 };
        self.cti.write(GATE, (saved.gate & !channel) | gate);
        self.cti.write(CONTROL, saved.control | CONTROL_ENABLE);
        saved
    }

    fn unmap(&self, table: usize, channel: u32, saved: Saved) {
        // The CTI may have been powered down, and so locked, by a system suspend.
        self.cti.write(LAR, LAR_KEY);
        self.cti.write(mapping(table, self.number), 0);
        let others = self.cti.read(GATE) & !channel;
        self.cti.write(GATE, others | (saved.gate & channel));
        self.cti.write(CONTROL, saved.control);
    }
}

impl<R: Deref<Target: Regs>> Route<R> {
    /// Claims the CTIs and wires the route, or fails and leaves them as they were.
    pub(crate) fn connect(&self) -> Result<Wiring, Refused> {
        let free = self.input.free_channels(INEN)? & self.output.free_channels(OUTEN)?;
        // The highest, because what debuggers map on other CTIs is unseen, and they start from 0.
        let channel = bit(free.checked_ilog2().ok_or(Refused::NoChannel)?);
        self.input.claim()?;
        self.output.claim().inspect_err(|_| self.input.disclaim())?;
        // A route within one CTI stays off the matrix, where others may listen.
        let crosses = !core::ptr::eq(&*self.input.cti, &*self.output.cti);
        let output = self.output.map(OUTEN, channel, crosses);
        let input = self.input.map(INEN, channel, crosses);
        Ok(Wiring {
            channel,
            input,
            output,
        })
    }

    /// Lowers the output. The CTI ignores this while the input is still high.
    pub(crate) fn acknowledge(&self) {
        self.output.cti.write(INTACK, bit(self.output.number));
        // The write must have arrived before the interrupt is unmasked.
        self.output.cti.read(TRIGOUTSTATUS);
    }

    /// Undoes [`Route::connect`].
    pub(crate) fn disconnect(&self, wiring: Wiring) {
        self.input.unmap(INEN, wiring.channel, wiring.input);
        self.output.unmap(OUTEN, wiring.channel, wiring.output);
        self.acknowledge();
        self.output.disclaim();
        self.input.disclaim();
    }
}
