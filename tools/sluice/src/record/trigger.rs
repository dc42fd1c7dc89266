// SPDX-License-Identifier: GPL-2.0

//! `--on`: a hardware breakpoint at the start of a function. The program's code stays as it is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{anyhow, bail, ensure, Context, Error, Result};
use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol};
use perf_event_open_sys::bindings as abi;
use rustix::io::Errno;
use sluice_trace::code::Function;
use sluice_trace::file::Mapping;
use sluice_trace::live::{Attributes, Event};

use super::{process, Program, Session};
use crate::report::printable;

pub struct Trigger {
    name: String,
    /// Functions of several files, and a compiler's copies of one, can have the same name.
    addresses: BTreeSet<u64>,
}

fn breakpoint(address: u64) -> Attributes {
    let Attributes(mut attr) = Attributes::new(abi::PERF_TYPE_BREAKPOINT, 0);
    attr.bp_type = abi::HW_BREAKPOINT_X;
    attr.__bindgen_anon_3.bp_addr = address;
    attr.__bindgen_anon_4.bp_len = abi::HW_BREAKPOINT_LEN_4.into();
    attr.__bindgen_anon_2.wakeup_events = 1;
    attr.set_remove_on_exec(1);
    Attributes(attr)
}

impl Trigger {
    /// A program that is held runs on to its entry, if the function is not its own.
    pub fn find(program: &mut Program, name: &str) -> Result<Self> {
        let mut trigger = Self {
            name: name.into(),
            addresses: BTreeSet::new(),
        };
        let pid = program.pid;
        if program.is_held {
            let identity =
                |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
            let own = identity(format!("/proc/{pid}/exe").as_ref());
            let mut code = process::code(pid)?;
            let has_loader = code
                .iter()
                .any(|(map, file)| map.is_file() && identity(file) != own);
            code.retain(|(_, file)| identity(file) == own);
            (code.iter()).try_for_each(|(mapping, file)| trigger.search(mapping, file))?;
            if has_loader && trigger.addresses.is_empty() {
                run_to_entry(program)?;
            }
        }
        if trigger.addresses.is_empty() {
            (process::code(pid)?.iter())
                .try_for_each(|(mapping, file)| trigger.search(mapping, file))?;
        }
        ensure!(
            !trigger.addresses.is_empty(),
            "neither {} nor its libraries have a function `{}`. If that is inlined or stripped, name \
             another that `nm -C` lists. If it is loaded later, attach with -p then. A wrapper such as \
             taskset or env belongs before `sluice`",
            program.name,
            printable(name)
        );
        Ok(trigger)
    }

    fn search(&mut self, mapping: &Mapping, file: &Path) -> Result<()> {
        let bytes = fs::read(file).unwrap_or_default();
        let Ok(elf) = ElfFile64::<LittleEndian>::parse(bytes.as_slice()) else {
            return Ok(());
        };
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        for symbol in symbols.filter(|symbol| !symbol.is_undefined()) {
            let kind = symbol.elf_symbol().st_type();
            if !matches!(kind, STT_FUNC | STT_GNU_IFUNC) || !self.is_named(symbol.name()?) {
                continue;
            }
            ensure!(
                kind == STT_FUNC,
                "`{}` only chooses one of several functions when it is loaded: name its caller",
                printable(&self.name)
            );
            let offset = elf.segments().find_map(|segment| {
                let (start, size) = segment.file_range();
                let within = symbol.address().checked_sub(segment.address());
                (start + within.filter(|&within| within < size)?).checked_sub(mapping.offset)
            });
            let address = offset.map(|offset| mapping.addresses.start + offset);
            (self.addresses).extend(address.filter(|address| mapping.addresses.contains(address)));
        }
        Ok(())
    }

    /// A compiler's copy of `f` is called something like `f.constprop.0`, and a piece `f.cold`.
    fn is_named(&self, symbol: &str) -> bool {
        let is_called = |symbol: &str| {
            let symbol = symbol.into();
            Function {
                symbol,
                ..Function::default()
            }
            .is_called(&self.name)
        };
        let is_copy = |suffix: &str| !suffix.contains("cold") && !suffix.contains("part");
        is_called(symbol)
            || (symbol.split_once('.'))
                .is_some_and(|(whole, suffix)| is_copy(suffix) && is_called(whole))
    }

    pub fn set(&self, session: &mut Session) -> Result<()> {
        let set = |&address: &u64| session.add_breakpoint(breakpoint(address));
        let Err(error) = self.addresses.iter().try_for_each(set) else {
            return Ok(());
        };
        if Errno::from_io_error(&error) == Some(Errno::NOSPC) {
            bail!(
                "the CPUs have too few free breakpoints for the {} that `{}` needs: name just one \
                 function, and detach any debugger",
                self.addresses.len(),
                printable(&self.name)
            );
        }
        Err(Error::new(error).context("cannot set a hardware breakpoint"))
    }
}

fn run_to_entry(program: &mut Program) -> Result<()> {
    let entry = process::entry(program.pid).ok_or(anyhow!("cannot find the program's entry"))?;
    let mut attributes = breakpoint(entry);
    attributes.0.set_sigtrap(1);
    attributes.0.set_disabled(0);
    let event = Event::open(attributes, program.pid, None);
    let _event = event.context("cannot set a hardware breakpoint")?;
    program.run_to_trap()
}
