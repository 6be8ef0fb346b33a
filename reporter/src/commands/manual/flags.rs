//! The manual's page of commands and flags, in Markdown.
//!
//! A flag that several commands have, with the same help, is described once at the top of the page.
//! Each of those commands then only names it.

use clap::{Arg, ArgAction, Command};

/// A flag is described at the top if at least this many commands share it.
const SHARED_BY: usize = 3;

const START: &str = "\
# Commands and flags

This page is [generated](development.md#the-reference) from the help of `gpuacct`. \
[Reports](reports.md) explains times, filters and output formats.
";

/// One flag or argument of a command.
#[derive(Clone, PartialEq)]
struct Flag {
    /// Such as `--starttime`.
    name: String,
    /// Every spelling, and the value.
    spellings: String,
    help: String,
}

/// One command, which has no commands under it.
struct Section {
    /// Such as `gpuacct db prune`.
    name: String,
    about: String,
    flags: Vec<Flag>,
}

pub fn page(mut program: Command) -> String {
    program.build();
    let sections = sections(&program, program.get_name());
    let shared = shared_flags(&sections);
    let mut page = format!("{START}\n## Shared flags\n{}", table(&shared));
    for Section { name, about, flags } in &sections {
        let (common, own): (Vec<_>, Vec<_>) = flags.iter().partition(|it| shared.contains(it));
        let names = Vec::from_iter(common.iter().map(|flag| format!("`{}`", flag.name)));
        page += &format!("\n## {name}\n\n{about}.\n{}", table(&own));
        page += &format!("\nShared flags: {}.\n", names.join(", "));
    }
    page
}

fn sections(command: &Command, name: &str) -> Vec<Section> {
    if command.has_subcommands() {
        let below =
            command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
        return below.flat_map(|it| sections(it, &format!("{name} {}", it.get_name()))).collect();
    }
    let is_listed = |arg: &&Arg| !arg.is_hide_set() && !matches!(arg.get_action(), ArgAction::Help);
    vec![Section {
        name: name.into(),
        about: command.get_about().map(ToString::to_string).unwrap_or_default(),
        flags: command.get_arguments().filter(is_listed).map(flag).collect(),
    }]
}

/// The shared flags in the order of their first use, and only one meaning for each name.
fn shared_flags(sections: &[Section]) -> Vec<&Flag> {
    let all = || sections.iter().flat_map(|section| &section.flags);
    let mut shared: Vec<&Flag> = vec![];
    for flag in all() {
        let is_common = all().filter(|other| *other == flag).count() >= SHARED_BY;
        if is_common && shared.iter().all(|other| other.name != flag.name) {
            shared.push(flag);
        }
    }
    shared
}

fn flag(arg: &Arg) -> Flag {
    let shorts = arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
    let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    let names = shorts.map(|it| format!("-{it}")).chain(longs.map(|it| format!("--{it}")));
    let value = arg.get_value_names().filter(|_| arg.get_action().takes_values());
    let value = value.unwrap_or_default().join(" ");
    let separator = if arg.is_require_equals_set() { '=' } else { ' ' };
    let spellings =
        format!("{}{separator}{value}", Vec::from_iter(names).join(", ")).trim().to_owned();
    let name = arg.get_long().map_or_else(|| spellings.clone(), |long| format!("--{long}"));
    Flag { name, spellings, help: help(arg) }
}

/// A flag's help, with its choices, its environment variable and its default.
fn help(arg: &Arg) -> String {
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if !arg.get_action().takes_values() {
        return help;
    }
    let choices = arg.get_possible_values();
    let choices = choices.iter().map(|it| format!("`{}`", it.get_name()));
    let defaults = arg.get_default_values().iter().map(|it| format!("`{}`", it.display()));
    let variable = arg.get_env().map(|it| format!("`${}`", it.display()));
    let lists: [(_, Vec<_>); 3] = [
        ("one of", choices.collect()),
        ("env", Vec::from_iter(variable)),
        ("default", defaults.collect()),
    ];
    for (label, values) in lists {
        if !values.is_empty() {
            help += &format!(" [{label}: {}]", values.join(", "));
        }
    }
    help
}

fn table(flags: &[&Flag]) -> String {
    if flags.is_empty() {
        return String::new();
    }
    let row = |flag: &&Flag| {
        let help = flag.help.replace('|', r"\|").replace('*', r"\*");
        format!("| `{}` | {help} |\n", flag.spellings)
    };
    format!("\n| Flag | Meaning |\n|---|---|\n{}", String::from_iter(flags.iter().map(row)))
}
