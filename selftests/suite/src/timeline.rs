// SPDX-License-Identifier: GPL-2.0

//! Reads the slices of a Perfetto trace, as its trace processor would.

use std::collections::{BTreeMap, HashMap};

use anyhow::{ensure, Context, Result};
use protobuf::well_known_types::empty::Empty;
use protobuf::{Message, UnknownValueRef};

/// The fields of a message, whatever its type.
struct Fields(Empty);

impl Fields {
    fn number(&self, field: u32) -> Option<u64> {
        match self.0.unknown_fields().get(field)? {
            UnknownValueRef::Varint(value) => Some(value),
            _ => None,
        }
    }

    fn all(&self, field: u32) -> impl Iterator<Item = &[u8]> {
        self.0
            .unknown_fields()
            .iter()
            .filter_map(move |found| match found {
                (own, UnknownValueRef::LengthDelimited(bytes)) if own == field => Some(bytes),
                _ => None,
            })
    }

    fn message(&self, field: u32) -> Option<Self> {
        Some(Self(Empty::parse_from_bytes(self.all(field).next()?).ok()?))
    }
}

/// Each slice, as the names from the outermost slice around it to its own.
pub fn slices(trace: &[u8]) -> Result<Vec<Vec<String>>> {
    Ok(tracks(trace, <[String]>::to_vec)?.concat())
}

/// For each track, what `describe` makes of the names of each slice.
pub fn tracks<T>(trace: &[u8], describe: impl Fn(&[String]) -> T) -> Result<Vec<Vec<T>>> {
    let (mut names, mut tracks) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
    for packet in Fields(Empty::parse_from_bytes(trace)?).all(1) {
        let packet = Fields(Empty::parse_from_bytes(packet)?);
        if let Some(entry) = packet.message(12).and_then(|interned| interned.message(2)) {
            let name = entry.all(2).next().context("a name has no text")?;
            names.insert(entry.number(1), String::from_utf8(name.into())?);
        }
        if let Some(event) = packet.message(11) {
            let begun = (event.number(9) == Some(1)).then(|| event.number(10));
            let name = begun.map(|name| names.get(&name).cloned().context("a slice has no name"));
            (tracks.entry(event.number(11)).or_default())
                .push((packet.number(8), name.transpose()?));
        }
    }
    let mut all = Vec::new();
    for mut events in tracks.into_values() {
        events.sort_by_key(|(time, _)| *time);
        let (mut stack, mut slices) = (Vec::new(), Vec::new());
        for (_, name) in events {
            match name {
                Some(name) => {
                    stack.push(name);
                    slices.push(describe(&stack));
                }
                None => drop(stack.pop().context("a slice ends that has not begun")?),
            }
        }
        ensure!(stack.is_empty(), "these slices never end: {stack:?}");
        all.push(slices);
    }
    Ok(all)
}
