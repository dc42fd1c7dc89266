// SPDX-License-Identifier: GPL-2.0

//! Counts the results in KTAP.

use std::fmt;
use std::process::ExitStatus;

#[derive(Default)]
pub struct Summary {
    passed: usize,
    with_gaps: Vec<String>,
    expected_failures: Vec<String>,
    failed: Vec<String>,
    earlier_lines: usize,
}

impl Summary {
    /// Returns whether the plan's line has passed.
    pub fn add(&mut self, name: &str, ktap: &str, status: ExitStatus) -> bool {
        let failed_before = self.failed.len();
        for result in ktap.lines() {
            let list = if result.starts_with("not ok ") {
                &mut self.failed
            } else if result.starts_with("ok ") {
                let directive = result.split_once(" # ").map(|(_, text)| text);
                match directive.and_then(|text| text.split(' ').next()) {
                    Some("SKIP") => &mut self.failed,
                    Some("XFAIL") => &mut self.expected_failures,
                    Some("GAPS") => &mut self.with_gaps,
                    _ => {
                        self.passed += 1;
                        continue;
                    }
                }
            } else {
                continue;
            };
            list.push(format!("{name}: {result}"));
        }
        if self.failed.len() == failed_before && !status.success() {
            self.failed.push(format!("{name}: {status}"));
        }
        self.failed.len() == failed_before
    }

    pub fn add_earlier(&mut self, name: &str, ktap: &str) {
        self.earlier_lines += 1;
        self.add(name, ktap, ExitStatus::default());
    }

    pub fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    /// A plan that has tested nothing is none.
    pub fn is_success(&self) -> bool {
        let ran = self.passed + self.with_gaps.len() + self.expected_failures.len();
        ran > 0 && !self.has_failures()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (mark, list) in [
            ("GAPS", &self.with_gaps),
            ("XFAIL", &self.expected_failures),
            ("FAILED", &self.failed),
        ] {
            list.iter()
                .try_for_each(|one| writeln!(f, "{mark} {one}"))?;
        }
        if self.earlier_lines > 0 {
            writeln!(f, "Lines taken from earlier runs: {}", self.earlier_lines)?;
        }
        let (gaps, expected) = (self.with_gaps.len(), self.expected_failures.len());
        writeln!(
            f,
            "Counted apart: {gaps} with gaps, {expected} expected to fail"
        )?;
        // Scripts read the last line.
        writeln!(f, "{} passed, {} failed", self.passed, self.failed.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::process::ExitStatusExt;

    #[test]
    fn gaps_and_expected_failures_pass_the_line_but_are_counted_apart() {
        let mut summary = Summary::default();
        assert!(!summary.is_success());
        let ktap = "1..3\n# ok 9 note\nok 1 a\nok 2 b # GAPS 97%\nok 3 c # XFAIL late # SKIP\n";
        assert!(summary.add("x", ktap, ExitStatus::default()));
        summary.add_earlier("y", "ok 1 a\n");
        assert!(summary.is_success());
        assert_eq!(
            summary.to_string(),
            "GAPS x: ok 2 b # GAPS 97%\n\
             XFAIL x: ok 3 c # XFAIL late # SKIP\n\
             Lines taken from earlier runs: 1\n\
             Counted apart: 1 with gaps, 1 expected to fail\n\
             2 passed, 0 failed\n"
        );
    }

    #[test]
    fn a_failed_test_a_skip_or_a_failed_boot_is_one_failure() {
        for (ktap, code) in [("not ok 2 b", 1), ("ok 2 b # SKIP why", 0), ("", 125)] {
            let mut summary = Summary::default();
            let status = ExitStatus::from_raw(code << 8);
            assert!(!summary.add("x", &format!("ok 1 a\n{ktap}"), status));
            assert!(!summary.is_success());
            assert!(summary.to_string().ends_with("\n1 passed, 1 failed\n"));
        }
    }
}
