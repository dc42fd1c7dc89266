// SPDX-License-Identifier: GPL-2.0

//! Reads the sections of a file that tell how it was recorded. A damaged one is read as far as it
//! goes, since the trace does not depend on it.

/// The sections that end a file, by their number.
pub const BUILD_IDS: u64 = 2;
pub const KERNEL_RELEASE: u64 = 4;
pub const ARCHITECTURE: u64 = 6;
pub const CPU_COUNTS: u64 = 7;
pub const COMMAND_LINE: u64 = 11;
pub const EVENT_NAMES: u64 = 12;
pub const TRACE_INDEX: u64 = 18;
pub const SCHEDULER_DOMAINS: u64 = 32;

/// A file's path, and its build ID.
pub type BuildId = (Vec<u8>, Vec<u8>);

/// The build IDs that perf has noted, where the mappings have none.
pub fn build_ids(mut section: &[u8]) -> impl Iterator<Item = BuildId> + '_ {
    std::iter::from_fn(move || {
        let [_, _, _, _, misc @ .., low, high] = *take(&mut section, 8)?.first_chunk::<8>()?;
        let size = usize::from(u16::from_le_bytes([low, high]));
        build_id(
            u16::from_le_bytes(misc),
            take(&mut section, size.checked_sub(8)?)?,
        )
    })
}

/// One of those, from the `misc` of its header and what follows that.
pub fn build_id(misc: u16, mut body: &[u8]) -> Option<BuildId> {
    const HAS_SIZE: u16 = 1 << 15;
    let (_pid, id) = (number(&mut body)?, take(&mut body, 24)?);
    let size = if misc & HAS_SIZE != 0 { id[20] } else { 20 };
    let path = body.split(|&byte| byte == 0).next()?;
    Some((path.to_vec(), id.get(..size.into())?.to_vec()))
}

pub fn kernel_release(mut section: &[u8]) -> Option<String> {
    string(&mut section)
}

/// The words of the recorder's command line.
pub fn command_line(mut section: &[u8]) -> Vec<String> {
    let count = number(&mut section).unwrap_or(0);
    (0..count).map_while(|_| string(&mut section)).collect()
}

/// The events as the user wrote them, such as `cs_etm/timestamp=0/u`.
pub fn event_names(mut section: &[u8]) -> Vec<String> {
    let rest = &mut section;
    let [count, attr_size] = [number(rest), number(rest)].map(Option::unwrap_or_default);
    let name = |_| {
        take(rest, attr_size)?;
        let (ids, name) = (number(rest)?, string(rest)?);
        take(rest, ids.checked_mul(8)?).map(|_| name)
    };
    (0..count).map_while(name).collect()
}

pub fn online_cpus(mut section: &[u8]) -> usize {
    let [_available, online] = [number(&mut section), number(&mut section)];
    online.unwrap_or(0)
}

/// How many CPUs have their scheduler's domains listed.
pub fn cpus_with_domains(mut section: &[u8]) -> usize {
    let rest = &mut section;
    let [version, _most_domains] = [number(rest), number(rest)];
    // A domain has two lists of CPUs, and from this version of /proc/schedstat on, a name.
    let strings = 2 + usize::from(version >= Some(17));
    let skip_cpu = || {
        let (_cpu, domains) = (number(rest)?, number(rest)?);
        (0..domains).try_for_each(|_| {
            number(rest)?;
            (0..strings).try_for_each(|_| string(rest).map(drop))
        })
    };
    std::iter::from_fn(skip_cpu).count()
}

fn take<'a>(rest: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    let taken;
    (taken, *rest) = rest.split_at_checked(len)?;
    Some(taken)
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(take(rest, 4)?.try_into().ok()?) as usize)
}

fn string(rest: &mut &[u8]) -> Option<String> {
    let len = number(rest)?;
    let text = take(rest, len)?.split(|&byte| byte == 0).next()?;
    Some(String::from_utf8_lossy(text).into_owned())
}
