//! What a plan is made of, and how each part is shown.

use std::path::{Path, PathBuf};

use super::collector::Running;
use super::host::Host;

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What the admin has to do afterwards.
    pub left: Vec<Task>,
}

#[derive(Debug)]
pub struct Step {
    pub purpose: String,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    /// Gives a file a new text. `old` is none if there is no such file.
    Write {
        path: PathBuf,
        old: Option<Vec<u8>>,
        new: Vec<u8>,
    },
    Delete(PathBuf),
    /// A program and its arguments.
    Run(Vec<String>),
    /// The arguments of a command of gpuacct's.
    Gpuacct(Vec<String>),
    /// Has systemd start the collector, and waits until it answers.
    StartUnit,
    /// Starts the collector with a shell command, and waits until it answers.
    StartDetached {
        user: String,
        command: String,
    },
    Stop(Running),
    /// Asks whether to run this command of gpuacct's, which imports history.
    OfferImport(Vec<String>),
}

#[derive(Debug)]
pub struct Task {
    pub text: String,
    /// Commands or lines of a file, which are not wrapped.
    pub lines: Vec<String>,
}

impl Plan {
    pub fn add(&mut self, purpose: impl Into<String>, action: Action) {
        self.steps.push(Step { purpose: purpose.into(), action });
    }

    pub fn leave(&mut self, text: impl Into<String>, lines: &[&str]) {
        self.left.push(Task { text: text.into(), lines: words(lines) });
    }

    /// Adds the step that writes a file, or leaves that to the admin if the file is read-only.
    pub fn write(&mut self, purpose: &str, path: &Path, new: Vec<u8>, host: &Host) {
        let action = Action::Write { path: path.into(), old: host.file(path).map(Into::into), new };
        if host.read_only.iter().any(|it| it == path) {
            let text =
                format!("{purpose}. The file is read-only here, so change it where it comes from:");
            self.left.push(Task { text, lines: action.details() });
        } else {
            self.add(purpose, action);
        }
    }
}

impl Action {
    /// Enough for an admin to do the same with other tools.
    pub fn details(&self) -> Vec<String> {
        match self {
            Self::Write { path, old, new } => {
                let verb = if old.is_some() { "edit" } else { "create" };
                let (old, new) = (lines(old.as_deref().unwrap_or_default()), lines(new));
                let only_in = |sign, these: &[String], others: &[String]| {
                    let own = these.iter().filter(|line| !others.contains(line));
                    Vec::from_iter(own.map(|line| format!("{sign} {line}")))
                };
                let heading = vec![format!("{verb} {}", path.display())];
                [heading, only_in('-', &old, &new), only_in('+', &new, &old)].concat()
            }
            Self::Delete(path) => vec![format!("rm {}", path.display())],
            Self::Run(words) => vec![words.join(" ")],
            Self::Gpuacct(words) | Self::OfferImport(words) => {
                vec![format!("gpuacct {}", words.join(" "))]
            }
            Self::StartUnit => vec![format!("systemctl start {}", super::services::COLLECTOR)],
            Self::StartDetached { user, command } => vec![format!("as {user}: {command}")],
            Self::Stop(running) => vec![running.stop_command()],
        }
    }
}

/// The lines that are not empty.
fn lines(text: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(text).replace('\t', " ");
    text.lines().filter(|line| !line.trim().is_empty()).map(Into::into).collect()
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}
