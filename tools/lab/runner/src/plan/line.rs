// SPDX-License-Identifier: GPL-2.0

//! A plan's format, which `selftests/lab/test` describes.

use anyhow::{Context, Result};
use std::fmt;

const HOST: &str = "host";

/// The words before its `--`, and those after.
pub struct Line {
    pub options: Vec<String>,
    pub arguments: Vec<String>,
}

impl Line {
    /// The paths in the checkout that decide a command's result. `None` for a boot.
    pub fn host_inputs(&self) -> Option<&[String]> {
        let (first, inputs) = self.options.split_first()?;
        (first == HOST).then_some(inputs)
    }

    pub fn is_for_host(&self) -> bool {
        self.host_inputs().is_some()
    }

    /// A board on the real clock has a thread for each CPU, and must keep up with time.
    pub fn needs_every_core(&self) -> bool {
        self.options
            .windows(2)
            .any(|pair| pair == ["--clock", "real"])
    }

    pub fn name(&self) -> String {
        match self.is_for_host() {
            true => HOST.to_owned(),
            false => self.options.join(" "),
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -- {}", self.name(), self.arguments.join(" "))
    }
}

pub fn parse(plan: &str) -> Result<Vec<Line>> {
    let joined = plan.replace("\\\n", "");
    let lines = joined.lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().map(String::from).collect();
        let dashes = words.iter().position(|word| word == "--");
        let dashes = dashes.with_context(|| format!("the plan's line `{line}` has no `--`"))?;
        Ok(Line {
            options: words[..dashes].into(),
            arguments: words[dashes + 1..].into(),
        })
    };
    lines.map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_continue_and_comments_are_left_out() {
        let lines = parse("# why\n\n--cpus 2 -- a \\\n\tb\nhost rust -- make -- c").unwrap();
        let texts: Vec<_> = lines.iter().map(Line::to_string).collect();
        assert_eq!(texts, ["--cpus 2 -- a b", "host -- make -- c"]);
        assert_eq!(lines[1].host_inputs().unwrap(), ["rust"]);
        assert!(parse("--cpus 2 a").is_err());
    }
}
