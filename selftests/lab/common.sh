# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Shared by the scripts beside it, which run inside tools/lab/enter.

lab=${SLUICE_CHECKOUT:?run this inside tools/lab/enter}/tools/lab
selftest=(./sluice_selftest --keep . --checker 'on-host ./sluice-check.host')

# Builds the selftests for the guest and the checker for the host, and installs
# them in a new directory, $share.
install_selftests() {
	local kernel

	kernel=$("$lab/lab" kernel-tree)
	share=$(mktemp -d "$SLUICE_BUILD/selftests.XXXXXX")
	echo "selftests: building" >&2
	MAKEFLAGS='' make --silent -C "$SLUICE_CHECKOUT/selftests" KDIR="$kernel" \
		CROSS_COMPILE=aarch64-linux-gnu- OUTPUT="$SLUICE_BUILD/selftests" >/dev/null
	cp "$SLUICE_BUILD"/selftests/* "$share"
	cargo build --quiet --release --manifest-path "$SLUICE_CHECKOUT/selftests/check/Cargo.toml"
	cp "$CARGO_TARGET_DIR/release/sluice-check" "$share/sluice-check.host"
}

# Usage: run_selftest [OPTION OF tools/lab/run]... -- [ARGUMENT OF sluice_selftest]...
run_selftest() {
	local options=()

	while [ "$1" != -- ]; do
		options+=("$1")
		shift
	done
	shift
	"$lab/run" --share "$share" --host-commands "${options[@]}" -- "${selftest[@]}" "$@" </dev/null
}
