//! Checks, from the collector's host, that other hosts can reach its port.
//!
//! A host cannot try its own firewall. So this goes by where the collector listens, by whether any
//! other host gets through, and by what the firewall says of itself.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use gpuacct_record::doctor::Diagnosis;

use super::nodes::Node;
use super::programs;
use crate::commands::setup::is_this_host;

/// A listening socket's state in /proc/net/tcp.
const LISTEN: &str = "0A";

/// Without `can_ask`, nothing is known of who gets through.
pub fn check(diagnosis: &mut Diagnosis, url: &str, nodes: &[Node], can_ask: bool, now_ms: i64) {
    let port = port_of(url);
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| fs::read_to_string(it).unwrap_or_default());
    let listeners = listeners(&tables.concat(), port);
    if listeners.is_empty() {
        return;
    }
    let is_remote = |node: &Node| !is_this_host(&node.in_slurm.address);
    if nodes.iter().any(|node| node.is_reporting(now_ms) && is_remote(node)) {
        return diagnosis.ok("port", format!("other hosts reach port {port}"));
    }
    let Some(other) = nodes.iter().find(|node| node.in_slurm.is_up() && is_remote(node)) else {
        return;
    };
    if listeners.iter().all(IpAddr::is_loopback) {
        let message =
            format!("the collector listens only on loopback, which {} cannot reach", other.name);
        let fix = format!(
            "set `listen = \"0.0.0.0:{port}\"` under [collector], and restart the collector"
        );
        return diagnosis.fail("port", message, fix);
    }
    if !can_ask {
        return;
    }
    let message = format!("no other host has reached port {port} in the last ten minutes");
    let fix =
        format!("open TCP port {port} to the cluster; `gpuacct doctor` on {} tries it", other.name);
    match firewall_that_closes(port) {
        Some(firewall) => {
            diagnosis.fail("port", format!("{message}, and {firewall} has no rule for it"), fix)
        }
        None => diagnosis.warn("port", format!("{message}, so it may be closed"), fix),
    }
}

fn port_of(url: &str) -> u16 {
    let place = url.trim_start_matches("http://").split('/').next().unwrap_or_default();
    place.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(80)
}

/// The addresses that listen on `port`, from the kernel's tables of TCP sockets.
fn listeners(tables: &str, port: u16) -> Vec<IpAddr> {
    let listener = |line: &str| {
        let [_, local, _, LISTEN, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let (address, its_port) = local.split_once(':')?;
        (u16::from_str_radix(its_port, 16) == Ok(port)).then_some(())?;
        // Each four bytes are printed as one number, in the host's byte order.
        let word = |at: usize| u32::from_str_radix(address.get(at..at + 8)?, 16).ok();
        let words = (0..address.len()).step_by(8).map(|at| Some(word(at)?.to_ne_bytes()));
        match words.collect::<Option<Vec<_>>>()?.concat()[..] {
            [a, b, c, d] => Some(Ipv4Addr::new(a, b, c, d).into()),
            ref bytes => Some(Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical()),
        }
    };
    tables.lines().filter_map(listener).collect()
}

/// The name of a firewall that runs here, and names the port in none of its rules.
fn firewall_that_closes(port: u16) -> Option<&'static str> {
    let lacks_port = |rules: &String| !rules.contains(&port.to_string());
    let firewalld = || programs::ask("firewall-cmd", &["--list-all-zones"]).filter(lacks_port);
    let is_active = |rules: &String| rules.starts_with("Status: active");
    let ufw = || programs::ask("ufw", &["status"]).filter(is_active).filter(lacks_port);
    firewalld().map(|_| "firewalld").or_else(|| ufw().map(|_| "ufw"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_tables_give_the_listeners() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port();
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        assert!(listeners(&table, port).contains(&Ipv4Addr::LOCALHOST.into()));

        let any = "0".repeat(32);
        let table = format!("0: {any}:1AB8 {any}:0000 0A x\n1: {any}:1AB8 {any}:0050 01 x\n");
        assert_eq!(listeners(&table, 6840), [Ipv6Addr::UNSPECIFIED]);
        for end in 0..=32 {
            let line = format!("0: {}å:1AB8 x 0A", &any[..end]);
            assert!(listeners(&line, 6840).is_empty());
        }
        assert_eq!(["http://[::1]:7/a", "http://head", "http://[::1]"].map(port_of), [7, 80, 80]);
    }
}
