//! Gets what can be used out of a TOML text that has mistakes, and names the line of each.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::file::Error;

/// These are not taken out one by one: two are whole tables, and a node cannot do without the third.
const VITAL_KEYS: [&str; 3] = ["sampler", "collector", "state_dir"];

#[derive(Debug)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

impl Problem {
    pub fn new(text: &str, error: &toml::de::Error) -> Self {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
        let message = error.message().replace("unknown field", "unknown key").replace('\n', "; ");
        Self { line: before.matches('\n').count() + 1, message }
    }

    pub fn in_file(self, path: &Path) -> Error {
        Error::Invalid { path: path.to_owned(), line: self.line, message: self.message }
    }
}

/// Blanks the other tables, so that even their syntax does not matter and line numbers hold.
pub fn only_tables(text: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut wanted = true;
    let keep = |line| {
        if let Some(header) = str::trim_start(line).strip_prefix('[') {
            let name =
                header.trim_start_matches(['[', ' ', '"']).split(['.', ']', ' ', '"']).next();
            wanted = name.is_some_and(&is_wanted);
        }
        if wanted { line } else { "" }
    };
    text.lines().map(keep).collect::<Vec<_>>().join("\n")
}

/// Blanks a line, which counts from 1. An error past the last text belongs to that text's line.
pub fn without_line(text: &str, number: usize) -> String {
    let mut lines = Vec::from_iter(text.split('\n'));
    if let Some(line) = lines.iter_mut().take(number).rfind(|line| !line.trim().is_empty()) {
        *line = "";
    }
    lines.join("\n")
}

/// Removes the entry at `offset`, unless a node cannot do without it.
pub fn remove_entry(table: &mut DeTable, offset: usize) -> bool {
    let culprit = table.iter().find(|(key, value)| {
        !VITAL_KEYS.contains(&key.get_ref().as_ref())
            && (key.span().contains(&offset) || value.span().contains(&offset))
    });
    if let Some(key) = culprit.map(|(key, _)| key.clone()) {
        return table.remove(&key).is_some();
    }
    table.iter_mut().any(|(_, value)| match value.get_mut() {
        DeValue::Table(inner) => remove_entry(inner, offset),
        _ => false,
    })
}
