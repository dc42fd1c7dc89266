// SPDX-License-Identifier: GPL-2.0

//! Works on a recording's pieces in parallel, and takes the results in order.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::thread;

use anyhow::{Context, Result};
use crossbeam_channel::{bounded, unbounded, Sender};

use super::pieces::{Item, Pieces};
use super::Recording;

/// The one thread that takes the results keeps up with no more.
const MOST_WORKERS: usize = 4;

/// Small pieces go to a worker together, until they have this many bytes.
const BATCH_SIZE: usize = 12 << 10;
/// What a piece costs beside its bytes.
const PIECE_COST: usize = 32;

/// Each worker has a state, which `start` makes. Returns whether `take` has ended it early.
pub fn map<S, T: Send>(
    recording: &Recording,
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, Item) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let workers = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_WORKERS);
    let mut pieces = Pieces::new(recording);
    thread::scope(|scope| {
        let (jobs, queue) = unbounded::<(Vec<Item>, Sender<Result<Vec<T>>>)>();
        for _ in 0..workers {
            let (queue, start, work) = (queue.clone(), &start, &work);
            scope.spawn(move || {
                let mut state = start();
                for (batch, reply) in queue {
                    // Nobody listens after an error, or once enough has been seen.
                    let _ = reply.send(
                        batch
                            .into_iter()
                            .map(|item| work(&mut state, item))
                            .collect(),
                    );
                }
            });
        }
        drop(queue);
        let mut replies = VecDeque::new();
        loop {
            while replies.len() < 2 * workers + 2 {
                let batch = next_batch(&mut pieces)?;
                if batch.is_empty() {
                    break;
                }
                let (reply, result) = bounded(1);
                jobs.send((batch, reply))
                    .ok()
                    .context("the decoders have died")?;
                replies.push_back(result);
            }
            let Some(reply) = replies.pop_front() else {
                return Ok(ControlFlow::Continue(()));
            };
            for result in reply.recv().context("a decoder has died")?? {
                if take(result)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
    })
}

fn next_batch(pieces: &mut Pieces) -> Result<Vec<Item>> {
    let (mut batch, mut size) = (Vec::new(), 0);
    while size < BATCH_SIZE {
        let Some(item) = pieces.next().transpose()? else {
            break;
        };
        size += PIECE_COST;
        if let Item::Trace(piece) = &item {
            size += piece.bytes.len();
        }
        batch.push(item);
    }
    Ok(batch)
}
