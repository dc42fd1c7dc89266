// SPDX-License-Identifier: GPL-2.0

//! Describes a board in ASL, as "ACPI for CoreSight" (Arm DEN0067) has it.

use super::layout::{Design, Device, Layout, DEVICE_SIZE};

const DEVICE_PROPERTIES: &str = r#"ToUUID ("daffd814-6eba-4d8c-8a91-bc9bbf4aa301")"#;
const DEVICE_GRAPH: &str = r#"ToUUID ("ab02a46b-74c7-45a2-bd68-f7d344ef2153")"#;
const CORESIGHT_GRAPH: &str = r#"ToUUID ("3ecbc8b6-1d0e-4fb3-8107-e627f805c6cd")"#;
const TRACE_UNIT: &str = "ARMHC500";
const FIRST_SPI: u32 = 32;

/// What a board adds to the virt machine's tables.
pub struct Acpi {
    /// The source of an SSDT.
    pub ssdt: String,
    /// For each CPU's entry in the MADT.
    pub trbe_intid: Option<u32>,
}

/// A trace unit belongs to the CPU whose child it is.
fn scope(device: Device) -> String {
    match device {
        Device::Etm(cpu) => format!(r"\_SB.C{cpu:03X}"),
        _ => r"\_SB".into(),
    }
}

/// Its name and its `_HID`.
fn identity(device: Device, layout: Option<&Layout>) -> (String, &'static str) {
    let is_soc600 = layout.is_some_and(|layout| layout.design == Design::Soc600);
    match device {
        Device::Etm(_) => ("ETM0".into(), TRACE_UNIT),
        Device::Funnel(n) => (format!("FUN{n}"), "ARMHC9FF"),
        Device::LeafFunnel(n) => (format!("LEA{n}"), "ARMHC9FF"),
        Device::Etf => ("ETF0".into(), "ARMHC97C"),
        Device::Replicator => ("REP0".into(), "ARMHC98D"),
        Device::Etr(n) if is_soc600 => (format!("ER{n:02}"), "ARMHC501"),
        Device::Etr(n) => (format!("ER{n:02}"), "ARMHC97C"),
        Device::Catu(n) => (format!("CA{n:02}"), "ARMHC9CA"),
        _ => unreachable!("no feature that goes with ACPI has {device:?}"),
    }
}

fn definition(device: Device, uid: usize, layout: Option<&Layout>) -> String {
    let (name, hid) = identity(device, layout);
    let rest = layout.map_or(String::new(), |layout| resources(device, layout));
    format!(
        "Scope ({}) {{ Device ({name}) {{\n Name (_HID, \"{hid}\")\n Name (_UID, {uid})\n{rest}}} }}\n",
        scope(device)
    )
}

fn resources(device: Device, layout: &Layout) -> String {
    let interrupt = device.etr().and_then(|etr| layout.etr_spi(etr));
    let interrupt = interrupt.map_or(String::new(), |spi| {
        let gsi = FIRST_SPI + spi;
        format!("Interrupt (ResourceConsumer, Level, ActiveHigh, Exclusive) {{ {gsi} }}")
    });
    let scatters = device.etr().is_some() && layout.may_scatter();
    let properties = match scatters {
        true => format!(
            r#"{DEVICE_PROPERTIES}, Package () {{ Package () {{ "arm-armhc97c-sg-enable", 1 }} }},"#
        ),
        false => String::new(),
    };
    format!(
        " Name (_CCA, {})\n \
         Name (_CRS, ResourceTemplate () {{ Memory32Fixed (ReadWrite, {:#x}, {DEVICE_SIZE:#x}) \
         {interrupt} }})\n \
         Name (_DSD, Package () {{ {properties} {} }})\n",
        u8::from(!layout.features.non_coherent),
        device.address(),
        graph(device, layout)
    )
}

fn graph(device: Device, layout: &Layout) -> String {
    let entry = |own_port, far_port, far, is_output| {
        let (name, _) = identity(far, Some(layout));
        let (scope, direction) = (scope(far), u8::from(is_output));
        format!("Package () {{ {own_port}, {far_port}, {scope}.{name}, {direction} }}")
    };
    let links = layout.links().into_iter().filter_map(|link| {
        let ((from, output), (to, input)) = link;
        (from == device)
            .then(|| entry(output, input, to, true))
            .or_else(|| (to == device).then(|| entry(input, output, from, false)))
    });
    let links = Vec::from_iter(links);
    format!(
        "{DEVICE_GRAPH}, Package () {{ 0, 1, Package () {{ 1, {CORESIGHT_GRAPH}, {},\n  {} }} }}",
        links.len(),
        links.join(",\n  ")
    )
}

/// Without a `layout`, the trace units have system registers and no connections.
pub(super) fn ssdt(cpus: usize, layout: Option<&Layout>) -> String {
    let units = Vec::from_iter((0..cpus).map(Device::Etm));
    let mut text = r#"DefinitionBlock ("", "SSDT", 2, "SLUICE", "TRACE", 1) {"#.to_owned();
    for &unit in &units {
        text += &format!("\nExternal ({}, DeviceObj)\n", scope(unit));
    }
    let devices = layout.map_or(&units, |layout| &layout.devices);
    for (uid, &device) in devices.iter().enumerate() {
        text += &definition(device, uid, layout);
    }
    text + "}\n"
}
