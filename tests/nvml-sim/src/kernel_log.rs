//! The driver's lines in the kernel's log, in the form of `/dev/kmsg`. A test cluster mounts the file there.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};

use crate::machine::Machine;
use crate::script::{Fault, Incident};

pub const FILE: &str = "kmsg";

/// Logs the incident's Xid, if it has one and the machine has a log.
pub fn append(dir: &Path, machine: &Machine, incident: &Incident) -> io::Result<()> {
    let (code, instance) = match incident.fault {
        Fault::Xid { code, instance } => (code, instance),
        Fault::RemapPending => (63, None),
        Fault::RemapFailed => (64, None),
        _ => return Ok(()),
    };
    let bus = machine.cards.iter().position(|card| card.minor == incident.minor);
    let (Some(bus), Ok(mut file)) = (bus, File::options().append(true).open(dir.join(FILE))) else {
        return Ok(());
    };
    // The length grows with each record, as the kernel's number does.
    let sequence = file.metadata()?.len();
    let uptime = clock_gettime(ClockId::Monotonic);
    let time_us = uptime.tv_sec * 1_000_000 + uptime.tv_nsec / 1000;
    let instance = instance.map_or(String::new(), |at| format!(" GPU-I:{:02} GPU-CI:00", at + 1));
    let place = format!("PCI:{:04x}:{bus:02x}:00{instance}", machine.pci_domain);
    let line = format!("4,{sequence},{time_us},-;NVRM: Xid ({place}): {code}, simulated\n");
    file.write_all(line.as_bytes())
}
