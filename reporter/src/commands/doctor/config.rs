//! Whether the config file loads, and whether what it names exists.

use std::net::ToSocketAddrs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gpuacct_config::Config;
use gpuacct_record::doctor::Diagnosis;

const MEND: &str = "mend that; /usr/share/doc/gpuacct/docs/configuration.md lists the keys";

/// As much of it as a node would use, and whether that is all of it.
pub fn check(
    checkup: &mut Diagnosis,
    path: Option<&Path>,
    is_local: bool,
) -> Option<(Config, bool)> {
    match Config::load(path) {
        Ok(config) => {
            let name = path.map(|path| path.display().to_string());
            checkup.ok(
                "config",
                name.unwrap_or("there is no file, so every key has its default".into()),
            );
            if !is_local {
                values(checkup, &config, path);
            }
            Some((config, true))
        }
        Err(error) => {
            let usable = Config::load_for_node(path).ok().map(|(config, _)| config);
            // Every node has the same file, and they all go on measuring.
            if is_local && usable.is_some() {
                checkup.warn("config", error, MEND);
            } else {
                checkup.fail("config", error, MEND);
            }
            usable.map(|config| (config, false))
        }
    }
}

fn is_for_owner_alone(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 == 0)
}

fn values(checkup: &mut Diagnosis, config: &Config, path: Option<&Path>) {
    let (collector, defaults) = (&config.collector, Config::default());
    if let Some(path) = path.filter(|path| is_for_owner_alone(path)) {
        checkup.warn("config", "users cannot read it", format!("chmod 644 {}", path.display()));
    }
    if let Err(error) = collector.listen.to_socket_addrs() {
        let message = format!("a collector could not listen on `{}`: {error}", collector.listen);
        checkup.warn("config", message, "write `listen` as HOST:PORT");
    }
    let service = (collector.user != defaults.collector.user).then_some(&collector.user);
    let users = collector.admins.iter().chain(collector.coordinators.keys()).chain(service);
    for name in
        users.filter(|name| name.parse::<u32>().is_err() && uzers::get_user_by_name(name).is_none())
    {
        checkup.warn(
            "config",
            format!("there is no user `{name}` here"),
            "mend the name under [collector]",
        );
    }
    if collector.url.is_none() && is_for_owner_alone(&config.database) {
        let fix = "if a collector keeps it, set `url` under [collector]";
        checkup.warn("database", "only its owner can read it", fix);
    }
    if collector.url.is_some() && config.database != defaults.database && defaults.database.exists()
    {
        let message = format!(
            "{} is from before the collector, and is not used",
            defaults.database.display()
        );
        checkup.warn("database", message, "see `Moving to a collector` in the manual's install.md");
    }
}
