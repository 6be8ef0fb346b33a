//! Checks that the config file loads, and that what it names exists.

use std::net::ToSocketAddrs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gpuacct_config::Config;
use gpuacct_record::doctor::Diagnosis;

const FIX: &str = "correct the file; /usr/share/doc/gpuacct/docs/configuration.md lists the keys";

/// The config, or as much of it as a node would use.
pub struct UsableConfig {
    pub config: Config,
    /// Whether the file has no mistakes, so that no key was left out.
    pub is_complete: bool,
}

/// Checks the config file. None if not even a node could use it.
pub fn check(
    diagnosis: &mut Diagnosis,
    path: Option<&Path>,
    is_local: bool,
) -> Option<UsableConfig> {
    match Config::load(path) {
        Ok(config) => {
            let name = path.map(|path| path.display().to_string());
            diagnosis.ok(
                "config",
                name.unwrap_or("there is no file, so every key has its default".into()),
            );
            if !is_local {
                check_values(diagnosis, &config, path);
            }
            Some(UsableConfig { config, is_complete: true })
        }
        Err(error) => {
            let usable = Config::load_for_node(path).ok();
            // Every node has this file and goes on measuring, so a health check must not fail.
            if is_local && usable.is_some() {
                diagnosis.warn("config", error, FIX);
            } else {
                diagnosis.fail("config", error, FIX);
            }
            usable.map(|config| UsableConfig { config, is_complete: false })
        }
    }
}

/// Whether only the file's owner can read it.
fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 == 0)
}

fn check_values(diagnosis: &mut Diagnosis, config: &Config, path: Option<&Path>) {
    let collector = &config.collector;
    let defaults = Config::default();
    if let Some(path) = path.filter(|path| is_private(path)) {
        diagnosis.warn(
            "config",
            "users cannot read the file",
            format!("chmod 644 {}", path.display()),
        );
    }
    if let Some(address) = &collector.listen
        && let Err(error) = address.to_socket_addrs()
    {
        let message = format!("a collector could not listen on `{address}`: {error}");
        diagnosis.warn("config", message, "write `listen` as HOST:PORT");
    }
    let service = (collector.user != defaults.collector.user).then_some(&collector.user);
    let users = collector
        .admins
        .iter()
        .chain(collector.coordinators.keys())
        .chain(collector.members.keys())
        .chain(service);
    for name in
        users.filter(|name| name.parse::<u32>().is_err() && uzers::get_user_by_name(name).is_none())
    {
        diagnosis.warn(
            "config",
            format!("there is no user `{name}` here"),
            "correct the name under [collector]",
        );
    }
}
