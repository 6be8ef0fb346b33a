//! The program's own help, which lists the commands by who uses them.

use clap::Command;

/// Each section's readers, and its commands. A command that is in none is only run by programs. It
/// is not hidden from clap, so it keeps its man page and its completions.
pub const GROUPS: [(&str, &[&str]); 3] = [
    (
        "researchers",
        &["job", "jobs", "compare", "top", "report", "budget", "advise", "progress", "run"],
    ),
    (
        "admins",
        &[
            "underused",
            "fleet",
            "dashboard",
            "nodes",
            "reclaim",
            "notify",
            "import",
            "reconcile",
            "setup",
            "doctor",
            "db",
            "flush",
        ],
    ),
    ("finance", &["chargeback", "credit"]),
];

/// Gives `program` the sections of [`GROUPS`], in place of clap's one list.
pub fn grouped(program: Command) -> Command {
    let header = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();
    let names = GROUPS.iter().flat_map(|(_, names)| *names);
    let width = names.map(|name| name.len()).max().unwrap_or_default();
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (readers, names) in GROUPS {
        template += &format!("{header}Commands for {readers}:{header:#}\n");
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
        template += "\n";
    }
    template += &format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    program.help_template(template)
}
