//! What an authenticated uid may see and do.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_link::trust;
use gpuacct_protocol::query::{Person, Viewer};
use gpuacct_slurm::sacctmgr::AccountsByUser;
use hyper::StatusCode;

use crate::body::{Refusal, refuse};
use crate::settings::LiveSettings;
use crate::slurm_accounts::SlurmAccounts;

/// What a user may do and see.
pub struct Rights {
    /// Their name, or else their uid.
    pub who: String,
    pub is_admin: bool,
    pub viewer: Viewer,
}

/// Where rights come from: the config, and slurmdbd.
#[derive(Clone)]
pub struct Access {
    pub settings: LiveSettings,
    pub slurm: SlurmAccounts,
}

impl Access {
    /// The rights of a uid. This can block on the name service.
    pub fn rights_of(&self, uid: u32) -> Rights {
        let config = self.settings.current().collector;
        let name =
            uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into_owned());
        let is_caller =
            |listed: &String| Some(listed) == name.as_ref() || listed.parse() == Ok(uid);
        let is_admin =
            trust::service_uids(&config).contains(&uid) || config.admins.iter().any(is_caller);
        let who = name.clone().unwrap_or(uid.to_string());
        if is_admin || !config.private {
            return Rights { who, is_admin, viewer: Viewer::Everything };
        }
        let roles = if config.ask_slurmdbd { self.slurm.roles() } else { Default::default() };
        let both = |in_config: &BTreeMap<String, Vec<String>>, in_slurm: &AccountsByUser| {
            let listed =
                in_config.iter().filter(|(user, _)| is_caller(user)).flat_map(|(_, all)| all);
            let of_slurm = name.as_ref().and_then(|name| in_slurm.get(name)).into_iter().flatten();
            Vec::from_iter(BTreeSet::from_iter(listed.chain(of_slurm).cloned()))
        };
        let accounts = both(&config.coordinators, &roles.coordinates);
        let member_of = both(&config.members, &roles.member_of);
        Rights {
            who,
            is_admin,
            viewer: Viewer::User { person: Person { uid, name }, accounts, member_of },
        }
    }
}

pub fn not_an_admin<T>(uid: u32) -> Result<T, Refusal> {
    refuse(
        StatusCode::FORBIDDEN,
        format!("this needs an admin, and uid {uid} is not among `admins` under [collector]"),
    )
}
