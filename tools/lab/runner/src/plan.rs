// SPDX-License-Identifier: GPL-2.0

//! Runs the lines of a test plan, and sums up their results.

mod line;
mod passes;
mod summary;

use crate::paths::Paths;
use anyhow::Result;
use clap::Args;
use line::Line;
use passes::Passes;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{iter, thread};
use summary::Summary;

#[derive(Args)]
pub struct PlanOptions {
    /// How many boards run at a time
    #[arg(long, value_name = "N")]
    jobs: NonZeroUsize,
    /// Leave out each line that has passed with the same parts and programs
    #[arg(long)]
    resume: bool,
    /// First forget every line that has passed
    #[arg(long)]
    afresh: bool,
    /// Each board gets a copy of its files as /share. It is removed unless a line fails
    #[arg(long, value_name = "DIR")]
    programs: PathBuf,
    /// What each board runs, before the line's own arguments. It prints KTAP
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

struct Plan<'a> {
    paths: &'a Paths,
    options: &'a PlanOptions,
    programs: Vec<PathBuf>,
    passes: Option<Passes<'a>>,
    summary: Mutex<Summary>,
}

pub fn run(paths: &Paths, options: &PlanOptions) -> Result<u8> {
    let lines = line::parse(&io::read_to_string(io::stdin())?)?;
    if options.afresh {
        passes::forget(paths)?;
    }
    let programs = fs::read_dir(&options.programs)?.map(|file| Ok(file?.path()));
    let passes = || Passes::open(paths, &options.programs, &options.command);
    let plan = Plan {
        paths,
        options,
        programs: programs.collect::<Result<_>>()?,
        passes: options.resume.then(passes).transpose()?,
        summary: Mutex::default(),
    };
    let (host, boards): (_, Vec<_>) =
        iter::zip(1.., &lines).partition(|(_, line)| line.is_for_host());
    let (alone, boards) = (boards.into_iter()).partition(|(_, line)| line.needs_every_core());
    // A command on the host may use every core.
    plan.run_all(host, 1)?;
    plan.run_all(boards, options.jobs.get())?;
    plan.run_all(alone, 1)?;

    let summary = plan.summary.into_inner()?;
    if summary.has_failures() {
        println!("The recordings are in {}", options.programs.display());
    } else {
        fs::remove_dir_all(&options.programs)?;
    }
    print!("{summary}");
    Ok((!summary.is_success()).into())
}

impl Plan<'_> {
    fn run_all(&self, lines: Vec<(usize, &Line)>, jobs: usize) -> Result<()> {
        let queue = Mutex::new(lines.into_iter());
        let next = || queue.lock().unwrap().next();
        let work = || iter::from_fn(next).try_for_each(|(n, line)| self.settle(n, line, jobs == 1));
        thread::scope(|scope| {
            let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(crate::parts::finish)
        })
    }

    /// Runs the line, unless it has passed before.
    fn settle(&self, number: usize, line: &Line, is_alone: bool) -> Result<()> {
        let (name, passes) = (line.name(), self.passes.as_ref());
        if let Some(results) = passes.and_then(|passes| passes.find(line)) {
            println!("# passed earlier: {line}");
            self.summary.lock().unwrap().add_earlier(&name, &results);
            return Ok(());
        }
        let entry = passes.and_then(|passes| passes.entry(line));
        let share = self.options.programs.join(number.to_string());
        let (results, status) = match line.is_for_host() {
            true => self.run_on_host(line)?,
            false => self.boot(line, &share, is_alone)?,
        };
        if !self.summary.lock().unwrap().add(&name, &results, status) {
            return Ok(());
        }
        // A boot builds from the checkout, which may have been edited meanwhile.
        if let Some(entry) = entry.filter(|entry| passes.is_some_and(|p| p.is_current(entry, line)))
        {
            passes::keep(&entry, &results)?;
        }
        if !line.is_for_host() {
            fs::remove_dir_all(share)?;
        }
        Ok(())
    }

    /// The whole command counts as one test.
    fn run_on_host(&self, line: &Line) -> Result<(String, ExitStatus)> {
        let words = line.arguments.join(" ");
        println!("# host: {words}");
        let status = Command::new("env")
            .args(&line.arguments)
            .current_dir(&self.paths.checkout)
            .stdin(Stdio::null())
            .status()?;
        let verdict = if status.success() { "ok" } else { "not ok" };
        Ok((format!("{verdict} 1 {words}\n"), status))
    }

    fn boot(&self, line: &Line, share: &Path, is_alone: bool) -> Result<(String, ExitStatus)> {
        fs::create_dir(share)?;
        for program in &self.programs {
            fs::copy(program, share.join(program.file_name().unwrap_or_default()))?;
        }
        let mut run = Command::new(passes::runner());
        run.args(["run", "--host-commands", "--share"])
            .arg(share)
            .args(&line.options)
            .arg("--")
            .args(self.options.command.iter().chain(&line.arguments))
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        // Boards that run together would mix their output.
        let log = share.with_extension("log");
        let mut output: Box<dyn Write> = if is_alone {
            Box::new(io::stdout())
        } else {
            let file = File::create(&log)?;
            run.stderr(file.try_clone()?);
            Box::new(file)
        };
        writeln!(output, "# boot: {}", line.name())?;

        let mut board = run.spawn()?;
        let mut results = String::new();
        for bytes in BufReader::new(board.stdout.take().expect("it is piped")).split(b'\n') {
            let text = format!("{}\n", String::from_utf8_lossy(&bytes?));
            output.write_all(text.as_bytes())?;
            results += &text;
        }
        let status = board.wait()?;
        if !is_alone {
            io::copy(&mut File::open(log)?, &mut io::stdout().lock())?;
        }
        Ok((results, status))
    }
}
