// SPDX-License-Identifier: GPL-2.0

//! `make KDIR=...` names what makes a kernel tree unsuitable.

use std::fs;
use std::path::Path;
use std::process::Command;

const OPTIONS: [&str; 7] = [
    "ARM64",
    "RUST",
    "CORESIGHT",
    "MODULES",
    "TRACEPOINTS",
    "HIGH_RES_TIMERS",
    "CORESIGHT_SOURCE_ETM4X",
];

const SYMBOLS: &str = "coresight_pause_source\ncoresight_get_enable_clocks\n";
const METADATA: &str = "AtomicType\nIovIterDest\n";

/// A tree that passes the check, and whose build only says that it was reached.
fn tree(name: &str, edit: impl Fn(String) -> String) -> std::path::PathBuf {
    let tree = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let rustc = Command::new("rustc")
        .arg("--version")
        .output()
        .unwrap()
        .stdout;
    let config = OPTIONS.map(|name| format!("CONFIG_{name}=y\n")).concat()
        + "CONFIG_RUSTC_VERSION_TEXT="
        + std::str::from_utf8(&rustc).unwrap();
    for (file, text) in [
        ("include/config/auto.conf", edit(config).as_str()),
        ("include/config/kernel.release", "7.3.0\n"),
        ("Module.symvers", SYMBOLS),
        ("rust/libkernel.rmeta", METADATA),
        ("Makefile", "modules:\n\t@echo reached Kbuild >&2\n"),
    ] {
        fs::create_dir_all(tree.join(file).parent().unwrap()).unwrap();
        fs::write(tree.join(file), text).unwrap();
    }
    tree
}

fn expect(tree: &Path, succeeds: bool, message: &str) {
    let output = Command::new("make")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))
        .arg("module")
        .arg(format!("KDIR={}", tree.display()))
        .arg(format!("BUILD={}", tree.join("out").display()))
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains(message), "{errors}");
    assert_eq!(output.status.success(), succeeds, "{errors}");
}

#[test]
fn a_suitable_tree_is_built_against() {
    expect(&tree("suitable", |config| config), true, "reached Kbuild");
}

#[test]
fn each_missing_option_is_named() {
    for option in OPTIONS {
        let tree = tree(option, |config| {
            config.replace(&format!("CONFIG_{option}=y"), "")
        });
        expect(&tree, false, &format!("CONFIG_{option} is not set"));
    }
}

#[test]
fn a_stock_sink_driver_that_is_built_in_gets_a_warning() {
    let tree = tree("built-in", |config| config + "CONFIG_CORESIGHT_TRBE=y\n");
    expect(&tree, true, "CONFIG_CORESIGHT_TRBE is built in");
}

#[test]
fn another_rustc_is_named() {
    let tree = tree("rustc", |config| config.replace("=rustc 1.", "=rustc 0."));
    expect(
        &tree,
        false,
        "wrong rustc: the kernel was built with 'rustc 0.",
    );
}

#[test]
fn a_headers_package_is_recognised() {
    let tree = tree("headers", |config| config);
    fs::remove_file(tree.join("rust/libkernel.rmeta")).unwrap();
    expect(&tree, false, "no Rust metadata");
}

#[test]
fn what_an_older_kernel_lacks_is_named() {
    for (file, all, lacking, named) in [
        ("Module.symvers", SYMBOLS, "pause", "coresight_pause_source"),
        ("Module.symvers", SYMBOLS, "clocks", "get_enable_clocks"),
        ("rust/libkernel.rmeta", METADATA, "Atomic", "sync::atomic"),
        ("rust/libkernel.rmeta", METADATA, "Iov", "kernel::iov"),
    ] {
        let tree = tree(lacking, |config| config);
        fs::write(tree.join(file), all.replace(lacking, "")).unwrap();
        expect(&tree, false, named);
    }
}

#[test]
fn an_old_version_with_backports_is_built_against() {
    let tree = tree("backports", |config| config);
    fs::write(tree.join("include/config/kernel.release"), "6.12.1\n").unwrap();
    expect(&tree, true, "reached Kbuild");
}

#[test]
fn a_bare_directory_is_named() {
    let tree = tree("bare", |config| config);
    expect(
        &tree.join("rust"),
        false,
        "not a prepared kernel build tree",
    );
}
