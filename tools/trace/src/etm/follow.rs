// SPDX-License-Identifier: GPL-2.0

//! Takes a source's packets through the code that ran.

use std::ptr;

use anyhow::{bail, Result};

use super::a64::{self, End};
use super::{Context, Packet};
use crate::code::{Function, Image};
use crate::file::Unit;

const CACHED_BLOCKS: usize = 1 << 15;
/// No trace unit's is deeper.
const RETURN_STACK_DEPTH: usize = 16;
/// How many instructions before a system call are searched for its number.
const SYSTEM_CALL_REACH: u64 = 12;

/// Why an exception was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// With its number, if the code before it shows that.
    SystemCall(Option<u16>),
    Interrupt,
    Fault,
}

/// How control has left a place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    /// By a direct branch that is no call, or by running on.
    Jump,
    IndirectJump,
    /// With the address to return to.
    Call(u64),
    Return,
    /// With the address at which the code would go on.
    Exception(u64, Cause),
    ExceptionReturn,
    /// Through code that is not at hand.
    Unseen,
    /// The trace starts here, or starts again.
    Start,
}

/// An instruction.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub address: u64,
    /// The address that it has in its image.
    pub own_address: u64,
    pub function: &'a Function,
}

/// Addresses that one image has.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub start: u64,
    pub size: u64,
    /// What is added to the image's own addresses.
    pub bias: u64,
    pub image: &'a Image,
}

impl Region<'_> {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

/// The code that a source sees.
pub trait Memory<'a> {
    /// The region must contain `address`. Its image need not have the code.
    fn region(&mut self, address: u64) -> Region<'a>;
    /// The code that follows runs in `context`.
    fn set_context(&mut self, context: Context);
}

/// Takes the path that a source has traced.
pub trait Observer<'a>: Memory<'a> {
    /// Control has come to `place`. A jump within a function is not told of.
    fn entered(&mut self, transfer: Transfer, place: Place<'a>);
    /// So many instructions of `image` have run, from `first` on.
    fn ran(&mut self, _image: &'a Image, _first: Place<'a>, _count: u32) {}
    /// The trace stops, or goes on with another thread. `next` is where `transfer` leads, if known.
    fn left(&mut self, _transfer: Transfer, _next: Option<u64>) {}
    /// Trace is missing here, or does not fit the code.
    fn lost(&mut self) {}
}

/// Instructions of one function, of which only the last can have an atom.
#[derive(Clone, Copy)]
struct Block<'a> {
    image: &'a Image,
    own_address: u64,
    function: &'a Function,
    /// 0 if the code is not at hand.
    count: u32,
    end: End,
}

/// Follows one source at a time. It caches the blocks that it meets, so use it for many.
pub struct Follower<'a> {
    blocks: Box<[Option<Block<'a>>]>,
    traces_waits: bool,
    has_return_stack: bool,
    context: Context,
    region: Option<Region<'a>>,
    /// Where the next instruction lies, and how control gets there.
    next: Option<u64>,
    transfer: Transfer,
    function: Option<&'a Function>,
    return_stack: Vec<u64>,
    /// An indirect branch has had no address yet, and so may be to the top of the return stack.
    may_pop: bool,
}

impl Default for Follower<'_> {
    fn default() -> Self {
        Self {
            blocks: vec![None; CACHED_BLOCKS].into(),
            traces_waits: false,
            has_return_stack: false,
            context: Context::default(),
            region: None,
            next: None,
            transfer: Transfer::Start,
            function: None,
            return_stack: Vec::new(),
            may_pop: false,
        }
    }
}

impl<'a> Follower<'a> {
    /// Prepares for the packets of `unit`.
    pub fn start(&mut self, unit: &Unit) {
        let traces_waits = unit.idr[2] >> 31 != 0;
        if traces_waits != self.traces_waits {
            self.blocks.fill(None);
        }
        self.traces_waits = traces_waits;
        self.has_return_stack = unit.configr & (1 << 12) != 0;
        self.context = Context::default();
        self.return_stack.clear();
        self.forget();
    }

    /// Ends the packets.
    pub fn stop(&mut self, observer: &mut impl Observer<'a>) {
        if self.function.is_some() {
            observer.left(self.transfer, self.next);
        }
        self.forget();
    }

    #[inline(always)]
    pub fn take(&mut self, packet: Packet, observer: &mut impl Observer<'a>) -> Result<()> {
        match packet {
            Packet::Atoms { count, taken } => {
                (0..count).for_each(|atom| self.atom((taken >> atom) & 1 != 0, observer));
            }
            Packet::Address(address) => self.address(address, observer),
            Packet::Timestamp(_) | Packet::Other => {}
            Packet::Source(address) => self.source(address, observer),
            Packet::Exception {
                kind,
                resume,
                is_target,
            } => self.exception(kind, resume, is_target, observer),
            Packet::Context(context) => self.switch(context, observer),
            Packet::Info => self.return_stack.clear(),
            Packet::TraceOn => self.stop(observer),
            Packet::Lost => self.lose(observer),
            Packet::Unsupported(name) => bail!("the trace uses {name}, which is not supported"),
        }
        Ok(())
    }

    fn forget(&mut self) {
        (self.next, self.function, self.region) = (None, None, None);
        (self.transfer, self.may_pop) = (Transfer::Start, false);
    }

    #[cold]
    fn lose(&mut self, observer: &mut impl Observer<'a>) {
        self.stop(observer);
        self.return_stack.clear();
        observer.lost();
    }

    fn switch(&mut self, context: Context, observer: &mut impl Observer<'a>) {
        if context.tid != self.context.tid {
            let next = self.next;
            self.stop(observer);
            self.next = next;
        }
        (self.context, self.region) = (context, None);
        observer.set_context(context);
    }

    #[inline(always)]
    fn address(&mut self, address: u64, observer: &mut impl Observer<'a>) {
        // A sync or a branch broadcast repeats what is known, unless the code is not what ran.
        let is_known = !matches!(
            self.transfer,
            Transfer::Start | Transfer::Unseen | Transfer::Exception(..)
        );
        if is_known && self.next.is_some_and(|next| next != address) {
            self.lose(observer);
        }
        if self.may_pop {
            self.end_indirect_branch();
        }
        self.next = Some(address);
    }

    #[inline(always)]
    fn end_indirect_branch(&mut self) {
        self.may_pop = false;
        if let Transfer::Call(link) = self.transfer {
            self.push_link(link);
        }
    }

    #[inline(always)]
    fn push_link(&mut self, link: u64) {
        if self.has_return_stack {
            if self.return_stack.len() == 2 * RETURN_STACK_DEPTH {
                self.return_stack.drain(..RETURN_STACK_DEPTH);
            }
            self.return_stack.push(link);
        }
    }

    /// More has run, although no address has come.
    #[cold]
    fn pop_link(&mut self, observer: &mut impl Observer<'a>) -> Option<u64> {
        if self.may_pop {
            self.next = self.return_stack.pop();
            self.end_indirect_branch();
            if self.next.is_none() {
                self.lose(observer);
            }
        }
        self.next
    }

    /// Finds the next block, and tells of the way there. Returns nothing if its code is missing.
    #[inline(always)]
    fn arrive(&mut self, observer: &mut impl Observer<'a>) -> Option<(Place<'a>, Block<'a>)> {
        let address = match self.next {
            Some(address) => address,
            None => self.pop_link(observer)?,
        };
        let region = match self.region {
            Some(region) if region.contains(address) => region,
            _ => *self.region.insert(observer.region(address)),
        };
        let (image, own_address) = (region.image, address.wrapping_sub(region.bias));
        let slot = &mut self.blocks[(address >> 2) as usize % CACHED_BLOCKS];
        let block = match *slot {
            Some(block) if block.own_address == own_address && ptr::eq(block.image, image) => block,
            _ => *slot.insert(read_block(image, own_address, self.traces_waits)),
        };
        let place = Place {
            address,
            own_address,
            function: block.function,
        };
        let is_new = self.function != Some(block.function);
        if is_new
            || !matches!(
                self.transfer,
                Transfer::Jump | Transfer::IndirectJump | Transfer::Unseen
            )
        {
            observer.entered(self.transfer, place);
            self.function = Some(block.function);
        }
        if block.count == 0 {
            (self.next, self.transfer) = (None, Transfer::Unseen);
            self.return_stack.clear();
            return None;
        }
        self.transfer = Transfer::Jump;
        Some((place, block))
    }

    #[inline(always)]
    fn atom(&mut self, is_taken: bool, observer: &mut impl Observer<'a>) {
        while let Some((place, block)) = self.arrive(observer) {
            if self.run(place, block, is_taken, observer) {
                break;
            }
        }
    }

    /// Runs all of `block`. Returns whether it has an atom.
    #[inline(always)]
    fn run(
        &mut self,
        place: Place<'a>,
        block: Block<'a>,
        is_taken: bool,
        observer: &mut impl Observer<'a>,
    ) -> bool {
        observer.ran(block.image, place, block.count);
        let after = place.address.wrapping_add(4 * u64::from(block.count));
        let target = |offset: i32| after.wrapping_add_signed(i64::from(offset) - 4);
        match block.end {
            End::Jump(offset) => self.next = Some(target(if is_taken { offset } else { 4 })),
            End::Open => self.next = Some(after),
            _ if !is_taken => self.next = Some(after),
            End::Call(offset) => {
                (self.next, self.transfer) = (Some(target(offset)), Transfer::Call(after));
                self.push_link(after);
            }
            End::IndirectJump => self.branch_indirectly(Transfer::IndirectJump),
            End::IndirectCall => self.branch_indirectly(Transfer::Call(after)),
            End::Return => self.branch_indirectly(Transfer::Return),
            End::ExceptionReturn => self.branch_indirectly(Transfer::ExceptionReturn),
        }
        block.end != End::Open
    }

    #[inline(always)]
    fn branch_indirectly(&mut self, transfer: Transfer) {
        (self.next, self.transfer, self.may_pop) = (None, transfer, true);
    }

    #[inline(never)]
    fn source(&mut self, branch: u64, observer: &mut impl Observer<'a>) {
        if self.next.is_none() && !self.may_pop {
            self.next = Some(branch);
        }
        while let Some((place, block)) = self.arrive(observer) {
            let (to_run, count) = (
                branch.wrapping_sub(place.address) / 4 + 1,
                u64::from(block.count),
            );
            if branch < place.address || to_run < count {
                return self.lose(observer);
            }
            self.run(place, block, to_run == count, observer);
            if to_run == count {
                break;
            }
        }
    }

    #[inline(never)]
    fn exception(
        &mut self,
        kind: u8,
        resume: u64,
        is_target: bool,
        observer: &mut impl Observer<'a>,
    ) {
        if is_target || (self.next.is_none() && !(self.may_pop && self.has_return_stack)) {
            self.address(resume, observer);
        }
        // A system call may end its function, and the next is then not entered.
        let mut has_run = false;
        while !(has_run && self.next == Some(resume)) {
            let Some((place, block)) = self.arrive(observer) else {
                break;
            };
            let to_run = resume.wrapping_sub(place.address) / 4;
            if to_run < block.count.into() {
                observer.ran(block.image, place, to_run as u32);
                break;
            }
            if block.end != End::Open {
                return self.lose(observer);
            }
            self.run(place, block, false, observer);
            has_run = true;
        }
        let cause = match kind {
            2 => Cause::SystemCall(self.system_call_number(resume)),
            14 | 15 => Cause::Interrupt,
            _ => Cause::Fault,
        };
        (self.next, self.region) = (None, None);
        self.transfer = Transfer::Exception(resume, cause);
    }

    fn system_call_number(&self, resume: u64) -> Option<u16> {
        let Region { bias, image, .. } = self.region?;
        let before =
            (2..SYSTEM_CALL_REACH).map(|back| resume.wrapping_sub(bias).wrapping_sub(4 * back));
        let words = before.map_while(|address| image.words(address).next());
        (words.take_while(|&word| matches!(a64::classify(word, false), End::Open | End::Jump(_))))
            .find_map(a64::system_call_number)
    }
}

#[cold]
fn read_block(image: &Image, own_address: u64, traces_waits: bool) -> Block<'_> {
    /// Or data that is taken for code would be read again and again.
    const LONGEST: u64 = 1024;
    let (function, size) = image.function_at(own_address);
    let mut block = Block {
        image,
        own_address,
        function,
        count: 0,
        end: End::Open,
    };
    for word in image
        .words(own_address)
        .take(size.div_ceil(4).min(LONGEST) as usize)
    {
        block.count += 1;
        block.end = a64::classify(word, traces_waits);
        if block.end != End::Open {
            break;
        }
    }
    block
}
