// SPDX-License-Identifier: GPL-2.0

//! Groups of sysfs attributes, one number or word in each.

use super::{ffi, try_collect};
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

/// Gives the contents of an attribute.
type Show<T> = fn(&T) -> Value;

/// Takes what was written to an attribute.
type Store<T> = fn(&T, &[u8]) -> Result;

/// An attribute of a `T`.
pub(crate) struct Attribute<T> {
    name: &'static CStr,
    show: Show<T>,
    store: Option<Store<T>>,
}

impl<T> Attribute<T> {
    /// Describes a read-only file.
    pub(crate) const fn ro(name: &'static CStr, show: Show<T>) -> Self {
        let store = None;
        Self { name, show, store }
    }

    /// Describes a file that root may write.
    pub(crate) const fn rw(name: &'static CStr, show: Show<T>, store: Store<T>) -> Self {
        let store = Some(store);
        Self { name, show, store }
    }
}

/// A directory of attributes.
pub(crate) struct Group<T: 'static> {
    /// The directory name, or `None` for the device's own directory.
    pub(crate) name: Option<&'static CStr>,
    /// The files.
    pub(crate) attributes: &'static [Attribute<T>],
}

struct DevAttr<T: 'static> {
    raw: ffi::device_attribute,
    attribute: &'static Attribute<T>,
    target: Arc<T>,
}

impl<T> DevAttr<T> {
    fn new(attribute: &'static Attribute<T>, target: Arc<T>) -> Self {
        let mut raw = ffi::device_attribute::default();
        let name = attribute.name.as_char_ptr();
        let mode = attribute.store.map_or(0o444, |_| 0o644);
        // SAFETY: `raw` is writable, and the name is static.
        unsafe {
            ffi::sluice_device_attribute_init(
                &mut raw,
                name,
                mode,
                Some(Self::show),
                Some(Self::store),
            );
        }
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
        // SAFETY: `raw` is part of a `Self` that lives while its file does.
        let file = unsafe { &*container_of!(raw, Self, raw) };
        // SAFETY: sysfs lends a page of initialised memory.
        let mut text = Formatter::new(unsafe { core::slice::from_raw_parts_mut(page, PAGE_SIZE) });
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
        // SAFETY: `raw` is part of a `Self` that lives while its file does.
        let file = unsafe { &*container_of!(raw, Self, raw) };
        // SAFETY: sysfs lends `len` bytes.
        let text = unsafe { core::slice::from_raw_parts(text, len) };
        let store = file.attribute.store.ok_or(EPERM);
        let stored = store.and_then(|store| store(&file.target, text));
        stored.map_or_else(|error| error.to_errno() as isize, |()| len as isize)
    }
}

/// A [`Group`] as sysfs wants it. Each field points into the next one's allocation.
struct Directory<T: 'static> {
    raw: ffi::attribute_group,
    _list: KVec<*mut ffi::attribute>,
    _files: KVec<DevAttr<T>>,
}

impl<T> Directory<T> {
    fn new(group: &Group<T>, target: &Arc<T>) -> Result<Self> {
        let file = |attribute| Ok(DevAttr::new(attribute, target.clone()));
        let mut files = try_collect(group.attributes.iter().map(file))?;
        let mut list = try_collect(files.iter_mut().map(|file| Ok(&raw mut file.raw.attr)))?;
        list.push(core::ptr::null_mut(), GFP_KERNEL)?;
        let mut raw = ffi::attribute_group::default();
        // SAFETY: `raw` is writable.
        unsafe { ffi::sluice_attribute_group_set(&mut raw, list.as_mut_ptr()) };
        raw.name = group.name.map_or(core::ptr::null(), CStr::as_char_ptr);
        Ok(Self {
            raw,
            _list: list,
            _files: files,
        })
    }
}

/// The same for a list of groups.
pub(super) struct Tables<T: 'static> {
    list: KVec<*const ffi::attribute_group>,
    _directories: KVec<Directory<T>>,
}

impl<T> Tables<T> {
    pub(super) fn new(groups: &[Group<T>], target: &Arc<T>) -> Result<Self> {
        let _directories = try_collect(groups.iter().map(|group| Directory::new(group, target)))?;
        let mut list = try_collect(_directories.iter().map(|each| Ok(&raw const each.raw)))?;
        list.push(core::ptr::null(), GFP_KERNEL)?;
        Ok(Self { list, _directories })
    }

    /// Returns the null-terminated list of groups. sysfs must let go of it before `self` is dropped.
    pub(super) fn as_ptr(&self) -> *mut *const ffi::attribute_group {
        self.list.as_ptr().cast_mut()
    }
}
