//! Reads a [`Config`] from its file, strictly or leniently, with the line of whatever is wrong.

use std::path::Path;

use gpuacct_analysis::findings::Rules;
use gpuacct_node_config::file::{self, Error, read_text};
use gpuacct_node_config::salvage::{Problem, only_tables, remove_entry};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::Config;

impl Config {
    /// With no file, every key has its default.
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::parse(&read_text(path)?, path)
    }

    /// The config in `text`, which [`read_text`] has read from `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        let config = strict(text).map_err(|problem| problem.in_file(path))?;
        Ok(config.relative_to(path))
    }

    /// Loads the config, or after a mistake as much of it as a node would go by.
    pub fn load_for_node(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = read_text(path)?;
        let config = strict(&text).or_else(|_| lenient(&text));
        Ok(config.map_err(|problem| problem.in_file(path))?.relative_to(path))
    }

    /// Loads what can be used of the config, and returns its first mistake. After any mistake there
    /// are no prices, since half a price list would give wrong costs.
    pub fn load_for_wrapper(path: Option<&Path>) -> (Self, Option<Error>) {
        let Some(path) = path else { return (Self::default(), None) };
        match read_text(path).map(|text| salvaged(&text)) {
            Ok((config, problem)) => (config.relative_to(path), problem.map(|p| p.in_file(path))),
            Err(error) => (Self::default(), Some(error)),
        }
    }

    fn relative_to(mut self, file: &Path) -> Self {
        let directory = file::directory_of(file);
        self.is_from_file = true;
        self.sampler.anchor_at(&directory);
        let files = [&mut self.billing.mapping, &mut self.billing.budgets].into_iter().flatten();
        for path in files.chain(&mut self.database) {
            *path = directory.join(&path);
        }
        self
    }
}

fn strict(text: &str) -> Result<Config, Problem> {
    let mut config: Config = toml::from_str(text).map_err(|error| Problem::new(text, &error))?;
    config.billing.number_lines(text);
    Ok(config)
}

/// What a node would read, and the rules of findings if those are right.
fn lenient(text: &str) -> Result<Config, Problem> {
    let (node, _) = gpuacct_node_config::lenient(text)?;
    Ok(Config { findings: findings_alone(text).unwrap_or_default(), ..node.into() })
}

/// What a node would read, and the keys about mail that are right. The rest has its defaults.
fn salvaged(text: &str) -> (Config, Option<Problem>) {
    let problem = match strict(text) {
        Ok(config) => return (config, None),
        Err(problem) => problem,
    };
    let mut config = lenient(text).unwrap_or_default();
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
    let text = only_tables(text, |name| name == "findings");
    let mut table = DeTable::parse(&text).ok()?;
    Rules::deserialize(ValueDeserializer::from(table.get_mut().remove("findings")?)).ok()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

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
}
