//! Holds names against the stored jobs and against Slurm, and collects those that match nothing.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use gpuacct_protocol::query::{Topic, UnknownName};
use gpuacct_slurm::names::{self, Listing};
use gpuacct_units::known::{self, Kind, Known, Mention};
use gpuacct_units::text;

use crate::derived::context::Context;
use crate::error::Result;
use crate::tables::{credits, known_names};

/// The most names that are listed for one topic and grade. The others are counted.
const MAX_LISTED: usize = 10;
/// The most names that are looked up among the host's users, or compared with all known names. Both
/// are slow, and a mapping can have 100,000 rows.
const MAX_SEARCHES: usize = 1_000;

/// When a name that matches nothing is a mistake. Otherwise it is harmless.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mistaken {
    Always,
    /// If Slurm lists that kind of name, or it looks like a misspelling of a known one.
    IfLikely,
    /// Only if it looks like a misspelling.
    IfMisspelt,
    Never,
}

/// How a name is compared.
#[derive(Clone, Copy)]
pub struct Rule {
    pub topic: Option<Topic>,
    pub mistaken: Mistaken,
    pub case_counts: bool,
    /// An account stands for its sub-accounts too.
    pub covers_sub_accounts: bool,
}

impl Rule {
    pub fn of(topic: Topic, mistaken: Mistaken) -> Self {
        Self { topic: Some(topic), mistaken, case_counts: false, covers_sub_accounts: false }
    }

    pub fn finds(&self, name: &str, known: &Known) -> bool {
        if self.case_counts { known.has_spelling(name) } else { known.has(name) }
    }
}

/// The names found for one topic and grade.
#[derive(Default)]
struct Found {
    listed: Vec<String>,
    more: usize,
}

pub struct Checker<'a> {
    pub context: &'a Context<'a>,
    pub is_thorough: bool,
    stored: HashMap<Kind, Rc<Known>>,
    slurm: HashMap<Kind, Option<Arc<Listing>>>,
    credited: Option<Known>,
    searches: usize,
    /// By whether they are harmless, and by topic.
    found: BTreeMap<(bool, Option<Topic>), Found>,
}

impl<'a> Checker<'a> {
    pub fn new(context: &'a Context<'a>, is_thorough: bool) -> Self {
        let (stored, slurm, found) = Default::default();
        Self { context, is_thorough, stored, slurm, credited: None, searches: 0, found }
    }

    pub fn stored(&mut self, kind: Kind) -> Result<Rc<Known>> {
        Ok(match self.stored.entry(kind) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                slot.insert(known_names::of_runs_and_cards(self.context.db, kind)?.into()).clone()
            }
        })
    }

    /// The accounts that have had a credit, or a job moved to them.
    pub fn credited(&mut self) -> Result<&Known> {
        if self.credited.is_none() {
            let all = credits::all(self.context.db)?;
            let accounts = all.iter().flat_map(|it| [it.account.as_deref(), it.moved_to()]);
            self.credited = Some(accounts.flatten().collect());
        }
        Ok(self.credited.get_or_insert_default())
    }

    fn slurm(&mut self, kind: Kind) -> Option<Arc<Listing>> {
        let directory = &self.context.site.slurm_names;
        let ask = || if self.is_thorough { directory.fresh(kind) } else { directory.recent(kind) };
        self.slurm.entry(kind).or_insert_with(ask).clone()
    }

    /// Whether there is time left for one more slow search.
    pub fn may_search(&mut self) -> bool {
        self.searches += 1;
        self.searches <= MAX_SEARCHES
    }

    /// Checks a name of something that Slurm has.
    pub fn check(&mut self, mention: Mention, rule: Rule) -> Result<()> {
        let Mention { kind, name, .. } = mention;
        // Most names are typed as they are stored, and then need no list of all the others.
        if !self.stored.contains_key(&kind) && known_names::has(self.context.db, kind, name)? {
            return Ok(());
        }
        let stored = self.stored(kind)?;
        if rule.finds(name, &stored) || rule.mistaken == Mistaken::Never && !self.is_thorough {
            return Ok(());
        }
        let slurm = self.slurm(kind);
        if let Some(slurm) = slurm.as_ref().filter(|slurm| rule.finds(name, &slurm.names)) {
            if slurm.only_parents.has(name) && !rule.covers_sub_accounts {
                let why = "has no jobs of its own and does not stand for its sub-accounts";
                self.add(rule.topic, rule.mistaken == Mistaken::Never, || {
                    mention.mistake(why, None)
                });
            }
            return Ok(());
        }
        // An account without GPU jobs can be on a statement too.
        if kind == Kind::Account && self.credited()?.has(name) {
            return Ok(());
        }
        // Before the first job, there may be nothing to compare with.
        if slurm.is_none() && stored.is_empty() && !known_names::has_any(self.context.db)? {
            self.add(rule.topic, true, || mention.mistake("cannot be checked yet", None));
            return Ok(());
        }
        let may_search = self.may_search();
        if kind == Kind::User && (!may_search || names::is_user(name, rule.case_counts)) {
            return Ok(());
        }
        let names = stored.names().chain(slurm.iter().flat_map(|slurm| slurm.names.names()));
        let nearest = may_search.then(|| known::nearest(name, names)).flatten();
        // A list, or a mail address, is hardly the name of someone who has yet to run a job.
        let is_misspelt = name.contains([',', ';', '@'])
            || nearest.is_some_and(|it| known::is_misspelling(name, it));
        let is_mistake = match rule.mistaken {
            Mistaken::Always => true,
            Mistaken::IfLikely => slurm.is_some() || is_misspelt,
            Mistaken::IfMisspelt => is_misspelt,
            Mistaken::Never => false,
        };
        let why = match (&slurm, kind, rule.topic) {
            (Some(_), ..) => "neither Slurm nor any stored job has",
            (None, Kind::Account, Some(Topic::Awards)) => {
                "no stored job has, and of whose sub-accounts no slurmdbd tells"
            }
            _ => "no stored job has",
        };
        self.add(rule.topic, !is_mistake, || mention.mistake(why, nearest));
        Ok(())
    }

    /// Adds a name that matches nothing. Only a thorough check keeps harmless ones.
    pub fn add(
        &mut self,
        topic: Option<Topic>,
        is_harmless: bool,
        sentence: impl FnOnce() -> String,
    ) {
        if is_harmless && !self.is_thorough {
            return;
        }
        let found = self.found.entry((is_harmless, topic)).or_default();
        if found.listed.len() == MAX_LISTED {
            found.more += 1;
        } else {
            found.listed.push(sentence());
        }
    }

    pub fn finish(self) -> Vec<UnknownName> {
        let mut all = Vec::new();
        for ((is_harmless, topic), Found { listed, more }) in self.found {
            let place = topic.map(|topic| format!(" in {}", topic.title())).unwrap_or_default();
            let rest = (more > 0)
                .then(|| format!("the same goes for {}{place}", text::count(more, "more name")));
            let sentences = listed.into_iter().chain(rest);
            all.extend(sentences.map(|sentence| UnknownName { is_harmless, topic, sentence }));
        }
        all
    }
}
