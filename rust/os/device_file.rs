// SPDX-License-Identifier: GPL-2.0

//! A read-only file in `/dev` whose name is chosen at run time, and that knows its owner.

use super::compat::ModuleRef;
use core::marker::PhantomData;
use kernel::{
    container_of,
    fs::{File, Kiocb},
    iov::IovIterDest,
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
    str::CString,
    sync::Arc,
};

/// An open file.
pub(crate) trait Contents: Send + Sync + Sized + 'static {
    /// What it is a file of.
    type Data: Send + Sync;

    /// Opens the file of `owner`.
    fn open(owner: &Arc<Self::Data>) -> Result<Self>;

    /// Lends `reader` up to `len` bytes from `position`, unless that is past the end.
    fn read(&self, position: usize, len: usize, reader: impl FnOnce(&[u8]));
}

/// The registration of a file. The fields are dropped in order.
#[pin_data]
pub(crate) struct DeviceFile<T: Contents> {
    #[pin]
    registration: MiscDeviceRegistration<Operations<T>>,
    name: CString,
    owner: Arc<T::Data>,
}

impl<T: Contents> DeviceFile<T> {
    /// Creates `/dev/name`.
    pub(crate) fn new(name: &CStr, owner: Arc<T::Data>) -> Result<Pin<KBox<Self>>> {
        let name = CString::try_from(name)?;
        let options = MiscDeviceOptions {
            // SAFETY: The characters do not move with `name`, and outlive the registration.
            name: unsafe { CStr::from_char_ptr(name.as_char_ptr()) },
        };
        // The registration comes last, since the file can be opened at once.
        let file = try_pin_init!(Self {
            name,
            owner,
            registration <- MiscDeviceRegistration::register(options),
        });
        KBox::pin_init(file, GFP_KERNEL)
    }
}

struct Operations<T>(PhantomData<T>);

#[vtable]
impl<T: Contents> MiscDevice for Operations<T> {
    type Ptr = KBox<(T, ModuleRef)>;

    fn open(_file: &File, registration: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        let module = ModuleRef::get().ok_or(ENODEV)?;
        let registration = core::ptr::from_ref(registration).cast_mut();
        // SAFETY: Every registration of this private type is part of a `DeviceFile<T>`, which
        // cannot finish deregistering during an open.
        let owner = unsafe { &(*container_of!(registration, DeviceFile<T>, registration)).owner };
        Ok(KBox::write(
            KBox::new_uninit(GFP_KERNEL)?,
            (T::open(owner)?, module),
        ))
    }

    fn read_iter(mut request: Kiocb<'_, Self::Ptr>, output: &mut IovIterDest<'_>) -> Result<usize> {
        let (file, position) = (&request.file().0, usize::try_from(request.ki_pos())?);
        let mut outcome = Ok(0);
        file.read(position, output.len(), |bytes| {
            let len = output.copy_to_iter(bytes);
            outcome = (len > 0).then_some(len).ok_or(EFAULT);
        });
        *request.ki_pos_mut() = request.ki_pos().saturating_add(outcome? as i64);
        outcome
    }
}
