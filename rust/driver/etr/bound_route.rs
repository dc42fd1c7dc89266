// SPDX-License-Identifier: GPL-2.0

//! A route whose CTIs are bound to this module.
//!
//! One to a shared interrupt is wired for a whole session. Where each CPU's CTI raises a PPI, only
//! the input is. A CPU then maps its own CTI while it counts on the interrupt, so no CPU touches
//! one that may be powered down.

use crate::{
    logic::{
        hw::cti::{Mapped, Refused, Route, Trigger, Wiring},
        primitives::Irq,
    },
    os::{
        compat::AtomicFlag, cti::Cti, irq::Line, irqs_off::IrqsOff, mmio::Powered, percpu::PerCpu,
    },
};
use kernel::{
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

    /// Lends `f` this CPU's output, if each CPU has one.
    fn with_private<R>(&self, f: impl FnOnce(&mut Private) -> R) -> Option<R> {
        let Ends::Private(_, outputs) = &self.ends else {
            return None;
        };
        IrqsOff::with(|irqs_off| outputs.with(irqs_off, |own| own.as_mut().map(f)))?
    }
}

impl Irq for BoundRoute {
    fn is_local(&self, may_move: bool) -> bool {
        if let Ends::Shared(_) = self.ends {
            return self.line.is_local(may_move);
        }
        let channel = self.channel.load(Relaxed);
        let listen = |own: &mut Private| {
            if own.mapped.is_none() && may_move && !self.is_masked.load(Relaxed) {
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
                // Nobody could mask it once this CPU is offline.
                self.line.mask();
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
