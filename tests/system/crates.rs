//! The order of the crates, as their Cargo.toml files have it.

use std::collections::BTreeMap;
use std::fs;

use crate::support::repository;

/// Each crate's folder. A crate may use only those in the rows below its own.
const ROWS: [&[&str]; 15] = [
    &["reporter"],
    &["collector"],
    &["store"],
    &["pages", "mail", "tensorboard"],
    &["view"],
    &["protocol"],
    &["config"],
    &["analysis"],
    &["billing"],
    &["sampler", "spank-plugin"],
    &["link"],
    &["node-config"],
    &["slurm"],
    &["units"],
    &["record"],
];

/// What each crate is built with, by its folder. The tests' own dependencies do not count.
fn dependencies() -> BTreeMap<String, Vec<String>> {
    let libraries = fs::read_dir(repository().join("crates")).unwrap().map(|it| it.unwrap().path());
    let programs = ["reporter", "spank-plugin"].map(|name| repository().join(name));
    let mut all = BTreeMap::new();
    for folder in libraries.chain(programs) {
        let Ok(text) = fs::read_to_string(folder.join("Cargo.toml")) else { continue };
        let manifest: toml::Table = text.parse().unwrap();
        let tables =
            ["dependencies", "build-dependencies"].map(|key| manifest.get(key)?.as_table());
        let names = tables.into_iter().flatten().flat_map(|table| table.keys().cloned());
        all.insert(folder.file_name().unwrap().to_string_lossy().into(), names.collect());
    }
    all
}

fn row_of(name: &str) -> usize {
    ROWS.iter().position(|row| row.contains(&name)).unwrap_or_else(|| panic!("`{name}` has no row"))
}

#[test]
fn a_crate_uses_only_those_below_it() {
    let all = dependencies();
    let mut listed = ROWS.concat();
    listed.sort_unstable();
    assert_eq!(Vec::from_iter(all.keys()), listed, "each crate needs a row");
    for (name, dependencies) in &all {
        for used in dependencies.iter().filter_map(|it| it.strip_prefix("gpuacct-")) {
            assert!(row_of(used) > row_of(name), "`{name}` must not use `{used}`");
        }
    }
}

#[test]
fn the_crates_that_show_answers_know_no_flags_and_no_database() {
    let all = dependencies();
    for name in ["pages", "mail", "tensorboard", "view"] {
        for library in ["clap", "rusqlite"] {
            assert!(!all[name].contains(&library.into()), "`{name}` must not use {library}");
        }
    }
}
