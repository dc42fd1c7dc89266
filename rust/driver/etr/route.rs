// SPDX-License-Identifier: GPL-2.0

//! Finds in the firmware description a way from an ETR's FULL output, through CTIs, to the GIC.
//!
//! See `Documentation/devicetree/bindings/sluice.yaml`.

use crate::{
    logic::hw::cti::{Refused, Route, Trigger, Wiring},
    os::{
        amba,
        compat::AtomicFlag,
        cti::{Cti, COMPATIBLE},
        firmware,
        irq::Line,
        mmio::Powered,
    },
};
use kernel::{
    c_str,
    device::property::FwNode,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// `SNK_FULL` in `dt-bindings/arm/coresight-cti-dt.h`.
const SINK_FULL: u32 = 12;

/// The only output of a CPU's CTI that is an interrupt. Others halt and restart the core.
const CPU_INTERRUPT_OUTPUT: u32 = 2;

/// Why there is no route: the cause and the cure.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct NoRoute(pub(super) &'static str);

const NO_INPUT: NoRoute =
    NoRoute("firmware describes neither an interrupt nor a CTI input for the ETR's FULL");
const NO_OUTPUT: NoRoute =
    NoRoute("firmware describes no CTI output that is an interrupt (arm,trig-out-irqs)");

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

/// A route whose CTIs are bound to this module.
pub(super) struct BoundRoute {
    route: Route<Arc<Cti>>,
    pub(super) line: Arc<Line>,
    /// Whether the CTIs are powered and ours.
    connected: AtomicFlag,
}

/// Keeps a route wired.
pub(super) struct Connected {
    _powered: [Powered; 2],
    bound: Arc<BoundRoute>,
    wiring: Wiring,
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.bound.connected.store(false, Relaxed);
        self.bound.route.disconnect(self.wiring);
    }
}

impl BoundRoute {
    /// Takes the first route from `etr` that can be wired now, or else one that a debugger has.
    /// Left to `coresight-cti`, a claimed CTI would fail every path that ends at the ETR.
    pub(super) fn find(etr: &FwNode) -> Result<Arc<Self>, NoRoute> {
        let ctis = amba::Device::all(COMPATIBLE)?;
        let (source, input) = (ctis.iter())
            .find_map(|cti| Some((cti, full_input(cti.node()?, etr)?)))
            .ok_or(NO_INPUT)?;

        let (mut obstacle, mut claimed) = (NO_OUTPUT, None);
        // A CPU's CTI is the last resort, since it is the one that debuggers need.
        for of_cpu in [false, true] {
            for target in ctis.iter().filter(|cti| matrix(cti) == matrix(source)) {
                let node = target.node().filter(|node| belongs_to_cpu(node) == of_cpu);
                let Some(output) = node.and_then(interrupt_output) else {
                    continue;
                };
                let route = Self::take((source, input), target, output);
                match route.and_then(|route| Self::connect(&route).map(|_| route)) {
                    Ok(route) => return Ok(route),
                    Err(why) if why == Refused::Claimed.into() => {
                        claimed.get_or_insert((target, output));
                    }
                    Err(other) => obstacle = other,
                }
            }
        }
        let (target, output) = claimed.ok_or(obstacle)?;
        Self::take((source, input), target, output)
    }

    fn take(
        (source, input): (&amba::Device, u32),
        target: &amba::Device,
        (index, output): (usize, u32),
    ) -> Result<Arc<Self>, NoRoute> {
        let trigger = |cti, number| Trigger { cti, number };
        let input = trigger(Cti::attach(source)?, input);
        let output = match core::ptr::eq(source, target) {
            true => trigger(input.cti.clone(), output),
            false => trigger(Cti::attach(target)?, output),
        };
        let line = target.interrupt(index).ok_or(NO_OUTPUT)?;
        let bound = Self {
            route: Route { input, output },
            line: Arc::new(line, GFP_KERNEL).map_err(Error::from)?,
            connected: AtomicFlag::new(false),
        };
        Ok(Arc::new(bound, GFP_KERNEL).map_err(Error::from)?)
    }

    /// Powers, claims and programs the CTIs.
    pub(super) fn connect(this: &Arc<Self>) -> Result<Connected, NoRoute> {
        let route = &this.route;
        let powered = [route.input.cti.power_up()?, route.output.cti.power_up()?];
        let wiring = route.connect()?;
        this.connected.store(true, Relaxed);
        Ok(Connected {
            bound: this.clone(),
            wiring,
            _powered: powered,
        })
    }

    /// Lowers the interrupt, if the route is wired.
    pub(super) fn acknowledge(&self) {
        if self.connected.load(Relaxed) {
            self.route.acknowledge();
        }
    }
}

fn numbers(node: &FwNode, property: &CStr) -> Option<KVec<u32>> {
    let len = node.property_count_elem::<u32>(property).ok()?;
    node.property_read_array_vec(property, len).ok()?.optional()
}

/// Returns the input of `cti` that the FULL output of `etr` is wired to.
fn full_input(cti: &FwNode, etr: &FwNode) -> Option<u32> {
    cti.children()
        .filter(|connection| firmware::refers_to(connection, c_str!("arm,cs-dev-assoc"), etr))
        .find_map(|connection| {
            let types = numbers(&connection, c_str!("arm,trig-in-types"))?;
            let index = types.iter().position(|&kind| kind == SINK_FULL)?;
            let inputs = numbers(&connection, c_str!("arm,trig-in-sigs"))?;
            inputs.get(index).copied()
        })
}

/// Returns an index into the `interrupts` of `cti`, and the output that drives that interrupt.
fn interrupt_output(cti: &FwNode) -> Option<(usize, u32)> {
    let outputs = numbers(cti, c_str!("arm,trig-out-irqs"))?;
    (outputs.iter().copied().enumerate())
        .find(|&(_, output)| !belongs_to_cpu(cti) || output == CPU_INTERRUPT_OUTPUT)
}

fn belongs_to_cpu(cti: &FwNode) -> bool {
    cti.property_present(c_str!("cpu"))
        || firmware::is_compatible(cti, c_str!("arm,coresight-cti-v8-arch"))
}

/// Returns the number of the cross-trigger matrix that `cti` is on.
fn matrix(cti: &amba::Device) -> Option<u32> {
    Some(cti.node()?.property_read(c_str!("arm,cti-ctm-id")).or(0))
}
