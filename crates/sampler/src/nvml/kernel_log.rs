//! Finds Xids in the kernel's log, which needs no NVML and so is in nobody's way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::measure::XidEvent;

/// The kernel hands out a record only to a buffer that has room for all of it.
const BUFFER_BYTES: usize = 16 << 10;
/// A failing card can write without end.
const MAX_RECORDS: usize = 10_000;
/// More than the largest usual log holds.
const MAX_OLD_RECORDS: usize = 1_000_000;

/// Where a card is on the bus, which is how the kernel names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

/// A record of the log that tells of an Xid.
struct Entry {
    sequence: u64,
    /// On the log's own clock, which starts at boot and drifts from ours.
    time_us: i64,
    address: PciAddress,
    code: u32,
    gpu_instance_id: Option<u32>,
}

/// It fails in most containers.
fn open() -> io::Result<BufReader<File>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, file))
}

/// Reads on to the end of the log, without waiting for more.
fn entries(log: &mut BufReader<File>, max_records: usize) -> impl Iterator<Item = Entry> {
    // A broken pipe says that some records have been overwritten.
    let is_readable = |record: &io::Result<_>| {
        record.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    (log.split(b'\n').take(max_records).take_while(is_readable).flatten())
        .filter_map(|record| parse(&String::from_utf8_lossy(&record)))
}

/// The log from the time at which this was opened, for when NVML is let go of while jobs run.
pub struct KernelLog {
    log: BufReader<File>,
    opened_ms: i64,
}

impl KernelLog {
    pub fn from_now() -> Option<Self> {
        let mut log = open().ok()?;
        log.get_mut().seek(SeekFrom::End(0)).ok()?;
        Some(Self { log, opened_ms: Moment::now().boot_ms })
    }

    /// They are all dated at the opening.
    pub fn xids(mut self) -> Vec<(PciAddress, XidEvent)> {
        let boot_ms = self.opened_ms;
        let event = |Entry { address, code, gpu_instance_id, .. }| {
            (address, XidEvent { boot_ms, code, gpu_instance_id })
        };
        entries(&mut self.log, MAX_RECORDS).map(event).collect()
    }
}

/// An Xid, with its record's number since boot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LoggedXid {
    pub sequence: u64,
    pub at_ms: i64,
    pub address: PciAddress,
    pub code: u32,
}

/// The whole log since boot, as it grows.
pub struct LogFollower {
    log: BufReader<File>,
    /// The first reading skips the records before this one.
    position: u64,
    read_at: Option<Moment>,
}

impl LogFollower {
    pub fn open(position: u64) -> io::Result<Self> {
        Ok(Self { log: open()?, position, read_at: None })
    }

    /// The Xids that it has not given before.
    pub fn new_xids(&mut self) -> Vec<LoggedXid> {
        let now = Moment::now();
        let earlier = self.read_at.replace(now);
        let position = std::mem::take(&mut self.position);
        let uptime = clock_gettime(ClockId::Monotonic);
        let uptime_ms = uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000;
        let max_age_ms = now.boot_ms - earlier.map_or(0, |at| at.boot_ms);
        let logged = |Entry { sequence, time_us, address, code, .. }| {
            let age_ms = (uptime_ms - time_us / 1000).clamp(0, max_age_ms);
            LoggedXid { sequence, at_ms: now.wall_ms - age_ms, address, code }
        };
        let max_records = if earlier.is_some() { MAX_RECORDS } else { MAX_OLD_RECORDS };
        entries(&mut self.log, max_records)
            .filter(|it| it.sequence >= position)
            .map(logged)
            .collect()
    }
}

/// Reads a record such as `4,731,5140900,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 31, pid=7`.
fn parse(record: &str) -> Option<Entry> {
    let (head, message) = record.split_once(';')?;
    let (place, rest) = message.strip_prefix("NVRM: Xid (PCI:")?.split_once("): ")?;
    let mut head = head.split(',');
    // From 8 on, a program has written it, and not the kernel.
    head.next()?.parse::<u32>().ok().filter(|&priority| priority < 8)?;
    let mut words = place.split(' ');
    let mut numbers = words.next()?.split([':', '.']).map(|it| u32::from_str_radix(it, 16).ok());
    Some(Entry {
        sequence: head.next()?.parse().ok()?,
        time_us: head.next()?.parse().ok()?,
        address: PciAddress {
            domain: numbers.next()??,
            bus: numbers.next()??,
            device: numbers.next()??,
        },
        code: rest.split(',').next()?.parse().ok()?,
        gpu_instance_id: words.find_map(|word| word.strip_prefix("GPU-I:")?.parse().ok()),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn found(record: &str) -> Option<(u32, u32, Option<u32>)> {
        parse(record).map(|xid| (xid.address.bus, xid.code, xid.gpu_instance_id))
    }

    #[test]
    fn only_the_kernels_own_xids_count() {
        let xid = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.";
        assert_eq!(found(&format!("4,7,51,-;{xid}")), Some((0x3b, 79, None)));
        assert_eq!(found(&format!("12,7,51,-;{xid}")), None);
        assert_eq!(found(&format!("4,7,51,-;a[5]: segfault in {xid}")), None);
        let of_instance = "4,7,51,-;NVRM: Xid (PCI:0000:c1:00 GPU-I:05 GPU-CI:00): 31, pid=7";
        assert_eq!(found(of_instance), Some((0xc1, 31, Some(5))));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn no_bytes_are_an_xid_of_a_program(bytes: Vec<u8>) {
            let text = String::from_utf8_lossy(&bytes);
            parse(&format!("4,1,1,-;NVRM: Xid (PCI:{text}"));
            let forged = parse(&format!("14,{text}"));
            prop_assert!(forged.is_none());
        }
    }
}
