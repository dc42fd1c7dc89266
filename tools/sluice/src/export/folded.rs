// SPDX-License-Identifier: GPL-2.0

//! Folded stacks: a line `a;b;c INSTRUCTIONS` for each stack.

use std::hash::Hash;
use std::io::{self, BufWriter, Write};
use std::mem;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use sluice_trace::code::Function;
use sluice_trace::flow::{Recording, Selection, Sink, Thread, ThreadId, Totals};

use crate::report::printable;

/// With more stacks than this in memory they are written out, and some then have several lines.
const MOST_NODES: usize = 1 << 19;

pub fn write(recording: &Recording, selection: Selection, output: impl Write) -> Result<Totals> {
    let mut folded = Folded {
        output: BufWriter::new(output),
        written: Ok(()),
        tree: Tree::new(),
        names: Vec::new(),
        numbers: FxHashMap::default(),
        by_function: FxHashMap::default(),
        open_nodes: 0,
    };
    let totals = recording.play(selection, &mut folded)?;
    folded.written = folded.flush();
    folded.check()?;
    Ok(totals)
}

struct Node<F> {
    /// Absent for a root.
    frame: Option<F>,
    parent: u32,
    /// The child that was asked for last, or 0.
    recent: u32,
    instructions: u64,
}

/// A node for each stack.
struct Tree<F> {
    nodes: Vec<Node<F>>,
    children: FxHashMap<(u32, F), u32>,
}

impl<F: Copy + Eq + Hash> Tree<F> {
    fn new() -> Self {
        let mut tree = Self {
            nodes: Vec::new(),
            children: FxHashMap::default(),
        };
        add(&mut tree.nodes, None, 0);
        tree
    }

    #[inline]
    fn child(&mut self, parent: u32, frame: F) -> u32 {
        let recent = self.nodes[parent as usize].recent;
        if self.nodes[recent as usize].frame == Some(frame) {
            return recent;
        }
        let child = *self
            .children
            .entry((parent, frame))
            .or_insert_with(|| add(&mut self.nodes, Some(frame), parent));
        self.nodes[parent as usize].recent = child;
        child
    }

    /// From the top of the stack down to its root, which is left out.
    fn frames(&self, node: u32) -> impl Iterator<Item = F> + '_ {
        let nodes = std::iter::successors(Some(&self.nodes[node as usize]), |node| {
            Some(&self.nodes[node.parent as usize])
        });
        nodes.map_while(|node| node.frame)
    }
}

fn add<F>(nodes: &mut Vec<Node<F>>, frame: Option<F>, parent: u32) -> u32 {
    nodes.push(Node {
        frame,
        parent,
        recent: 0,
        instructions: 0,
    });
    nodes.len() as u32 - 1
}

/// The stacks of one thread, whose outermost callers may still come to light.
struct Track<'a> {
    tree: Tree<&'a Function>,
    top: u32,
    /// The root of the stack as it is now, and each earlier root with the caller that it stands for.
    root: u32,
    callers: Vec<(u32, &'a Function)>,
}

impl Track<'_> {
    fn new() -> Self {
        Self {
            tree: Tree::new(),
            top: 0,
            root: 0,
            callers: Vec::new(),
        }
    }
}

struct Folded<'a, W: Write> {
    output: BufWriter<W>,
    written: io::Result<()>,
    /// The stacks of the tracks that have closed, by the numbers of their names.
    tree: Tree<u32>,
    names: Vec<String>,
    numbers: FxHashMap<String, u32>,
    by_function: FxHashMap<&'a Function, u32>,
    open_nodes: usize,
}

impl<'a, W: Write> Folded<'a, W> {
    fn child(&mut self, parent: u32, function: &'a Function) -> u32 {
        let number = *self.by_function.entry(function).or_insert_with(|| {
            // The format has no way to escape its separator.
            let name = printable(&function.name()).replace(';', ":");
            *self.numbers.entry(name).or_insert_with_key(|name| {
                self.names.push(name.clone());
                self.names.len() as u32 - 1
            })
        });
        self.tree.child(parent, number)
    }

    fn merge(&mut self, track: &Track<'a>) {
        let mut merged = vec![0; track.tree.nodes.len()];
        let mut outer = 0;
        for &(root, function) in track.callers.iter().rev() {
            outer = self.child(outer, function);
            merged[root as usize] = outer;
        }
        for (index, node) in track.tree.nodes.iter().enumerate() {
            if let Some(function) = node.frame {
                merged[index] = self.child(merged[node.parent as usize], function);
            }
            self.tree.nodes[merged[index] as usize].instructions += node.instructions;
        }
        self.open_nodes -= track.tree.nodes.len();
        if self.tree.nodes.len() > MOST_NODES && self.written.is_ok() {
            self.written = self.flush();
        }
    }

    /// Keeps only the stack that `track` has now.
    #[cold]
    fn prune(&mut self, track: &mut Track<'a>) {
        let mut frames: Vec<_> = track.tree.frames(track.top).collect();
        let root =
            (0..frames.len()).fold(track.top, |node, _| track.tree.nodes[node as usize].parent);
        frames.extend(
            track
                .callers
                .iter()
                .skip_while(|(own, _)| *own != root)
                .map(|(_, caller)| caller),
        );
        if track.tree.nodes.len() > 2 * frames.len() {
            self.merge(&mem::replace(track, Track::new()));
            track.top = frames
                .iter()
                .rfold(0, |parent, frame| track.tree.child(parent, frame));
            self.open_nodes += track.tree.nodes.len();
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let tree = mem::replace(&mut self.tree, Tree::new());
        for (index, node) in (0..)
            .zip(&tree.nodes)
            .filter(|(_, node)| node.instructions > 0)
        {
            let mut names: Vec<_> = tree
                .frames(index)
                .map(|number| self.names[number as usize].as_str())
                .collect();
            names.reverse();
            writeln!(self.output, "{} {}", names.join(";"), node.instructions)?;
        }
        self.output.flush()
    }
}

impl<'a, W: Write> Sink<'a> for Folded<'a, W> {
    type Track = Track<'a>;

    fn open(&mut self, _id: ThreadId, _thread: Option<&Thread>, _time: u64) -> Track<'a> {
        self.open_nodes += 1;
        Track::new()
    }

    #[inline]
    fn push(&mut self, track: &mut Track<'a>, function: &'a Function, _time: u64) {
        /// How many nodes a track gains between two looks at the total.
        const STRIDE: usize = 1024;
        let before = track.tree.nodes.len();
        track.top = track.tree.child(track.top, function);
        if track.tree.nodes.len() > before {
            self.open_nodes += 1;
            if self.open_nodes > MOST_NODES && before % STRIDE == 0 {
                self.prune(track);
            }
        }
    }

    #[inline]
    fn pop(&mut self, track: &mut Track<'a>, _time: u64) {
        track.top = track.tree.nodes[track.top as usize].parent;
    }

    fn adopt(&mut self, track: &mut Track<'a>, function: &'a Function, _time: u64) {
        let outer = add(&mut track.tree.nodes, None, 0);
        track.top = mem::replace(&mut track.root, outer);
        track.tree.nodes[track.top as usize].parent = outer;
        track.callers.push((track.top, function));
        self.open_nodes += 1;
    }

    #[inline]
    fn ran(&mut self, track: &mut Track<'a>, instructions: u32) {
        track.tree.nodes[track.top as usize].instructions += u64::from(instructions);
    }

    fn close(&mut self, track: Track<'a>, _time: u64) {
        self.merge(&track);
    }

    fn check(&mut self) -> Result<()> {
        mem::replace(&mut self.written, Ok(())).context("cannot write the output")
    }
}
