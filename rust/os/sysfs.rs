// SPDX-License-Identifier: GPL-2.0

//! Groups of sysfs attributes, one number or word in each.

use super::ffi;
use core::fmt::Write as _;
use kernel::{container_of, page::PAGE_SIZE, prelude::*, str::Formatter, sync::Arc};

/// What an attribute shows.
pub(crate) enum Value {
    /// A decimal number.
    Number(u64),
    /// A hexadecimal number, after a prefix.
    Hex(&'static str, u64),
    /// The reason why it cannot be read.
    Failure(Error),
    /// A word.
    Word(&'static str),
}

/// Takes what was written to an attribute.
pub(crate) type Store<T> = fn(&T, &[u8]) -> Result;

/// An attribute of a `T`.
pub(crate) struct Attribute<T> {
    /// The file name.
    pub(crate) name: &'static CStr,
    /// Gives its contents.
    pub(crate) show: fn(&T) -> Value,
    /// Changes them, if root may.
    pub(crate) store: Option<Store<T>>,
}

/// A directory of attributes.
pub(crate) struct Group<T: 'static> {
    /// The directory name, or `None` for the device's own directory.
    pub(crate) name: Option<&'static CStr>,
    /// The files.
    pub(crate) attributes: &'static [Attribute<T>],
}

struct File<T: 'static> {
    raw: ffi::device_attribute,
    attribute: &'static Attribute<T>,
    target: Arc<T>,
}

impl<T> File<T> {
    fn new(attribute: &'static Attribute<T>, target: Arc<T>) -> Self {
        let mut raw = ffi::device_attribute::default();
        raw.attr.name = attribute.name.as_char_ptr();
        raw.attr.mode = if attribute.store.is_some() {
            0o644
        } else {
            0o444
        };
        // SAFETY: `raw.attr` is writable.
        unsafe { ffi::sluice_sysfs_attr_init(&mut raw.attr) };
        raw.__bindgen_anon_1.show = Some(Self::show);
        raw.__bindgen_anon_2.store = Some(Self::store);
        Self {
            raw,
            attribute,
            target,
        }
    }

    /// # Safety
    ///
    /// Only for sysfs to call, with the `raw` field of a `Self`.
    unsafe extern "C" fn show(
        _: *mut ffi::device,
        raw: *mut ffi::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: `raw` is part of a `Self` that lives while its file does, and sysfs lends a page
        // of initialised memory.
        let (file, page) = unsafe {
            (
                &*container_of!(raw, Self, raw),
                core::slice::from_raw_parts_mut(page, PAGE_SIZE),
            )
        };
        let mut text = Formatter::new(page);
        let written = match (file.attribute.show)(&file.target) {
            Value::Number(number) => text.write_fmt(fmt!("{number}\n")),
            Value::Hex(prefix, number) => text.write_fmt(fmt!("{prefix}{number:x}\n")),
            Value::Failure(error) => return error.to_errno() as isize,
            Value::Word(word) => text.write_fmt(fmt!("{word}\n")),
        };
        written.map_or(EOVERFLOW.to_errno() as isize, |()| {
            text.bytes_written() as isize
        })
    }

    /// # Safety
    ///
    /// Only for sysfs to call, with the `raw` field of a `Self`.
    unsafe extern "C" fn store(
        _: *mut ffi::device,
        raw: *mut ffi::device_attribute,
        text: *const c_char,
        len: usize,
    ) -> isize {
        // SAFETY: `raw` is part of a `Self` that lives while its file does, and sysfs lends `len`
        // bytes.
        let (file, text) = unsafe {
            (
                &*container_of!(raw, Self, raw),
                core::slice::from_raw_parts(text, len),
            )
        };
        let stored = file
            .attribute
            .store
            .ok_or(EPERM)
            .and_then(|store| store(&file.target, text));
        stored.map_or_else(|error| error.to_errno() as isize, |()| len as isize)
    }
}

/// The tables that sysfs wants for some [`Group`]s. They point into each other's allocations,
/// which do not move.
pub(super) struct Tables<T: 'static> {
    _files: KVec<KVec<File<T>>>,
    _attribute_lists: KVec<KVec<*mut ffi::attribute>>,
    _groups: KVec<ffi::attribute_group>,
    group_list: KVec<*const ffi::attribute_group>,
}

/// Collects `items`, which the `kernel` crate's vector cannot do by itself.
fn collect<I>(items: impl Iterator<Item = Result<I>>) -> Result<KVec<I>> {
    let mut all = KVec::new();
    for item in items {
        all.push(item?, GFP_KERNEL)?;
    }
    Ok(all)
}

fn terminated<P>(pointers: impl Iterator<Item = P>, null: P) -> Result<KVec<P>> {
    collect(Iterator::chain(pointers, [null]).map(Ok))
}

impl<T> Tables<T> {
    pub(super) fn new(groups: &'static [Group<T>], target: &Arc<T>) -> Result<Self> {
        let mut files = collect(groups.iter().map(|group| {
            collect(
                group
                    .attributes
                    .iter()
                    .map(|attribute| Ok(File::new(attribute, target.clone()))),
            )
        }))?;
        let mut attribute_lists = collect(files.iter_mut().map(|files| {
            terminated(
                files.iter_mut().map(|file| &raw mut file.raw.attr),
                core::ptr::null_mut(),
            )
        }))?;
        let groups = collect(
            groups
                .iter()
                .zip(&mut attribute_lists)
                .map(|(group, list)| {
                    let mut raw = ffi::attribute_group {
                        name: group.name.map_or(core::ptr::null(), CStr::as_char_ptr),
                        ..Default::default()
                    };
                    raw.__bindgen_anon_2.attrs = list.as_mut_ptr();
                    Ok(raw)
                }),
        )?;
        Ok(Self {
            group_list: terminated(groups.iter().map(core::ptr::from_ref), core::ptr::null())?,
            _files: files,
            _attribute_lists: attribute_lists,
            _groups: groups,
        })
    }

    /// Returns the null-terminated list of groups. sysfs must let go of it before `self` is dropped.
    pub(super) fn as_ptr(&self) -> *mut *const ffi::attribute_group {
        self.group_list.as_ptr().cast_mut()
    }
}
