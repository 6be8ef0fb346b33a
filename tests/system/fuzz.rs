//! Seeded mutation of the files that users bring. `GPUACCT_FUZZ_ROUNDS` sets how long it goes on.

use std::io::Write;

use base64::Engine;
use gpuacct_analysis::ledger::settle_unreported;
use gpuacct_billing::mapping::Mapping;
use gpuacct_slurm::sacct::{self, Entry};
use gpuacct_units::period::Zone;

const SACCT_TEXT: &[u8] = include_bytes!("../../crates/slurm/samples/sacct.txt");
const SACCT_JSON: &[u8] = include_bytes!("../../crates/slurm/samples/sacct.json");
const MAPPING: &[u8] = include_bytes!("../../crates/billing/samples/mapping.csv");

const PIECES: [&[u8]; 22] = [
    b"|",
    b"\n",
    b"\r",
    b"\"",
    b",",
    b";",
    b"\0",
    b"\xff\xfe",
    b"\xc3",
    "é".as_bytes(),
    b"-",
    b"_",
    b"[",
    b"=",
    b"4294967295",
    b"99999999999999999999",
    b"-9999-01-01T00:00:00",
    b"9999-12-31T23:59:59",
    b"4294967295-4294967295:4294967295:1",
    b"gres/gpu:x=4294967295,",
    b"JobName|",
    b"{\"set\":true}",
];

fn mutants(seeds: &[&[u8]]) -> impl Iterator<Item = Vec<u8>> {
    let rounds =
        std::env::var("GPUACCT_FUZZ_ROUNDS").map_or(5_000, |rounds| rounds.parse().unwrap());
    (0..rounds).map(|round| {
        let mut rng = fastrand::Rng::with_seed(round);
        let mut bytes = seeds[rng.usize(..seeds.len())].to_vec();
        for _ in 0..rng.usize(1..6) {
            let (at, from) = (rng.usize(..=bytes.len()), rng.usize(..=bytes.len()));
            let span = |at: usize, length: usize| at..bytes.len().min(at + length);
            // Often a whole value is replaced, which gets further than a broken one.
            let value = bytes[at..].iter().take_while(|byte| !b"|,\n".contains(byte)).count();
            let (place, new) = match rng.u8(..5) {
                0 => (span(at, 1), vec![rng.u8(..)]),
                1 => (span(at, rng.usize(..30)), vec![]),
                2 => (span(at, 0), bytes[span(from, rng.usize(..60))].to_vec()),
                3 => (span(at, 0), PIECES[rng.usize(..PIECES.len())].to_vec()),
                _ => (span(at, value), PIECES[rng.usize(..PIECES.len())].to_vec()),
            };
            bytes.splice(place, new);
        }
        bytes
    })
}

#[test]
fn no_dump_panics_and_every_run_read_can_be_stored() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(br#"{"nodes":{"n1":{"gpu_utilization":{"0":50}}}}"#).unwrap();
    let summary = base64::engine::general_purpose::STANDARD.encode(packer.finish().unwrap());
    let other = format!(
        "JobID|Submit|Start|Elapsed|Suspended|Timelimit|NodeList|AllocTRES|AdminComment|JobName\n\
         1_2|1772323100|2026-03-01T00:00:00+01:00|1-00:00:01|00:00:05|10:00|n[1-3]|gres/gpu=3|JS1:{summary}|x\n"
    );
    let options = sacct::Options { fields: vec![], delimiter: None, zone: Zone::UTC };
    let csv = b",JobID,Start,Elapsed,AllocGRES,JobName\n0,1.0,1772323200,00:05,\"gpu:1,x:2\",\"a\n\"\"\"\n";
    let fixed = b"JobID      Start Elapsed  AllocTRES \n----- ---------- ------- ---------- \n\
        1     1772323200   00:05 gres/gpu=1 \n";
    for bytes in mutants(&[SACCT_TEXT, SACCT_JSON, other.as_bytes(), csv, fixed]) {
        let mut entries = Vec::new();
        let _ = sacct::read(&bytes[..], &options, &mut |_, entry| {
            entries.push(entry);
            Ok(())
        });
        for entry in entries {
            let Entry::Run(facts, _) = entry else { continue };
            for usage in settle_unreported(&facts, &[]).into_iter().map(|entry| entry.usage) {
                let is_ordered =
                    [usage.busy_ms, usage.util_ms, usage.allocated_ms, i64::MAX as u64].is_sorted();
                assert!(is_ordered, "{}", bytes.escape_ascii());
            }
        }
    }
}

#[test]
fn no_mapping_panics_and_every_error_names_a_line_of_it() {
    for bytes in mutants(&[MAPPING]) {
        if let Err(error) = Mapping::parse(&bytes) {
            let lines = 1 + bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
            assert!((1..=lines).contains(&error.line), "{error}: {}", bytes.escape_ascii());
        }
    }
}
