// SPDX-License-Identifier: GPL-2.0

//! The idle states that firmware offers, and the calls that enter them.

use super::device_tree::{compatible, cpu_path, Node, Value};

pub const CPU_SUSPEND: u32 = 0xc400_0001;
pub const CPU_OFF: u32 = 0x8400_0002;
/// In the argument of `CPU_SUSPEND`.
pub const POWER_DOWN: u32 = 1 << 16;
/// The argument for the state in which the rest of the chip goes too, once every CPU is in it.
pub const SYSTEM_SLEEP: u32 = POWER_DOWN | 1;

const IDLE_STATES: &str = "/cpus/idle-states";

/// Whether this call suspends its CPU in a way that powers it down.
pub(super) fn powers_down(function: u32, argument: u64) -> bool {
    function == CPU_SUSPEND && argument as u32 & POWER_DOWN != 0
}

fn idle_state(name: &str, argument: u32, latency_us: u32, residency_us: u32) -> Node {
    compatible(format!("{IDLE_STATES}/{name}"), "arm,idle-state")
        .cells("arm,psci-suspend-param", &[argument])
        .cells("entry-latency-us", &[latency_us])
        .cells("exit-latency-us", &[latency_us])
        .cells("min-residency-us", &[residency_us])
}

pub(super) fn idle_states(cpus: usize) -> Vec<Node> {
    let psci = || Value::Strings(vec!["psci"]);
    let states = [
        // Slow to wake from, as on silicon, and yet the governor picks it for almost every sleep.
        idle_state("cpu-power-down", POWER_DOWN, 150, 20),
        // Only suspend-to-idle picks this one, which takes the deepest whatever it costs.
        idle_state("cpu-system-sleep", SYSTEM_SLEEP, 1000, i32::MAX as u32),
    ];
    let references = || Value::List(Vec::from_iter(states.iter().map(Node::reference)));
    let mut nodes = vec![Node::new(IDLE_STATES.into()).with("entry-method", psci())];
    nodes.extend((0..cpus).map(|cpu| {
        // The virt machine names no method for a lone CPU.
        Node::new(cpu_path(cpu))
            .with("enable-method", psci())
            .with("cpu-idle-states", references())
    }));
    nodes.extend(states);
    nodes
}
