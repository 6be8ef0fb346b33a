//! What a release stored opens in every later one, and the interface changes only on purpose.
//!
//! `scripts/keep-formats` adds a directory to `tests/formats`. None of them is ever changed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use gpuacct_record::Record;
use gpuacct_store::{Access, Store};
use serde_json::Value;

use crate::support::records::Site;
use crate::support::*;

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{} is empty", dir.display());
    paths
}

pub fn formats() -> Vec<PathBuf> {
    entries(&repository().join("tests/formats"))
}

/// With that release's config and database, as it left them.
pub fn unpacked(format: &Path) -> Site {
    let site = Site::new(&[]);
    site.sh(&format!("rm gpuacct.db*; cp -r {}/* .; gunzip gpuacct.db.gz", format.display())).ok();
    site
}

/// The same, after a writer has upgraded the database.
pub fn restored(format: &Path) -> Site {
    let site = unpacked(format);
    Store::open_for_writing(&site.path("gpuacct.db"), Access::Everyone).unwrap().close().unwrap();
    site
}

pub fn latest() -> Site {
    restored(&formats().pop().unwrap())
}

/// Fields may be added, and words for people may change.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(members) => {
            for (name, value) in members
                .iter()
                .filter(|(name, _)| !["message", "advice", "notes"].contains(&name.as_str()))
            {
                assert_keeps(
                    now.get(name).unwrap_or_else(|| panic!("{path}.{name} has gone")),
                    value,
                    &format!("{path}.{name}"),
                );
            }
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{path}");
            items
                .iter()
                .enumerate()
                .for_each(|(at, item)| assert_keeps(&now[at], item, &format!("{path}[{at}]")));
        }
        Value::Number(_) => assert_eq!(now.as_f64(), then.as_f64(), "{path}"),
        _ => assert_eq!(now, then, "{path}"),
    }
}

/// Takes the wrong result out of an answer of format 1: job 17 had a hardware fault, and its owner,
/// alice, was still charged with waste.
fn corrected(words: &str, mut then: Value) -> Value {
    if words.starts_with("job ") {
        then["rows"][0]["findings"]
            .as_array_mut()
            .unwrap()
            .retain(|it| it["id"] == "hardware-fault");
    } else if words.starts_with("underused ") {
        then["rows"].as_array_mut().unwrap().retain(|row| row["user"] != "alice");
        then.as_object_mut().unwrap().remove("total");
    }
    then
}

#[test]
fn every_released_database_and_config_give_the_answers_that_they_gave() {
    for (format, site) in formats().iter().flat_map(|it| [(it, unpacked(it)), (it, restored(it))]) {
        site.sh("gpuacct db check").ok();
        let answers: Value =
            serde_json::from_slice(&fs::read(format.join("answers.json")).unwrap()).unwrap();
        for (words, then) in answers.as_object().unwrap() {
            let ran = site.sh(&format!("gpuacct {words}"));
            let then =
                &if format.ends_with("1") { corrected(words, then.clone()) } else { then.clone() };
            assert_keeps(&if then.is_string() { ran.ok().into() } else { ran.json() }, then, words);
        }
    }
}

#[test]
fn every_released_spool_is_taken_in_and_every_checkpoint_resumed() {
    for format in formats() {
        let site = restored(&format);
        for file in entries(&format.join("state/spool")) {
            Record::decode(&fs::read(file).unwrap()).unwrap().check().unwrap();
        }
        site.sh("chmod -R go-w .").ok();
        let mut sampler = site
            .command("exec gpuacct-sampler daemon --node n1")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // The job was running, on a node that has since rebooted.
        wait_until("the checkpointed job", || {
            site.sh("gpuacct job 20 -P -n -o end").stdout.starts_with("20")
        });
        sampler.kill().and_then(|()| sampler.wait()).unwrap();
        assert!(number(&site.sh("gpuacct job 20 --json").json()["rows"][0]["energy_joules"]) > 0.0);
        assert_eq!(fs::read_dir(site.path("state/rejected")).unwrap().count(), 0);
    }
}

fn flags(site: &Site, command: &str, into: &mut BTreeSet<String>) {
    let help = site.sh(&format!("{command} -h")).ok();
    let mut section = "";
    for line in help.lines() {
        section = if line.starts_with(' ') { section } else { line };
        let mut words = line.split_whitespace();
        if section.starts_with("Commands") && line != section {
            words
                .next()
                .filter(|&name| name != "help")
                .into_iter()
                .for_each(|name| flags(site, &format!("{command} {name}"), into));
        } else if line.starts_with("  -") || line.starts_with("      --") {
            into.extend(
                words
                    .take_while(|word| word.starts_with('-'))
                    .map(|flag| format!("{command} {}", flag.trim_end_matches(','))),
            );
        }
    }
}

fn fields(value: &Value, path: &str, into: &mut BTreeSet<String>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, value)| fields(value, &format!("{path}.{name}"), into))
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| fields(item, path, into))
        }
        _ => drop(into.insert(path.into())),
    }
}

/// Makes every change of the interface show in a diff. `GPUACCT_UPDATE_SNAPSHOT=1` records it.
#[test]
fn flags_fields_and_views_match_the_snapshot() {
    let (site, mut offered) = (latest(), BTreeSet::new());
    // The help leaves out the commands that programs run.
    for command in
        ["gpuacct", "gpuacct mail-prog", "gpuacct serve", "gpuacct web", "gpuacct-sampler"]
    {
        flags(&site, command, &mut offered);
    }
    let answers: Value =
        serde_json::from_slice(&fs::read(site.path("answers.json")).unwrap()).unwrap();
    let asked = answers
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .filter(|words| words.ends_with("--json"));
    for words in asked.chain(["top -a --json"]) {
        let command = words.split(' ').next().unwrap();
        fields(
            &site.sh(&format!("gpuacct {words}")).json(),
            &format!("json {command} "),
            &mut offered,
        );
        let csv = site.sh(&format!("gpuacct {}", words.replace("--json", "--csv"))).ok();
        offered.extend(
            csv.lines().next().unwrap().split(',').map(|name| format!("csv {command} {name}")),
        );
    }
    let views = "SELECT 'view ' || v.name || ' ' || c.name FROM sqlite_schema AS v, pragma_table_info(v.name) AS c WHERE v.type = 'view'";
    offered.extend(
        site.sh(&format!("sqlite3 -readonly gpuacct.db \"{views}\""))
            .ok()
            .lines()
            .map(String::from),
    );

    let path = repository().join("tests/interface.txt");
    if std::env::var_os("GPUACCT_UPDATE_SNAPSHOT").is_some() {
        fs::write(&path, String::from_iter(offered.iter().map(|line| format!("{line}\n"))))
            .unwrap();
    }
    let recorded: BTreeSet<String> =
        fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    assert_eq!(recorded.difference(&offered).collect::<Vec<_>>(), [""; 0], "these have gone");
    assert_eq!(offered.difference(&recorded).collect::<Vec<_>>(), [""; 0], "these are new");
}
