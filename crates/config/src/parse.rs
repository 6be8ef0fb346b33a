//! Text to [`Config`], strictly or leniently, with the line of whatever is wrong.

use std::path::Path;

use gpuacct_analysis::findings::Rules;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, Deserializer, ValueDeserializer};

use crate::{Config, Error};

/// The tables that a node reads, besides the keys above the first table.
const NODE_TABLES: [&str; 2] = ["sampler", "collector"];
/// A node reads this one too if it can, and otherwise goes by the defaults.
const FINDINGS: &str = "findings";
/// With a wrong value for one of these, a node would not know where to measure or write.
const VITAL_KEYS: [&str; 7] =
    ["database", "sampler", "state_dir", "nvml_library", "collector", "url", "munge_socket"];

#[derive(Debug)]
pub struct Problem {
    line: usize,
    message: String,
}

impl Problem {
    fn new(text: &str, error: &toml::de::Error) -> Self {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
        let message = error.message().replace("unknown field", "unknown key").replace('\n', "; ");
        Self { line: before.matches('\n').count() + 1, message }
    }

    pub fn in_file(self, path: &Path) -> Error {
        Error::Invalid { path: path.to_owned(), line: self.line, message: self.message }
    }
}

pub fn strict(text: &str) -> Result<Config, Problem> {
    let mut config: Config = toml::from_str(text).map_err(|error| Problem::new(text, &error))?;
    config.billing.number_lines(text);
    Ok(config)
}

pub fn lenient(whole_text: &str) -> Result<(Config, Vec<Problem>), Problem> {
    let first_problem = match strict(whole_text) {
        Ok(config) => return Ok((config, vec![])),
        Err(problem) => problem,
    };
    let text = only_tables(whole_text, |name| NODE_TABLES.contains(&name));
    let mut table = DeTable::parse(&text).map_err(|error| Problem::new(&text, &error))?;
    let mut skipped = vec![first_problem];
    loop {
        let error = match Config::deserialize(Deserializer::from(table.clone())) {
            Ok(mut config) => {
                config.destination_is_unclear = hides_destination(whole_text, &config);
                config.findings = findings_alone(whole_text).unwrap_or_default();
                return Ok((config, skipped));
            }
            Err(error) => error,
        };
        let problem = Problem::new(&text, &error);
        if !error.span().is_some_and(|span| remove_entry(table.get_mut(), span.start)) {
            return Err(problem);
        }
        if skipped.iter().all(|known| known.line != problem.line) {
            skipped.push(problem);
        }
    }
}

/// What a node would read, and the keys about mail that are right. The rest has its defaults.
pub fn salvaged(text: &str) -> (Config, Option<Problem>) {
    let problem = match strict(text) {
        Ok(config) => return (config, None),
        Err(problem) => problem,
    };
    let mut config = lenient(text).map(|(config, _)| config).unwrap_or_default();
    config.notify = right_keys_of(text, "notify").unwrap_or_default();
    config.job_mail = right_keys_of(text, "job_mail").unwrap_or_default();
    (config, Some(problem))
}

/// One table, without the keys that are wrong.
fn right_keys_of<T: DeserializeOwned>(text: &str, wanted: &str) -> Option<T> {
    let text = only_tables(text, |name| name == wanted);
    let mut table = DeTable::parse_recoverable(&text).0.get_mut().remove(wanted)?;
    loop {
        let error = match T::deserialize(ValueDeserializer::from(table.clone())) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let DeValue::Table(keys) = table.get_mut() else { return None };
        remove_entry(keys, error.span()?.start).then_some(())?;
    }
}

fn findings_alone(text: &str) -> Option<Rules> {
    let text = only_tables(text, |name| name == FINDINGS);
    let mut table = DeTable::parse(&text).ok()?;
    Rules::deserialize(ValueDeserializer::from(table.get_mut().remove(FINDINGS)?)).ok()
}

/// Whether a misspelt key or table seems meant to name the collector or the database.
fn hides_destination(text: &str, config: &Config) -> bool {
    let text = only_tables(text, |name| {
        !["billing", FINDINGS, "job_mail", "notify", "reclaim"]
            .iter()
            .any(|known| name.starts_with(known))
    });
    let has = |value: &str| {
        // The exporter's URL is no destination.
        let mut lines = text.lines().filter(|line| !line.trim_start().starts_with("dcgm"));
        lines.any(|line| line.split('#').next().is_some_and(|line| line.contains(value)))
    };
    config.collector.url.is_none()
        && (has("http://") || has(".db") && !has(&config.database.to_string_lossy()))
}

/// Blanks the other tables, so that even their syntax does not matter and line numbers hold.
fn only_tables(text: &str, is_wanted: impl Fn(&str) -> bool) -> String {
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

/// Removes the entry at `offset`, unless a node cannot do without it.
fn remove_entry(table: &mut DeTable, offset: usize) -> bool {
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
    fn a_full_file_reads_with_either_line_ending() {
        for text in [FULL.to_owned(), FULL.replace('\n', "\r\n")] {
            let config = strict(&text).unwrap();
            assert_eq!(config.sampler.state_dir("n1"), Path::new("/state/n1"));
            let rate = &config.billing.rates[0];
            assert_eq!(format!("{} {}", rate.per_gpu_hour, rate.per_kwh), "1.20 0.25");
            assert_eq!(rate.line, 11);
        }
    }

    #[test]
    fn the_reporter_names_the_line_of_each_mistake() {
        for (right, wrong, line, advice) in [
            ("currency", "curency", 9, "unknown key `curency`"),
            ("\"1.20\"", "\"1,20\"", 14, "decimal point"),
            ("\"1.20\"", "\"-1\"", 14, "from 0"),
            ("2026-01-01", "\"01/02/2026\"", 13, "YYYY-MM-DD"),
            ("\"UTC\"", "\"Mars/Olympus\"", 3, "unknown time zone"),
        ] {
            let problem = strict(&FULL.replace(right, wrong)).unwrap_err();
            assert!(problem.line == line && problem.message.contains(advice), "{problem:?}");
        }
    }

    #[test]
    fn two_rates_for_one_day_are_refused() {
        let text = format!("{FULL}[[billing.rate]]\ngpu_type='a100'\nfrom=2026-01-01\nper_kwh=1");
        assert!(strict(&text).unwrap_err().message.contains("rate number 2 repeats"));
    }

    #[test]
    fn a_node_survives_broken_syntax_in_a_table_that_it_does_not_read() {
        let (config, skipped) = lenient(&FULL.replace("\"1.20\"", "1,20")).unwrap();
        assert_eq!(config.database, Path::new("/data/gpuacct.db"));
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
    fn a_wrong_exporter_is_left_out_and_holds_no_records_back() {
        let (config, skipped) = lenient("[sampler]\ndcgm_exporter = 'http://head:9400'").unwrap();
        assert_eq!((config.sampler.dcgm_exporter, lines(&skipped)), (None, vec![2]));
        assert!(!config.destination_is_unclear);
    }

    #[test]
    fn a_wrapper_keeps_the_mail_settings_and_loses_the_prices_after_any_mistake() {
        let mail = "[notify]\ndigest = true\ncommand = ['mailer']\n[job_mail]\nchain = ['other']";
        for (right, wrong) in [
            ("currency", "curency"),
            ("\"1.20\"", "1,20"),
            ("\"/data/gpuacct.db\"", "/no/quotes"),
            ("digest", "digets"),
            ("true", "yes"),
        ] {
            let (config, problem) = salvaged(&format!("{FULL}{mail}").replace(right, wrong));
            assert!(problem.is_some() && config.billing.rates.is_empty(), "{wrong}");
            assert_eq!(config.notify.command, ["mailer"], "{wrong}");
            assert_eq!(config.job_mail.chain, ["other"], "{wrong}");
        }
    }

    #[test]
    fn a_node_does_not_guess_where_to_write() {
        assert_eq!(lenient(&FULL.replace("\"/state/%n\"", "7")).unwrap_err().line, 6);
        assert_eq!(lenient("database = /no/quotes").unwrap_err().line, 1);
        let is_unclear = |text: &str| lenient(text).unwrap().0.destination_is_unclear;
        let typos =
            ["[colector]\nurl = 'http://a'", "[collector]\nuri = 'http://a'", "databse = '/a.db'"];
        assert!(
            typos.into_iter().all(is_unclear) && !is_unclear(&FULL.replace("currency", "curency"))
        );
    }
}
