//! The config that the collector runs with. It follows the file, unless that has a mistake.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use gpuacct_config::{Collector, Config, SiteSettings};
use gpuacct_store::Site;
use tokio::sync::watch;

/// How long to wait for the file. After this, the last result is used.
const PATIENCE: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// The settings in force, and how they stand to the file.
#[derive(Clone)]
pub struct Settings {
    pub collector: Arc<Collector>,
    pub site: Arc<Site>,
    /// What other hosts are told of the config.
    pub for_hosts: Arc<SiteSettings>,
    /// The file has changed, and cannot be used.
    pub is_stale: bool,
    /// A key has changed that is read only at the start.
    pub needs_restart: bool,
    /// When the file was last looked at.
    looked: Instant,
}

/// Reads the file on a thread of its own, since it may be on a mount that hangs.
#[derive(Clone)]
pub struct LiveSettings {
    nudge: SyncSender<()>,
    latest: watch::Receiver<Settings>,
}

/// The keys that are read only at the start.
#[derive(PartialEq)]
struct FixedKeys {
    database: Option<PathBuf>,
    listen: Option<String>,
    munge_socket: Option<PathBuf>,
    user: String,
    metrics: [bool; 2],
}

impl FixedKeys {
    fn of(Config { database, collector, .. }: &Config) -> Self {
        Self {
            database: database.clone(),
            listen: collector.listen.clone(),
            munge_socket: collector.munge_socket.clone(),
            user: collector.user.clone(),
            metrics: [collector.metrics, collector.metrics_accounts],
        }
    }
}

/// The file, and what it held when it was last read.
struct ConfigFile {
    path: PathBuf,
    text: Result<String, String>,
    at_start: FixedKeys,
}

impl ConfigFile {
    fn open(path: &Path) -> Self {
        let at_start = FixedKeys::of(&Config::load(Some(path)).unwrap_or_default());
        Self { path: path.into(), text: Self::read(path), at_start }
    }

    fn read(path: &Path) -> Result<String, String> {
        gpuacct_config::read_text(path).map_err(|error| error.to_string())
    }

    /// Brings `settings` up to date, if the file has changed.
    fn update(&mut self, settings: &mut Settings) {
        let text = Self::read(&self.path);
        if text == self.text {
            return;
        }
        self.text = text.clone();
        let parsed = text.and_then(|text| match text.is_empty() {
            // An editor empties a file before it writes it.
            true => Err(format!("{} is empty", self.path.display())),
            false => Config::parse(&text, &self.path).map_err(|error| error.to_string()),
        });
        settings.is_stale = parsed.is_err();
        let config = match parsed {
            Ok(config) => config,
            Err(why) => return log::error!("keeping the old config: {why}"),
        };
        log::info!("now using the changed {}", self.path.display());
        settings.needs_restart = self.at_start != FixedKeys::of(&config);
        if settings.needs_restart {
            log::warn!(
                "database, listen, munge_socket, user and the keys for metrics change only at a restart"
            );
        }
        settings.site = Site::new(&config).into();
        settings.for_hosts = SiteSettings::of(&config).into();
        let user = settings.collector.user.clone();
        settings.collector = Collector { user, ..config.collector }.into();
    }
}

impl LiveSettings {
    /// Starts with `config`, which was made from the file at `path`.
    pub fn start(config: &Config, path: Option<&Path>) -> Self {
        let mut file = path.map(ConfigFile::open);
        let mut settings = Settings {
            collector: config.collector.clone().into(),
            site: Site::new(config).into(),
            for_hosts: SiteSettings::of(config).into(),
            is_stale: false,
            needs_restart: false,
            looked: Instant::now(),
        };
        let (nudge, nudges) = mpsc::sync_channel(1);
        let (updates, latest) = watch::channel(settings.clone());
        thread::spawn(move || {
            while nudges.recv_timeout(LOOK_EVERY) != Err(mpsc::RecvTimeoutError::Disconnected) {
                settings.looked = Instant::now();
                file.iter_mut().for_each(|file| file.update(&mut settings));
                updates.send_replace(settings.clone());
            }
        });
        Self { nudge, latest }
    }

    pub fn current(&self) -> Settings {
        self.latest.borrow().clone()
    }

    /// The settings after a fresh look at the file, since a script may change the rates and close a
    /// month straight after.
    pub async fn fresh(&self) -> Settings {
        let asked = Instant::now();
        let mut latest = self.latest.clone();
        // A nudge that is already waiting serves just as well.
        let _ = self.nudge.try_send(());
        let _ = tokio::time::timeout(PATIENCE, latest.wait_for(|it| it.looked >= asked)).await;
        self.current()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_changed_file_is_taken_in_and_a_broken_one_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("gpuacct.toml");
        std::fs::write(&path, "").unwrap();
        let mut live = LiveSettings::start(&Config::default(), Some(&path));
        for (text, expected) in [
            ("billing.provider = 'a'", ("a", false, false)),
            ("billing.provider = b", ("a", true, false)),
            ("", ("a", true, false)),
            ("billing.provider = 'c'\ncollector.user = 'eve'", ("c", false, true)),
        ] {
            std::fs::write(&path, text).unwrap();
            let written = Instant::now();
            live.fresh().await;
            let now = live.latest.wait_for(|it| it.looked >= written).await.unwrap();
            assert_eq!((&*now.site.billing.provider, now.is_stale, now.needs_restart), expected);
            assert_eq!(now.collector.user, "gpuacct");
        }
    }
}
