//! Waiting for a condition, and assertions about what a program printed.

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;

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
