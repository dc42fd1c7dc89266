// SPDX-License-Identifier: GPL-2.0

//! Waits for the rings, and for whatever ends a recording.

#![allow(unsafe_code)]

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::Timespec;
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR2, SIGXFSZ};
use signal_hook::{flag, low_level};

use super::{say, Program, Session};

/// What has woken the recorder.
const RING: u64 = 0;
const EXIT: u64 = 1;
const SIGNAL: u64 = 2;

/// For how long a program is given to end, if no user is there to stop the wait.
const GRACE: Duration = Duration::from_secs(1);

/// `timeout` signals its child and then its group, which is no second request.
const ECHO_MS: u64 = 200;

/// Why a recording ends.
#[derive(Clone, Copy)]
pub enum End {
    Exit,
    /// One to the recorder.
    Signal,
}

pub struct Stop {
    epoll: OwnedFd,
    _signals: UnixStream,
    /// The recorder has been told to exit, and not just to end the recording.
    is_asked: Arc<AtomicBool>,
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid structure, and without a new action this changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn die_at_second(signal: i32) -> io::Result<()> {
    let (start, first_ms) = (Instant::now(), AtomicU64::new(u64::MAX));
    let handler = move || {
        let now = start.elapsed().as_millis() as u64;
        if now.saturating_sub(first_ms.fetch_min(now, Relaxed)) > ECHO_MS {
            let _ = low_level::emulate_default_handler(signal);
        }
    };
    // SAFETY: the handler only reads the clock, uses an atomic and raises a signal.
    unsafe { low_level::register(signal, handler) }.map(drop)
}

impl Stop {
    pub fn watch(program: &Program, session: &Session) -> Result<Self> {
        let (epoll, is_asked) = (epoll::create(CreateFlags::CLOEXEC)?, Arc::default());
        let (signals, handlers_end) = UnixStream::pair()?;
        for signal in [SIGINT, SIGTERM] {
            die_at_second(signal)?;
        }
        // Under nohup, a hangup is no reason to end.
        let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
            flag::register(signal, Arc::clone(&is_asked))?;
        }
        for signal in [SIGINT, SIGTERM, SIGQUIT, SIGUSR2]
            .into_iter()
            .chain(hangup)
        {
            low_level::pipe::register(signal, handlers_end.try_clone()?)?;
        }
        // A limit on the size of files then gives an error, as a full disk does.
        flag::register(SIGXFSZ, Arc::default())?;
        epoll::add(&epoll, &signals, EventData::new_u64(SIGNAL), EventFlags::IN)?;
        epoll::add(
            &epoll,
            program.exit(),
            EventData::new_u64(EXIT),
            EventFlags::IN,
        )?;
        for cpu in session.cpus.values() {
            epoll::add(&epoll, &cpu.owner, EventData::new_u64(RING), EventFlags::IN)?;
        }
        Ok(Self {
            epoll,
            _signals: signals,
            is_asked,
        })
    }

    /// Sleeps until a ring is to be read, or for `timeout`. Returns what ends the recording.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<End>> {
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        let mut events = Vec::with_capacity(256);
        loop {
            match epoll::wait(
                &self.epoll,
                rustix::buffer::spare_capacity(&mut events),
                timeout.as_ref(),
            ) {
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
                Ok(_) => break,
            }
        }
        let has = |tag| events.iter().any(|event| { event.data }.u64() == tag);
        Ok((has(SIGNAL).then_some(End::Signal)).or(has(EXIT).then_some(End::Exit)))
    }

    fn is_asked(&self) -> bool {
        self.is_asked.load(Relaxed)
    }

    /// Waits for a child whose recording is over. The program never gets a signal from here.
    pub fn wait_for(&self, program: &mut Program) -> Option<ExitStatus> {
        if program.is_child && !program.ends_within(GRACE) {
            // Ctrl-C has reached the program too, which may take its time.
            let is_attended = io::stdin().is_terminal();
            if self.is_asked() && is_attended {
                say(format_args!(
                    "waiting for {}; Ctrl-C leaves it running",
                    program.name
                ));
            }
            while (is_attended || !self.is_asked()) && !program.ends_within(GRACE) {}
            if !program.ends_within(GRACE) {
                say(format_args!(
                    "{} runs on, as PID {}",
                    program.name, program.pid
                ));
            }
        }
        program.status()
    }
}
