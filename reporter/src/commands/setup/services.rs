//! gpuacct's services, and the files that make systemd or cron run them.

use std::path::{Path, PathBuf};

use gpuacct_config::destination::COLLECTOR_DATABASE;

use super::collector;
use super::host::Host;
use super::own_files::signed;
use crate::commands::db::backups::NIGHTLY_DIR;

pub const COLLECTOR: &str = "gpuacct-collector.service";
pub const SAMPLER: &str = "gpuacct-sampler.service";
/// The timers that a site turns on by itself.
pub const OPTIONAL_TIMERS: [&str; 2] = ["gpuacct-notify.timer", "gpuacct-reclaim.timer"];
const UNIT_DIR: &str = "/etc/systemd/system";
pub const CRON_DIR: &str = "/etc/cron.d";
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

macro_rules! unit {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../packaging/systemd/", $name)))
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Collector,
    Reconcile,
    Backup,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Collector, Self::Reconcile, Self::Backup];

    pub fn purpose(self) -> &'static str {
        match self {
            Self::Collector => "Keep the collector running",
            Self::Reconcile => "Bring the jobs into line with sacct every night",
            Self::Backup => "Back the database up every night",
        }
    }

    /// The name and the packaged text of its service, and then of its timer.
    pub fn units(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Collector => &[unit!("gpuacct-collector.service")],
            Self::Reconcile => {
                &[unit!("gpuacct-reconcile.service"), unit!("gpuacct-reconcile.timer")]
            }
            Self::Backup => &[unit!("gpuacct-backup.service"), unit!("gpuacct-backup.timer")],
        }
    }

    /// The unit that is enabled.
    pub fn switch(self) -> &'static str {
        let units = self.units();
        units[units.len() - 1].0
    }

    /// Its name sorts before that of `systemctl edit`'s file, so the admin's settings win.
    pub fn drop_in(self) -> PathBuf {
        format!("{UNIT_DIR}/{}.d/10-setup.conf", self.units()[0].0).into()
    }

    pub fn cron_file(self) -> PathBuf {
        Path::new(CRON_DIR).join(self.units()[0].0.trim_end_matches(".service"))
    }

    /// Every file that setup may write for it.
    pub fn files(self) -> impl Iterator<Item = PathBuf> {
        let units = self.units().iter().map(|(name, _)| unit_file(name));
        units.chain([self.drop_in(), self.cron_file()])
    }
}

pub fn unit_file(name: &str) -> PathBuf {
    Path::new(UNIT_DIR).join(name)
}

/// A packaged unit, for a host without the packages.
pub fn unit_text(packaged: &str, host: &Host) -> String {
    signed(&packaged.replace("/usr/bin/gpuacct", &host.program.to_string_lossy()))
}

/// What this host needs beyond the packaged unit. None on a usual host.
pub fn drop_in_text(service: Service, user: &str, host: &Host) -> Option<String> {
    let mut lines = Vec::from_iter(variables(host).iter().map(|it| format!("Environment={it}\n")));
    if let Some(collector) = host.collector().filter(|_| service == Service::Collector) {
        if user != gpuacct_config::Collector::default().user {
            lines.push(format!("User={user}\n"));
        }
        if collector.database.parent() != Path::new(COLLECTOR_DATABASE).parent() {
            lines.extend(
                collector.database.parent().map(|it| format!("ReadWritePaths={}\n", it.display())),
            );
        }
    }
    (!lines.is_empty()).then(|| signed(&format!("[Service]\n{}", lines.concat())))
}

pub fn cron_text(service: Service, user: &str, host: &Host) -> String {
    signed(&format!("{}\n", cron_line(service, user, host)))
}

/// A line for /etc/cron.d. `user` is the collector's.
pub fn cron_line(service: Service, user: &str, host: &Host) -> String {
    let program = program(host);
    match service {
        Service::Collector => format!("* * * * * {user} {}", serve_command(host)),
        // It always says something, which cron would mail every night.
        Service::Reconcile => format!(
            "30 0 * * * root {program} reconcile -S now-3days 2>&1 | logger -t gpuacct-reconcile"
        ),
        Service::Backup => format!("30 1 * * * root {program} {} >/dev/null", BACKUP.join(" ")),
    }
}

/// The arguments of the nightly backup.
pub const BACKUP: [&str; 5] = ["db", "backup", "--keep", "7", NIGHTLY_DIR];

/// The shell command that runs the collector without systemd. It ends at once if that runs already.
pub fn serve_command(host: &Host) -> String {
    let database = host.collector().map_or(Path::new(COLLECTOR_DATABASE), |it| &it.database);
    let (pid_file, log) = (collector::pid_file(database), collector::log_file(database));
    format!("{} serve --pid-file {} >>{} 2>&1", program(host), pid_file.display(), log.display())
}

/// This program with its variables, for a shell that has few of its own.
fn program(host: &Host) -> String {
    let words = variables(host).into_iter().chain([host.program.display().to_string()]);
    Vec::from_iter(words).join(" ")
}

/// What a service needs in order to find the config and Slurm, where those are not as usual.
fn variables(host: &Host) -> Vec<String> {
    let slurm = host.slurm.as_ref();
    let commands = slurm.and_then(|it| it.commands.as_deref());
    let conf = slurm.and_then(|it| Some(it.files.as_ref()?.conf[0].as_path()));
    let unusual = |path: Option<&Path>, usual: &[&str]| {
        path.filter(|path| usual.iter().all(|it| Path::new(it) != *path))
            .map(|it| it.display().to_string())
    };
    let variables = [
        unusual(commands, &["/usr/bin", "/bin"]).map(|dir| format!("PATH={dir}:{USUAL_PATH}")),
        unusual(conf, &["/etc/slurm/slurm.conf"]).map(|file| format!("SLURM_CONF={file}")),
        host.unusual_config.as_ref().map(|file| format!("GPUACCT_CONFIG={}", file.display())),
    ];
    variables.into_iter().flatten().collect()
}
