// SPDX-License-Identifier: GPL-2.0

//! The measures and their targets. Documentation/benchmark.md explains each.

use crate::decode::PERIOD;
use crate::plan::{name, Case, Driver, Mode, Platform, KIB, MOST_CPUS};
use crate::plan::{GIANT_RING, HUGE_RING, RING, SMALL_RING};
use crate::results::{ratio, Results, Sample};
use crate::table::{Figure, Row, Table};
use crate::workload::Workload::{self, Dense, Empty, Long, Switching};
use crate::workload::HANDOVERS;

const PAGE_KIB: u64 = 4;

pub fn tables(results: &Results) -> Vec<Table> {
    let all = [
        share, time, per_byte, masked, per_switch, pauses, memory, size, scaling, rate,
    ];
    all.iter().map(|table| table(results)).collect()
}

fn label(platform: Platform) -> String {
    format!("{}, {}", name(platform.board), platform.cpus)
}

fn platforms() -> impl Iterator<Item = Platform> {
    Platform::all().filter(|platform| platform.cpus != MOST_CPUS)
}

fn single_cpus() -> impl Iterator<Item = Platform> {
    Platform::all().filter(|platform| platform.cpus == 1)
}

fn by_platform(
    title: &'static str,
    platforms: impl Iterator<Item = Platform>,
    figures: impl Fn(Platform) -> Vec<Figure>,
) -> Table {
    let row = |platform| Row {
        label: label(platform),
        figures: figures(platform),
    };
    Table::new(title, platforms.map(row))
}

fn by_workload(title: &'static str, figures: impl Fn(Platform, Workload) -> Vec<Figure>) -> Table {
    let rows = platforms().flat_map(|platform| {
        Workload::COMPARED.map(|workload| Row {
            label: format!("{}, {}", label(platform), name(workload)),
            figures: figures(platform, workload),
        })
    });
    Table::new(title, rows)
}

fn driver_instructions(sample: &Sample) -> u64 {
    sample.counts.driver.instructions
}

fn with_interrupts(sample: &Sample) -> u64 {
    driver_instructions(sample) + sample.counts.interrupt_instructions
}

/// Only a count that perf's sampling cannot tell from a full one reads 100, and one above that
/// reads more.
pub fn percent_decoded(decoded: u64, executed: u64, platform: Platform) -> f64 {
    // perf samples each source in each ring on its own, and any of an ETR's rings can hold any.
    let streams = u64::from(platform.cpus).pow(1 + u32::from(platform.has_etr()));
    let hundredths = 10_000.0 * decoded as f64 / executed as f64;
    match executed.checked_sub(decoded) {
        Some(missing) if missing < PERIOD * streams => 100.0,
        Some(_) => hundredths.floor() / 100.0,
        None => hundredths.ceil() / 100.0,
    }
}

fn percent_of(results: &Results, case: Case) -> Option<f64> {
    let sample = results.get(case)?;
    let (decoded, executed) = (
        sample.decode?.instructions,
        sample.counts.workload_instructions,
    );
    Some(percent_decoded(decoded, executed, case.platform))
}

/// Stock with its huge ring, unless it is known to have lost or repeated trace even so.
fn yardstick(results: &Results, platform: Platform, workload: Workload) -> Option<Case> {
    let case = platform.stock(workload, HUGE_RING);
    let is_whole = |percent| (99.9..=100.0).contains(&percent);
    percent_of(results, case)
        .is_none_or(is_whole)
        .then_some(case)
}

fn share(results: &Results) -> Table {
    let figure = |name, case| Figure::new(name, percent_of(results, case), 2);
    let title = "Instructions decoded, in percent of those executed. Target for Sluice: 100";
    by_workload(title, |platform, workload| {
        let [small, usual] = [SMALL_RING, RING].map(|ring| platform.stock(workload, ring));
        vec![
            figure("Sluice 128K", small.under(Driver::Sluice)).at_least(100.0),
            figure("Stock 128K", small),
            figure("Flushed 128K", small.with(Mode::Flushed)),
            figure("Sluice 4M", usual.under(Driver::Sluice)).at_least(100.0),
            figure("Stock 4M", usual),
            figure("Flushed 4M", usual.with(Mode::Flushed)),
            figure("Stock 64M", platform.stock(workload, HUGE_RING)),
        ]
    })
}

fn time(results: &Results) -> Table {
    let title = "Guest time, less an empty recording's, over stock's at 64 MiB. Target: 1.03";
    by_workload(title, |platform, workload| {
        let net = |case: Case, ns: fn(&Sample) -> u64| {
            let empty = Case {
                ring: case.ring.max(RING),
                ..case.empty().with(Mode::Plain)
            };
            let [full, empty] = [case, empty].map(|case| results.value(case, ns));
            Some(full? - empty?)
        };
        let reference = |ns| net(yardstick(results, platform, workload)?, ns);
        let relative = |name, case, ns| Figure::new(name, ratio(net(case, ns), reference(ns)), 3);
        // Setting up varies with the state of the page allocator.
        let less_setup = |s: &Sample| s.guest_ns - s.counts.setup_instructions;
        let figure = |name, case| relative(name, case, less_setup);
        let sluice = platform.sluice(workload, RING);
        let stock = platform.stock(workload, RING);
        vec![
            Figure::new("Stock 64M, ms", reference(less_setup).map(|ns| ns / 1e6), 1),
            figure("Sluice 4M", sluice).at_most(1.03),
            relative("With set-up", sluice, |s| s.guest_ns).at_most(1.03),
            figure("Flushed 4M", stock.with(Mode::Flushed)),
            figure("Sluice 128K", platform.sluice(workload, SMALL_RING)),
        ]
    })
}

fn per_byte(results: &Results) -> Table {
    let title = "The driver's work per byte delivered: Sluice at 4 MiB, stock at 64 MiB. \
                 Target: 0.33 instructions on ETR, 0.04 on TRBE";
    by_workload(title, |platform, workload| {
        let sluice = platform.sluice(workload, RING);
        let stock = platform.stock(workload, HUGE_RING);
        let figure = |name, case, pick: fn(&Sample) -> u64| {
            Figure::new(name, results.per_byte(case, pick), 3)
        };
        let accesses = |name, case| {
            let accesses = results.per_byte(case, |s| s.counts.driver.register_accesses);
            Figure::new(name, accesses.map(|count| count * (KIB * KIB) as f64), 0)
        };
        let limit = if platform.has_etr() { 0.33 } else { 0.04 };
        vec![
            figure("Instructions", sluice, driver_instructions).at_most(limit),
            figure("With interrupts", sluice, with_interrupts),
            figure("Stock's", stock, with_interrupts),
            accesses("Accesses per MiB", sluice),
            accesses("Stock's per MiB", stock),
            figure("Copied", sluice, |s| s.counts.bytes_copied),
            figure("Stock copied", stock, |s| s.counts.bytes_copied),
        ]
    })
}

fn masked(results: &Results) -> Table {
    let title = "The driver's longest stretch with interrupts off, in instructions. \
                 Target on ETR: 0.125 of stock's";
    by_platform(title, platforms(), |platform| {
        let columns = [
            (RING, ["Sluice 4M", "Stock 4M", "Ratio 4M"]),
            (GIANT_RING, ["Sluice 256M", "Stock 256M", "Ratio 256M"]),
        ];
        let figures = columns.into_iter().flat_map(|(ring, names)| {
            let [sluice, stock] = [Driver::Sluice, Driver::Stock].map(|driver| {
                let cases = Workload::COMPARED.map(|w| platform.sluice(w, ring).under(driver));
                let longest = |&case| results.value(case, |s| s.counts.longest_masked);
                cases.iter().filter_map(longest).reduce(f64::max)
            });
            let ratio = Figure::new(names[2], ratio(sluice, stock), 3);
            [
                Figure::new(names[0], sluice, 0),
                Figure::new(names[1], stock, 0),
                match platform.has_etr() {
                    true => ratio.at_most(0.125),
                    false => ratio,
                },
            ]
        });
        figures.collect()
    })
}

fn per_switch(results: &Results) -> Table {
    let title = "The scheduler and CoreSight per handover of `switching`, at 4 MiB. \
                 Target: 1.10 of stock's";
    by_platform(title, platforms(), |platform| {
        let figures = |names: [&'static str; 3], decimals, pick: fn(&Sample) -> u64| {
            let case = platform.sluice(Switching, RING);
            let [sluice, stock] = [case, case.under(Driver::Stock)]
                .map(|case| ratio(results.net(case, pick), Some(HANDOVERS.into())));
            [
                Figure::new(names[0], sluice, decimals),
                Figure::new(names[1], stock, decimals),
                Figure::new(names[2], ratio(sluice, stock), 3).at_most(1.10),
            ]
        };
        let instructions = ["Instructions", "Stock's instructions", "Instruction ratio"];
        let accesses = ["Accesses", "Stock's accesses", "Access ratio"];
        [
            figures(instructions, 0, |s| s.counts.switching.instructions),
            figures(accesses, 1, |s| s.counts.switching.register_accesses),
        ]
        .concat()
    })
}

fn pauses(results: &Results) -> Table {
    let title = "A source's pause for a switch, in ns, on `dense`. \
                 Target: no longer with a larger buffer (1.10), and no copy (under 1 KiB)";
    by_platform(title, platforms(), |platform| {
        let rings = [SMALL_RING, RING, GIANT_RING];
        let all = rings.map(|ring| Some(results.get(platform.sluice(Dense, ring))?.counts.pauses));
        let mean = all.map(|pauses| ratio(Some(pauses?.total as f64), Some(pauses?.count as f64)));
        let largest = mean[1..].iter().flatten().copied().reduce(f64::max);
        let longest = all.iter().flatten().map(|pauses| pauses.longest).max();
        let copied = all.iter().flatten().map(|pauses| pauses.largest_copy).max();
        vec![
            Figure::new("Mean 128K", mean[0], 0),
            Figure::new("Mean 4M", mean[1], 0),
            Figure::new("Mean 256M", mean[2], 0),
            Figure::new("Growth", ratio(largest, mean[0]), 2).at_most(1.10),
            Figure::new("Longest", longest.map(|ns| ns as f64), 0),
            Figure::new("Most bytes copied", copied.map(|n| n as f64), 0).at_most(1023.0),
        ]
    })
}

fn memory(results: &Results) -> Table {
    let title = "Driver memory beyond the ring, in KiB per sink. Target: 4096, whatever the ring";
    by_platform(title, platforms(), |platform| {
        let kib =
            |s: &Sample| (s.resident_bytes / KIB + s.counts.pages_allocated * PAGE_KIB) / s.sinks;
        let figure = |name, case| Figure::new(name, results.value(case, kib), 0);
        let [usual, giant] =
            [RING, GIANT_RING].map(|ring| results.value(platform.sluice(Empty, ring), kib));
        vec![
            figure("Sluice 4M", platform.sluice(Empty, RING)).at_most(4096.0),
            figure("Sluice 256M", platform.sluice(Empty, GIANT_RING)).at_most(4096.0),
            Figure::new("256M over 4M", ratio(giant, usual), 2).at_most(1.05),
            figure("Stock 4M", platform.stock(Empty, RING)),
            figure("Stock 64M", platform.stock(Empty, HUGE_RING)),
            figure("Stock 256M", platform.stock(Empty, GIANT_RING)),
        ]
    })
}

fn size(results: &Results) -> Table {
    let title = "Sluice's recording at 4 MiB over stock's at 64 MiB. \
                 Target: 1.02 of the bytes, 1.10 of the time to decode";
    by_workload(title, |platform, workload| {
        let cases = [
            Some(platform.sluice(workload, RING)),
            yardstick(results, platform, workload),
        ];
        let bytes = cases.map(|case| results.value(case?, Sample::bytes));
        let seconds = cases.map(|case| Some(results.get(case?)?.decode?.seconds));
        vec![
            Figure::new("Stock's MiB", ratio(bytes[1], Some((KIB * KIB) as f64)), 1),
            Figure::new("Bytes", ratio(bytes[0], bytes[1]), 3).at_most(1.02),
            Figure::new("Stock's seconds", seconds[1], 2),
            Figure::new("Time to decode", ratio(seconds[0], seconds[1]), 2).at_most(1.10),
        ]
    })
}

fn scaling(results: &Results) -> Table {
    let title = "Sluice's instructions per byte, with interrupts, over those of `dense` on 1 CPU. \
                 Target: 1.05 at ten times the trace, 1.5 on 8 CPUs";
    by_platform(title, single_cpus(), |platform| {
        let cost = |cpus, workload| {
            let case = Platform { cpus, ..platform }.sluice(workload, RING);
            results.per_byte(case, with_interrupts)
        };
        let figure = |name, above| Figure::new(name, ratio(above, cost(1, Dense)), 3);
        vec![
            figure("Ten times the trace", cost(1, Long)).at_most(1.05),
            figure("4 CPUs", cost(4, Dense)),
            figure("8 CPUs", cost(MOST_CPUS, Dense)).at_most(1.5),
        ]
    })
}

fn rate(results: &Results) -> Table {
    let title = "Sluice on `long` at 4 MiB, with the throttle off and output to /dev/null. \
                 Target: no flagged record";
    by_platform(title, platforms(), |platform| {
        let case = platform.sluice(Long, RING).with(Mode::Unthrottled);
        let value = |pick: fn(&Sample) -> u64| results.value(case, pick);
        let figure = |name, below| Figure::new(name, ratio(value(Sample::bytes), below), 2);
        let flagged = value(|s| s.stat("partial_records") + s.stat("truncated_records"));
        vec![
            figure(
                "Bytes per instruction",
                value(|s| s.counts.workload_instructions),
            ),
            figure("GB/s", value(|s| s.walk_ns.unwrap_or(0))),
            Figure::new("Flagged records", flagged, 0).at_most(0.0),
        ]
    })
}

#[cfg(test)]
mod tests;
