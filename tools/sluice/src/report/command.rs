// SPDX-License-Identifier: GPL-2.0

//! The `perf record` line that made a recording, and the changes that cure it.

use std::fmt::{self, Display};
use std::iter::once;

/// The options that must have a value, which may be the next word.
const NEED_VALUE: &[&str] = &[
    "affinity",
    "branch-filter",
    "call-graph",
    "cgroup",
    "clockid",
    "control",
    "count",
    "cpu",
    "delay",
    "event",
    "filter",
    "freq",
    "max-size",
    "mmap-flush",
    "mmap-pages",
    "num-thread-synthesize",
    "off-cpu-thresh",
    "output",
    "pfm-events",
    "pid",
    "proc-map-timeout",
    "realtime",
    "setup-filter",
    "switch-max-files",
    "switch-output-event",
    "synth",
    "tid",
    "uid",
    "vmlinux",
];

/// The letters that take a value, or that a cure looks for.
const LETTERS: &[(char, &str)] = &[
    ('a', "all-cpus"),
    ('C', "cpu"),
    ('c', "count"),
    ('D', "delay"),
    ('e', "event"),
    ('F', "freq"),
    ('G', "cgroup"),
    ('I', "intr-regs"),
    ('j', "branch-filter"),
    ('k', "clockid"),
    ('m', "mmap-pages"),
    ('o', "output"),
    ('p', "pid"),
    ('r', "realtime"),
    ('S', "snapshot"),
    ('t', "tid"),
    ('u', "uid"),
    ('z', "compression-level"),
];

/// These may have one too, but only in the same word.
const MAY_HAVE_VALUE: &[&str] = &["compression-level", "intr-regs", "snapshot"];

#[derive(Clone)]
struct Argument {
    /// The option as it was typed, up to its value.
    flag: String,
    /// Its long name, or what was typed of that.
    name: String,
    value: Option<String>,
}

impl Argument {
    /// perf accepts the start of a name.
    fn is(&self, name: &str) -> bool {
        self.name == name
            || (self.name.len() > 3 && name.starts_with(&self.name) && !self.is_whole())
    }

    fn is_whole(&self) -> bool {
        NEED_VALUE.contains(&self.name.as_str())
            || ["data", "stat", "switch-output"].contains(&self.name.as_str())
    }

    fn needs_value(&self) -> bool {
        NEED_VALUE.iter().any(|name| self.is(name))
    }

    fn words(&self) -> Vec<String> {
        match &self.value {
            None => vec![self.flag.clone()],
            Some(value) if self.needs_value() => vec![self.flag.clone(), value.clone()],
            Some(value) if self.flag.starts_with("--") => vec![format!("{}={value}", self.flag)],
            Some(value) => vec![format!("{}{value}", self.flag)],
        }
    }
}

#[derive(Clone, Default)]
pub struct Command {
    arguments: Vec<Argument>,
    workload: Vec<String>,
}

impl Command {
    pub fn parse(line: &[String]) -> Option<Self> {
        let at = line.iter().position(|word| word == "record")?;
        Some(Self::default().with(&line[at + 1..]))
    }

    /// Adds options, and a workload if one follows them.
    pub fn with(mut self, words: &[impl AsRef<str>]) -> Self {
        let mut words = words.iter().map(|word| word.as_ref().to_owned());
        while let Some(word) = words.next() {
            if word == "--" || !word.starts_with('-') {
                self.workload = once(word)
                    .filter(|word| word != "--")
                    .chain(words)
                    .collect();
                break;
            }
            self.arguments.extend(split(&word));
            if let Some(last) = self.arguments.last_mut().filter(|last| last.needs_value()) {
                last.value = last.value.take().or_else(|| words.next());
            }
        }
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.arguments
            .retain(|argument| !names.iter().any(|name| argument.is(name)));
        self
    }

    pub fn writes_to_pipe(&self) -> bool {
        let output = self
            .arguments
            .iter()
            .rfind(|argument| argument.is("output"));
        output.is_some_and(|output| output.value.as_deref() == Some("-"))
    }

    pub fn in_one_file(self) -> Self {
        self.without(&[
            "switch-output",
            "switch-output-event",
            "switch-max-files",
            "max-size",
        ])
    }

    /// Also leaves out the tasks and CPUs to attach to.
    pub fn without_workload(mut self) -> Self {
        self.workload.clear();
        self.without(&["pid", "tid", "all-cpus"])
    }

    /// Has perf start the program, if it attached to one.
    pub fn starting_program(self) -> Self {
        match self.workload.is_empty() {
            true => self.without(&["pid", "tid"]).with(&["PROGRAM"]),
            false => self,
        }
    }

    /// The sizes of the data ring and the AUX ring, as far as `-m` gives them.
    pub fn ring_sizes(&self) -> [Option<u64>; 2] {
        let option = self
            .arguments
            .iter()
            .rfind(|argument| argument.is("mmap-pages"));
        let mut sizes = option
            .into_iter()
            .flat_map(|option| option.value.as_deref())
            .flat_map(|value| value.split(','));
        [sizes.next().and_then(size), sizes.next().and_then(size)]
    }

    pub fn with_ring_sizes(self, sizes: [Option<u64>; 2]) -> Self {
        let [data, aux] = sizes.map(|size| match size {
            Some(size) if size % (1 << 20) == 0 => format!("{}M", size >> 20),
            Some(size) => format!("{}K", size >> 10),
            None => String::new(),
        });
        let value = format!("{data},{aux}");
        self.without(&["mmap-pages"])
            .with(&["-m", value.trim_end_matches(',')])
    }

    /// Replaces the terms of `cs_etm//` that begin with `old` by `new`, which may be empty.
    pub fn with_term(self, old: &str, new: &str) -> Self {
        self.edit_event(|terms, modifiers| {
            let kept = terms.split(',').filter(|term| !term.starts_with(old));
            let terms: Vec<_> = kept.chain([new]).filter(|term| !term.is_empty()).collect();
            format!("{}/{modifiers}", terms.join(","))
        })
    }

    /// Leaves out the kernel's code.
    pub fn user_only(self) -> Self {
        let command = self.without(&["all-kernel"]);
        command.edit_event(|terms, modifiers| {
            format!("{terms}/{}u", modifiers.replace(['k', 'h', 'u'], ""))
        })
    }

    fn edit_event(mut self, edit: impl Fn(&str, &str) -> String) -> Self {
        let events = self
            .arguments
            .iter_mut()
            .filter(|argument| argument.is("event"));
        for list in events.flat_map(|argument| &mut argument.value) {
            let parts = list.split_once("cs_etm/");
            if let Some((before, (terms, rest))) =
                parts.and_then(|(before, rest)| Some((before, rest.split_once('/')?)))
            {
                let (modifiers, after) = rest.split_at(rest.find([',', '}']).unwrap_or(rest.len()));
                *list = format!("{before}cs_etm/{}{after}", edit(terms, modifiers));
            }
        }
        self
    }
}

/// Takes apart one word of options, such as `--output=a` or `-qm,4M`.
fn split(word: &str) -> Vec<Argument> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long
            .split_once('=')
            .map_or((long, None), |(name, value)| (name, Some(value.into())));
        let (flag, name) = (format!("--{name}"), name.into());
        return vec![Argument { flag, name, value }];
    }
    let mut arguments = Vec::new();
    for (at, letter) in word.char_indices().skip(1) {
        let name = LETTERS
            .iter()
            .find(|(own, _)| *own == letter)
            .map_or("", |(_, name)| name);
        let takes_rest = NEED_VALUE.contains(&name) || MAY_HAVE_VALUE.contains(&name);
        let rest = &word[at + letter.len_utf8()..];
        arguments.push(Argument {
            flag: format!("-{letter}"),
            name: name.into(),
            value: (takes_rest && !rest.is_empty()).then(|| rest.into()),
        });
        if takes_rest {
            break;
        }
    }
    arguments
}

/// perf counts in pages without a unit, and rounds up to a power of two.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_uppercase().as_str() {
        "B" => 0,
        "K" => 10,
        "" => 12,
        "M" => 20,
        "G" => 30,
        _ => return None,
    };
    number
        .parse::<u64>()
        .ok()?
        .checked_mul(1 << shift)?
        .checked_next_power_of_two()
}

impl Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.arguments.iter().flat_map(Argument::words);
        let separator = (!self.workload.is_empty()).then(|| "--".to_owned());
        write!(f, "perf record")?;
        for word in options.chain(separator).chain(self.workload.clone()) {
            // shlex would also quote these, which no shell acts on here.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c);
            match !word.is_empty() && word.chars().all(is_plain) {
                true => write!(f, " {word}")?,
                false => write!(f, " {}", shlex::try_quote(&word).unwrap_or_default())?,
            }
        }
        Ok(())
    }
}
