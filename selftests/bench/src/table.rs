// SPDX-License-Identifier: GPL-2.0

//! Figures with their targets, as Markdown and as JSON.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    Exactly(f64),
}

#[derive(Clone, Debug, Serialize)]
pub struct Figure {
    pub name: &'static str,
    /// Absent if a recording that it needs was not made.
    pub value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub met: Option<bool>,
    #[serde(skip)]
    decimals: usize,
}

impl Figure {
    pub fn new(name: &'static str, value: Option<f64>, decimals: usize) -> Self {
        Self {
            name,
            value,
            target: None,
            met: None,
            decimals,
        }
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self {
            target: Some(Target::AtMost(limit)),
            met: self.value.map(|value| value <= limit),
            ..self
        }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self {
            target: Some(Target::AtLeast(limit)),
            met: self.value.map(|value| value >= limit),
            ..self
        }
    }

    pub fn exactly(self, target: f64) -> Self {
        Self {
            target: Some(Target::Exactly(target)),
            met: self.value.map(|value| value == target),
            ..self
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            Some(value) => write!(f, "{value:.*}", self.decimals)?,
            None => write!(f, "-")?,
        }
        match self.met {
            Some(false) => write!(f, " missed"),
            _ => Ok(()),
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub label: String,
    pub figures: Vec<Figure>,
}

#[derive(Serialize)]
pub struct Table {
    pub title: &'static str,
    pub rows: Vec<Row>,
}

impl Table {
    /// Leaves out the rows for which nothing was measured.
    pub fn new(title: &'static str, rows: impl Iterator<Item = Row>) -> Self {
        let is_measured = |row: &Row| row.figures.iter().any(|figure| figure.value.is_some());
        Self {
            title,
            rows: rows.filter(is_measured).collect(),
        }
    }

    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        self.rows.iter().flat_map(|row| &row.figures)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.rows.first() else {
            return Ok(());
        };
        let line = |label: &str, cells: Vec<String>| [vec![label.to_owned()], cells].concat();
        let names = first.figures.iter().map(|figure| figure.name.to_owned());
        let mut lines = vec![line("Case", names.collect())];
        for row in &self.rows {
            let cells = row.figures.iter().map(Figure::to_string);
            lines.push(line(&row.label, cells.collect()));
        }
        let width = |column: usize| lines.iter().map(|line| line[column].len()).max();
        let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
        let rules = widths[1..].iter().map(|width| format!("{:->width$}", ":"));
        lines.insert(1, line(&"-".repeat(widths[0]), rules.collect()));

        writeln!(f, "{}\n", self.title)?;
        for line in &lines {
            write!(f, "| {:<1$} |", line[0], widths[0])?;
            for (cell, width) in line.iter().zip(&widths).skip(1) {
                write!(f, " {cell:>width$} |")?;
            }
            writeln!(f)?;
        }
        writeln!(f)
    }
}
