// SPDX-License-Identifier: GPL-2.0

//! Finds in the firmware description a way from an ETR's FULL output, through CTIs, to the GIC.
//!
//! See `Documentation/devicetree/bindings/sluice.yaml`.

use super::bound_route::{BoundRoute, NoRoute};
use crate::{
    logic::hw::cti::{Refused, Trigger},
    os::{
        amba,
        cti::{Cti, COMPATIBLE},
        firmware,
        helper::{Helpers, Reservation},
    },
};
use kernel::{c_str, device::property::FwNode, prelude::*, sync::Arc};

/// `SNK_FULL` in `dt-bindings/arm/coresight-cti-dt.h`.
const SINK_FULL: u32 = 12;

/// The first of the three cells of an interrupt, in the binding of the GIC.
const GIC_PPI: u32 = 1;

/// The only output of a CPU's CTI that is an interrupt. Others halt and restart the core.
const CPU_INTERRUPT_OUTPUT: u32 = 2;

const NO_INPUT: NoRoute =
    NoRoute("firmware describes neither an interrupt nor a CTI input for the ETR's FULL");
const NO_OUTPUT: NoRoute =
    NoRoute("firmware describes no CTI output that is an interrupt (arm,trig-out-irqs)");
pub(super) const NOT_READY: NoRoute = NoRoute(
    "a CTI on the route is waiting for its clock or its power, and will be used once it has probed",
);

/// A CTI's output that is an interrupt.
#[derive(Clone, Copy)]
struct Output<'a> {
    cti: &'a amba::Device,
    number: u32,
    /// An index into its `interrupts`.
    interrupt: usize,
    of_cpu: bool,
    /// The CPU that alone can take the interrupt, if that is a PPI.
    only_cpu: Option<u32>,
}

/// One search.
pub(super) struct Search<'a> {
    pub(super) helpers: &'a Arc<Helpers>,
    /// Has the CTIs of a route that is not ready, so that no other driver takes them meanwhile.
    pub(super) kept: &'a mut KVec<Reservation<Cti>>,
}

impl Search<'_> {
    /// Takes the first route from `etr` that can be wired now, or else one that a debugger has.
    /// Left to `coresight-cti`, a claimed CTI would fail every path that ends at the ETR.
    pub(super) fn find(&mut self, etr: &FwNode) -> Result<Arc<BoundRoute>, NoRoute> {
        let ctis = amba::Device::all(COMPATIBLE)?;
        let input = (ctis.iter())
            .find_map(|cti| Some((cti, full_input(cti.node()?, etr)?)))
            .ok_or(NO_INPUT)?;
        let near = ctis.iter().filter(|cti| matrix(cti) == matrix(input.0));
        let outputs = near.filter_map(interrupt_output);

        // A CPU's CTI is the last resort, since it is the one that debuggers need.
        let (mut obstacle, mut claimed) = (NO_OUTPUT, None);
        for of_cpu in [false, true] {
            let is_next =
                |output: &Output<'_>| output.of_cpu == of_cpu && output.only_cpu.is_none();
            for output in outputs.clone().filter(is_next) {
                let route = self.take(input, core::iter::once(output));
                match route.and_then(|route| BoundRoute::connect(&route).map(|_| route)) {
                    Ok(route) => return Ok(route),
                    Err(NOT_READY) => return Err(NOT_READY),
                    Err(why) if why == Refused::Claimed.into() => {
                        claimed = claimed.or(Some(output))
                    }
                    Err(other) => obstacle = other,
                }
            }
        }
        let private = outputs.filter(|output| output.only_cpu.is_some());
        match private.clone().next() {
            Some(_) => self.take(input, private),
            None => self.take(input, core::iter::once(claimed.ok_or(obstacle)?)),
        }
    }

    /// Binds a route to one shared interrupt, or to the PPI of each CPU.
    fn take<'a>(
        &mut self,
        (source, input): (&amba::Device, u32),
        outputs: impl Iterator<Item = Output<'a>> + Clone,
    ) -> Result<Arc<BoundRoute>, NoRoute> {
        let others = (outputs.clone()).filter(|output| !core::ptr::eq(output.cti, source));
        let mut reserved = KVec::new();
        for cti in Iterator::chain(core::iter::once(source), others.map(|output| output.cti)) {
            let kept = self.kept.iter().position(|kept| kept.is_for(cti));
            let kept = kept.and_then(|index| self.kept.remove(index).ok());
            let reservation = kept.map_or_else(|| Cti::reserve(self.helpers, cti), Ok)?;
            (reserved.push(reservation, GFP_KERNEL)).map_err(Error::from)?;
        }
        reserved.iter_mut().for_each(Reservation::look_again);
        if !reserved.iter().all(Reservation::is_ready) {
            *self.kept = reserved;
            return Err(NOT_READY);
        }
        let mut ctis = reserved.into_iter().map(Cti::new);
        let mut next = || ctis.next().unwrap_or(Err(ENODEV));
        let input = Trigger {
            cti: next()?,
            number: input,
        };
        let (mut triggers, mut line) = (KVec::new(), None);
        for output in outputs {
            let cti = match core::ptr::eq(output.cti, source) {
                true => input.cti.clone(),
                false => next()?,
            };
            line = line.or_else(|| output.cti.interrupt(output.interrupt));
            let number = output.number;
            (triggers.push((output.only_cpu, Trigger { cti, number }), GFP_KERNEL))
                .map_err(Error::from)?;
        }
        Ok(BoundRoute::new(input, triggers, line.ok_or(NO_OUTPUT)?)?)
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

fn interrupt_output(cti: &amba::Device) -> Option<Output<'_>> {
    let node = cti.node()?;
    let of_cpu = node.property_present(c_str!("cpu"))
        || firmware::is_compatible(node, c_str!("arm,coresight-cti-v8-arch"));
    let outputs = numbers(node, c_str!("arm,trig-out-irqs"))?;
    let (interrupt, number) = (outputs.iter().copied().enumerate())
        .find(|&(_, output)| !of_cpu || output == CPU_INTERRUPT_OUTPUT)?;
    let cells = numbers(node, c_str!("interrupts")).unwrap_or_default();
    let only_cpu = match cells.get(interrupt.saturating_mul(3)) {
        Some(&GIC_PPI) => Some(cti.cpu()?),
        _ => None,
    };
    Some(Output {
        cti,
        number,
        interrupt,
        of_cpu,
        only_cpu,
    })
}

/// Returns the number of the cross-trigger matrix that `cti` is on.
fn matrix(cti: &amba::Device) -> Option<u32> {
    Some(cti.node()?.property_read(c_str!("arm,cti-ctm-id")).or(0))
}
