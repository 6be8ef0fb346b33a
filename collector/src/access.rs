//! What an authenticated uid may see and do.

use gpuacct_config::Collector;
use gpuacct_protocol::is_service_user;
use gpuacct_protocol::query::{Person, Viewer};
use hyper::StatusCode;

use crate::refusal::{Refusal, refuse};

/// What a user may do and see.
pub struct Rights {
    pub is_admin: bool,
    pub viewer: Viewer,
}

/// The rights of a uid. This can block on the name service.
pub fn rights_of(uid: u32, config: &Collector) -> Rights {
    let name = uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into_owned());
    let is_caller = |listed: &String| Some(listed) == name.as_ref() || listed.parse() == Ok(uid);
    let is_admin = is_service_user(uid, config) || config.admins.iter().any(is_caller);
    if is_admin || !config.private {
        return Rights { is_admin, viewer: Viewer::Everything };
    }
    let coordinated = config.coordinators.iter().filter(|(listed, _)| is_caller(listed));
    let accounts = coordinated.flat_map(|(_, accounts)| accounts.clone()).collect();
    Rights { is_admin, viewer: Viewer::User { person: Person { uid, name }, accounts } }
}

pub fn not_an_admin<T>(uid: u32) -> Result<T, Refusal> {
    refuse(
        StatusCode::FORBIDDEN,
        format!("this needs an admin, and uid {uid} is not among `admins` under [collector]"),
    )
}
