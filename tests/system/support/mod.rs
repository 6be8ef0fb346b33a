//! What all the tests share.

/// Unwraps what a test needs, or ends the test saying why it cannot run.
macro_rules! need {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(why) => return $crate::support::skip(&why),
        }
    };
}

macro_rules! cluster {
    ($($option:expr),* $(,)?) => { need!($crate::support::Cluster::start(&[$($option),*])) };
}

pub mod browser;
mod cluster;
mod machine;
pub mod records;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, slurm_release};
pub use machine::Machine;
use serde_json::Value;

pub const MIB: f64 = 1024.0 * 1024.0;

pub fn skip(why: &str) {
    // Not eprintln, which the harness would hide.
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}

/// An error says that it is missing. In CI it must not be.
pub fn program(name: &str) -> Result<PathBuf, String> {
    let found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|dir| dir.join(name))
        .find(|path| path.exists());
    assert!(found.is_some() || std::env::var_os("CI").is_none(), "in CI, {name} must be there");
    found.ok_or(format!("it needs {name}"))
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where the programs under test are: in `$GPUACCT_BIN`, or else in a debug build that is brought
/// up to date first, so that they are never stale.
pub fn bin_dir() -> PathBuf {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(dir) = std::env::var_os("GPUACCT_BIN") {
            return dir.into();
        }
        let mut cargo = Command::new(env!("CARGO"));
        Ran::of(cargo.args(["build", "--workspace"]).current_dir(repository())).ok();
        // This program is in `deps`, below the programs.
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
    });
    DIR.clone()
}

/// One that every user can enter.
pub fn scratch_dir() -> tempfile::TempDir {
    let dir = tempfile::Builder::new().prefix("gpuacct-").tempdir_in("/tmp").unwrap();
    std::fs::set_permissions(dir.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    dir
}

/// Polls until `probe` finds something. It fails after `$GPUACCT_PATIENCE_SECONDS`, by default 120,
/// which is what ten clusters at once can need on two cores.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let patience_s = std::env::var("GPUACCT_PATIENCE_SECONDS").map_or(120, |s| s.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(patience_s);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(150));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts success, with a note on stderr that contains `saying`.
    #[track_caller]
    pub fn succeeds_saying(self, saying: &str) {
        assert!(self.status == Some(0) && self.stderr.contains(saying), "{self:#?}");
    }

    /// Asserts the exit status, and that stderr contains `saying`.
    #[track_caller]
    pub fn fails(self, status: i32, saying: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(saying), "{self:#?}");
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!(
        (number(value) - expected).abs() <= tolerance,
        "{value} is not {expected} ± {tolerance}"
    );
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

/// One field of each object in a JSON array.
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
