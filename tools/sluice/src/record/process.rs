// SPDX-License-Identifier: GPL-2.0

//! What /proc says of a running process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::{Object, ReadCache};
use sluice_trace::file::{Mapping, Record, Task};
use sluice_trace::live;

/// None, once it has gone.
pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn name(tid: u32) -> String {
    let name = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into()
}

/// Each with the way to its file, which may be in another mount namespace.
pub fn code(pid: u32) -> io::Result<Vec<(Mapping, PathBuf)>> {
    // A thread that has exited has no mappings, and that may be the first.
    let mut tables = threads(pid)
        .into_iter()
        .map(|tid| (tid, live::mappings(tid)));
    let Some((tid, mappings)) = tables.find(|(_, table)| !matches!(table.as_deref(), Ok([])))
    else {
        return Ok(Vec::new());
    };
    let with_file = |mapping: Mapping| {
        let path = [format!("/proc/{tid}/root").as_bytes(), &mapping.path].concat();
        (mapping, OsStr::from_bytes(&path).into())
    };
    Ok(mappings?.into_iter().map(with_file).collect())
}

/// The records that the kernel would have written, had the process been traced from its start.
pub fn describe(pid: u32) -> io::Result<Vec<Record>> {
    let named = |tid| Record::of_name(Task { pid, tid }, &name(tid));
    let mut records: Vec<_> = threads(pid).into_iter().map(named).collect();
    for (mut mapping, file) in code(pid)? {
        mapping.build_id = File::open(file).ok().and_then(|file| {
            let bytes = ReadCache::new(file);
            Some(object::File::parse(&bytes).ok()?.build_id().ok()??.to_vec())
        });
        records.push(Record::of_mapping(pid, &mapping));
    }
    Ok(records)
}

/// Where its program starts, once the loader has mapped the libraries.
pub fn entry(pid: u32) -> Option<u64> {
    let vector = fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let mut entries = vector.chunks_exact(16);
    let value = entries.find_map(|entry| entry.strip_prefix(&libc::AT_ENTRY.to_ne_bytes()))?;
    Some(u64::from_ne_bytes(value.try_into().ok()?))
}

/// As `waitpid` gives it. It is there from the exit until the parent has asked.
pub fn wait_status(pid: u32) -> Option<i32> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = line.rsplit(|&byte| byte == b')').next()?;
    const EXIT_CODE: usize = 49;
    String::from_utf8_lossy(after_name)
        .split_whitespace()
        .nth(EXIT_CODE)?
        .parse()
        .ok()
}
