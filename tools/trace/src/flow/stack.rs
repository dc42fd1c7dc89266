// SPDX-License-Identifier: GPL-2.0

//! One thread's call stack, and what each transfer of control does to it.

use std::ops::Range;

use anyhow::Result;

use super::{Thread, ThreadId};
use crate::code::{is_kernel, Function, Role};
use crate::etm::{Cause, Place, Transfer};

/// A deeper stack is one whose returns are not seen.
const MOST_FRAMES: usize = 1 << 20;

/// Takes the calls of a recording. Times are in nanoseconds, and never go back within a thread.
pub trait Sink<'a> {
    /// What it keeps for a stack.
    type Track;

    /// A stack starts, with no frame. `thread` is absent if no record describes it.
    fn open(&mut self, id: ThreadId, thread: Option<&Thread>, time: u64) -> Self::Track;
    fn push(&mut self, track: &mut Self::Track, function: &'a Function, time: u64);
    fn pop(&mut self, track: &mut Self::Track, time: u64);
    /// The stack is empty, and has returned to `function`. So that has been there from the start.
    fn adopt(&mut self, track: &mut Self::Track, function: &'a Function, time: u64);
    /// The top frame has run so many instructions.
    fn ran(&mut self, _track: &mut Self::Track, _instructions: u32) {}
    /// The thread has been in the kernel, which is not traced.
    fn absent(&mut self, _track: &mut Self::Track, _times: Range<u64>, _cause: Cause) {}
    /// The thread's trace ends, with `transfer`. Its stack is closed next.
    fn end(&mut self, _track: &mut Self::Track, _transfer: Transfer) {}
    /// A stack ends, with all its frames.
    fn close(&mut self, track: Self::Track, time: u64);
    /// Trace of a thread is missing, after a stack of it that has been closed.
    fn gap(&mut self, _id: ThreadId, _times: Range<u64>) {}
    /// Returns the error that any call above has met.
    fn check(&mut self) -> Result<()>;
}

/// How a frame came to be.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// With the address to return to.
    Call(u64),
    Unknown,
    /// It is the kernel's entry, or a signal handler.
    Exception(u64, Cause),
    /// It is the code that a signal handler has returned to, which asks the kernel to go back.
    Handled(u64, Cause),
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub function: &'a Function,
    origin: Origin,
    is_kernel: bool,
    has_called_setjmp: bool,
}

/// Hears of each change to a [`Stack`].
pub trait Listener<'a> {
    fn pushed(&mut self, function: &'a Function);
    fn popped(&mut self);
    fn adopted(&mut self, function: &'a Function);
}

/// Why a stack cannot lead to a place.
#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    /// The thread has gone on with another stack.
    Switch,
    /// Trace must be missing.
    Gap,
}

#[derive(Clone, Default)]
pub struct Stack<'a> {
    pub frames: Vec<Frame<'a>>,
}

fn is_start(place: Place) -> bool {
    place.function.start == Some(place.own_address)
}

impl<'a> Stack<'a> {
    /// The first frame, whose callers are unknown.
    pub fn start(&mut self, place: Place<'a>, listener: &mut impl Listener<'a>) {
        self.push(place, Origin::Unknown, listener);
    }

    /// Control has gone to `place`.
    #[inline(always)]
    pub fn go(
        &mut self,
        transfer: Transfer,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        let depth = self.frames.len();
        match (transfer, self.frames.last()) {
            (Transfer::Call(link), Some(_)) if depth < MOST_FRAMES => {
                self.push(place, Origin::Call(link), listener);
                Ok(())
            }
            (Transfer::Return, Some(top)) if top.origin == Origin::Call(place.address) => {
                self.unwind(depth - 1, place, listener);
                Ok(())
            }
            (_, Some(&top)) if depth < MOST_FRAMES => self.go_far(top, transfer, place, listener),
            _ => Err(Break::Switch),
        }
    }

    #[inline(never)]
    fn go_far(
        &mut self,
        top: Frame<'a>,
        transfer: Transfer,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        if top.is_kernel && !is_kernel(place.address) {
            let entry = self.frames.iter().position(|frame| frame.is_kernel);
            return self.leave_exception(entry, place, listener);
        }
        match transfer {
            Transfer::Exception(resume, cause) if is_kernel(place.address) => {
                // Without the kernel's code, the end of a nested one would not be seen.
                if !top.is_kernel || top.function.start.is_some() {
                    self.push(place, Origin::Exception(resume, cause), listener);
                }
            }
            Transfer::Exception(resume, cause) => {
                return self.resume(resume, cause, place, listener)
            }
            Transfer::ExceptionReturn => {
                let is_entry = |frame: &Frame| matches!(frame.origin, Origin::Exception(..));
                return self.leave_exception(
                    self.frames.iter().rposition(is_entry),
                    place,
                    listener,
                );
            }
            Transfer::Return => return self.give_back(top, place, listener),
            Transfer::Unseen | Transfer::Start => match self.caller_at(place.address) {
                Some(depth) => self.unwind(depth, place, listener),
                None if is_start(place) => self.push(place, Origin::Unknown, listener),
                None if top.function == place.function => {}
                // The trace has started in code that is missing, and that has returned.
                None if self.frames.len() == 1
                    && !top.is_kernel
                    && place.function.start.is_some() =>
                {
                    return self.give_back(top, place, listener)
                }
                None => match self.instance_of(place) {
                    Some(depth) => self.unwind(depth, place, listener),
                    None => self.push(place, Origin::Unknown, listener),
                },
            },
            Transfer::IndirectJump if top.function.role == Role::SetContext => {
                return Err(Break::Switch)
            }
            Transfer::IndirectJump if place.function.start.is_some() && !is_start(place) => {
                return self.jump_into(place, listener)
            }
            Transfer::Jump | Transfer::IndirectJump | Transfer::Call(_) => {
                self.unwind(self.frames.len(), place, listener)
            }
        }
        Ok(())
    }

    /// The trace has stopped on the way that `transfer` took, and has started again at `place`.
    pub fn rejoin(
        &mut self,
        transfer: Transfer,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        let is_in_kernel = self.frames.last().is_some_and(|top| top.is_kernel);
        match transfer {
            Transfer::Exception(..) | Transfer::Unseen => self.go(transfer, place, listener),
            // Only the kernel is traced.
            Transfer::ExceptionReturn if is_kernel(place.address) => Err(Break::Switch),
            // The kernel stops and starts the source at different depths.
            _ if is_in_kernel => self.go(Transfer::Start, place, listener),
            // A filter has left a call out.
            Transfer::Call(link) if link == place.address => Ok(()),
            _ if self.caller_at(place.address) == self.frames.len().checked_sub(1) => {
                self.go(Transfer::Return, place, listener)
            }
            _ => Err(Break::Gap),
        }
    }

    /// Takes a system call. Returns the exception that it ends, if it returns from a signal.
    pub fn end_signal(&mut self, listener: &mut impl Listener<'a>) -> Option<Transfer> {
        let Origin::Handled(resume, cause) = self.frames.last()?.origin else {
            return None;
        };
        self.truncate(self.frames.len() - 1, listener);
        Some(Transfer::Exception(resume, cause))
    }

    /// An indirect jump into the middle of another function, as for a `longjmp` or an exception.
    fn jump_into(
        &mut self,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        let mut pads = place.function.landing_pads.iter();
        let mut newest = self.frames.iter().rev().take(3);
        match self.instance_of(place) {
            Some(depth) => self.unwind(depth, place, listener),
            // Its frame is older than the trace.
            None if pads.any(|(_, pad)| *pad == place.own_address)
                || newest.any(|frame| frame.function.role == Role::LongJump) =>
            {
                return Err(Break::Switch)
            }
            None => self.unwind(self.frames.len(), place, listener),
        }
        Ok(())
    }

    /// A return that is not to where the top frame was called from.
    fn give_back(
        &mut self,
        top: Frame<'a>,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        let depth = self.frames.len();
        if let (Origin::Exception(resume, cause), false) = (top.origin, top.is_kernel) {
            self.truncate(depth - 1, listener);
            self.push(place, Origin::Handled(resume, cause), listener);
        } else if depth == 1 {
            self.truncate(0, listener);
            self.frames.push(Frame::new(place, Origin::Unknown));
            listener.adopted(place.function);
        } else if let Some(depth) = self
            .caller_at(place.address)
            .or_else(|| self.instance_of(place))
        {
            self.unwind(depth, place, listener);
        } else if top.origin == Origin::Unknown {
            self.unwind(depth, place, listener);
        } else if top.is_kernel {
            // Its vectors jump with a call and a return, to mislead the branch predictor.
            self.unwind(
                depth - usize::from(self.frames[depth - 2].is_kernel),
                place,
                listener,
            );
        } else {
            return Err(Break::Switch);
        }
        Ok(())
    }

    /// The kernel has returned from the exception whose first frame has this index.
    fn leave_exception(
        &mut self,
        entry: Option<usize>,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        let entry = entry.map(|entry| (entry, self.frames[entry].origin));
        let Some((depth, Origin::Exception(resume, cause))) = entry else {
            return Err(Break::Switch);
        };
        self.truncate(depth, listener);
        self.resume(resume, cause, place, listener)
    }

    /// The code goes on at `place`, after an exception that was taken before `resume`.
    fn resume(
        &mut self,
        resume: u64,
        cause: Cause,
        place: Place<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<(), Break> {
        const EXECVE: u16 = 221;
        const EXECVEAT: u16 = 281;
        const SIGRETURN: u16 = 139;
        // The kernel may run a system call again, or emulate an instruction.
        let is_back = |resume: u64, cause| {
            let distance = place.address.wrapping_sub(resume) as i64;
            matches!(
                (distance, cause),
                (0, _) | (-4, Cause::SystemCall(_)) | (4, Cause::Fault)
            )
        };
        // A handler whose code is missing has returned unseen.
        let is_ended = |frame: &Frame| matches!(frame.origin, Origin::Exception(resume, cause) if is_back(resume, cause));
        let is_call = matches!(cause, Cause::SystemCall(None | Some(SIGRETURN)));
        // It also fixes up its own faults.
        if is_back(resume, cause) || is_kernel(place.address) {
            self.unwind(self.frames.len(), place, listener);
        } else if let Some(depth) = is_call
            .then(|| self.frames.iter().rposition(is_ended))
            .flatten()
        {
            self.unwind(depth, place, listener);
        } else if matches!(
            cause,
            Cause::SystemCall(Some(EXECVE | EXECVEAT | SIGRETURN))
        ) || (place.function.is_entry && is_start(place))
        {
            return Err(Break::Switch);
        } else if is_start(place) || place.function.start.is_none() {
            self.push(place, Origin::Exception(resume, cause), listener);
        } else {
            return Err(Break::Gap);
        }
        Ok(())
    }

    /// How many frames stay after a return to `address`, if any call would return there.
    fn caller_at(&self, address: u64) -> Option<usize> {
        (self.frames.iter()).rposition(|frame| frame.origin == Origin::Call(address))
    }

    /// How many stay after a jump to `place` in a frame below the top. A recursive function has
    /// several, and the one that can be jumped to there is taken.
    fn instance_of(&self, place: Place<'a>) -> Option<usize> {
        let bias = place.address.wrapping_sub(place.own_address);
        let pads = || {
            place
                .function
                .landing_pads
                .iter()
                .filter(|(_, pad)| *pad == place.own_address)
        };
        let is_pad = pads().next().is_some();
        let is_target = |frame: &Frame, callee: &Frame| match callee.origin {
            Origin::Call(link) if is_pad => {
                pads().any(|(calls, _)| calls.contains(&link.wrapping_sub(bias).wrapping_sub(4)))
            }
            _ => frame.has_called_setjmp,
        };
        let instances = || {
            let pairs = self.frames.windows(2).enumerate().rev();
            pairs.filter(|(_, pair)| pair[0].function == place.function)
        };
        let found = instances().find(|(_, pair)| is_target(&pair[0], &pair[1]));
        found
            .or_else(|| instances().next())
            .map(|(index, _)| index + 1)
    }

    /// Leaves `depth` frames. The function of `place` takes over the top one, as in a tail call.
    #[inline(always)]
    fn unwind(&mut self, depth: usize, place: Place<'a>, listener: &mut impl Listener<'a>) {
        self.truncate(depth, listener);
        let top = self.frames.last();
        if top.is_none_or(|top| top.function != place.function) {
            let origin = top.map_or(Origin::Unknown, |top| top.origin);
            self.truncate(depth.saturating_sub(1), listener);
            self.push(place, origin, listener);
        }
    }

    #[inline(always)]
    fn truncate(&mut self, depth: usize, listener: &mut impl Listener<'a>) {
        while self.frames.len() > depth {
            self.frames.pop();
            listener.popped();
        }
    }

    #[inline(always)]
    fn push(&mut self, place: Place<'a>, origin: Origin, listener: &mut impl Listener<'a>) {
        if let (Role::SetJump, Some(caller)) = (place.function.role, self.frames.last_mut()) {
            caller.has_called_setjmp = true;
        }
        self.frames.push(Frame::new(place, origin));
        listener.pushed(place.function);
    }
}

impl<'a> Frame<'a> {
    #[inline(always)]
    fn new(place: Place<'a>, origin: Origin) -> Self {
        Self {
            function: place.function,
            origin,
            is_kernel: is_kernel(place.address),
            has_called_setjmp: false,
        }
    }
}
