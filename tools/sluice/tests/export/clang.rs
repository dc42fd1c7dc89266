// SPDX-License-Identifier: GPL-2.0

//! clang builds a program with the profile of its own run in the lab.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::program::Desk;

const SOURCE: &str = "volatile int seen;
__attribute__((noinline)) void rare(void) { seen++; }
__attribute__((noinline)) void common(void) { seen--; }
static inline void choose(int i) {
    if (i % 10 == 0)
        rare();
    else
        common();
}
int main(void) {
    for (volatile int i = 0; i < 10000; i++)
        choose(i);
}
";

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "fetches clang, and boots a board"]
fn clang_takes_the_profile() {
    let (desk, lab) = (
        Desk::with(&[]),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../lab/lab"),
    );
    let packages = ["clang-19", "libclang-common-19-dev", "libclang-cpp19"];
    let root = output(Command::new(&lab).arg("host-packages").args(packages));
    let llvm = Path::new(root.trim()).join("usr/lib/llvm-19");
    let clang = |arguments: &str| {
        let mut clang = Command::new(llvm.join("bin/clang"));
        clang.args([
            "--target=aarch64-linux-gnu",
            "-O2",
            "-g",
            "-fdebug-info-for-profiling",
            "-Werror",
            "program.c",
        ]);
        output(clang.args(arguments.split(' ')).current_dir(&desk.0))
    };
    fs::write(desk.path("program.c"), SOURCE).unwrap();
    fs::remove_file(desk.path("perf.data")).unwrap();
    clang("-static -o program");
    let record = "-- perf record -e cs_etm//u -o perf.data ./program";
    output(
        Command::new(lab)
            .args(["run", "--share"])
            .arg(desk.path(""))
            .args(record.split(' ')),
    );

    let (status, _, errors) = desk.export("--format llvm --binary program -o profile");
    assert_eq!(status, 0, "{errors}");
    let profile = fs::read_to_string(desk.path("profile")).unwrap();
    for line in [
        "\n  2: 1000 rare:1000\n",
        "\n  4: 9000 common:9000\n",
        ": choose:",
    ] {
        assert!(profile.contains(line), "{profile}");
    }
    // LLVM adds 1 to each count.
    let code = clang("-fprofile-sample-use=profile -S -emit-llvm -o -");
    for weight in [
        "\"branch_weights\", i32 1001, i32 9001",
        "\"function_entry_count\", i64 9001",
    ] {
        assert!(code.contains(weight), "{profile}\n{code}");
    }
}
