//! Finds Xids in the kernel's log, for the times when NVML is let go of while jobs run.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use crate::clock::Moment;
use crate::measure::XidEvent;

/// The kernel hands out a record only to a buffer that has room for all of it.
const BUFFER_BYTES: usize = 16 << 10;
/// A failing card can write without end.
const MAX_RECORDS: usize = 10_000;

/// Where a card is on the bus, which is how the kernel names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

/// The log from the time at which this was opened.
pub struct KernelLog {
    file: File,
    opened_ms: i64,
}

impl KernelLog {
    /// None where it cannot be read, as in most containers.
    pub fn from_now() -> Option<Self> {
        let mut options = File::options();
        let mut file = options.read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
        file.seek(SeekFrom::End(0)).ok()?;
        Some(Self { file, opened_ms: Moment::now().boot_ms })
    }

    /// The log's clock drifts from ours, so they are all dated at the opening.
    pub fn xids(self) -> Vec<(PciAddress, XidEvent)> {
        let records = BufReader::with_capacity(BUFFER_BYTES, self.file).split(b'\n');
        // A broken pipe says that some records have been overwritten.
        let is_readable = |record: &std::io::Result<_>| {
            record.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::BrokenPipe)
        };
        (records.take(MAX_RECORDS).take_while(is_readable).flatten())
            .filter_map(|record| parse(&String::from_utf8_lossy(&record), self.opened_ms))
            .collect()
    }
}

/// Reads a record such as `4,731,5140900,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 31, pid=7`.
fn parse(record: &str, boot_ms: i64) -> Option<(PciAddress, XidEvent)> {
    let (head, message) = record.split_once(';')?;
    // From 8 on, a program has written it, and not the kernel.
    head.split(',').next()?.parse::<u32>().ok().filter(|&priority| priority < 8)?;
    let (place, rest) = message.strip_prefix("NVRM: Xid (PCI:")?.split_once("): ")?;
    let mut words = place.split(' ');
    let mut numbers = words.next()?.split([':', '.']).map(|it| u32::from_str_radix(it, 16).ok());
    let address =
        PciAddress { domain: numbers.next()??, bus: numbers.next()??, device: numbers.next()?? };
    let gpu_instance_id = words.find_map(|word| word.strip_prefix("GPU-I:")?.parse().ok());
    let code = rest.split(',').next()?.parse().ok()?;
    Some((address, XidEvent { boot_ms, code, gpu_instance_id }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn found(record: &str) -> Option<(u32, u32, Option<u32>)> {
        parse(record, 0).map(|(address, xid)| (address.bus, xid.code, xid.gpu_instance_id))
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
            parse(&format!("4,1,1,-;NVRM: Xid (PCI:{text}"), 0);
            let forged = parse(&format!("14,{text}"), 0);
            prop_assert!(forged.is_none());
        }
    }
}
