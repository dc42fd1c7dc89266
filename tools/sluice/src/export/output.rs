// SPDX-License-Identifier: GPL-2.0

//! An output that appears whole or not at all.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use rustix::fs::{linkat, AtFlags, CWD};
use sluice_trace::file::is_recording;
use tempfile::NamedTempFile;

use super::{name, Format, Options};

pub struct Output {
    /// It has no name, so nothing is left of it if the command is killed.
    draft: File,
    /// Absent for standard output.
    path: Option<PathBuf>,
}

impl Output {
    pub fn prepare(options: &Options) -> Result<Self> {
        let path = options.output.clone().filter(|path| path != Path::new("-"));
        let mut directory = env::temp_dir();
        if let Some(path) = &path {
            let identity =
                |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
            let is_binary = options
                .binary
                .as_deref()
                .is_some_and(|binary| identity(binary) == identity(path));
            // `-o perf.data` is an easy slip.
            ensure!(
                !is_recording(path) && !is_binary,
                "{} is an input: -o takes the name of the file to write",
                name(path)
            );
            ensure!(
                !path.is_dir(),
                "{} is a directory: -o takes the name of the file to write",
                name(path)
            );
            directory = regular(path).map_or(directory, |(directory, _)| directory);
        } else {
            ensure!(
                options.format != Format::Perfetto || !io::stdout().is_terminal(),
                "the perfetto format is not text: name a file with -o"
            );
        }
        let draft = tempfile::tempfile_in(&directory);
        let draft =
            draft.with_context(|| format!("cannot create a file in {}", name(&directory)))?;
        Ok(Self { draft, path })
    }

    pub fn draft(&self) -> &File {
        &self.draft
    }

    pub fn publish(mut self) -> Result<()> {
        self.draft.rewind()?;
        let target = self.path.as_deref().map_or("standard output".into(), name);
        match self.copy() {
            // As after `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            copied => copied.with_context(|| format!("cannot write {target}")),
        }
    }

    fn copy(&mut self) -> io::Result<()> {
        let Some(path) = &self.path else {
            return io::copy(&mut self.draft, &mut io::stdout().lock()).map(drop);
        };
        let Some((directory, path)) = regular(path) else {
            return io::copy(&mut self.draft, &mut File::create(path)?).map(drop);
        };
        let own = format!("/proc/self/fd/{}", self.draft.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        match tempfile::Builder::new().make_in(&directory, link) {
            Ok(linked) => linked.persist(path)?,
            // Not every file system can give a name to a file that has none.
            Err(_) => {
                let mut copy = NamedTempFile::new_in(directory)?;
                io::copy(&mut self.draft, copy.as_file_mut())?;
                copy.as_file()
                    .set_permissions(self.draft.metadata()?.permissions())?;
                copy.persist(path)?;
            }
        }
        Ok(())
    }
}

/// The directory and the real path of an output that is not a device or a pipe.
fn regular(path: &Path) -> Option<(PathBuf, PathBuf)> {
    if path.exists() && !path.is_file() {
        return None;
    }
    let path = path
        .canonicalize()
        .or_else(|_| std::path::absolute(path))
        .ok()?;
    Some((path.parent()?.into(), path))
}
