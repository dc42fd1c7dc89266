// SPDX-License-Identifier: GPL-2.0

//! Finds in the firmware description a way from an ETR's FULL output, through CTIs, to the GIC.
//!
//! See `Documentation/devicetree/bindings/sluice.yaml`.

use crate::{
    logic::hw::cti::{self, Refused, Trigger, Wiring},
    os::{
        amba,
        cti::{is_cti, Cti},
        firmware,
        irq::Interrupt,
        mmio::Powered,
    },
};
use kernel::{device::property::FwNode, prelude::*, sync::Arc};

/// `SNK_FULL` in `dt-bindings/arm/coresight-cti-dt.h`.
const SINK_FULL: u32 = 12;

/// The only output of a CPU's CTI that is an interrupt. Others halt and restart the core.
const CPU_INTERRUPT_OUTPUT: u32 = 2;

/// Why there is no route.
pub(super) enum NoRoute {
    NoInput,
    NoOutput,
    /// A CTI on it has another driver.
    Taken,
    Refused(Refused),
    Failed,
    NoInterrupt,
}

impl NoRoute {
    /// Returns the cause and the cure.
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::NoInput => {
                "firmware describes neither an interrupt nor a CTI input for the ETR's FULL"
            }
            Self::NoOutput => {
                "firmware describes no CTI output that is an interrupt (arm,trig-out-irqs)"
            }
            Self::Taken => {
                "a CTI on the route has a driver already: load this module before coresight-cti"
            }
            Self::Refused(Refused::Claimed) => {
                "a CTI on the route is claimed by an external debugger"
            }
            Self::Refused(Refused::NoSuchTrigger) => "firmware names a trigger that its CTI lacks",
            Self::Refused(Refused::InUse) => {
                "a CTI on the route has been programmed by someone else"
            }
            Self::Refused(Refused::NoChannel) => "every cross-trigger channel is in use",
            Self::Failed => "a CTI on the route could not be bound or powered",
            Self::NoInterrupt => "the interrupt is taken or per-CPU: describe an SPI of its own",
        }
    }
}

impl From<Error> for NoRoute {
    fn from(error: Error) -> Self {
        if error == EBUSY {
            Self::Taken
        } else {
            Self::Failed
        }
    }
}

/// A route whose CTIs are bound to this module.
pub(super) struct Route {
    input: (Arc<Cti>, u32),
    output: (Arc<Cti>, u32),
    pub(super) interrupt: Interrupt,
}

/// A wired route. Pass it to [`Route::disconnect`].
pub(super) struct Connection {
    wiring: Wiring,
    _powered: [Powered; 2],
}

impl Route {
    /// Takes the first route from `etr` that can be wired now, or else one that a debugger has.
    /// Left to `coresight-cti`, a claimed CTI would fail every path that ends at the ETR.
    pub(super) fn find(etr: &FwNode) -> Result<Self, NoRoute> {
        let mut ctis = amba::Device::all()?;
        ctis.retain(|device| is_cti(device));
        let (source, input) = (ctis.iter())
            .find_map(|cti| Some((cti, full_input(cti.node()?, etr)?)))
            .ok_or(NoRoute::NoInput)?;

        let (mut obstacle, mut claimed) = (NoRoute::NoOutput, None);
        // A CPU's CTI is the last resort, since it is the one that debuggers need.
        for of_cpu in [false, true] {
            for target in ctis.iter().filter(|cti| matrix(cti) == matrix(source)) {
                let node = target.node().filter(|node| belongs_to_cpu(node) == of_cpu);
                let Some(output) = node.and_then(interrupt_output) else {
                    continue;
                };
                match Self::take((source, input), target, output).and_then(Self::tested) {
                    Ok(route) => return Ok(route),
                    Err(NoRoute::Refused(Refused::Claimed)) => {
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
    ) -> Result<Self, NoRoute> {
        let first = Cti::attach(source)?;
        let second = if core::ptr::eq(source, target) {
            first.clone()
        } else {
            Cti::attach(target)?
        };
        Ok(Self {
            interrupt: target.interrupt(index).ok_or(NoRoute::NoOutput)?,
            input: (first, input),
            output: (second, output),
        })
    }

    fn tested(self) -> Result<Self, NoRoute> {
        self.disconnect(self.connect()?);
        Ok(self)
    }

    /// Powers, claims and programs the CTIs.
    pub(super) fn connect(&self) -> Result<Connection, NoRoute> {
        let powered = [self.input.0.power_up()?, self.output.0.power_up()?];
        Ok(Connection {
            wiring: self.triggers().connect().map_err(NoRoute::Refused)?,
            _powered: powered,
        })
    }

    pub(super) fn disconnect(&self, connection: Connection) {
        self.triggers().disconnect(connection.wiring);
    }

    /// Lowers the interrupt of a connected route.
    pub(super) fn acknowledge(&self) {
        self.triggers().acknowledge();
    }

    fn triggers(&self) -> cti::Route<'_, Cti> {
        let [input, output] = [&self.input, &self.output].map(|(cti, number)| Trigger {
            cti: &**cti,
            number: *number,
        });
        cti::Route { input, output }
    }
}

fn numbers(node: &FwNode, property: &CStr) -> Option<KVec<u32>> {
    let len = node.property_count_elem::<u32>(property).ok()?;
    node.property_read_array_vec(property, len).ok()?.optional()
}

/// Returns the input of `cti` that the FULL output of `etr` is wired to.
fn full_input(cti: &FwNode, etr: &FwNode) -> Option<u32> {
    cti.children()
        .filter(|connection| firmware::refers_to(connection, c"arm,cs-dev-assoc", etr))
        .find_map(|connection| {
            let types = numbers(&connection, c"arm,trig-in-types")?;
            let index = types.iter().position(|&kind| kind == SINK_FULL)?;
            numbers(&connection, c"arm,trig-in-sigs")?
                .get(index)
                .copied()
        })
}

/// Returns an index into the `interrupts` of `cti`, and the output that drives that interrupt.
fn interrupt_output(cti: &FwNode) -> Option<(usize, u32)> {
    let outputs = numbers(cti, c"arm,trig-out-irqs")?;
    (outputs.iter().copied().enumerate())
        .find(|&(_, output)| !belongs_to_cpu(cti) || output == CPU_INTERRUPT_OUTPUT)
}

fn belongs_to_cpu(cti: &FwNode) -> bool {
    cti.property_present(c"cpu") || firmware::is_compatible(cti, c"arm,coresight-cti-v8-arch")
}

/// Returns the number of the cross-trigger matrix that `cti` is on.
fn matrix(cti: &amba::Device) -> Option<u32> {
    Some(cti.node()?.property_read(c"arm,cti-ctm-id").or(0))
}
