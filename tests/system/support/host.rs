//! What the tests need of the machine that they run on: programs, folders and outside files.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::checks::Ran;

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

/// Real data that is not ours to ship. Each test of it has a twin that needs none.
pub fn outside_file(name: &str) -> Result<PathBuf, String> {
    let path = std::env::var_os("GPUACCT_TEST_DATA").map(|dir| PathBuf::from(dir).join(name));
    path.filter(|path| path.exists()).ok_or(format!("it needs {name} in $GPUACCT_TEST_DATA"))
}

/// The variables that give a command another clock. `time` is as libfaketime takes it, such as `+100`.
pub fn with_clock(time: &str) -> String {
    format!(
        "FAKETIME='{time}' DONT_FAKE_MONOTONIC=1 LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1)"
    )
}
