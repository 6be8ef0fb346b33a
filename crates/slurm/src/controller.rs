//! The host of the primary slurmctld, as Slurm's config names it.

use std::net::IpAddr;

use crate::conf::Conf;

/// The primary controller. A backup and the floating `SlurmctldAddr` do not count, since the
/// database does not move with a failover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    /// Its host name. `ControlMachine` can list several, with commas.
    pub name: String,
    /// The name or address under which other hosts reach it.
    pub address: String,
}

impl Controller {
    /// The first `SlurmctldHost`, or else the older `ControlMachine`.
    pub fn of(conf: &Conf) -> Option<Self> {
        let (name, address) = match conf.values("SlurmctldHost").next() {
            Some(host) => match host.split_once('(') {
                Some((name, rest)) => (name, rest.strip_suffix(')')?),
                None => (host, host),
            },
            None => {
                let name = conf.value("ControlMachine")?;
                (name, conf.value("ControlAddr").unwrap_or(name))
            }
        };
        let address = address.trim_matches(['[', ']']);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        (!address.is_empty() && address.chars().all(is_plain))
            .then(|| Self { name: name.into(), address: address.into() })
    }

    /// `HOST:PORT`, with brackets around an IPv6 address.
    pub fn with_port(&self, port: u16) -> String {
        let address = &self.address;
        if address.contains(':') {
            format!("[{address}]:{port}")
        } else {
            format!("{address}:{port}")
        }
    }

    /// Whether its address can only ever mean the host that uses it, as on a single machine.
    pub fn is_on_loopback(&self) -> bool {
        self.address.eq_ignore_ascii_case("localhost")
            || self.address.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    /// Whether it is the host with this name. Domains do not count.
    pub fn is_named(&self, host_name: &str) -> bool {
        let short = |name: &str| name.split('.').next().unwrap_or(name).to_ascii_lowercase();
        self.name.split(',').map(short).any(|name| name == "localhost" || name == short(host_name))
    }

    pub fn is_this_host(&self) -> bool {
        self.is_named(&rustix::system::uname().nodename().to_string_lossy())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn controller(words: &str) -> Option<Controller> {
        Controller::of(&words.split(' ').map(String::from).collect())
    }

    #[test]
    fn the_primary_is_found_in_every_spelling() {
        for (words, expected) in [
            ("SlurmctldHost=head", "head:6840"),
            ("slurmctldhost=a(10.0.0.1) SlurmctldHost=b(10.0.0.2)", "10.0.0.1:6840"),
            ("SlurmctldAddr=floating SlurmctldHost=a SlurmctldHost=b", "a:6840"),
            ("SlurmctldHost=\"a(fd00::1)\"", "[fd00::1]:6840"),
            ("ControlMachine=old BackupController=b", "old:6840"),
            ("ControlMachine=a,b ControlAddr=shared", "shared:6840"),
            ("ControlMachine=old ControlAddr=ignored SlurmctldHost=new", "new:6840"),
        ] {
            assert_eq!(controller(words).unwrap().with_port(6840), expected, "{words}");
        }
        for wrong in ["ClusterName=a", "SlurmctldHost=", "SlurmctldHost=a(b", "SlurmctldHost=a/b"] {
            assert_eq!(controller(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_host_knows_whether_it_is_the_primary() {
        let is_named = |words, name| controller(words).unwrap().is_named(name);
        assert!(is_named("SlurmctldHost=head(10.0.0.1)", "Head.example.org"));
        assert!(is_named("SlurmctldHost=localhost", "laptop"));
        assert!(is_named("ControlMachine=a,b ControlAddr=shared", "b"));
        assert!(!is_named("SlurmctldHost=head SlurmctldHost=standby", "standby"));
    }
}
