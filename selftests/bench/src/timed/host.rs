// SPDX-License-Identifier: GPL-2.0

//! The host's side: boots the boards, several at a time, and decodes what they recorded.

use super::guest::PROBE;
use super::{Outcome, Run};
use crate::decode;
use crate::guest::ROOT;
use crate::host::{execute, Lab, AGENT};
use crate::workload::{Workload, WALK};
use anyhow::{ensure, Result};
use std::sync::{mpsc, Mutex};
use std::{fs, iter, thread};

/// Calls `done` as each boot ends. One that fails does not stop the others.
pub fn measure(
    lab: &Lab,
    boots: &[Vec<Run>],
    decodes: bool,
    mut done: impl FnMut(Vec<Outcome>) -> Result<()>,
) -> Result<()> {
    let queue = Mutex::new(boots.iter());
    let next = || queue.lock().unwrap().next();
    let mut failures = 0;
    thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        // The host's load does not move the guest's clock.
        for sender in vec![sender; thread::available_parallelism()?.get()] {
            let report = move |runs: &Vec<_>| sender.send(boot(lab, runs, decodes)).ok();
            scope.spawn(move || iter::from_fn(next).try_for_each(report));
        }
        for result in results {
            match result {
                Ok(outcomes) => done(outcomes)?,
                Err(error) => {
                    eprintln!("bench: {error:#}");
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of {} boots failed", boots.len());
        Ok(())
    })
}

fn boot(lab: &Lab, runs: &[Run], decodes: bool) -> Result<Vec<Outcome>> {
    let first = runs[0];
    let file = format!("{first}.json");
    fs::write(lab.path(&file), serde_json::to_vec(runs)?)?;
    let mut board = lab.board(first.platform, first.driver, first.timing);
    execute(board.args(["--", &format!("./{AGENT}"), "timed-guest", &file]))?;

    let mut outcomes: Vec<Outcome> = serde_json::from_slice(&fs::read(lab.path(file))?)?;
    for outcome in outcomes.iter_mut().filter(|o| o.run.is_decoded()) {
        let recording = lab.path(outcome.run.to_string());
        if let Some(known) = outcome.known.as_ref().filter(|_| decodes) {
            let is_walk = outcome.run.workload == Workload::Dense;
            let program = if is_walk { WALK } else { PROBE };
            let count = decode::within(&recording, &lab.path(ROOT), program, &known.addresses);
            outcome.decoded = Some(count?);
        }
        fs::remove_file(recording)?;
    }
    Ok(outcomes)
}
