// SPDX-License-Identifier: GPL-2.0

//! A route whose CTIs are bound to this module.
//!
//! One to a shared interrupt is wired for a whole session. Where each CPU's CTI raises a PPI, only
//! the input is. A CPU then maps its own CTI while it counts on the interrupt, so no CPU touches
//! one that may be powered down. It leaves the PPI unmasked when it stops, because a mask takes the
//! interrupt's lock, and a stop can come from an NMI or under the scheduler's locks.

use crate::{
    logic::{
        hw::cti::{Mapped, Refused, Route, Trigger, Wiring},
        primitives::Irq,
    },
    os::{
        compat::AtomicFlag,
        cti::Cti,
        hotplug::{self, Hotplug},
        irq::Line,
        irqs_off::IrqsOff,
        mmio::Powered,
        percpu::PerCpu,
    },
};
use kernel::{
    c_str,
    cpu::CpuId,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Why there is no route: the cause and the cure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NoRoute(pub(super) &'static str);

impl From<Refused> for NoRoute {
    fn from(refused: Refused) -> Self {
        Self(match refused {
            Refused::Claimed => "a CTI on the route is claimed by an external debugger",
            Refused::NoSuchTrigger => "firmware names a trigger that its CTI lacks",
            Refused::InUse => "a CTI on the route has been programmed by someone else",
            Refused::NoChannel => "every cross-trigger channel is in use",
        })
    }
}

impl From<Error> for NoRoute {
    fn from(error: Error) -> Self {
        Self(match error == EBUSY {
            true => {
                "a CTI on the route has a driver already: load this module before coresight-cti"
            }
            false => "a CTI on the route could not be bound or powered",
        })
    }
}

type End = Trigger<Arc<Cti>>;

/// A CPU's own output.
struct Private {
    output: End,
    mapped: Option<Mapped>,
    is_online: bool,
}

enum Ends {
    Shared(Route<Arc<Cti>>),
    Private(End, PerCpu<Option<Private>>),
}

pub(super) struct BoundRoute {
    ends: Ends,
    ctis: KVec<Arc<Cti>>,
    pub(super) line: Arc<Line>,
    /// As a mask. It is 0 unless the CTIs are powered and ours.
    channel: Atomic<u32>,
    /// No CPU is to unmask its PPI.
    is_masked: AtomicFlag,
}

/// Keeps a route wired.
pub(super) struct Connected {
    _powered: KVec<Powered>,
    bound: Arc<BoundRoute>,
    wiring: Option<Wiring>,
}

impl Connected {
    /// Wires it again, in CTIs that may have lost power. If that fails, no interrupt comes.
    pub(super) fn renew(&mut self) -> Result<(), NoRoute> {
        self.disconnect();
        let wiring = match &self.bound.ends {
            Ends::Shared(route) => route.connect()?,
            Ends::Private(input, _) => input.broadcast()?,
        };
        self.bound.channel.store(wiring.channel(), Relaxed);
        self.wiring = Some(wiring);
        Ok(())
    }

    fn disconnect(&mut self) {
        self.bound.channel.store(0, Relaxed);
        match (&self.bound.ends, self.wiring.take()) {
            (Ends::Shared(route), Some(wiring)) => route.disconnect(wiring),
            (Ends::Private(input, _), Some(wiring)) => input.release(wiring.input),
            (_, None) => {}
        }
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl BoundRoute {
    /// `outputs` has one with no CPU, or one for each CPU whose PPI `line` is.
    pub(super) fn new(
        input: End,
        outputs: KVec<(Option<u32>, End)>,
        line: Line,
    ) -> Result<Arc<Self>> {
        let mut ctis = KVec::from_elem(input.cti.clone(), 1, GFP_KERNEL)?;
        for (_, output) in &outputs {
            ctis.push(output.cti.clone(), GFP_KERNEL)?;
        }
        let of =
            |cpu| (outputs.iter().find(|(own, _)| *own == cpu)).map(|(_, output)| output.clone());
        let (ends, line) = match of(None) {
            Some(output) => (Ends::Shared(Route { input, output }), line),
            None => {
                let private = |cpu| {
                    Ok(of(Some(cpu)).map(|output| Private {
                        output,
                        mapped: None,
                        is_online: false,
                    }))
                };
                (
                    Ends::Private(input, PerCpu::new(private)?),
                    line.on_every_cpu()?,
                )
            }
        };
        let bound = Self {
            ends,
            ctis,
            line: Arc::new(line, GFP_KERNEL)?,
            channel: Atomic::new(0),
            is_masked: AtomicFlag::new(false),
        };
        Ok(Arc::new(bound, GFP_KERNEL)?)
    }

    /// Powers, claims and programs the CTIs.
    pub(super) fn connect(this: &Arc<Self>) -> Result<Connected, NoRoute> {
        let mut powered = KVec::new();
        for cti in &this.ctis {
            (powered.push(cti.power_up()?, GFP_KERNEL)).map_err(Error::from)?;
        }
        let mut connected = Connected {
            _powered: powered,
            bound: this.clone(),
            wiring: None,
        };
        connected.renew().map(|()| connected)
    }

    /// Lets the CPUs use their PPIs, if it has those, for as long as the result is kept.
    pub(super) fn follow_cpus(this: &Arc<Self>) -> Result<Option<hotplug::Registration<Ppis>>> {
        let register =
            || hotplug::Registration::new(c_str!("sluice/cti:online"), Ppis(this.clone()));
        matches!(this.ends, Ends::Private(..))
            .then(register)
            .transpose()
    }

    /// Lends `f` this CPU's output, if each CPU has one.
    fn with_private<R>(&self, f: impl FnOnce(&mut Private) -> R) -> Option<R> {
        let Ends::Private(_, outputs) = &self.ends else {
            return None;
        };
        IrqsOff::with(|irqs_off| outputs.with(irqs_off, |own| own.as_mut().map(f)))?
    }
}

/// Masks the PPI of a CPU that goes offline, since nobody else could.
pub(super) struct Ppis(Arc<BoundRoute>);

impl Hotplug for Ppis {
    fn online(&mut self, _cpu: CpuId) {
        self.0.with_private(|own| own.is_online = true);
    }

    fn offline(&self) {
        self.0.with_private(|own| own.is_online = false);
        self.0.release();
        self.0.line.mask();
    }
}

impl Irq for BoundRoute {
    fn is_local(&self, may_move: bool) -> bool {
        if let Ends::Shared(_) = self.ends {
            return self.line.is_local(may_move);
        }
        let channel = self.channel.load(Relaxed);
        let listen = |own: &mut Private| {
            let may_unmask = may_move && own.is_online && !self.is_masked.load(Relaxed);
            if own.mapped.is_none() && may_unmask {
                own.mapped = own.output.listen(channel).ok();
                own.mapped.inspect(|_| self.line.unmask());
            }
            own.mapped.is_some()
        };
        channel != 0 && self.with_private(listen) == Some(true)
    }

    fn release(&self) -> bool {
        self.with_private(|own| {
            if let Some(mapped) = own.mapped.take() {
                own.output.release(mapped);
            }
        });
        matches!(self.ends, Ends::Shared(_))
    }

    fn mask(&self) {
        self.is_masked.store(true, Relaxed);
        self.release();
        self.line.mask();
    }

    fn unmask(&self) {
        self.is_masked.store(false, Relaxed);
        if let Ends::Shared(_) = self.ends {
            self.line.unmask();
        }
    }

    fn acknowledge(&self) {
        match &self.ends {
            Ends::Shared(route) if self.channel.load(Relaxed) != 0 => route.output.acknowledge(),
            _ => _ = self.with_private(|own| own.mapped.inspect(|_| own.output.acknowledge())),
        }
    }
}
