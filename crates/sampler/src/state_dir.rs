//! The node's private directory, and durable writes in it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use crate::trust;

/// What lasts only as long as the process that made it.
pub const RUN: &str = "run";
pub const SOCKET: &str = "run/socket";
pub const LOCK: &str = "run/lock";
/// Locked by a sampler that gives up on a hung driver, and so for as long as a thread of it is left.
pub const STUCK_LOCK: &str = "run/stuck";
/// Locked while `doctor` or a look holds NVML.
pub const CHECKUP_LOCK: &str = "run/checkup";
pub const LOG: &str = "sampler.log";
pub const CHECKPOINT: &str = "checkpoint";
/// The old limits of the cards that are capped.
pub const POWER_LIMITS: &str = "power-limits";
pub const SITE_SETTINGS: &str = "site-settings";
/// Events whose hooks have not waited for the daemon, or have given up.
pub const INBOX: &str = "inbox";
pub const SPOOL: &str = "spool";
/// Files that could not be used, each beside a `.why`.
pub const REJECTED: &str = "rejected";
pub const UNFINISHED: &str = ".tmp";

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub struct StateDir {
    handle: File,
    shown: PathBuf,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        trust::check_links(path)?;
        let failed = || format!("cannot use the state_dir {}", path.display());
        // Its parents may hold the database, which users read.
        for dir in path.ancestors().take_while(|dir| !dir.exists()).collect::<Vec<_>>().iter().rev()
        {
            fs::create_dir_all(dir).with_context(failed)?;
            fs::set_permissions(dir, Permissions::from_mode(0o755)).with_context(failed)?;
        }
        let state = Self { handle: File::open(path).with_context(failed)?, shown: path.to_owned() };
        trust::check_owner(path, &state.handle.metadata()?)?;
        for name in [RUN, INBOX, SPOOL, REJECTED] {
            let dir = state.path(name);
            DirBuilder::new().recursive(true).mode(0o700).create(&dir).with_context(failed)?;
            trust::check_owner(&state.shown(name), &fs::symlink_metadata(&dir)?)?;
        }
        Ok(state)
    }

    /// Goes through the open directory, so it cannot be redirected, and is short enough for a socket.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    /// For messages.
    pub fn shown(&self, name: &str) -> PathBuf {
        self.shown.join(name)
    }

    /// Whether the directory has been removed or replaced.
    pub fn is_gone(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        match fs::metadata(&self.shown) {
            Ok(found) => self.handle.metadata().is_ok_and(|own| identity(own) != identity(found)),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    pub fn options() -> fs::OpenOptions {
        let mut options = File::options();
        options.mode(0o600).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
        options
    }

    /// Opens a file that is there only to be locked.
    pub fn lock_file(&self, name: &str) -> io::Result<File> {
        Self::options().write(true).create(true).open(self.path(name))
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = Self::options().read(true).open(self.path(name))?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The finished files of a subdirectory, as `DIR/NAME`, in order.
    pub fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.path(dir))? {
            let name = entry?.file_name().into_string().ok();
            names.extend(name.filter(|n| !n.ends_with(UNFINISHED)).map(|n| format!("{dir}/{n}")));
        }
        names.sort();
        Ok(names)
    }

    /// How many files have been set aside.
    pub fn rejected_count(&self) -> usize {
        self.list(REJECTED)
            .unwrap_or_default()
            .iter()
            .filter(|name| !name.ends_with(".why"))
            .count()
    }

    /// The first half of a durable write: it now survives this process, though not yet the node.
    pub fn draft(&self, name: &str, bytes: &[u8]) -> io::Result<Draft> {
        let path = self.path(&format!("{name}{UNFINISHED}"));
        let target = self.path(name);
        let mut file = Self::options().write(true).create(true).truncate(true).open(&path)?;
        file.write_all(bytes).inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(Draft { file, path, target })
    }

    pub fn sync(&self, dir: &str) -> io::Result<()> {
        File::open(self.path(dir))?.sync_all()
    }

    /// Moves a file out of the way, for an admin to look at.
    pub fn set_aside(&self, name: &str, reason: &str) {
        let file_name = name.rsplit('/').next().unwrap_or(name);
        let target = format!("{REJECTED}/{}-{file_name}", crate::clock::Moment::now().wall_ms);
        let outcome = match fs::rename(self.path(name), self.path(&target)) {
            Ok(()) => format!("it was moved to {}", self.shown(&target).display()),
            Err(error) => format!("it could not be moved ({error})"),
        };
        let _ = fs::write(self.path(&format!("{target}.why")), format!("{reason}\n"));
        log::warn!("{} is set aside, because {reason}; {outcome}", self.shown(name).display());
    }
}

pub struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// The directory still has to be synced.
    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        self.publish()
    }

    /// Gives the file its name without waiting for the disk, for what a reboot makes useless.
    pub fn publish(self) -> io::Result<()> {
        fs::rename(self.path, self.target)
    }
}
