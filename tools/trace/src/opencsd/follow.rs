// SPDX-License-Identifier: GPL-2.0

//! Follows trace through known code, with OpenCSD's full decoder.

use std::cell::RefCell;
use std::ffi::{c_int, c_void, CStr};
use std::ops::Range;
use std::ptr;

use anyhow::{ensure, Result};

use super::{Decoder, OpenCsd, Unit, ARCH_V8, DECODER, PROFILE_A};

const ETE_DECODER: &CStr = c"ETE";
const ARCH_AA64: u32 = 0x864;
const FULL_DECODER: c_int = 2;
const ANY_MEMORY_SPACE: c_int = 0x1f;
const INSTRUCTION_RANGE: c_int = 5;
const CONTINUE: c_int = 0;

/// The start of `ocsd_generic_trace_elem`.
#[repr(C)]
pub(super) struct Element {
    kind: c_int,
    instruction_set: c_int,
    start: u64,
    end: u64,
}

pub(super) type Output = unsafe extern "C" fn(*const c_void, u32, u8, *const Element) -> c_int;

/// Takes the instructions that a source has traced.
pub trait Follower {
    fn ran(&mut self, addresses: Range<u64>);
}

unsafe extern "C" fn output<F: Follower>(
    context: *const c_void,
    _index: u32,
    _channel: u8,
    element: *const Element,
) -> c_int {
    // SAFETY: `Decoder::following` gave this context, which outlives the decoder. The library
    // passes an element.
    let (follower, element) = unsafe { (&*context.cast::<RefCell<F>>(), &*element) };
    if element.kind == INSTRUCTION_RANGE {
        follower.borrow_mut().ran(element.start..element.end);
    }
    CONTINUE
}

impl<'a> Decoder<'a> {
    /// Gives `follower` what `unit` has traced of `code`, which ran at the address that it has here.
    pub fn following<F: Follower>(
        library: &'a OpenCsd,
        formatted: bool,
        unit: Unit,
        code: &'a [u8],
        follower: &'a RefCell<F>,
    ) -> Result<Self> {
        let mut decoder = Self::empty(library, formatted)?;
        let (api, tree, id) = (library.api, decoder.tree, unit.trace_id.into());
        // An `ocsd_ete_cfg`, or an `ocsd_etmv4_cfg`.
        let (name, rest) = match unit.devarch {
            Some(devarch) => (
                ETE_DECODER,
                vec![devarch, unit.configr, id, ARCH_AA64, PROFILE_A],
            ),
            None => (
                DECODER,
                vec![0, 0, 0, 0, 0, unit.configr, id, ARCH_V8, PROFILE_A],
            ),
        };
        let config = [unit.idr.as_slice(), &rest].concat();
        let (address, size, mut channel) = (code.as_ptr(), code.len() as u32, 0);
        // SAFETY: `config` is the structure that the decoder of this name takes, and is copied. The
        // code and the follower live as long as the tree, and `output` expects the follower's type.
        let errors = unsafe {
            [
                (api.add)(
                    tree,
                    name.as_ptr(),
                    FULL_DECODER,
                    config.as_ptr(),
                    &mut channel,
                ),
                (api.add_memory)(tree, address as u64, ANY_MEMORY_SPACE, address, size),
                (api.set_output)(tree, output::<F>, ptr::from_ref(follower).cast()),
            ]
        };
        ensure!(
            errors == [0; 3],
            "OpenCSD rejects the trace unit (errors {errors:?})"
        );
        decoder.channel = Some(channel);
        Ok(decoder)
    }
}
