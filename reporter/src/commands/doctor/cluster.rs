//! The checks of the whole cluster, which only the host that has the database makes.

use std::path::Path;

use gpuacct_config::Destination;
use gpuacct_protocol::query::Nodes;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_slurm::conf::Conf;
use gpuacct_slurm::controller::Controller;
use gpuacct_slurm::sinfo;

use super::nodes::{self, Node};
use super::{port, power, schedule, storage};
use crate::app::App;
use crate::commands::db::backups::{self, NIGHTLY_DIR};
use crate::commands::setup::is_this_host;
use crate::commands::setup::services::Service;

/// `can_ask` says whether the database answers.
pub fn check(diagnosis: &mut Diagnosis, app: &App, config_path: Option<&Path>, can_ask: bool) {
    let Ok(Some(conf)) = Conf::of_this_host() else { return };
    let was_here =
        |file: &Path| file.exists() || !backups::days_in(Path::new(NIGHTLY_DIR)).is_empty();
    let url = match app.backend.destination() {
        Ok(Destination::Collector { url }) if is_this_host(url) => Some(url),
        Ok(Destination::File(file)) if was_here(file) && !app.is_file_from_flag => None,
        _ => return,
    };
    if uzers::get_effective_uid() != 0 {
        let message = "the nodes, the timers and the backups were not checked";
        return diagnosis.warn("cluster", message, "run it as root");
    }
    if let Some(url) = url {
        check_nodes(diagnosis, app, url, &conf, can_ask);
    }
    let is_primary = Controller::of(&conf).is_some_and(|it| it.is_this_host());
    let is_needed = |service: &Service| match service {
        Service::Collector => url.is_some(),
        Service::Reconcile => conf.has_slurmdbd() && (url.is_some() || is_primary),
        Service::Backup => true,
    };
    let needed = Vec::from_iter(Service::ALL.into_iter().filter(is_needed));
    let is_backup_on = schedule::check(diagnosis, &needed);
    schedule::check_files(diagnosis, &app.config, config_path);
    storage::check(diagnosis, app.backend.file(), app.clock.today(), is_backup_on);
}

fn check_nodes(diagnosis: &mut Diagnosis, app: &App, url: &str, conf: &Conf, can_ask: bool) {
    let find = || {
        let statuses = if can_ask { app.backend.ask(Nodes {})? } else { Vec::new() };
        anyhow::Ok(Node::all(conf.value("ClusterName").unwrap_or(""), sinfo::ask()?, statuses))
    };
    match find() {
        Ok(all) => {
            if can_ask {
                nodes::check(diagnosis, &all, app.clock.now_ms);
                power::check(diagnosis, &app.config.power, &all);
            }
            port::check(diagnosis, url, &all, can_ask, app.clock.now_ms);
        }
        Err(error) => diagnosis.warn(
            "nodes",
            format!("they were not checked: {error:#}"),
            "start slurmctld, and put Slurm's commands on the PATH",
        ),
    }
}
