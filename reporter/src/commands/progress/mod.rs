//! `gpuacct progress`: tells the node's sampler how much work a job has done.
//!
//! It runs inside jobs, so a problem with the config or the sampler is a warning. The job goes on.
//!
//! `relay` passes the program's output on, and `counts` finds the counts in it. `sender` takes the
//! latest count, and sends it along the `route` to the sampler.

mod counts;
mod relay;
mod route;
mod sender;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser;
use gpuacct_record::{Progress, ProgressUpdate};

use self::counts::Scanner;
use self::relay::Relays;
use self::route::{Failure, Route};
use self::sender::{Sender, Tally};
use super::wrapped::{self, Wrapped};
use crate::messages::{UsageError, note};

const MARKER: &str = "gpuacct-progress:";

#[derive(clap::Args)]
#[command(
    override_usage = "\
gpuacct progress [OPTIONS] <UNIT> -- <COMMAND>...
       gpuacct progress [OPTIONS] <COUNT> <UNIT>",
    after_help = "\
Examples:
  gpuacct progress tokens -- python train.py    # which prints `gpuacct-progress: 120000`
  gpuacct progress 120000 samples"
)]
pub struct Options {
    /// The work done so far in this run. With -, each line of standard input that is a number is
    /// taken as a count, and every line passes through
    count: Option<String>,
    /// A word, such as steps, tokens or samples
    unit: Option<String>,
    /// A command to run. Its output and exit status pass through, and its marked lines are counted
    #[arg(last = true)]
    command: Vec<OsString>,
    /// The text that stands before each count in the command's output [default: gpuacct-progress:]
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    marker: Option<String>,
    /// Add each count to the earlier ones, instead of taking it as the total so far
    #[arg(long)]
    add: bool,
    /// The rank that the count belongs to. The job's work is the sum over its ranks
    #[arg(long, env = "SLURM_PROCID", default_value_t = 0)]
    rank: u32,
    /// Print the sampler's reply as JSON. The job step that brings a count from a login host does
    #[arg(long, hide = true, env = route::WANTS_REPLY)]
    reply: bool,
}

/// Where the counts come from.
enum Source<'a> {
    One(u64),
    Stdin,
    Command(&'a [OsString]),
}

impl Options {
    /// The source and the unit. In the form with a command, the first word is the unit.
    fn resolve(&self) -> Result<(Source<'_>, String), UsageError> {
        let refuse = |why: &str| Err(UsageError(why.into()));
        if let (Some(unit), None, [_, ..]) = (&self.count, &self.unit, &*self.command)
            && Progress::is_unit(unit)
        {
            return Ok((Source::Command(&self.command), unit.clone()));
        }
        let after_dashes = self.command.iter().map(|word| word.to_string_lossy().into_owned());
        let words: Vec<_> =
            self.count.iter().chain(&self.unit).cloned().chain(after_dashes).collect();
        let [count, unit] = &words[..] else {
            return refuse(
                "write `gpuacct progress UNIT -- COMMAND` or `gpuacct progress COUNT UNIT`; \
                 a unit is a word of at most 24 bytes, such as tokens",
            );
        };
        if !Progress::is_unit(unit) {
            return refuse("a unit is a word of at most 24 bytes, such as tokens");
        }
        if self.marker.is_some() {
            return refuse("--marker needs a command: gpuacct progress UNIT -- COMMAND");
        }
        match counts::parse(count) {
            Some(count) => Ok((Source::One(count), unit.clone())),
            None if count == "-" => Ok((Source::Stdin, unit.clone())),
            None => {
                refuse(&format!("`{count}` is not a count; write a number from 0 to 2^53, or -"))
            }
        }
    }
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<ExitCode> {
    let (source, unit) = options.resolve()?;
    let tally = Tally::new(options.add);
    let sender = Route::find(config_path).and_then(|(job_id, route)| {
        let update =
            ProgressUpdate { job_id, unit, rank: options.rank, count: 0, adds: options.add };
        Sender::start(route, update, tally.clone())
    });
    match source {
        Source::One(count) => {
            tally.put(count);
            match sender.and_then(Sender::finish) {
                outcome if options.reply => route::print_reply(outcome)?,
                Err(Failure::Refused(why)) => bail!(why),
                Err(failure) => warn_of(&failure),
                Ok(()) => {}
            }
        }
        Source::Stdin => {
            let finish = finisher(sender);
            let copied = relay::copy_standard_input(&tally);
            finish();
            copied.context("some of the input could not be passed on")?;
        }
        Source::Command(words) => {
            let marker = options.marker.as_deref().unwrap_or(MARKER);
            return run_command(words, &Scanner::new(marker), &tally, finisher(sender));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns what sends the last count. Around a program, every failure to send is only a warning.
fn finisher(sender: Result<Sender, Failure>) -> impl FnOnce() {
    let sender =
        sender.inspect_err(|failure| note(format_args!("no count will be recorded: {failure}")));
    move || {
        if let Ok(Err(failure)) = sender.map(Sender::finish) {
            warn_of(&failure);
        }
    }
}

fn warn_of(failure: &Failure) {
    note(format_args!("the last count was not recorded: {failure}"));
}

/// Runs the command, and ends as it did. `finish` sends the last count.
fn run_command(
    words: &[OsString],
    scanner: &Scanner,
    tally: &Tally,
    finish: impl FnOnce(),
) -> Result<ExitCode> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let relays = Relays::attach(&mut command, scanner, tally)
        .inspect_err(|error| note(format_args!("no count will be recorded: {error}")));
    let mut wrapped = match Wrapped::start(command) {
        Ok(wrapped) => wrapped,
        Err(status) => return Ok(status),
    };
    let status = wrapped.wait()?;
    let lost = relays.ok().and_then(|relays| relays.finish(|| wrapped.is_told_to_stop()));
    finish();
    if let Some(error) = lost {
        // The command would have met this error itself, and must not seem to have succeeded.
        note(format_args!("some of the command's output could not be written: {error}"));
        if status.success() {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(wrapped::end_like(status))
}
