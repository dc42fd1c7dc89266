// SPDX-License-Identifier: GPL-2.0

//! The SVG picture: a panel for each report, side by side and to the same scales.

use std::fmt::{self, Display, Formatter};

use super::timeline::{Axis, Timeline, BINS};
use super::{printable, Report};

const PANEL_WIDTH: usize = 480;
const HEIGHT: usize = 290;
const PLOT_LEFT: usize = 60;
const PLOT_TOP: usize = 66;
const PLOT_WIDTH: f64 = 400.0;
const PLOT_HEIGHT: f64 = 150.0;

const TRACE: &str = "#2166ac";
const LOSS: &str = "#f9c9bd";

pub struct Picture<'a>(pub &'a [Report]);

/// A timeline in the units that are drawn.
struct Series {
    units: (&'static str, &'static str),
    length: f64,
    rates: Vec<f64>,
}

impl Series {
    fn of(timeline: &Timeline) -> Self {
        let (units, length, bytes_in_unit) = match timeline.axis {
            Axis::Time { .. } => (("ms", "MB/s"), timeline.axis.length() / 1e6, 1e3),
            Axis::Records(_) => (("record", "kB a record"), timeline.axis.length(), 1e3),
        };
        let rate = |bytes| bytes / bytes_in_unit / (length / BINS as f64);
        Self {
            units,
            length,
            rates: timeline.bins.iter().map(|bin| rate(bin.bytes)).collect(),
        }
    }
}

/// From 0 to a round number, in round steps.
struct Scale {
    step: f64,
    steps: u32,
}

impl Scale {
    fn covering(values: impl Iterator<Item = f64>) -> Self {
        let most = values.fold(1e-6, f64::max);
        let power = 10f64.powf((most / 5.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
        let step = steps
            .find(|step| most / step <= 5.0)
            .unwrap_or(10.0 * power);
        Self {
            step,
            steps: (most / step).ceil() as u32,
        }
    }

    fn share(&self, value: f64) -> f64 {
        value / (self.step * f64::from(self.steps))
    }

    /// Each tick's share of the axis, and its label.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> + '_ {
        let decimals = (-self.step.log10()).ceil().max(0.0) as usize;
        let values = (0..=self.steps).map(|index| f64::from(index) * self.step);
        values.map(move |value| (self.share(value), format!("{value:.decimals$}")))
    }
}

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = PANEL_WIDTH * self.0.len();
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>"#
        )?;
        let all: Vec<_> = self
            .0
            .iter()
            .map(|report| Series::of(&report.timeline))
            .collect();
        for (index, (report, series)) in self.0.iter().zip(&all).enumerate() {
            let alike = || all.iter().filter(|other| other.units == series.units);
            let across = Scale::covering(alike().map(|other| other.length));
            let up = Scale::covering(alike().flat_map(|other| other.rates.iter().copied()));
            let left = index * PANEL_WIDTH + PLOT_LEFT;
            writeln!(f, r#"<g transform="translate({left} {PLOT_TOP})">"#)?;
            heading(f, report)?;
            plot(f, &report.timeline, series, &across, &up)?;
            axes(f, series, &across, &up)?;
            writeln!(f, "</g>")?;
        }
        let y = HEIGHT - 22;
        for (x, colour, meaning) in [
            (PLOT_LEFT, TRACE, "trace recorded"),
            (PLOT_LEFT + 130, LOSS, "trace was lost within this span"),
        ] {
            writeln!(
                f,
                r#"<rect x="{x}" y="{y}" width="12" height="12" fill="{colour}"/><text x="{x}" y="{y}" dx="17" dy="10">{meaning}</text>"#
            )?;
        }
        writeln!(f, "</svg>")
    }
}

fn heading(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let name = report.file.rsplit('/').next().unwrap_or_default();
    let name = printable(name)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let total = &report.total;
    writeln!(
        f,
        r#"<text y="-42" font-size="15" font-weight="bold">{}: {}</text>
<text y="-22">bytes: {}, records: {}, flagged: {}</text>"#,
        name,
        report.verdict(),
        total.bytes,
        total.records,
        total.records - total.unflagged_records,
    )
}

fn plot(
    f: &mut Formatter<'_>,
    timeline: &Timeline,
    series: &Series,
    across: &Scale,
    up: &Scale,
) -> fmt::Result {
    let bin_width = across.share(series.length) * PLOT_WIDTH / BINS as f64;
    let mut x = 0.0;
    for run in timeline.bins.chunk_by(|a, b| a.lossy == b.lossy) {
        let width = run.len() as f64 * bin_width;
        if run[0].lossy {
            // However short, a loss must show.
            let width = width.max(1.0);
            writeln!(
                f,
                r#"<rect class="loss" x="{x:.1}" width="{width:.1}" height="{PLOT_HEIGHT}" fill="{LOSS}"/>"#
            )?;
        }
        x += width;
    }
    write!(
        f,
        r#"<path class="trace" fill="{TRACE}" d="M0 {PLOT_HEIGHT}"#
    )?;
    for (index, &rate) in series.rates.iter().enumerate() {
        let y = PLOT_HEIGHT * (1.0 - up.share(rate));
        write!(f, "V{y:.1}H{:.1}", (index + 1) as f64 * bin_width)?;
    }
    writeln!(f, r#"V{PLOT_HEIGHT}Z"/>"#)
}

fn axes(f: &mut Formatter<'_>, series: &Series, across: &Scale, up: &Scale) -> fmt::Result {
    writeln!(
        f,
        r#"<path fill="none" stroke="gray" d="M0 0V{PLOT_HEIGHT}H{PLOT_WIDTH}"/>"#
    )?;
    for (share, label) in across.ticks() {
        let x = share * PLOT_WIDTH;
        writeln!(
            f,
            r#"<text x="{x:.1}" y="{PLOT_HEIGHT}" dy="16" text-anchor="middle">{label}</text>"#
        )?;
    }
    for (share, label) in up.ticks() {
        let y = (1.0 - share) * PLOT_HEIGHT;
        writeln!(
            f,
            r#"<text x="-6" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#
        )?;
    }
    let (x_unit, y_unit) = series.units;
    writeln!(
        f,
        r#"<text x="{}" y="{PLOT_HEIGHT}" dy="34" text-anchor="middle">{x_unit}</text>
<text transform="rotate(-90)" x="{}" y="-44" text-anchor="middle">{y_unit}</text>"#,
        PLOT_WIDTH / 2.0,
        -PLOT_HEIGHT / 2.0,
    )
}
