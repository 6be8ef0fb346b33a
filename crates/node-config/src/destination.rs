//! Where the database is. The sampler and every command go by this one rule.

use std::path::{Path, PathBuf};

use gpuacct_record::doctor::Fixable;
use gpuacct_slurm::conf::{self, Conf};
use gpuacct_slurm::controller::Controller;

/// The collector's port, unless the config gives another.
pub const PORT: u16 = 6840;
/// The collector's database, unless the config names another.
pub const COLLECTOR_DATABASE: &str = "/var/lib/gpuacct-collector/gpuacct.db";
/// The database of a host without Slurm. Up to 0.2.0, every host without a config used it.
pub const DEFAULT_DATABASE: &str = "/var/lib/gpuacct/gpuacct.db";

/// Where records, questions and changes go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Collector {
        url: String,
    },
    /// A database that is read and written directly.
    File(PathBuf),
}

impl Destination {
    /// What the config says, or else the collector on Slurm's primary controller. `slurm` is called
    /// only if it is needed, and gives none on a host without Slurm. An error is never a reason to
    /// use a file, since that would split the site's records.
    pub fn find(
        url: Option<&str>,
        database: Option<&Path>,
        slurm: impl FnOnce() -> Result<Option<Conf>, conf::Error>,
    ) -> Result<Self, Fixable> {
        if let Some(url) = url {
            return Ok(Self::Collector { url: url.into() });
        }
        if let Some(path) = database {
            return Ok(Self::File(path.into()));
        }
        Ok(match slurm().map_err(not_found)? {
            Some(conf) => {
                Self::Collector { url: format!("http://{}", controller(&conf)?.with_port(PORT)) }
            }
            None => Self::File(DEFAULT_DATABASE.into()),
        })
    }

    pub fn is_collector(&self) -> bool {
        matches!(self, Self::Collector { .. })
    }
}

/// The host that has the collector, unless the config says otherwise.
pub fn controller(conf: &Conf) -> Result<Controller, Fixable> {
    Controller::of(conf).ok_or_else(|| not_found("Slurm's config has no usable SlurmctldHost"))
}

/// The address on which a collector listens for hosts that look for it on `controller`.
///
/// That is every interface, as for slurmctld, because a host's own name often means loopback to
/// itself. It is only the controller's address if Slurm keeps to that too.
pub fn listen_address(controller: &Controller, conf: &Conf) -> String {
    let has = |flag| conf.has_flag("CommunicationParameters", flag);
    if controller.is_on_loopback() || has("NoCtldInAddrAny") {
        controller.with_port(PORT)
    } else if controller.address.contains(':') || has("EnableIPv6") {
        format!("[::]:{PORT}")
    } else {
        format!("0.0.0.0:{PORT}")
    }
}

fn not_found(cause: impl std::fmt::Display) -> Fixable {
    Fixable::new(
        format!("the collector cannot be found, because {cause}"),
        "it is on Slurm's controller, where `gpuacct setup` starts it. Set SLURM_CONF, or `url` under \
         [collector]; for a file of your own, give --db",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conf(words: &str) -> Conf {
        words.split(' ').map(String::from).collect()
    }

    #[test]
    fn the_config_comes_first_and_then_slurm() {
        let collector = |url: &str| Destination::Collector { url: url.into() };
        let (url, file) = (Some("http://a:1"), Some(Path::new("/a.db")));
        let unasked = || panic!("Slurm is not needed");
        assert_eq!(Destination::find(url, file, unasked).unwrap(), collector("http://a:1"));
        assert_eq!(
            Destination::find(None, file, unasked).unwrap(),
            Destination::File("/a.db".into())
        );
        let by_slurm = |conf| Destination::find(None, None, || Ok(conf)).unwrap();
        assert_eq!(by_slurm(Some(conf("SlurmctldHost=head"))), collector("http://head:6840"));
        assert_eq!(by_slurm(None), Destination::File(DEFAULT_DATABASE.into()));
    }

    #[test]
    fn a_slurm_that_cannot_be_read_never_leads_to_a_file() {
        let unreadable = Conf::read(Path::new("/proc/none/slurm.conf")).map(Some);
        for slurm in [unreadable, Ok(Some(conf("ClusterName=lab")))] {
            let error = Destination::find(None, None, || slurm).unwrap_err();
            assert!(error.fix.contains("gpuacct setup"));
        }
    }

    #[test]
    fn the_collector_listens_as_widely_as_slurmctld_needs_to() {
        for (words, expected) in [
            ("SlurmctldHost=head", "0.0.0.0:6840"),
            ("SlurmctldHost=localhost", "localhost:6840"),
            ("SlurmctldHost=head(127.0.0.1)", "127.0.0.1:6840"),
            ("SlurmctldHost=head(fd00::1)", "[::]:6840"),
            ("SlurmctldHost=head CommunicationParameters=EnableIPv6", "[::]:6840"),
            (
                "SlurmctldHost=h(10.0.0.1) CommunicationParameters=a,noctldinaddrany",
                "10.0.0.1:6840",
            ),
        ] {
            let conf = conf(words);
            assert_eq!(listen_address(&controller(&conf).unwrap(), &conf), expected, "{words}");
        }
    }
}
