// SPDX-License-Identifier: GPL-2.0

//! The files in sysfs that an ETR has under the stock driver.

use super::device::EtrDevice;
use crate::{
    logic::{hw::port::ReadRegs, settings::BadValue, sysfs_capture::Options},
    os::sysfs::{Attribute, Group, Value},
};
use kernel::{c_str, page::PAGE_SIZE, prelude::*};

macro_rules! register {
    ($name:literal, $($offset:literal),+) => {
        Attribute::ro(c_str!($name), |etr| etr.show_register(&[$($offset),+]))
    };
}

impl EtrDevice {
    /// Shows the register at `offsets`, whose low half comes first if it has two.
    fn show_register(&self, offsets: &[usize]) -> Value {
        let append = |value: u64, &offset| (value << 32) | u64::from(self.memory.etr.read(offset));
        match self.memory.etr.power_up() {
            Ok(_powered) => Value::Hex("0x", offsets.iter().rfold(0, append)),
            Err(error) => Value::Failure(error),
        }
    }

    fn options(&self) -> Options {
        self.users.lock().capture.options
    }

    fn change(&self, f: impl FnOnce(&mut Options) -> Result<(), BadValue>) -> Result {
        f(&mut self.users.lock().capture.options).map_err(|BadValue| EINVAL)
    }

    pub(super) const CAPTURE: Group<Self> = Group {
        name: None,
        attributes: &[
            Attribute::rw(
                c_str!("buffer_size"),
                |etr| Value::Hex("0x", etr.options().buffer_size.into()),
                |etr, text| etr.change(|old| old.set_buffer_size(text, PAGE_SIZE as u32)),
            ),
            Attribute::rw(
                c_str!("trigger_cntr"),
                |etr| Value::Hex("0x", etr.options().triggers.words_after.into()),
                |etr, text| etr.change(|old| old.set_trigger_count(text)),
            ),
            Attribute::rw(
                c_str!("stop_on_flush"),
                |etr| Value::Hex("0x", etr.options().triggers.stop_on_flush.into()),
                |etr, text| etr.change(|old| old.set_stop_on_flush(text)),
            ),
            Attribute::rw(
                c_str!("buf_mode_preferred"),
                |etr| Value::Word(etr.options().layout.name()),
                |etr, text| etr.change(|old| old.set_layout(text)),
            ),
            Attribute::ro(c_str!("buf_modes_available"), |etr| {
                match etr.options().may_scatter {
                    true => Value::Word("auto flat tmc-sg "),
                    false => Value::Word("auto flat "),
                }
            }),
        ],
    };

    pub(super) const MANAGEMENT: Group<Self> = Group {
        name: Some(c_str!("mgmt")),
        attributes: &[
            register!("authstatus", 0xfb8),
            register!("axictl", 0x110),
            register!("ctl", 0x020),
            register!("dba", 0x118, 0x11c),
            register!("devid", 0xfc8),
            register!("ffcr", 0x304),
            register!("ffsr", 0x300),
            register!("mode", 0x028),
            register!("pscr", 0x308),
            register!("rrp", 0x014, 0x038),
            register!("rsz", 0x004),
            register!("rwp", 0x018, 0x03c),
            register!("sts", 0x00c),
            register!("trg", 0x01c),
        ],
    };
}
