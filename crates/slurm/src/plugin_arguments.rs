//! The words after the plugin's path in `plugstack.conf`.

use std::time::Duration;

/// For a message about a word that was not understood.
pub const USAGE: &str = "sampler=PATH, config=PATH and timeout_ms=100..30000";

/// A hook's child prints this byte to ask for [`MORE_TIME`], which it gets once.
pub const ASKS_FOR_MORE_TIME: u8 = 0x05;
/// For letting go of NVML before a site's script. If that failed, Slurm would drain the node.
pub const MORE_TIME: Duration = Duration::from_secs(20);

/// The variables in which a hook's child is told of its step.
pub const STEP_ID: &str = "GPUACCT_STEP";
pub const STEP_NAME: &str = "GPUACCT_STEP_NAME";
pub const STEP_COMMAND: &str = "GPUACCT_STEP_COMMAND";
/// Slurm's numbers, with commas. It is unset if the step holds all of the job's GPUs.
pub const STEP_GPUS: &str = "GPUACCT_STEP_GPUS";

/// The plugin's settings.
#[derive(Debug, PartialEq, Eq)]
pub struct Arguments {
    pub sampler: String,
    pub config: Option<String>,
    pub timeout: Duration,
    /// Words that were not understood. They are logged, and stop nothing.
    pub ignored: Vec<String>,
}

impl Arguments {
    pub fn parse(words: &[String]) -> Self {
        let mut arguments = Self {
            sampler: "/usr/bin/gpuacct-sampler".into(),
            config: None,
            timeout: Duration::from_secs(2),
            ignored: Vec::new(),
        };
        for word in words {
            match word.split_once('=') {
                Some(("sampler", path)) => arguments.sampler = path.into(),
                Some(("config", path)) => arguments.config = Some(path.into()),
                Some(("timeout_ms", ms)) => match ms.parse() {
                    Ok(ms @ 100..=30_000) => arguments.timeout = Duration::from_millis(ms),
                    _ => arguments.ignored.push(word.clone()),
                },
                _ => arguments.ignored.push(word.clone()),
            }
        }
        arguments
    }

    /// How long a hook's child may wait. It gives up a little before the hook, so that it can say why.
    pub fn patience(&self) -> Duration {
        self.timeout - (self.timeout / 4).min(Duration::from_millis(250))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_word_costs_only_itself() {
        let words = ["sampler=/opt/s", "timeout_ms=0", "confg=/x"].map(String::from);
        let arguments = Arguments::parse(&words);
        assert_eq!((arguments.sampler.as_str(), arguments.timeout.as_secs()), ("/opt/s", 2));
        assert_eq!(arguments.ignored, ["timeout_ms=0", "confg=/x"]);
    }
}
