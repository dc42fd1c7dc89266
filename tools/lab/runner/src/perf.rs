// SPDX-License-Identifier: GPL-2.0
//! perf for the guest, from the kernel's unmodified source. Debian's is stripped, and perf's own
//! tests look for its symbols and line numbers in the trace.

use crate::archive::{Archive, SUITE};
use crate::cache::{self, Key};
use crate::debian_kernel::DebianKernel;
use crate::paths::Paths;
use crate::step::cross_make;
use anyhow::Result;
use std::fs::{self, Permissions};
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

const LIBRARIES: [&str; 8] = [
    "libc6-dev",
    "libdw-dev",
    "libelf-dev",
    "libopencsd-dev",
    "libpython3-dev",
    "libtraceevent-dev",
    "libzstd-dev",
    "zlib1g-dev",
];

/// It is installed over Debian's. All that its CoreSight tests can do without is left out.
const SETTINGS: &str = "prefix=/usr perfexecdir=lib/perf-core CORESIGHT=1 WERROR=0 NO_JEVENTS=1 \
    NO_LIBBPF=1 BUILD_BPF_SKEL=0 NO_LIBLLVM=1 NO_DEMANGLE=1 NO_JVMTI=1 NO_SDT=1 NO_SLANG=1 \
    NO_RUST=1 NO_SHELLCHECK=1 PYTHON=python3";

/// What perf's build reads of the kernel's source.
const SOURCES: [&str; 5] = ["tools", "scripts", "include", "arch/arm64", "Makefile"];

/// Returns a root directory with perf installed under `usr`.
pub fn build(paths: &Paths, kernel: &DebianKernel) -> Result<PathBuf> {
    let key = Key::default()
        .with_entry(&paths.build_root)
        .with(&kernel.release)
        .with(format!("{LIBRARIES:?} {SETTINGS}"));
    let dir = cache::entry(&paths.cache, "perf", key, |dir, step| {
        let work = tempfile::tempdir_in(dir)?;
        let (sysroot, source) = (work.path().join("sysroot"), work.path().join("source"));
        Archive::open(dir, &[("deb", SUITE)], step)?
            .unpack_with_dependencies(&LIBRARIES, &sysroot)?;
        symlink("usr/lib", sysroot.join("lib"))?;
        fs::create_dir(&source)?;
        step.run(
            kernel
                .unpack_source(&source)
                .args(["--wildcards", "--no-wildcards-match-slash"])
                .args(SOURCES.map(|path| format!("*/{path}"))),
        )?;
        step.run(
            make_against(&sysroot)?
                .args(SETTINGS.split(' '))
                .arg(format!("DESTDIR={}", dir.join("root").display()))
                .args(["-f", "Makefile.perf", "install-bin"])
                .current_dir(source.join("tools/perf")),
        )
    })?;
    Ok(dir.join("root"))
}

fn make_against(sysroot: &Path) -> Result<Command> {
    // Debian's script knows where it has been unpacked, but names the libraries' final place.
    let python_config = sysroot.join("python3-config");
    let root = sysroot.display();
    fs::write(
        &python_config,
        format!(
            "#!/bin/sh\n'{root}/usr/bin/aarch64-linux-gnu-python3-config' \"$@\" | \
             sed 's|-L/usr|-L{root}/usr|g'\n"
        ),
    )?;
    fs::set_permissions(&python_config, Permissions::from_mode(0o755))?;

    let libraries = format!("{root}/usr/lib/aarch64-linux-gnu");
    let mut make = cross_make();
    make.arg(format!("PYTHON_CONFIG={}", python_config.display()))
        .arg(format!("EXTRA_CFLAGS=--sysroot={root} -O1"))
        .arg("PKG_CONFIG=pkg-config")
        .env(
            "LDFLAGS",
            format!("--sysroot={root} -L{libraries} -Wl,-rpath-link={libraries}"),
        )
        .env("PKG_CONFIG_SYSROOT_DIR", sysroot)
        .env("PKG_CONFIG_LIBDIR", format!("{libraries}/pkgconfig"));
    Ok(make)
}
