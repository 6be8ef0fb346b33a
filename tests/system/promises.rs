//! What a release stored opens in every later one.
//!
//! `scripts/keep-formats` adds a directory to `tests/formats`. None of them is ever changed.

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

/// Takes a wrong result out of an answer of formats 2 to 4: the share of waste counted unmeasured
/// hours as not wasted.
fn without_share_of_waste(mut then: Value) -> Value {
    for row in then.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten() {
        row.as_object_mut().unwrap().remove("wasted_percent");
    }
    then
}

/// Takes wrong results out of an answer of `fleet` in formats 1 to 4: time of which nothing was known
/// counted as free, a type's peak depended on the window's length, and an unrepaired card went unnamed
/// in the days after its fault.
fn without_unknown_time(words: &str, mut then: Value) -> Value {
    let remove = |object: &mut Value, name| drop(object.as_object_mut().map(|it| it.remove(name)));
    if words.starts_with("fleet ") {
        remove(&mut then["total"], "free_percent");
        if then["remarks"] == Value::Array(vec![]) {
            remove(&mut then, "remarks");
        }
        for (list, name) in [("rows", "free_percent"), ("demand", "peak_allocated_percent")] {
            for item in then.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                remove(item, name);
            }
        }
    }
    then
}

/// Variables that set the clock to when the answers were kept, which is where their list of jobs ends.
/// Later the nodes count as silent, and in the end as gone.
fn clock_of(answers: &Value) -> String {
    let jobs = answers.as_object().unwrap().keys().find(|words| words.starts_with("jobs "));
    let end = jobs.unwrap().split(' ').skip_while(|word| *word != "-E").nth(1).unwrap();
    format!("TZ=UTC {}", with_clock(&format!("@{}", end.replace('T', " "))))
}

/// Asserts that the site's database is sound, and gives the answers that were kept with `format`.
pub fn assert_answers_as_then(format: &Path, site: &Site) {
    site.sh("gpuacct db check").ok();
    let answers: Value =
        serde_json::from_slice(&fs::read(format.join("answers.json")).unwrap()).unwrap();
    let clock = clock_of(&answers);
    for (words, then) in answers.as_object().unwrap() {
        let ran = site.sh(&format!("{clock} gpuacct {words}"));
        let then = &match format.file_name().unwrap().to_str() {
            Some("1") => without_unknown_time(words, corrected(words, then.clone())),
            Some("2" | "3" | "4") => {
                without_unknown_time(words, without_share_of_waste(then.clone()))
            }
            _ => then.clone(),
        };
        assert_keeps(&if then.is_string() { ran.ok().into() } else { ran.json() }, then, words);
    }
}

#[test]
fn every_released_database_and_config_give_the_answers_that_they_gave() {
    for format in formats() {
        assert_answers_as_then(&format, &unpacked(&format));
        assert_answers_as_then(&format, &restored(&format));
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
