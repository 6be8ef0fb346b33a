//! The table `[power]`. Root acts on it, so a node takes it only from its own file, and only whole:
//! a limit that had lost a misspelt selector would cap every job.

use gpuacct_slurm::gpu_power::WATTS;
use gpuacct_units::known::{Kind, Mention};
use gpuacct_units::name::Selector;
use serde::Deserialize;

use crate::salvage::{Problem, only_tables};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Power {
    /// Whether `--gpu-power` has any effect.
    pub users_may_set: bool,
    #[serde(rename = "limit")]
    pub limits: Vec<PowerLimit>,
    /// The table has a mistake, so none of it holds.
    #[serde(skip)]
    pub is_broken: bool,
}

/// One `[[power.limit]]`. It applies to a job's card if each selector that it has matches.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PowerLimit {
    partition: Option<Selector>,
    qos: Option<Selector>,
    gpu_type: Option<Selector>,
    #[serde(deserialize_with = "watts")]
    pub watts: u32,
}

fn watts<'de, D: serde::Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    u32::deserialize(input).ok().filter(|watts| WATTS.contains(watts)).ok_or_else(|| {
        let (least, most) = WATTS.into_inner();
        serde::de::Error::custom(format!("write `watts` as a whole number from {least} to {most}"))
    })
}

/// Whether a selector allows a name. Without a selector every name is allowed, and so is none.
fn allows(selector: &Option<Selector>, name: Option<&str>) -> bool {
    selector.as_ref().is_none_or(|it| it.names().any(|own| name.is_some_and(|name| own.is(name))))
}

impl PowerLimit {
    pub fn allows_gpu_type(&self, gpu_type: Option<&str>) -> bool {
        allows(&self.gpu_type, gpu_type)
    }

    fn selectors(&self) -> impl Iterator<Item = (Kind, &Selector)> {
        let all = [
            (Kind::Partition, &self.partition),
            (Kind::Qos, &self.qos),
            (Kind::GpuType, &self.gpu_type),
        ];
        all.into_iter().filter_map(|(kind, selector)| Some((kind, selector.as_ref()?)))
    }
}

/// A job's card, as far as the node knows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holding<'a> {
    pub partition: Option<&'a str>,
    pub qos: Option<&'a str>,
    pub gpu_type: Option<&'a str>,
}

impl Power {
    /// The table in the text of a config, whatever is wrong in other tables.
    pub(crate) fn read(text: &str) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            power: Power,
        }
        let mut lines = text.lines().map(|line| line.trim_start_matches([' ', '\t', '[', '"']));
        if !lines.any(|line| line.starts_with("power")) {
            return Ok(Self::default());
        }
        let text = only_tables(text, |name| name == "power");
        toml::from_str(&text).map(|File { power }| power).map_err(|it| Problem::new(&text, &it))
    }

    /// Whether it can lead to any limit being set.
    pub fn is_on(&self) -> bool {
        self.users_may_set || !self.limits.is_empty()
    }

    /// The lowest of the limits that are known to apply.
    pub fn watts_for(&self, it: Holding) -> Option<u32> {
        let applies = |limit: &&PowerLimit| {
            allows(&limit.partition, it.partition)
                && allows(&limit.qos, it.qos)
                && limit.allows_gpu_type(it.gpu_type)
        };
        self.limits.iter().filter(applies).map(|limit| limit.watts).min()
    }

    /// Whether a lower limit may apply, by a partition or QOS that is not yet known.
    pub fn may_be_lower_for(&self, it: Holding) -> bool {
        let known_watts = self.watts_for(it).unwrap_or(u32::MAX);
        self.limits.iter().any(|limit| {
            limit.watts < known_watts
                && (it.partition.is_none() || allows(&limit.partition, it.partition))
                && (it.qos.is_none() || allows(&limit.qos, it.qos))
                && limit.allows_gpu_type(it.gpu_type)
        })
    }

    pub fn mentions(&self) -> impl Iterator<Item = Mention<'_>> {
        self.limits.iter().flat_map(PowerLimit::selectors).flat_map(|(kind, selector)| {
            selector.names().map(move |name| Mention::new(kind, name, "[[power.limit]]"))
        })
    }

    /// A checksum by which hosts can tell whether they have the same table, in whatever order and
    /// case it is written. None if it sets nothing.
    pub fn checksum(&self) -> Option<u32> {
        let line = |limit: &PowerLimit| {
            let names = limit.selectors().flat_map(|(kind, selector)| {
                selector.names().map(move |name| format!("{}={name},", kind.noun()))
            });
            format!("{}{}\n", String::from_iter(names), limit.watts)
        };
        let lines = std::collections::BTreeSet::from_iter(self.limits.iter().map(line));
        let text = format!("{}\n{}", self.users_may_set, String::from_iter(lines));
        self.is_on().then(|| crc32fast::hash(text.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lenient;

    const TABLE: &str = r#"
[power]
users_may_set = true
[[power.limit]]
partition = ["eco", "Green"]
watts = 250
[[power.limit]]
qos = "low"
gpu_type = "a100"
watts = 150
"#;

    fn power(text: &str) -> Power {
        lenient(text).unwrap().0.power
    }

    #[test]
    fn the_lowest_limit_whose_selectors_all_match_wins() {
        let power = power(TABLE);
        let watts = |partition, qos, gpu_type| {
            let [partition, qos, gpu_type] = [partition, qos, gpu_type].map(Some);
            power.watts_for(Holding { partition, qos, gpu_type })
        };
        assert_eq!(watts("green", "low", "h100"), Some(250));
        assert_eq!(watts("eco", "low", "A100"), Some(150));
        assert_eq!(watts("gpu", "normal", "a100"), None);
    }

    #[test]
    fn slurm_is_asked_only_if_its_answer_could_lower_the_limit() {
        let in_eco = |gpu_type| Holding { partition: Some("eco"), qos: None, gpu_type };
        assert!(power(TABLE).may_be_lower_for(in_eco(Some("a100"))));
        assert!(!power(TABLE).may_be_lower_for(in_eco(Some("h100"))));
    }

    #[test]
    fn after_any_mistake_in_the_table_none_of_it_holds() {
        for (right, wrong) in [
            ("partition", "partiton"),
            ("\"low\"", "low"),
            ("250", "250000"),
            ("250", "\"250\""),
            ("watts = 150", ""),
            ("power.limit", "power.limits"),
        ] {
            let (config, skipped) = lenient(&TABLE.replace(right, wrong)).unwrap();
            assert!(config.power.is_broken && !config.power.is_on(), "{wrong}");
            assert!(skipped.iter().any(|it| it.message.ends_with("no power limit is set")));
            assert!(!config.destination_is_unclear);
        }
    }

    #[test]
    fn a_mistake_in_another_table_costs_no_limit() {
        let text = format!("[billing]\ncurrency = EUR\n[sampler]\nshiny = 1\n{TABLE}");
        assert_eq!(power(&text).checksum(), power(TABLE).checksum());
        assert!(!power("timezone = Europe/Oslo").is_broken);
    }

    #[test]
    fn the_checksum_follows_the_meaning_and_not_the_spelling() {
        let checksum = |from, to| power(&TABLE.replace(from, to)).checksum().unwrap();
        let usual = power(TABLE).checksum().unwrap();
        assert_eq!(checksum(r#"["eco", "Green"]"#, "'green,eco'"), usual);
        for (from, to) in [("250", "251"), ("qos", "partition"), ("true", "false")] {
            assert_ne!(checksum(from, to), usual);
        }
        assert_eq!(power("[power]").checksum(), None);
    }
}
