//! The manual's reference is generated here, so that every change of the interface shows in a diff.
//!
//! `commands.md` comes from the command line's parser, and `fields.md` from what the reports print.
//! `configuration.md` comes from the shipped config file, which is held against the config's types.
//! `GPUACCT_UPDATE_SNAPSHOT=1` writes the pages, and otherwise they are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use gpuacct_config::Config;
use serde_json::Value;

use crate::promises::latest;
use crate::support::records::Site;
use crate::support::*;

fn assert_current(page: &str, generated: &str) {
    let path = repository().join("docs").join(page);
    if std::env::var_os("GPUACCT_UPDATE_SNAPSHOT").is_some() {
        fs::write(&path, generated).unwrap();
    }
    let written = fs::read_to_string(path).unwrap();
    let change = written.lines().zip(generated.lines()).find(|(old, new)| old != new);
    assert!(
        written == generated,
        "docs/{page} is out of date: run `GPUACCT_UPDATE_SNAPSHOT=1 scripts/test reference`. \
         Its first change is {change:#?}"
    );
}

/// Such as "`a`, `b`".
fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{}`", name.as_ref()))).join(", ")
}

#[test]
fn the_page_of_commands_is_current() {
    let site = Site::new(&[]);
    assert_current("commands.md", &site.sh("gpuacct manual out && cat out/commands.md").ok());
}

#[test]
fn the_samplers_man_page_has_its_flags() {
    let page = fs::read_to_string(repository().join("packaging/gpuacct-sampler.8")).unwrap();
    let help = Site::new(&[])
        .sh("gpuacct-sampler daemon --help; gpuacct-sampler restore-power --help")
        .ok();
    let flags = BTreeSet::from_iter(help.split_whitespace().filter(|it| it.starts_with("--")));
    let page = page.replace(r"\-", "-") + " --help";
    assert_eq!(
        BTreeSet::from_iter(page.split_whitespace().filter(|it| it.starts_with("--"))),
        flags
    );
}

const FIELDS_START: &str = "\
# Fields

This page is [generated](development.md#the-reference) from what the reports print. The name of a quantity ends with its unit.
[Figures](figures.md) says how each is measured, and [Reports](reports.md#output) how to choose fields. JSON has the
columns of CSV too. The members of `evidence` differ from finding to finding, and only some are listed.
";

/// It ends with the last job of the latest format, and so moves when one is added.
const WINDOW: &str = "-S 2026-03-01 -E 2027-01-04T11:28:48";

/// Each report, and the further arguments with which the latest stored format gives it rows.
const REPORTS: [(&str, &str); 20] = [
    ("job", "17 18 1"),
    ("job --timeline", "17"),
    ("jobs", "-a WINDOW"),
    ("compare", "17 18"),
    ("top", "-a"),
    ("report", "-a WINDOW"),
    ("report --change", "-a WINDOW"),
    ("underused", "-a WINDOW"),
    ("underused --by user", "-a WINDOW"),
    ("reclaim", ""),
    ("reclaim --history", "WINDOW"),
    ("reclaim --what-if", "WINDOW"),
    ("fleet --by card", "WINDOW"),
    ("fleet --by day", "-S 2026-03-31 -E 2026-04-05"),
    ("nodes", ""),
    ("chargeback", "-a --month 2026-04"),
    ("chargeback --detail", "-a --month 2026-04"),
    ("budget", ""),
    ("credit --list", ""),
    ("import --list", ""),
];

/// The names of the members of every object in `value`, by the object's path, such as `rows.gpus`.
fn objects(value: &Value, path: &str, into: &mut BTreeMap<String, BTreeSet<String>>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| objects(item, path, into)),
        Value::Object(members) => {
            into.entry(path.into()).or_default().extend(members.keys().cloned());
            for (name, member) in members {
                objects(member, format!("{path}.{name}").trim_start_matches('.'), into);
            }
        }
        _ => {}
    }
}

/// The rows of a report's table: where some fields are, and their names.
fn fields_of(site: &Site, words: &str) -> Vec<(String, String)> {
    let run = |flags: &str| {
        site.sh(&format!("PATH=$PWD/slurm:$PATH SLURM_CONF=slurm/conf gpuacct {words} {flags}"))
    };
    let csv = run("--csv").ok();
    let columns = Vec::from_iter(csv.lines().next().unwrap().split(','));
    let mut json = BTreeMap::new();
    objects(&run("--json").json(), "", &mut json);
    let in_rows = json.remove("rows").unwrap_or_default();
    let refusal = run("--json -o nonesuch").stderr;
    let all = refusal.split_once("the fields are ").unwrap().1.trim_end().split(", ");
    let (in_json, on_request): (Vec<_>, Vec<_>) =
        all.filter(|name| !columns.contains(name)).partition(|name| in_rows.contains(*name));

    let mut rows = vec![
        ("CSV".into(), listed(columns)),
        ("JSON, or `-o`".into(), listed(in_json)),
        ("`-o`".into(), listed(on_request)),
        ("The top of the JSON".into(), listed(json.remove("").unwrap())),
    ];
    rows.extend(json.iter().map(|(path, names)| (format!("JSON's `{path}`"), listed(names))));
    rows.retain(|(_, names)| !names.is_empty());
    rows
}

#[test]
fn the_page_of_fields_is_current() {
    let site = latest();
    // A Slurm that has nothing to say, so that the page is the same on every machine.
    site.sh("mkdir slurm; for name in squeue sinfo sacctmgr sshare; do ln -s /bin/true slurm/$name; done").ok();
    site.sh("echo ClusterName=lab >slurm/conf").ok();
    let mut page = String::from(FIELDS_START);
    let mut earlier = BTreeMap::new();
    for (report, arguments) in REPORTS {
        page += &format!("\n## {report}\n\n| In | Fields |\n|---|---|\n");
        let words = format!("{report} {}", arguments.replace("WINDOW", WINDOW));
        for (place, names) in fields_of(&site, &words) {
            let first = *earlier.entry((place.clone(), names.clone())).or_insert(report);
            let is_long_repeat = first != report && names.len() > 100;
            let names = if is_long_repeat { format!("As for `{first}`") } else { names };
            page += &format!("| {place} | {names} |\n");
        }
    }
    page += "\n## SQL views\n\n| [View](sql.md) | Columns |\n|---|---|\n";
    let sql =
        |query: &str| Ran::of(site.command("sqlite3 -readonly gpuacct.db \"$0\"").arg(query)).ok();
    for view in sql("SELECT name FROM sqlite_schema WHERE type = 'view' ORDER BY name").lines() {
        let columns = sql(&format!("SELECT name FROM pragma_table_info('{view}')"));
        page += &format!("| `{view}` | {} |\n", listed(columns.lines()));
    }
    assert_current("fields.md", &page);
}

const CONFIG_START: &str = "\
# Configuration

This page is [generated](development.md#the-reference) from the config file that the package installs.
[Installing](install.md#the-config-file) says where the file is and when it is read, and has the plugin's arguments.
A duration is [written](reports.md#times-and-durations) like `90s`, `1h30m` or `01:30:00`.

## Which host reads which key

| Keys | Are read |
|---|---|
| `timezone`, `[billing]`, `[findings]` | On the collector's host. A command gets them as it connects, and a node every five minutes. They replace a host's own, but its `exempt` lists count too |
| `[notify]`, `[reclaim]`, `[job_mail]` | Where `notify`, `reclaim` and Slurm's `MailProg` run. No host takes a command or a policy from the collector |
| `[sampler]` | On each node. `session_summary` is read where `srun` and `salloc` run |
| `url`, `user` and `munge_socket` under `[collector]`, and `database` | On every host |
| The rest of `[collector]` | On the collector's host |

Without a collector, and under `--db`, a host goes by its own file. So does `gpuacct run`, which contacts nobody.

Without `url` or `database`, the collector is on the first `SlurmctldHost`, or the `ControlMachine`. That is read from
`$SLURM_CONF` or the usual `slurm.conf`, or under configless Slurm from the copy of slurmd or sackd. A login host without
sackd asks `scontrol show config` for each command, which `url` saves.

## The keys above the first table
";

/// What ends the comment of a key that is unset by default.
const EXAMPLE: &str = "For example:";

/// A table of the shipped config file.
#[derive(Default)]
struct Table {
    /// Such as `[sampler]`, and empty for the keys at the top.
    header: String,
    comment: String,
    keys: Vec<Key>,
}

struct Key {
    name: String,
    value: String,
    comment: String,
}

impl Table {
    fn path(&self) -> &str {
        self.header.trim_matches(['[', ']'])
    }
}

/// In the file, `##` starts the comment of the next table or key, and `#` starts that table or key.
fn shipped_tables() -> Vec<Table> {
    let text = fs::read_to_string(repository().join("packaging/gpuacct.toml")).unwrap();
    let mut tables = vec![Table::default()];
    let mut comment_lines = vec![];
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        if let Some(comment) = line.strip_prefix("## ") {
            comment_lines.push(comment);
            continue;
        }
        let comment = std::mem::take(&mut comment_lines).join(" ");
        assert!(!comment.is_empty(), "`{line}` has no comment");
        let line = line.strip_prefix('#').expect("the file must set nothing");
        match line.split_once(" = ") {
            None => tables.push(Table { header: line.into(), comment, keys: vec![] }),
            Some((name, value)) => {
                let key = Key { name: name.into(), value: value.into(), comment };
                tables.last_mut().unwrap().keys.push(key);
            }
        }
    }
    tables
}

/// All that a config holds, or what is wrong with it.
fn parsed(text: &str) -> Result<String, String> {
    let config = Config::parse(text, Path::new("/gpuacct.toml"));
    config.map(|config| format!("{config:?}")).map_err(|error| error.to_string())
}

#[test]
fn the_shipped_config_has_every_key_with_its_default() {
    let tables = shipped_tables();
    for table in &tables {
        let refusal = parsed(&format!("{}\nnonesuch = 1", table.header)).unwrap_err();
        let known = refusal.split_once("expected").unwrap().1.split('`').skip(1).step_by(2);
        let below = tables.iter().skip(1).filter_map(|other| {
            let (parent, name) = other.path().rsplit_once('.').unwrap_or(("", other.path()));
            (parent == table.path()).then_some(name)
        });
        let shipped = table.keys.iter().map(|key| key.name.as_str()).chain(below);
        assert_eq!(BTreeSet::from_iter(shipped), known.collect(), "under `{}`", table.header);

        for Key { name, value, comment } in &table.keys {
            let is_default = parsed(&format!("{}\n{name} = {value}", table.header)) == parsed("");
            assert_eq!(
                is_default,
                !comment.ends_with(EXAMPLE),
                "is {value} the default of {name}?"
            );
        }
    }
}

#[test]
fn the_page_of_config_keys_is_current() {
    let mut page = String::from(CONFIG_START);
    for Table { header, comment, keys } in shipped_tables() {
        if !header.is_empty() {
            page += &format!("\n## `{header}`\n\n{comment}\n");
        }
        page += "\n| Key | Default | Meaning |\n|---|---|---|\n";
        for Key { name, value, comment } in keys {
            page += &if comment.ends_with(EXAMPLE) {
                format!("| `{name}` | | {comment} `{value}` |\n")
            } else {
                format!("| `{name}` | `{value}` | {comment} |\n")
            };
        }
    }
    assert_current("configuration.md", &page);
}
