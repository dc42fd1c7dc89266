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

/// How many batches may be under way. The calls of one can take 16 MiB.
const DEPTH: usize = 12;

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
    let (mut pieces, work) = (Pieces::new(recording), &work);
    thread::scope(|scope| {
        let (jobs, queue) = unbounded::<(Vec<Item>, Sender<Result<Vec<T>>>)>();
        let run = move |state: &mut S, (batch, reply): (Vec<Item>, Sender<_>)| {
            let results = batch.into_iter().map(|item| work(state, item)).collect();
            // Nobody listens after an error, or once enough has been seen.
            let _ = reply.send(results);
        };
        for _ in 1..workers {
            let (queue, start) = (queue.clone(), &start);
            scope.spawn(move || {
                let mut state = start();
                queue.into_iter().for_each(|job| run(&mut state, job));
            });
        }
        let mut state = start();
        let mut replies = VecDeque::new();
        loop {
            while replies.len() < DEPTH {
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
            // This thread is a worker too. One more thread than cores would leave them idle in turn.
            while let Some(job) = reply.is_empty().then(|| queue.try_recv().ok()).flatten() {
                run(&mut state, job);
            }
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
