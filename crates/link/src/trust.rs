//! Which uids may be the collector. Anyone can open its port while it is down, so no ordinary user may.

use gpuacct_node_config::Collector;
use gpuacct_slurm::conf::Conf;

/// The uid that the packages give the user `gpuacct`.
pub const PACKAGE_UID: u32 = 64740;

/// Who may send records to a collector in this process, and change anything there: root, the service
/// user, which is `user` under `[collector]`, and the uid that it runs as.
pub fn service_uids(config: &Collector) -> Vec<u32> {
    [0, uzers::get_effective_uid()].into_iter().chain(ThisHost.uid_of(&config.user)).collect()
}

/// Whether this host believes a collector that runs as `uid`. It believes:
///
/// - root;
/// - the service user, which is `gpuacct` unless the config names another;
/// - Slurm's `SlurmUser`, who controls the cluster anyway, and has one uid on all its hosts;
/// - [`PACKAGE_UID`], if the service user is `gpuacct` and this host knows neither that name nor that uid.
///
/// So a collector that runs as `gpuacct` with [`PACKAGE_UID`] needs no setting and no user on other
/// hosts. Where that uid is taken, one that runs as `SlurmUser` needs none either.
pub fn may_be_collector(uid: u32, config: &Collector) -> bool {
    is_believed(uid, &config.user, &ThisHost)
}

/// What a host knows about users. Each answer can be slow, so it is asked for only if needed.
trait Users {
    /// The uid of a name, or of a uid in digits.
    fn uid_of(&self, user: &str) -> Option<u32>;
    fn has_uid(&self, uid: u32) -> bool;
    fn slurm_user(&self) -> Option<String>;
}

struct ThisHost;

impl Users for ThisHost {
    fn uid_of(&self, user: &str) -> Option<u32> {
        user.parse().ok().or_else(|| Some(uzers::get_user_by_name(user)?.uid()))
    }

    fn has_uid(&self, uid: u32) -> bool {
        uzers::get_user_by_uid(uid).is_some()
    }

    fn slurm_user(&self) -> Option<String> {
        let conf = Conf::of_this_host().ok()??;
        // On a host without slurm.conf it comes from scontrol, which prints `slurm(450)`.
        conf.value("SlurmUser")?.split('(').next().map(Into::into)
    }
}

fn is_believed(uid: u32, service_user: &str, users: &impl Users) -> bool {
    let is_service_user = || match users.uid_of(service_user) {
        Some(known) => uid == known,
        None => {
            uid == PACKAGE_UID && service_user == Collector::default().user && !users.has_uid(uid)
        }
    };
    let is_slurm_user = || users.slurm_user().and_then(|name| users.uid_of(&name)) == Some(uid);
    uid == 0 || is_service_user() || is_slurm_user()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Users for Vec<(&str, u32)> {
        fn uid_of(&self, user: &str) -> Option<u32> {
            self.iter().find(|(name, _)| *name == user).map(|(_, uid)| *uid)
        }

        fn has_uid(&self, uid: u32) -> bool {
            self.iter().any(|(_, known)| *known == uid)
        }

        fn slurm_user(&self) -> Option<String> {
            Some("slurm".into())
        }
    }

    #[test]
    fn no_ordinary_user_is_believed() {
        for (service_user, users, expected) in [
            ("gpuacct", vec![], vec![0, PACKAGE_UID]),
            ("gpuacct", vec![("slurm", 450), ("alice", 1000)], vec![0, 450, PACKAGE_UID]),
            ("gpuacct", vec![("gpuacct", PACKAGE_UID)], vec![0, PACKAGE_UID]),
            ("gpuacct", vec![("alice", PACKAGE_UID)], vec![0]),
            // The package chose another uid, so its own is probably an ordinary user's.
            ("gpuacct", vec![("gpuacct", 998)], vec![0, 998]),
            ("accounting", vec![("accounting", 998), ("gpuacct", 1000)], vec![0, 998]),
            ("misspelt", vec![], vec![0]),
        ] {
            let mut believed = vec![0, 450, 998, 1000, PACKAGE_UID];
            believed.retain(|&uid| is_believed(uid, service_user, &users));
            assert_eq!(believed, expected, "{service_user} among {users:?}");
        }
    }
}
