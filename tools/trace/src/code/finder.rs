// SPDX-License-Identifier: GPL-2.0

//! Looks for the files that a recording names.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::elf::ELFMAG;
use object::Object;

use super::elf::{self, Elf};
use super::{kernel, Image};

/// Code that a recording refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wanted {
    File {
        path: PathBuf,
        build_id: Option<Vec<u8>>,
    },
    Vdso {
        build_id: Option<Vec<u8>>,
    },
    Kernel,
    /// Made at run time.
    Anonymous,
    /// At an address for which the recording has no mapping.
    Unmapped,
    Aarch32,
}

impl Wanted {
    /// A short name.
    pub fn name(&self) -> String {
        match self {
            Self::File { path, .. } => path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            Self::Vdso { .. } => "[vdso]".into(),
            Self::Kernel => "[kernel]".into(),
            Self::Anonymous => "[anonymous]".into(),
            Self::Unmapped => "[unmapped]".into(),
            Self::Aarch32 => "[AArch32]".into(),
        }
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        match self {
            Self::File { build_id, .. } | Self::Vdso { build_id } => build_id.as_deref(),
            _ => None,
        }
    }
}

/// Why there is no image.
#[derive(Debug)]
pub enum Absence {
    NotFound,
    /// This file is not the one that ran, and why.
    Mismatch(PathBuf, String),
    Damaged(PathBuf, anyhow::Error),
}

/// Where to look.
#[derive(Clone, Debug, Default)]
pub struct Finder {
    /// A file to try first, for whichever has its build ID or else its name.
    pub binary: Option<PathBuf>,
    /// A copy of the recording machine's files, in their places or all at its top.
    pub symfs: Option<PathBuf>,
    /// perf's cache of files by build ID.
    pub cache: Option<PathBuf>,
    /// The `kcore_dir` of a recording.
    pub kcore: Option<PathBuf>,
    /// The recording was made on the running kernel, whose vDSO this process has too.
    pub has_same_kernel: bool,
}

impl Finder {
    pub fn find(&self, wanted: &Wanted) -> Result<Image, Absence> {
        if let (Wanted::Kernel, Some(directory)) = (wanted, &self.kcore) {
            let image = kernel::read(&wanted.name(), directory);
            return image.map_err(|error| Absence::Damaged(directory.clone(), error));
        }
        let mut absence = Absence::NotFound;
        for path in self
            .candidates(wanted)
            .into_iter()
            .filter(|path| path.is_file())
        {
            match (self.read(wanted, &path), &absence) {
                (Ok(image), _) => return Ok(image),
                (Err(other), Absence::NotFound) => absence = other,
                (Err(_), _) => {}
            }
        }
        let is_own = matches!(wanted, Wanted::Vdso { .. }) && self.has_same_kernel;
        let own = || self.parse(wanted, Path::new("[vdso]"), &own_vdso()?).ok();
        is_own.then(own).flatten().ok_or(absence)
    }

    fn candidates(&self, wanted: &Wanted) -> Vec<PathBuf> {
        let (name, id) = (wanted.name(), wanted.build_id());
        let in_symfs = |path: &Path| {
            Some(
                self.symfs
                    .as_ref()?
                    .join(path.strip_prefix("/").unwrap_or(path)),
            )
        };
        let cached = |kind: &str| Some(by_build_id(self.cache.as_ref()?, id?)?.join(kind));
        let candidates = match wanted {
            Wanted::File { path, .. } => vec![
                (self.binary.clone()).filter(|binary| match id {
                    Some(id) => has_build_id(binary, id),
                    None => binary.file_name() == path.file_name(),
                }),
                in_symfs(path),
                cached("elf"),
                in_symfs(Path::new(&name)),
                // Without an ID, nothing would show that this machine's file is another.
                (self.symfs.is_none() || id.is_some()).then(|| path.clone()),
            ],
            Wanted::Vdso { .. } => vec![cached("vdso"), in_symfs(Path::new(&name))],
            _ => Vec::new(),
        };
        candidates.into_iter().flatten().collect()
    }

    fn read(&self, wanted: &Wanted, path: &Path) -> Result<Image, Absence> {
        let bytes = read_elf(path)
            .map_err(|error| Absence::Mismatch(path.into(), format!("cannot be read: {error}")))?;
        let mut image = self.parse(wanted, path, &bytes)?;
        image.path = Some(path.into());
        Ok(image)
    }

    fn parse(&self, wanted: &Wanted, path: &Path, bytes: &[u8]) -> Result<Image, Absence> {
        let mismatch = |reason: &str| Err(Absence::Mismatch(path.into(), reason.into()));
        if !ELFMAG.starts_with(&bytes[..bytes.len().min(ELFMAG.len())]) {
            return mismatch("is not an ELF file");
        }
        if elf::is_foreign(bytes) {
            return mismatch("is not for AArch64");
        }
        let damaged = |error| Absence::Damaged(path.into(), error);
        let elf = Elf::parse(bytes).map_err(|error| damaged(error.into()))?;
        let id = elf
            .build_id()
            .context("cannot read its build ID")
            .map_err(damaged)?;
        if wanted
            .build_id()
            .is_some_and(|wanted| !id.is_some_and(|id| is_same_id(id, wanted)))
        {
            return mismatch("has another build ID");
        }
        let debug = id
            .and_then(|id| self.debug_file(id))
            .and_then(|path| read_elf(&path).ok());
        let debug = debug.as_deref().and_then(|bytes| Elf::parse(bytes).ok());
        let mut image = elf::read(&wanted.name(), &elf, debug.as_ref()).map_err(damaged)?;
        image.build_id = id.map(<[u8]>::to_vec);
        Ok(image)
    }

    /// The file with the debug information that was stripped from the one with this build ID.
    pub fn debug_file(&self, id: &[u8]) -> Option<PathBuf> {
        let installed = |root: &Path| {
            Some(by_build_id(&root.join("usr/lib/debug"), id)?.with_extension("debug"))
        };
        let cached = self.cache.as_ref().and_then(|cache| by_build_id(cache, id));
        let places = [
            self.symfs.as_deref().and_then(installed),
            cached.map(|entry| entry.join("debug")),
            installed(Path::new("/")),
        ];
        places.into_iter().flatten().find(|path| path.is_file())
    }
}

fn by_build_id(directory: &Path, id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(
        directory
            .join(".build-id")
            .join(hex::encode(first))
            .join(hex::encode(rest)),
    )
}

/// An old perf pads a short ID with zeros.
fn is_same_id(own: &[u8], recorded: &[u8]) -> bool {
    (recorded.strip_prefix(own)).is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
}

fn has_build_id(path: &Path, id: &[u8]) -> bool {
    let bytes = read_elf(path).unwrap_or_default();
    let own = Elf::parse(&*bytes).and_then(|elf| elf.build_id());
    own.is_ok_and(|own| own.is_some_and(|own| is_same_id(own, id)))
}

/// Reads no more than the start of a file of another kind, which may be huge.
fn read_elf(path: &Path) -> std::io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref()
        .take(ELFMAG.len() as u64)
        .read_to_end(&mut bytes)?;
    if bytes == ELFMAG {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.ends_with("[vdso]"))?;
    let mut ends = line
        .split([' ', '-'])
        .map(|end| u64::from_str_radix(end, 16).ok());
    let (start, end) = (ends.next()??, ends.next()??);
    let mut bytes = vec![0; end.checked_sub(start)? as usize];
    File::open("/proc/self/mem")
        .ok()?
        .read_exact_at(&mut bytes, start)
        .ok()?;
    Some(bytes)
}
