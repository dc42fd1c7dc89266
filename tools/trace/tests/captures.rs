// SPDX-License-Identifier: GPL-2.0

//! On the captures in Debian's source of OpenCSD, the decoder follows the same instructions as
//! OpenCSD's own does. They have a return stack, cycle counts and source addresses, which the lab's
//! model lacks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ini::Ini;
use sluice_trace::code::Image;
use sluice_trace::etm::{
    self, Context, Deframer, Follower, Memory, Observer, Packets, Place, Region, Transfer,
};
use sluice_trace::file::Unit;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

fn number(text: &str) -> u64 {
    match text.trim().to_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => text.trim().parse().unwrap(),
    }
}

struct Listing<'a> {
    image: &'a Image,
    nothing: &'a Image,
    is_aarch32: bool,
    addresses: Vec<u64>,
}

impl<'a> Memory<'a> for Listing<'a> {
    fn region(&mut self, _: u64) -> Region<'a> {
        let image = if self.is_aarch32 {
            self.nothing
        } else {
            self.image
        };
        Region {
            start: 0,
            size: u64::MAX,
            bias: 0,
            image,
        }
    }

    fn set_context(&mut self, context: Context) {
        self.is_aarch32 = context.is_aarch32;
    }
}

impl<'a> Observer<'a> for Listing<'a> {
    fn entered(&mut self, _: Transfer, _: Place<'a>) {}

    fn ran(&mut self, _: &'a Image, first: Place<'a>, count: u32) {
        self.addresses
            .extend((first.address..).step_by(4).take(count as usize));
    }
}

/// One of OpenCSD's snapshots: trace buffers, their sources, and the code.
struct Capture {
    directory: PathBuf,
    trace: Ini,
    devices: BTreeMap<String, Ini>,
}

impl Capture {
    fn open(name: &str) -> Self {
        let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lab/lab");
        let source = output(Command::new(lab).args(["source", "libopencsd"]));
        let directory = Path::new(source.trim()).join("decoder/tests").join(name);
        let load = |file: &str| Ini::load_from_file_noescape(directory.join(file)).unwrap();
        let top = load("snapshot.ini");
        let devices = top["device_list"].iter().map(|(_, file)| load(file));
        let devices = devices
            .map(|device| (device["device"]["name"].to_owned(), device))
            .collect();
        Self {
            trace: load(&top["trace"]["metadata"]),
            directory,
            devices,
        }
    }

    fn image(&self) -> Image {
        let mut image = Image::empty("dumps");
        let sections = self.devices.values().flat_map(Ini::iter);
        for (_, dump) in
            sections.filter(|(name, _)| name.is_some_and(|name| name.starts_with("dump")))
        {
            let bytes = fs::read(self.directory.join(&dump["file"])).unwrap();
            let bytes = &bytes[dump.get("offset").map_or(0, number) as usize..];
            let length = dump.get("length").map_or(u64::MAX, number) as usize;
            image.add_code(number(&dump["address"]), &bytes[..length.min(bytes.len())]);
        }
        image
    }

    /// Each ETM or ETE, and the name of its buffer.
    fn sources(&self) -> Vec<(Unit, &str)> {
        let source = |(name, buffer)| {
            let registers = self.devices.get(name)?["regs"].iter();
            let registers: BTreeMap<_, _> = registers
                .map(|(key, value)| (key.split('(').next().unwrap(), value))
                .collect();
            let get = |name| {
                registers
                    .get(name)
                    .map(|value| number(value.rsplit('=').next().unwrap()) as u32)
            };
            let unit = Unit {
                configr: get("TRCCONFIGR")?,
                trace_id: get("TRCTRACEIDR")? as u8,
                idr: ["TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCIDR8"]
                    .map(|name| get(name).unwrap_or(0)),
                devarch: get("TRCDEVARCH"),
                has_virtual_time: false,
            };
            Some((unit, buffer))
        };
        self.trace["source_buffers"]
            .iter()
            .filter_map(source)
            .collect()
    }

    fn ours(&self, unit: &Unit, buffer: &str) -> Result<Vec<u64>> {
        etm::check_support(unit)?;
        let mut sections = self.trace.iter().map(|(_, section)| section);
        let buffer = sections
            .find(|section| section.get("name") == Some(buffer))
            .unwrap();
        let mut bytes = fs::read(self.directory.join(&buffer["file"]))?;
        if &buffer["format"] == "coresight" {
            let mut deframer = Deframer::starting_with(0);
            deframer.feed(&bytes);
            bytes = deframer.streams.swap_remove(unit.trace_id.into());
        }
        let (image, nothing) = (self.image(), Image::empty("nothing"));
        let mut listing = Listing {
            image: &image,
            nothing: &nothing,
            is_aarch32: false,
            addresses: Vec::new(),
        };
        let mut follower = Follower::default();
        follower.start(unit);
        Packets::new(unit, &bytes).try_for_each(|packet| follower.take(packet, &mut listing))?;
        Ok(listing.addresses)
    }

    fn theirs(&self, unit: &Unit, buffer: &str, is_alone: bool) -> Vec<u64> {
        let mut lister = Command::new("trc_pkt_lister");
        lister.args([
            "-decode",
            "-decode_only",
            "-logstdout",
            "-logfilename",
            "/dev/null",
            "-src_name",
            buffer,
            "-ss_dir",
        ]);
        let (listing, own) = (
            output(lister.arg(&self.directory)),
            format!(" ID:{:x};", unit.trace_id),
        );
        let lines = listing
            .lines()
            .filter(|line| (is_alone || line.contains(&own)) && line.contains("(ISA=A64)"));
        let ranges = lines.filter_map(|line| {
            line.split_once("exec range=")?
                .1
                .split_once(']')?
                .0
                .split_once(":[")
        });
        ranges
            .flat_map(|(start, end)| (number(start)..number(end)).step_by(4))
            .collect()
    }
}

fn compare(name: &str) {
    let (capture, mut total) = (Capture::open(name), 0);
    let sources = capture.sources();
    for (unit, buffer) in &sources {
        let is_alone = sources.iter().filter(|(_, other)| other == buffer).count() == 1;
        let (ours, theirs) = (
            capture.ours(unit, buffer).unwrap(),
            capture.theirs(unit, buffer, is_alone),
        );
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        let near = |list: &[u64]| {
            format!(
                "{:x?} of {}",
                Vec::from_iter(list.iter().skip(same.saturating_sub(2)).take(6)),
                list.len()
            )
        };
        assert!(
            ours == theirs,
            "source {:x} in {buffer}, after {same}: {}, and not {}",
            unit.trace_id,
            near(&ours),
            near(&theirs)
        );
        total += same;
    }
    println!("{name}: {total} instructions");
    assert!(total > 0);
}

fn expect_refusal(name: &str, feature: &str) {
    let capture = Capture::open(name);
    let mut errors = capture
        .sources()
        .into_iter()
        .filter_map(|(unit, buffer)| capture.ours(&unit, buffer).err());
    assert!(errors.next().unwrap().to_string().contains(feature));
}

macro_rules! same {
    ($($test:ident: $name:literal,)*) => {
        $(#[test] fn $test() { compare($name) })*
    };
}

same! {
    single_step: "snapshots/a57_single_step",
    user_code_on_six_cpus: "snapshots/juno-uname-002",
    kernel_code: "snapshots/juno_r1_1",
    dumps_with_offsets: "snapshots/test-file-mem-offsets",
    ete: "snapshots-ete/001-ack_test",
    ete_with_secure_code: "snapshots-ete/002-ack_test_scr",
    consistent_branches: "snapshots-ete/ete-bc-instr",
    instrumentation: "snapshots-ete/ete-ite-instr",
    waits_with_timeouts: "snapshots-ete/ete-wfet",
    ete_ip: "snapshots-ete/ete_ip",
    ete_mem: "snapshots-ete/ete_mem",
    pointer_authentication: "snapshots-ete/pauth_lr",
    pointer_authentication_by_register: "snapshots-ete/pauth_lr_Rm",
    realms: "snapshots-ete/rme_test",
    s_9001: "snapshots-ete/s_9001",
    source_addresses_and_cycle_counts: "snapshots-ete/src_addr",
    software_step: "snapshots-ete/ss_ib_el1ns",
    both_context_ids: "snapshots-ete/trace_file_cid_vmid",
    virtual_context_ids: "snapshots-ete/trace_file_vmid",
    long_timestamps: "snapshots-ete/ts_bit64_set",
    timestamp_markers: "snapshots-ete/ts_marker",
}

/// The capture lacks some code, in which the return stack changes unseen. OpenCSD goes on with the
/// entries that it has, and so invents paths. We wait for the next address.
#[test]
fn return_stack() {
    let capture = Capture::open("snapshots/juno-ret-stck");
    let (mut followed, mut total) = (0, 0);
    for (unit, buffer) in capture.sources() {
        let (ours, theirs) = (
            capture.ours(&unit, buffer).unwrap(),
            capture.theirs(&unit, buffer, false),
        );
        let mut rest = theirs.iter();
        assert!(ours.iter().all(|own| rest.any(|other| other == own)));
        (followed, total) = (followed + ours.len(), total + theirs.len());
    }
    println!("{followed} of {total} instructions");
    assert!(followed * 100 > total * 99);
}

#[test]
#[ignore = "OpenCSD takes half a minute to list it"]
fn exact_match_addresses() {
    compare("snapshots/bugfix-exact-match");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for name in ["ete_spec_1", "ete_spec_2", "ete_spec_3"] {
        expect_refusal(&format!("snapshots-ete/{name}"), "speculative");
    }
    for name in ["tme_simple", "tme_tcancel", "tme_test"] {
        expect_refusal(&format!("snapshots-ete/{name}"), "transactional memory");
    }
    expect_refusal("snapshots-ete/q_elem", "Q elements");
}
