//! Looks at this host. It changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::net::{ToSocketAddrs, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpuacct_config::{Config, DEFAULT_PATH, Destination, destination, old_database};
use gpuacct_link::trust::PACKAGE_UID;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::conf::{self, Conf};
use gpuacct_slurm::release::Release;
use rustix::fs::Access;

use super::collector::{self, Running};
use super::host::{Collector, Database, Host, Plugin, Scheduler, Slurm, SlurmFiles, Unit};
use super::services::{self, CRON_DIR, Service};
use super::slurm_files::PLUGIN_COMMENT;
use super::{act, removal};
use crate::commands::db::backups::{self, NIGHTLY_DIR};
use crate::commands::db::loss::Loss;
use crate::commands::doctor::{has_slurmd, processes_named};
use crate::plugstack::{PACKAGED, Plugstack};

const PLUGIN_FILE: &str = "libgpuacct_spank.so";

pub fn this_host(config: &Config, config_path: Option<&Path>, can_ask: bool) -> Result<Host> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let program = std::env::current_exe().context("cannot find this program's file")?;
    let slurm = slurm(&name)?;
    let database = database(config, slurm.as_ref(), &name)?;
    let config_path = config_path.map(std::path::absolute).transpose()?;

    let slurm_files = slurm.iter().flat_map(|it| &it.files);
    let slurm_files = Vec::from_iter(
        slurm_files.flat_map(|it| it.conf.iter().chain(&it.plugstack.files)).cloned(),
    );
    let own_files =
        Service::ALL.into_iter().flat_map(Service::files).chain([removal::stand_in_file()]);
    let mut files = BTreeMap::from_iter(
        own_files.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))),
    );
    for path in &slurm_files {
        match fs::read(path) {
            Ok(text) => drop(files.insert(path.clone(), text)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {
            }
            Err(error) => return Err(error).context(format!("cannot read {}", path.display())),
        }
    }
    Ok(Host {
        plugin: plugin(&program),
        unusual_config: config_path.filter(|path| path != Path::new(DEFAULT_PATH)),
        is_answered: matches!(database, Database::CollectorAt(_) | Database::CollectorHere(_))
            && collector::answers(config),
        old_database: old_database(config),
        has_backup: !backups::days_in(Path::new(NIGHTLY_DIR)).is_empty(),
        loss: None,
        scheduler: scheduler(),
        edited_before: slurm_files
            .iter()
            .filter(|path| was_edited(path, &files))
            .cloned()
            .collect(),
        read_only: slurm_files.into_iter().filter(|path| is_read_only(path)).collect(),
        notify: config.notify.clone(),
        job_mail: config.job_mail.clone(),
        has_mail_program: ["/bin/mail", "/usr/bin/mail"].iter().any(|it| Path::new(it).exists()),
        name,
        program,
        slurm,
        database,
        files,
        can_ask,
    })
}

/// If the two files cannot be compared, `doctor` says why.
pub fn loss(host: &Host) -> Option<Loss> {
    let database = match &host.database {
        Database::CollectorHere(collector) => &collector.database,
        Database::File { path, .. } => path,
        Database::CollectorAt(_) | Database::Unused => return None,
    };
    Loss::find_quickly(database, time::Date::MAX).ok()?
}

fn slurm(host_name: &str) -> Result<Option<Slurm>> {
    let conf = Conf::of_this_host()
        .context("setup goes by Slurm's config, so set Slurm up first, or set SLURM_CONF")?;
    let Some(conf) = conf else { return Ok(None) };
    let conf_file = conf::conf_file(None).map(std::path::absolute).transpose()?;
    let files = conf_file.filter(|path| !is_fetched(path)).map(|path| SlurmFiles {
        plugstack: Plugstack::read(&path, &conf),
        conf: conf.files().iter().filter_map(|file| std::path::absolute(file).ok()).collect(),
    });
    let scontrol = conf::program("scontrol");
    let ask = |words: &[&str]| Command::new(scontrol.as_ref()?.to_str()?).args(words).output().ok();
    let version = ask(&["--version"]).unwrap_or_default();
    let mut slurm = Slurm {
        conf,
        files,
        release: version.split_whitespace().last().and_then(Release::of_version),
        commands: scontrol
            .as_ref()
            .and_then(|it| Some(std::path::absolute(it).ok()?.parent()?.into())),
        has_slurmd: has_slurmd(),
        running_mail_prog: None,
    };
    if slurm.has_controller(host_name) && processes_named("slurmctld").next().is_some() {
        let running = Conf::from_scontrol(&ask(&["show", "config"]).unwrap_or_default());
        slurm.running_mail_prog = running.value("MailProg").map(Into::into);
    }
    Ok(Some(slurm))
}

/// Whether this is the copy that slurmd or sackd has from slurmctld, and will overwrite.
fn is_fetched(conf_file: &Path) -> bool {
    let real = fs::canonicalize(conf_file).unwrap_or_default();
    real.to_string_lossy().starts_with("/run/slurm")
        || real.parent().is_some_and(|it| it.ends_with("conf-cache"))
}

/// Whether a file has a copy of setup's beside it, or setup has made it.
fn was_edited(path: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) -> bool {
    act::copy_name(path, 1).exists()
        || files.get(path).is_some_and(|text| text.starts_with(PLUGIN_COMMENT.as_bytes()))
}

/// Whether root cannot write a file, or make it. Other users cannot tell.
fn is_read_only(path: &Path) -> bool {
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
    uzers::get_effective_uid() == 0 && rustix::fs::access(nearest, Access::WRITE_OK).is_err()
}

fn database(config: &Config, slurm: Option<&Slurm>, host_name: &str) -> Result<Database> {
    let conf = slurm.map(|it| it.conf.clone());
    let (url, file) = (config.collector.url.as_deref(), config.database.as_deref());
    let url = match Destination::find(url, file, || Ok(conf))? {
        Destination::Collector { url } => url,
        Destination::File(_) if slurm.is_none() => return Ok(Database::Unused),
        Destination::File(path) => return Ok(Database::File { exists: path.exists(), path }),
    };
    let database = config.collector_database();
    let running = Running::find(database);
    let is_here = match slurm.filter(|_| config.follows_slurm()) {
        Some(slurm) => destination::controller(&slurm.conf)?.is_named(host_name),
        None => running.is_some() || is_this_host(&url),
    };
    if !is_here {
        return Ok(Database::CollectorAt(url));
    }
    let directory = database.parent().unwrap_or(database);
    let is_empty = fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none());
    Ok(Database::CollectorHere(Collector {
        url,
        database: database.into(),
        has_database: database.exists(),
        directory_owner: directory.metadata().ok().filter(|_| !is_empty).map(|it| it.uid()),
        user: config.collector.user.clone(),
        uid: collector::user_named(&config.collector.user).map(|user| user.uid()),
        is_package_uid_taken: uzers::get_user_by_uid(PACKAGE_UID).is_some(),
        running,
    }))
}

/// Whether a URL or a host's name leads to one of this host's addresses. Only those can be bound, and nothing is sent.
pub fn is_this_host(url: &str) -> bool {
    let place = url.trim_start_matches("http://").split('/').next().unwrap_or_default();
    let addresses = place.to_socket_addrs().or_else(|_| (place, 0).to_socket_addrs());
    addresses.into_iter().flatten().any(|address| UdpSocket::bind((address.ip(), 0)).is_ok())
}

/// A file that the config names is not old, since the collector is about to take it as its own.
fn old_database(config: &Config) -> Option<PathBuf> {
    let unsent = old_database::unsent(config.database.as_deref(), &config.sampler);
    unsent.into_iter().find(|file| file != config.collector_database())
}

/// Looks beside the program, as in a build's directory, and then in `lib/gpuacct` of its prefix and of /usr.
fn plugin(program: &Path) -> Option<Plugin> {
    let bin = program.parent()?;
    let packaged = Path::new(PACKAGED).with_file_name(PLUGIN_FILE);
    let places = [
        bin.join(PLUGIN_FILE),
        bin.with_file_name("lib/gpuacct").join(PLUGIN_FILE),
        packaged.clone(),
    ];
    let library = places.into_iter().find(|it| it.exists())?;
    let sampler = Some(bin.join("gpuacct-sampler")).filter(|it| it.exists());
    Some(match library == packaged && Path::new(PACKAGED).exists() {
        true => Plugin::Packaged,
        false => Plugin::Elsewhere {
            library,
            sampler: sampler.unwrap_or("/usr/bin/gpuacct-sampler".into()),
        },
    })
}

fn scheduler() -> Scheduler {
    if collector::has_systemd() {
        let names = Service::ALL.into_iter().flat_map(Service::units).map(|(name, _)| *name);
        let names = names.chain(services::OPTIONAL_TIMERS).chain([services::SAMPLER]);
        Scheduler::Systemd(names.filter_map(|name| Some((name.into(), unit(name)?))).collect())
    } else if Path::new(CRON_DIR).is_dir() {
        Scheduler::Cron {
            is_running: ["cron", "crond"].into_iter().flat_map(processes_named).next().is_some(),
        }
    } else {
        Scheduler::Neither
    }
}

/// None if it is not installed.
fn unit(name: &str) -> Option<Unit> {
    let properties = collector::properties(name);
    let is = |key: &str, value: &str| properties.get(key).is_some_and(|it| it == value);
    // An empty file counts as masked, and an interrupted run can leave one.
    let is_masked = is("LoadState", "masked") && services::unit_file(name).is_symlink();
    (is("LoadState", "loaded") || is_masked).then(|| Unit {
        is_enabled: is("UnitFileState", "enabled"),
        is_active: is("ActiveState", "active"),
        is_masked,
    })
}
