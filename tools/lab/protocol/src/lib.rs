// SPDX-License-Identifier: GPL-2.0

//! What the lab's runner and its guest say to each other.
//!
//! The [`Job`] is a file in the initramfs. Everything else goes over a virtio serial port.

#![forbid(unsafe_code)]

use borsh::{BorshDeserialize, BorshSerialize};
use std::io::{self, Read, Write};

/// Paths in the guest that the runner fills in.
pub mod path {
    pub const JOB: &str = "/lab/job";
    /// Holds the writable parts of the otherwise read-only `/usr`.
    pub const OVERLAY: &str = "/lab";
    /// Bound from [`OVERLAY`] to the same place under the root.
    pub const OVERLAID: [&str; 2] = ["usr/lib/modules", "usr/local"];
}

/// 9p mount tags.
pub mod tag {
    pub const SHARE: &str = "share";
    /// Holds the output of host commands.
    pub const SPOOL: &str = "spool";
}

/// Starts the console line on which the guest says why it cannot do the job.
pub const GUEST_ERROR: &str = "lab-guest: ";

/// The most that the guest's virtio serial driver takes in one write, less a message's header.
pub const MAX_CHUNK: usize = 32 * 1024 - 8;

/// A command and its arguments, which need not be UTF-8.
pub type Arguments = Vec<Vec<u8>>;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Job {
    /// Module files, in the order in which to load them.
    pub modules: Vec<String>,
    pub command: Arguments,
    /// Present if the command is an interactive shell.
    pub terminal: Option<Terminal>,
    pub host_commands: bool,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Terminal {
    pub name: String,
    pub rows: u16,
    pub columns: u16,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum ToHost {
    Alive,
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Asks for one [`ToGuest::Input`].
    WantInput,
    RunOnHost(Arguments),
    /// The command's status. All of its output has been sent.
    Exited(u8),
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum ToGuest {
    /// Asks for a [`ToHost::Alive`].
    Ping,
    /// Empty at the end of the input.
    Input(Vec<u8>),
    RanOnHost(HostOutcome),
    /// Answers [`ToHost::Exited`], so that no output is in flight at power-off.
    PowerOff,
    /// Panics the kernel, which then logs what every task is doing.
    Crash,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct HostOutcome {
    pub status: u8,
    /// The names of files in the spool.
    pub stdout: String,
    pub stderr: String,
}

pub fn send(mut to: impl Write, message: &impl BorshSerialize) -> io::Result<()> {
    to.write_all(&borsh::to_vec(message)?)
}

pub fn receive<T: BorshDeserialize>(from: &mut impl Read) -> io::Result<T> {
    T::deserialize_reader(from)
}

/// Whatever `from` has ready, waiting for at least a byte. Empty at its end, or on an error.
pub fn read_chunk(mut from: impl Read) -> Vec<u8> {
    let mut chunk = vec![0; MAX_CHUNK];
    let length = loop {
        match from.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result.unwrap_or(0),
        }
    };
    chunk.truncate(length);
    chunk
}

/// A process's end as a shell reports it.
pub fn shell_status(status: std::process::ExitStatus) -> u8 {
    use std::os::unix::process::ExitStatusExt;
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}
