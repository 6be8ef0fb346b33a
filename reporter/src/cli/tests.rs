//! Walks the commands, and checks that they feel like one program.

use clap::{Arg, Args, Command};

use super::*;
use crate::args::filters::FilterArgs;
use crate::args::period::{self, PeriodArgs};

/// The commands that only programs run.
const FOR_PROGRAMS: [&str; 3] = ["web", "mail-prog", "serve"];
/// The commands that choose jobs by period and filter.
const REPORTS: [&str; 9] =
    ["jobs", "report", "underused", "chargeback", "budget", "fleet", "reclaim", "top", "dashboard"];
/// The other commands that change neither the database nor a job, and send no mail.
const HARMLESS: [&str; 8] =
    ["job", "advise", "compare", "progress", "run", "doctor", "flush", "check"];

/// Every command that has a man page, and no commands of its own.
fn commands() -> Vec<Command> {
    fn leaves(command: &Command) -> Vec<Command> {
        let shown =
            command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
        if command.has_subcommands() {
            shown.flat_map(leaves).collect()
        } else {
            vec![command.clone()]
        }
    }
    let mut program = Cli::command();
    program.build();
    leaves(&program)
}

fn flag<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| flag.get_long() == Some(long))
}

#[test]
fn building_its_flags_leaves_a_commands_description_alone() {
    let mut built = Cli::command();
    built.build();
    for (listed, built) in Cli::command().get_subcommands().zip(built.get_subcommands()) {
        assert_eq!(listed.get_about(), built.get_about());
    }
}

#[test]
fn every_report_takes_each_period_and_filter_or_says_why_not() {
    let shared = FilterArgs::augment_args(PeriodArgs::augment_args(Command::new("shared")));
    for command in commands() {
        let name = command.get_name();
        assert_eq!(flag(&command, "user").is_some(), REPORTS.contains(&name), "{name}");
        let has_period = flag(&command, "month").or(flag(&command, "starttime")).is_some();
        for wanted in shared.get_arguments() {
            let is_period = period::FLAGS.contains(&wanted.get_id().as_str());
            let is_due = REPORTS.contains(&name) || is_period && has_period;
            let Some(long) = wanted.get_long().filter(|_| is_due) else { continue };
            let own = flag(&command, long).unwrap_or_else(|| panic!("{name} lacks --{long}"));
            assert_eq!(own.get_short(), wanted.get_short(), "{name} --{long}");
            if own.is_hide_set() {
                let words = ["gpuacct", name, &format!("--{long}"), "1"];
                let error = Cli::try_parse_from(words).err().unwrap().to_string();
                assert!(error.contains(&format!("{name} takes no --{long}, because")), "{error}");
            }
        }
    }
}

#[test]
fn every_command_that_changes_something_has_a_dry_run() {
    for command in commands() {
        let name = command.get_name();
        let is_report = REPORTS.contains(&name) && !["chargeback", "reclaim"].contains(&name);
        let is_exempt = is_report || HARMLESS.contains(&name) || FOR_PROGRAMS.contains(&name);
        assert_eq!(flag(&command, "dry-run").is_none(), is_exempt, "{name}");
    }
}

#[test]
fn the_help_lists_once_each_command_that_people_run() {
    let text = help::grouped(Cli::command()).render_help().to_string();
    for command in Cli::command().get_subcommands() {
        let name = command.get_name();
        let is_for_people = !command.is_hide_set() && !FOR_PROGRAMS.contains(&name);
        let lines = text.matches(&format!("\n  {name} ")).count();
        assert_eq!(lines, usize::from(is_for_people), "{name} in {text}");
    }
    assert!(text.contains("--config"), "{text}");
}

/// clap prints the flags without a heading first.
#[test]
fn a_commands_own_flags_come_first_in_its_help() {
    let shared = Command::new("shared");
    let shared = FilterArgs::augment_args(PeriodArgs::augment_args(shared));
    let shared = crate::args::output::OutputArgs::augment_args(shared);
    for command in commands() {
        for own in command.get_arguments().filter(|it| it.get_help_heading().is_some()) {
            let is_shared = shared.get_arguments().any(|it| it.get_id() == own.get_id());
            assert!(is_shared || own.is_global_set(), "{} {own}", command.get_name());
        }
    }
}
