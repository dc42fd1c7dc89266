// SPDX-License-Identifier: GPL-2.0

//! The instructions and the functions of one file.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::ptr;

/// What a function of the C library does to the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Plain,
    SetJump,
    LongJump,
    SetContext,
}

impl Role {
    fn of(symbol: &str) -> Self {
        match symbol.trim_start_matches('_') {
            "setjmp" | "sigsetjmp" => Self::SetJump,
            "longjmp" | "siglongjmp" | "longjmp_chk" | "libc_siglongjmp" => Self::LongJump,
            "setcontext" | "swapcontext" => Self::SetContext,
            _ => Self::Plain,
        }
    }
}

/// A function of an [`Image`]. Each is equal only to itself.
#[derive(Debug, Default)]
pub struct Function {
    /// As the linker knows it. One that the image does not name has a name in brackets.
    pub symbol: String,
    /// Its address in the image. The code that belongs to no known function has none.
    pub start: Option<u64>,
    /// The kernel starts a program here.
    pub is_entry: bool,
    pub role: Role,
    /// Its calls from which a C++ exception can unwind, each with the address that catches it.
    pub landing_pads: Vec<(Range<u64>, u64)>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ptr::hash(self, state);
    }
}

impl Function {
    /// Whether `name` is its symbol, or its demangled name with or without the parameters.
    pub fn is_called(&self, name: &str) -> bool {
        let own = self.name();
        let rest = own.strip_prefix(name);
        self.symbol == name
            || rest.is_some_and(|rest| {
                rest.is_empty() || (rest.starts_with('(') && !rest.ends_with("@plt"))
            })
    }

    /// The symbol, demangled.
    pub fn name(&self) -> String {
        let (symbol, suffix) = match self.symbol.strip_suffix("@plt") {
            Some(symbol) => (symbol, "@plt"),
            None => (self.symbol.as_str(), ""),
        };
        let rust = rustc_demangle::try_demangle(symbol).map(|name| format!("{name:#}"));
        let cpp = || {
            let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
            parsed.demangle(&Default::default()).ok()
        };
        let name = rust.ok().or_else(|| symbol.starts_with("_Z").then(cpp)?);
        name.unwrap_or_else(|| symbol.into()) + suffix
    }
}

/// Instructions that lie together.
pub(super) struct Segment {
    pub address: u64,
    /// Where it starts in its file.
    pub offset: u64,
    /// Where the image has it. A copy of the kernel has the same bytes at several addresses.
    pub bytes: Range<usize>,
}

/// Addresses that a symbol or an unwind table gives to a function.
pub(super) struct Extent {
    /// If empty, it goes on to the next extent.
    pub addresses: Range<u64>,
    pub symbol: String,
    /// Of those that start together, the lowest gives the name.
    pub rank: u8,
    pub landing_pads: Vec<(Range<u64>, u64)>,
}

impl Extent {
    pub fn new(start: u64, size: u64, symbol: String, rank: u8) -> Self {
        Self {
            addresses: start..start.saturating_add(size),
            symbol,
            rank,
            landing_pads: Vec::new(),
        }
    }
}

/// A program, a library or the kernel, at the addresses that it was linked for.
#[derive(Default)]
pub struct Image {
    /// The file that it was read from.
    pub path: Option<PathBuf>,
    pub build_id: Option<Vec<u8>>,
    /// Where the kernel starts it.
    pub entry: Option<u64>,
    /// The first function that the loader calls in it.
    pub initialiser: Option<u64>,
    pub(super) segments: Vec<Segment>,
    pub(super) bytes: Vec<u8>,
    functions: Vec<Function>,
    /// In order, each with the index of its function.
    extents: Vec<(Range<u64>, usize)>,
    rest: Function,
}

impl Image {
    /// One that has no code, and so only stands for a file called `name`.
    pub fn empty(name: &str) -> Self {
        let rest = Function {
            symbol: format!("[{}]", name.trim_matches(['[', ']'])),
            ..Function::default()
        };
        Self {
            rest,
            ..Self::default()
        }
    }

    /// Adds instructions, as from a dump of memory.
    pub fn add_code(&mut self, address: u64, bytes: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.segments.push(Segment {
            address,
            offset: address,
            bytes: start..self.bytes.len(),
        });
    }

    pub fn has_code(&self) -> bool {
        !self.segments.is_empty()
    }

    /// The instructions from `address` to the end of its segment.
    pub fn words(&self, address: u64) -> impl Iterator<Item = u32> + '_ {
        let mut segments = self.segments.iter();
        let bytes = segments.find_map(|segment| {
            let start = usize::try_from(address.checked_sub(segment.address)?).ok()?;
            self.bytes[segment.bytes.clone()]
                .get(start..)
                .filter(|bytes| !bytes.is_empty())
        });
        let words = bytes.unwrap_or_default().chunks_exact(4);
        words.map(|word| u32::from_le_bytes([word[0], word[1], word[2], word[3]]))
    }

    /// For each segment, the bytes of the file that it has, and the address of the first.
    pub fn segments(&self) -> impl Iterator<Item = (Range<u64>, u64)> + '_ {
        self.segments.iter().map(|segment| {
            let end = segment.offset.saturating_add(segment.bytes.len() as u64);
            (segment.offset..end, segment.address)
        })
    }

    /// The function at `address`, and for how many bytes it goes on.
    pub fn function_at(&self, address: u64) -> (&Function, u64) {
        let next = (self.extents).partition_point(|(addresses, _)| addresses.end <= address);
        match self.extents.get(next) {
            Some((addresses, index)) if addresses.start <= address => {
                (&self.functions[*index], addresses.end - address)
            }
            Some((addresses, _)) => (&self.rest, addresses.start - address),
            None => (&self.rest, u64::MAX),
        }
    }

    pub(super) fn set_functions(&mut self, mut extents: Vec<Extent>) {
        let underscores = |symbol: &str| symbol.bytes().take_while(|&byte| byte == b'_').count();
        extents.sort_by_key(|extent| {
            let symbol = &extent.symbol;
            (
                extent.addresses.start,
                extent.rank,
                underscores(symbol),
                symbol.len(),
            )
        });
        // Aliases, and labels within a function.
        extents.dedup_by(|later, kept| {
            let start = later.addresses.start;
            let is_same = start == kept.addresses.start
                || (later.rank > kept.rank && kept.addresses.contains(&start));
            if is_same {
                kept.addresses.end = kept.addresses.end.max(later.addresses.end);
                kept.landing_pads.append(&mut later.landing_pads);
            }
            is_same
        });
        for index in 0..extents.len() {
            let limit = (extents.get(index + 1)).map_or(u64::MAX, |next| next.addresses.start);
            let addresses = &mut extents[index].addresses;
            addresses.end = if addresses.is_empty() {
                limit
            } else {
                addresses.end.min(limit)
            };
        }

        // A compiler may move the unlikely paths of `f` away, to `f.cold`.
        let (cold, hot): (Vec<_>, Vec<_>) =
            (extents.into_iter()).partition(|extent| extent.symbol.contains(".cold"));
        hot.into_iter().for_each(|extent| self.add_function(extent));
        let symbols = self
            .functions
            .iter()
            .map(|function| function.symbol.as_str());
        let indexes: HashMap<_, _> = symbols.zip(0..).filter(|_| !cold.is_empty()).collect();
        let owner = |extent: &Extent| indexes.get(extent.symbol.split(".cold").next()?).copied();
        let owners: Vec<Option<usize>> = cold.iter().map(owner).collect();
        for (extent, owner) in cold.into_iter().zip(owners) {
            match owner {
                Some(index) => {
                    self.functions[index]
                        .landing_pads
                        .extend(extent.landing_pads);
                    self.extents.push((extent.addresses, index));
                }
                None => self.add_function(extent),
            }
        }
        self.extents.sort_by_key(|(addresses, _)| addresses.start);
    }

    fn add_function(&mut self, extent: Extent) {
        let start = Some(extent.addresses.start);
        self.extents.push((extent.addresses, self.functions.len()));
        self.functions.push(Function {
            start,
            is_entry: start == self.entry,
            role: Role::of(&extent.symbol),
            symbol: extent.symbol,
            landing_pads: extent.landing_pads,
        });
    }
}
