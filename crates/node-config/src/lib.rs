//! The config file, as far as a node reads it: `[sampler]`, `[collector]`, `[power]`, and the keys above the first table.
//!
//! It is apart from `config`, so that the sampler, which runs as root, holds no code for prices,
//! findings or mail. A node forgives whatever it can do without, so that a typo does not stop the measuring.

#![forbid(unsafe_code)]

pub mod destination;
pub mod file;
mod keys;
mod loopback;
pub mod old_database;
pub mod power;
pub mod salvage;

use std::path::{Path, PathBuf};

use gpuacct_record::doctor::Fixable;
use gpuacct_slurm::conf::{self, Conf};
use gpuacct_units::period::Zone;
use gpuacct_units::zone_files;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::de::{DeTable, Deserializer};

pub use destination::Destination;
use file::Error;
pub use keys::{Collector, Sampler, named_zone};
pub use loopback::LoopbackUrl;
pub use power::Power;
use salvage::{Problem, only_tables, remove_entry, without_line};

/// Each takes another parse of the file.
const MAX_UNREADABLE_LINES: usize = 100;
const NODE_TABLES: [&str; 2] = ["sampler", "collector"];
const OTHER_TABLES: [&str; 6] = ["billing", "findings", "job_mail", "notify", "power", "reclaim"];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeConfig {
    pub database: Option<PathBuf>,
    #[serde(rename = "timezone", deserialize_with = "named_zone")]
    pub named_zone: Option<Zone>,
    pub sampler: Sampler,
    pub collector: Collector,
    pub power: Power,
    /// A key that was left out may have said where records go, so they must wait.
    #[serde(skip)]
    pub destination_is_unclear: bool,
    /// These are no mistake, and no concern of a node's.
    billing: IgnoredAny,
    findings: IgnoredAny,
    job_mail: IgnoredAny,
    notify: IgnoredAny,
    reclaim: IgnoredAny,
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            database: None,
            named_zone: None,
            sampler: Sampler::default(),
            collector: Collector::default(),
            power: Power::default(),
            destination_is_unclear: false,
            billing: IgnoredAny,
            findings: IgnoredAny,
            job_mail: IgnoredAny,
            notify: IgnoredAny,
            reclaim: IgnoredAny,
        }
    }
}

impl NodeConfig {
    /// Loads the file without the keys that are wrong, and returns what was wrong with them.
    pub fn load(path: Option<&Path>) -> Result<(Self, Vec<Error>), Error> {
        let Some(path) = path else { return Ok((Self::default(), vec![])) };
        let (mut config, skipped) =
            lenient(&file::read_text(path)?).map_err(|it| it.in_file(path))?;
        let directory = file::directory_of(path);
        config.database = config.database.map(|file| directory.join(file));
        config.sampler.anchor_at(&directory);
        Ok((config, skipped.into_iter().map(|it| it.in_file(path)).collect()))
    }

    /// Where this node's records go. A node has Slurm, so they never go to the default file.
    pub fn destination(
        &self,
        slurm: impl FnOnce() -> Result<Conf, conf::Error>,
    ) -> Result<Destination, Fixable> {
        if self.destination_is_unclear {
            let problem = "a misspelt key in the config may name where they should go";
            return Err(Fixable::new(problem, "fix it"));
        }
        let (url, database) = (self.collector.url.as_deref(), self.database.as_deref());
        Destination::find(url, database, || slurm().map(Some))
    }

    pub fn zone(&self) -> Zone {
        self.named_zone.clone().unwrap_or_else(zone_files::system)
    }
}

/// The config in a text, without the keys and lines that are wrong. It fails only if that would lose
/// `state_dir`, since a second sampler would then start elsewhere.
pub fn lenient(whole_text: &str) -> Result<(NodeConfig, Vec<Problem>), Problem> {
    let mut skipped = match toml::from_str(whole_text) {
        Ok(config) => return Ok((config, vec![])),
        Err(error) => vec![Problem::new(whole_text, &error)],
    };
    let mut text = only_tables(whole_text, |name| NODE_TABLES.contains(&name));
    let mut unreadable = Vec::new();
    let mut config = loop {
        let problem = match without_wrong_keys(&text, &mut skipped) {
            Ok(config) => break config,
            Err(problem) => problem,
        };
        let shorter = without_line(&text, problem.line);
        if shorter == text || unreadable.len() == MAX_UNREADABLE_LINES {
            return Err(problem);
        }
        text = shorter;
        unreadable.push(problem);
    };
    let has_lost_state_dir = sets(whole_text, "state_dir")
        && config.sampler.state_dir("") == Sampler::default().state_dir("");
    if has_lost_state_dir && !unreadable.is_empty() {
        return Err(unreadable.swap_remove(0));
    }
    config.destination_is_unclear = hides_destination(whole_text, &config);
    unreadable.retain(|problem| skipped.iter().all(|known| known.line != problem.line));
    skipped.extend(unreadable);
    config.power = Power::read(whole_text).unwrap_or_else(|Problem { line, message }| {
        skipped.retain(|known| known.line != line);
        skipped.push(Problem { line, message: format!("{message}; no power limit is set") });
        Power { is_broken: true, ..Power::default() }
    });
    Ok((config, skipped))
}

/// Reads a text whose syntax is right, and adds the keys that it leaves out to `skipped`.
fn without_wrong_keys(text: &str, skipped: &mut Vec<Problem>) -> Result<NodeConfig, Problem> {
    let mut table = DeTable::parse(text).map_err(|error| Problem::new(text, &error))?;
    loop {
        let error = match NodeConfig::deserialize(Deserializer::from(table.clone())) {
            Ok(config) => return Ok(config),
            Err(error) => error,
        };
        let problem = Problem::new(text, &error);
        if !error.span().is_some_and(|span| remove_entry(table.get_mut(), span.start)) {
            return Err(problem);
        }
        if skipped.iter().all(|known| known.line != problem.line) {
            skipped.push(problem);
        }
    }
}

/// Whether a line of the text seems meant to set this key.
fn sets(text: &str, key: &str) -> bool {
    let keys = text.lines().filter_map(|line| line.split(['=', ':', '#']).next());
    keys.flat_map(|before| before.split(['.', ' ', '\t', '"'])).any(|word| word == key)
}

/// Whether a misspelt key or table seems meant to name the collector or the database.
fn hides_destination(text: &str, config: &NodeConfig) -> bool {
    let text = only_tables(text, |name| !OTHER_TABLES.iter().any(|known| name.starts_with(known)));
    let has = |value: &str| {
        // The exporter's URL is no destination.
        let mut lines = text.lines().filter(|line| !line.trim_start().starts_with("dcgm"));
        lines.any(|line| line.split('#').next().is_some_and(|line| line.contains(value)))
    };
    let is_bare_collector = |line: &str| line.split('=').next().map(str::trim) == Some("collector");
    let names_collector =
        has("http://") || sets(&text, "url") || text.lines().any(is_bare_collector);
    let names_file = has(".db") || sets(&text, "database");
    config.collector.url.is_none() && (names_collector || names_file && config.database.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: &str = r#"
database = "/data/gpuacct.db"
timezone = "UTC"

[sampler]
state_dir = "/state/%n"

[billing]
currency = "EUR"

[[billing.rate]]
gpu_type = "A100"
from = 2026-01-01
per_gpu_hour = "1.20"
per_kwh = 0.25
"#;

    fn lines(problems: &[Problem]) -> Vec<usize> {
        problems.iter().map(|problem| problem.line).collect()
    }

    #[test]
    fn a_node_survives_broken_syntax_in_a_table_that_it_does_not_read() {
        let (config, skipped) = lenient(&FULL.replace("\"1.20\"", "1,20")).unwrap();
        assert_eq!(config.database.unwrap(), Path::new("/data/gpuacct.db"));
        assert_eq!(lines(&skipped), [14]);
    }

    #[test]
    fn a_node_warns_of_a_newer_releases_keys_and_keeps_the_rest() {
        let text = FULL.replace("[sampler]", "shiny = 1\n[sampler]\nnewer = [1,\n2]");
        let (config, skipped) = lenient(&text.replace("UTC", "Nowhere")).unwrap();
        assert_eq!(config.sampler.state_dir("n1"), Path::new("/state/n1"));
        let mut lines = lines(&skipped);
        lines.sort();
        assert_eq!(lines, [3, 5, 7]);
    }

    #[test]
    fn a_node_survives_broken_syntax_in_a_table_that_it_reads() {
        let typos = "timezone = Europe/Oslo\n[sampler]\njob_summary = True\nstate_dir = '/s'\n\
            [collector]\nadmins = [alice,\n'bob']\nurl = 'http://head:6840'";
        let (config, skipped) = lenient(typos).unwrap();
        assert_eq!(config.sampler.state_dir("n1"), Path::new("/s"));
        assert_eq!(config.collector.url.unwrap(), "http://head:6840");
        assert!([1, 3, 6].iter().all(|line| lines(&skipped).contains(line)), "{skipped:?}");
    }

    #[test]
    fn a_wrong_exporter_is_left_out_and_holds_no_records_back() {
        let (config, skipped) = lenient("[sampler]\ndcgm_exporter = 'http://head:9400'").unwrap();
        assert_eq!((config.sampler.dcgm_exporter, lines(&skipped)), (None, vec![2]));
        assert!(!config.destination_is_unclear);
    }

    #[test]
    fn a_node_does_not_guess_where_to_write() {
        assert_eq!(lenient(&FULL.replace("\"/state/%n\"", "7")).unwrap_err().line, 6);
        assert_eq!(lenient(&FULL.replace("[sampler]", "[sampler")).unwrap_err().line, 5);
        let is_unclear = |text: &str| lenient(text).unwrap().0.destination_is_unclear;
        let typos = [
            "[colector]\nurl = 'http://a'",
            "[collector]\nuri = 'http://a'",
            "databse = '/a.db'",
            "database = /no/quotes",
            "collector = 'head'",
            "database = '/a.db'\n[collector]\nurl = 'head:6840'",
        ];
        assert!(
            typos.into_iter().all(is_unclear) && !is_unclear(&FULL.replace("currency", "curency"))
        );
    }
}
