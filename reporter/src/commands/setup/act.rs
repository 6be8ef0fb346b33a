//! Takes one step of a plan.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gpuacct_config::Config;

use super::collector;
use super::host::Host;
use super::step::Action;
use crate::messages::{confirm, note};

pub fn take(action: &Action, host: &Host, config: &Config) -> Result<()> {
    match action {
        Action::Write { path, old, new } => write(path, old.as_deref(), new)
            .with_context(|| format!("cannot write {}", path.display())),
        Action::Delete(path) => {
            fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
        }
        Action::Run(words) => {
            // useradd is not on the PATH that `su` leaves.
            let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
            run(Command::new(&words[0]).args(&words[1..]).env("PATH", path))
        }
        Action::Gpuacct(words) => run(gpuacct(host).args(words)),
        Action::StartUnit => collector::start_unit(config),
        Action::StartDetached { user, command } => collector::start_detached(user, command, config),
        Action::Stop(running) => running.stop(config.collector_database()),
        Action::OfferImport(words) => {
            // Its stdout would list every job.
            let is_done = confirm("Import them now? At a large site it takes some minutes.")?
                && run(gpuacct(host).args(words).stdout(Stdio::null())).is_ok();
            if !is_done {
                note(format_args!("to import them later, run `gpuacct {}`", words.join(" ")));
            }
            Ok(())
        }
    }
}

/// This program, with the config that setup uses.
pub fn gpuacct(host: &Host) -> Command {
    let mut command = Command::new(&host.program);
    command.envs(host.unusual_config.iter().map(|path| ("GPUACCT_CONFIG", path)));
    command
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status =
        command.stdin(Stdio::null()).status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// Writes into the file itself. So it keeps its owner, mode, ACL and SELinux label, and links and
/// bind mounts still lead to it.
fn write(path: &Path, old: Option<&[u8]>, new: &[u8]) -> Result<()> {
    ensure!(fs::read(path).ok().as_deref() == old, "it has been changed meanwhile");
    let old = old.unwrap_or_default();
    if !old.is_empty() {
        super::say(&format!("      its old text is in {}", keep_copy(path, old)?.display()))?;
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    let fill = |text: &[u8]| {
        file.write_all_at(text, 0)?;
        file.set_len(text.len() as u64)?;
        file.sync_all()
    };
    // On a full disk, the old text still fits where it was.
    Ok(fill(new).inspect_err(|_| drop(fill(old)))?)
}

/// Saves the `old` text of a file beside it, under a name that no other text has.
fn keep_copy(path: &Path, old: &[u8]) -> io::Result<PathBuf> {
    let original = fs::metadata(path)?;
    let is_usable =
        |copy: &PathBuf| !copy.is_symlink() && fs::read(copy).ok().is_none_or(|it| it == old);
    let copy = (1..).map(|number| copy_name(path, number)).find(is_usable).expect("they never end");
    if !copy.exists() {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&copy)?;
        file.write_all(old)?;
        std::os::unix::fs::fchown(&file, Some(original.uid()), Some(original.gid()))?;
        file.set_permissions(original.permissions())?;
        file.sync_all()?;
    }
    Ok(copy)
}

/// The copy is hidden, so that neither cron, systemd nor a `*` in one of Slurm's includes finds it.
pub fn copy_name(path: &Path, number: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.gpuacct-backup{number}"))
}
