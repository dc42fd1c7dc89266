// SPDX-License-Identifier: GPL-2.0

//! Character devices, made with CUSE, that send what is written to them to the runner.
//!
//! Nothing simpler will do as standard output. Given a pipe, `perf record` writes its recording
//! there and not to perf.data. A terminal brings out pagers and colours. A socket cannot be opened
//! as `/dev/stdout`, which kselftest's runner does. The layouts are those of `<linux/fuse.h>`.

use crate::link::Link;
use anyhow::{Context, Result};
use lab_protocol::{ToHost, MAX_CHUNK};
use rustix::io::Errno;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::thread;

const FUSE_OPEN: u32 = 14;
const FUSE_WRITE: u32 = 16;
const FUSE_RELEASE: u32 = 18;
const FUSE_INTERRUPT: u32 = 36;
const FUSE_IOCTL: u32 = 39;
const CUSE_INIT: u32 = 4096;
const PROTOCOL_VERSION: [u32; 2] = [7, 31];

const IN_HEADER_SIZE: usize = 40;
const WRITE_IN_SIZE: usize = 40;
const OUT_HEADER_SIZE: usize = 16;
const OPEN_OUT_SIZE: usize = 16;

struct Device {
    name: &'static str,
    cuse: File,
    request: Vec<u8>,
    link: Link,
    message: fn(Vec<u8>) -> ToHost,
}

/// Creates `/dev/NAME` and opens it. A write returns once it is sent, so writes keep their order.
pub fn create(name: &'static str, link: Link, message: fn(Vec<u8>) -> ToHost) -> Result<File> {
    let cuse = File::options().read(true).write(true).open("/dev/cuse");
    let mut device = Device {
        name,
        cuse: cuse.context("/dev/cuse")?,
        request: vec![0; IN_HEADER_SIZE + WRITE_IN_SIZE + MAX_CHUNK],
        link,
        message,
    };
    // The first request is CUSE_INIT, whose answer makes the device appear.
    device.serve_one()?;
    thread::spawn(move || while device.serve_one().is_ok() {});

    let path = format!("/dev/{name}");
    fs::set_permissions(&path, Permissions::from_mode(0o666)).context(path.clone())?;
    Ok(File::options().write(true).open(path)?)
}

impl Device {
    fn serve_one(&mut self) -> io::Result<()> {
        let length = self.cuse.read(&mut self.request)?;
        let (header, body) = self.request[..length].split_at(IN_HEADER_SIZE);
        let (_length, opcode, unique): (u32, u32, u64) = lab_protocol::receive(&mut &*header)?;
        let answer = match opcode {
            CUSE_INIT => Ok(self.description()),
            FUSE_OPEN => Ok(vec![0; OPEN_OUT_SIZE]),
            FUSE_WRITE => {
                let bytes = &body[WRITE_IN_SIZE..];
                self.link.send(&(self.message)(bytes.to_vec()))?;
                Ok(words(&[bytes.len() as u32, 0]))
            }
            FUSE_RELEASE => Ok(Vec::new()),
            FUSE_IOCTL => Err(Errno::NOTTY),
            // The request that it names has been answered already.
            FUSE_INTERRUPT => return Ok(()),
            _ => Err(Errno::NOSYS),
        };
        let error = answer.as_ref().err().map_or(0, |e| -e.raw_os_error());
        let body = answer.unwrap_or_default();
        let header = words(&[(OUT_HEADER_SIZE + body.len()) as u32, error as u32]);
        self.cuse
            .write_all(&[&header[..], &unique.to_le_bytes(), &body].concat())
    }

    /// A `cuse_init_out` and the name. Device number 0 lets the kernel choose.
    fn description(&self) -> Vec<u8> {
        let mut fields = [0; 18];
        fields[..2].copy_from_slice(&PROTOCOL_VERSION);
        let max_write = 5;
        fields[max_write] = MAX_CHUNK as u32;
        [words(&fields), format!("DEVNAME={}\0", self.name).into()].concat()
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
