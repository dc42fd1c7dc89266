// SPDX-License-Identifier: GPL-2.0

//! The code that a running process has mapped.

use std::fs;
use std::io::Result;
use std::str::from_utf8;

use crate::file::Mapping;

/// Those of the process that has the thread `tid`, without build IDs.
pub fn mappings(tid: u32) -> Result<Vec<Mapping>> {
    let table = fs::read(format!("/proc/{tid}/maps"))?;
    Ok(table
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect())
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let fields: Vec<_> = line.splitn(6, |&byte| byte == b' ').collect();
    let [addresses, rights, offset, _, _, path] = fields.try_into().ok()?;
    let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end) = from_utf8(addresses).ok()?.split_once('-')?;
    rights.contains(&b'x').then_some(Mapping {
        addresses: number(start)?..number(end)?,
        time: Some(0),
        offset: number(from_utf8(offset).ok()?)?,
        path: match path.trim_ascii_start() {
            [] => b"//anon".into(),
            path => path.into(),
        },
        build_id: None,
    })
}
