//! Whether Slurm's `PrivateData` hides from users anything that gpuacct stores.

use std::time::Duration;

use crate::command::Command;
use crate::conf::{self, Conf};

/// The values that hide nothing of ours. A value that a later Slurm adds counts as hiding.
const HARMLESS: [&str; 4] = ["", "none", "cloud", "reservations"];
const SACCTMGR_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PrivateData {
    /// Also on a host without Slurm.
    HidesNothing,
    /// The values that hide something, such as `jobs,usage`.
    Hides(String),
    /// slurm.conf cannot be read, or slurmdbd does not answer.
    Unknown,
}

impl PrivateData {
    /// Reads slurm.conf. slurmdbd has a key of its own for the history, so it is asked too.
    pub fn of_this_host() -> Self {
        let Some(path) = conf::conf_file(None) else {
            return if conf::program("scontrol").is_some() {
                Self::Unknown
            } else {
                Self::HidesNothing
            };
        };
        let Ok(conf) = Conf::read(&path) else { return Self::Unknown };
        match Self::of(&conf) {
            Self::HidesNothing if conf.has_slurmdbd() => {
                slurmdbds_conf().map_or(Self::Unknown, |it| Self::of(&it))
            }
            found => found,
        }
    }

    fn of(conf: &Conf) -> Self {
        let all = conf.value("PrivateData").unwrap_or("").to_ascii_lowercase();
        let hidden =
            Vec::from_iter(all.split(',').map(str::trim).filter(|it| !HARMLESS.contains(it)));
        if hidden.is_empty() { Self::HidesNothing } else { Self::Hides(hidden.join(",")) }
    }
}

/// sacctmgr prints the keys of slurm.conf first, so slurmdbd's are the ones that count.
fn slurmdbds_conf() -> Option<Conf> {
    let mut sacctmgr = Command::new(&conf::program("sacctmgr")?.to_string_lossy());
    let shown = sacctmgr.args(["show", "config"]).within(SACCTMGR_TIMEOUT).output().ok()?;
    Some(Conf::from_scontrol(&shown)).filter(|conf| conf.value("DbdHost").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_database_holds_counts() {
        let of = |word: &str| PrivateData::of(&[word.to_owned()].into_iter().collect());
        for open in ["ClusterName=lab", "PrivateData=none", "PrivateData=Cloud,reservations"] {
            assert_eq!(of(open), PrivateData::HidesNothing, "{open}");
        }
        assert_eq!(of("privatedata=cloud,Jobs,new"), PrivateData::Hides("jobs,new".into()));
    }
}
