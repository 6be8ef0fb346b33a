//! All that setup has found out about a host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpuacct_config::{JobMail, Notify};
use gpuacct_slurm::conf::Conf;
use gpuacct_slurm::controller::Controller;
use gpuacct_slurm::release::Release;

use super::collector::Running;
use crate::commands::db::loss::Loss;
use crate::plugstack::Plugstack;

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    /// This program's file.
    pub program: PathBuf,
    /// The config file, if it is not in the usual place.
    pub unusual_config: Option<PathBuf>,
    pub slurm: Option<Slurm>,
    /// None where the plugin is not installed.
    pub plugin: Option<Plugin>,
    pub database: Database,
    /// Whether a collector answers this host, however and wherever it was started.
    pub is_answered: bool,
    /// A database from before the collector, which is still to be merged into the collector's.
    pub old_database: Option<PathBuf>,
    /// The first backup is setup's last step, so without one no setup has been finished here.
    pub has_backup: bool,
    /// What the last backup has, and the database lacks.
    pub loss: Option<Loss>,
    pub scheduler: Scheduler,
    /// Slurm's files and setup's own, as far as they exist.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Those of Slurm's files that not even root can write, as on a read-only mount.
    pub read_only: Vec<PathBuf>,
    /// Those of Slurm's files that an earlier run has edited or made.
    pub edited_before: Vec<PathBuf>,
    pub notify: Notify,
    pub job_mail: JobMail,
    /// Whether there is a `mail` program, which is Slurm's default MailProg.
    pub has_mail_program: bool,
    /// Whether someone is at a terminal, and wants to be asked.
    pub can_ask: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Slurm {
    pub conf: Conf,
    /// This host's own files. None if it fetches them from slurmctld.
    pub files: Option<SlurmFiles>,
    pub release: Option<Release>,
    /// The directory of Slurm's commands.
    pub commands: Option<PathBuf>,
    pub has_slurmd: bool,
    /// On a controller, the MailProg that slurmctld is running with.
    pub running_mail_prog: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct SlurmFiles {
    /// slurm.conf, and then the files that it includes.
    pub conf: Vec<PathBuf>,
    pub plugstack: Plugstack,
}

#[derive(Clone, Debug)]
pub enum Plugin {
    /// Where the package puts it, with the file that has its line.
    Packaged,
    Elsewhere {
        library: PathBuf,
        sampler: PathBuf,
    },
}

/// Where the site's database is.
#[derive(Clone, Debug, Default)]
pub enum Database {
    CollectorHere(Collector),
    CollectorAt(String),
    /// The config names a file that is written directly.
    File {
        path: PathBuf,
        exists: bool,
    },
    /// The host has neither Slurm nor a collector.
    #[default]
    Unused,
}

#[derive(Clone, Debug, Default)]
pub struct Collector {
    pub url: String,
    pub database: PathBuf,
    pub has_database: bool,
    /// The uid that owns the database's directory. None if that is missing or empty.
    pub directory_owner: Option<u32>,
    /// `user` in the config, and its uid if this host knows it.
    pub user: String,
    pub uid: Option<u32>,
    /// Whether some user has the uid that the packages give to `gpuacct`.
    pub is_package_uid_taken: bool,
    /// The collector that systemd or setup has started.
    pub running: Option<Running>,
}

#[derive(Clone, Debug)]
pub enum Scheduler {
    /// With those of gpuacct's units that are installed.
    Systemd(BTreeMap<String, Unit>),
    Cron {
        is_running: bool,
    },
    /// There is no /etc/cron.d either.
    Neither,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::Systemd(BTreeMap::new())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Unit {
    pub is_enabled: bool,
    pub is_active: bool,
    /// The admin has forbidden it.
    pub is_masked: bool,
}

impl Host {
    pub fn is_in_a_cluster(&self) -> bool {
        self.slurm.is_some() || self.collector().is_some()
    }

    pub fn collector(&self) -> Option<&Collector> {
        match &self.database {
            Database::CollectorHere(collector) => Some(collector),
            _ => None,
        }
    }

    /// Whether the database is on this host, or will be.
    pub fn keeps_database(&self) -> bool {
        match self.database {
            Database::CollectorHere(_) => true,
            Database::File { exists, .. } => exists || self.is_primary(),
            Database::CollectorAt(_) | Database::Unused => false,
        }
    }

    /// Whether there is a database to back up now.
    pub fn has_database(&self) -> bool {
        matches!(self.database, Database::File { exists: true, .. })
            || self.collector().is_some_and(|collector| collector.has_database)
    }

    pub fn is_primary(&self) -> bool {
        let primary = self.slurm.as_ref().and_then(|slurm| Controller::of(&slurm.conf));
        primary.is_some_and(|primary| primary.is_named(&self.name))
    }

    pub fn is_controller(&self) -> bool {
        self.slurm.as_ref().is_some_and(|slurm| slurm.has_controller(&self.name))
    }

    pub fn is_node(&self) -> bool {
        self.slurm.as_ref().is_some_and(|slurm| slurm.has_slurmd)
    }

    /// Whether this host is the whole cluster.
    pub fn is_alone(&self) -> bool {
        let has_one_of_each = |slurm: &Slurm| {
            slurm.controllers().len() == 1
                && matches!(&slurm.nodes()[..], [node] if !node.contains(['[', ',']))
        };
        self.is_primary() && self.is_node() && self.slurm.as_ref().is_some_and(has_one_of_each)
    }

    /// What this host is, in a sentence or two.
    pub fn role(&self) -> String {
        let role = match &self.slurm {
            None => "has no Slurm",
            Some(_) if self.is_alone() => "is Slurm's controller and its only node",
            Some(_) if self.is_primary() => "is Slurm's controller",
            Some(_) if self.is_controller() => "is a backup controller",
            Some(_) if self.is_node() => "is a node",
            Some(_) => "is a login host",
        };
        let database = match &self.database {
            Database::CollectorHere(_) => "The collector belongs here.".into(),
            Database::CollectorAt(url) => format!("The collector is at {url}."),
            Database::File { path, .. } => {
                format!("The config has no collector, and names the database {}.", path.display())
            }
            Database::Unused => "`gpuacct run` and reports on a file need no setup.".into(),
        };
        format!("{} {role}. {database}", self.name)
    }

    pub fn file(&self, path: &Path) -> Option<&[u8]> {
        self.files.get(path).map(Vec::as_slice)
    }
}

/// Whether a controller's name in slurm.conf means the host with this name.
pub fn is_same_host(controller: &str, host_name: &str) -> bool {
    Controller { name: controller.into(), address: controller.into() }.is_named(host_name)
}

impl Slurm {
    /// The names of the controllers, the primary first.
    pub fn controllers(&self) -> Vec<&str> {
        let hosts = ["SlurmctldHost", "ControlMachine", "BackupController"]
            .into_iter()
            .flat_map(|key| self.conf.values(key));
        hosts.filter_map(|host| host.split('(').next()).collect()
    }

    pub fn has_controller(&self, host_name: &str) -> bool {
        self.controllers().into_iter().any(|name| is_same_host(name, host_name))
    }

    /// The nodes, as the host lists that slurm.conf has.
    pub fn nodes(&self) -> Vec<String> {
        let lists = self.conf.values("NodeName");
        lists.filter(|list| !list.eq_ignore_ascii_case("default")).map(Into::into).collect()
    }

    pub fn has_slurmdbd(&self) -> bool {
        self.conf.has_slurmdbd()
    }
}
