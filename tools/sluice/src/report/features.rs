// SPDX-License-Identifier: GPL-2.0

//! Reads the sections of a file that tell how it was recorded. A damaged one is read as far as it
//! goes, since only the wording of a cure depends on it.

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
