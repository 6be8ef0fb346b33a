//! The remarks on the fleet: in a few words for the top of the page, and in one box for each kind.

use gpuacct_analysis::fleet::{Remark, Subject};
use gpuacct_units::text;

use super::contents::Contents;
use super::phrase::Phrase;
use super::summary::Answer;
use crate::links::{Key, Links};

const FAILING: &str = "failing-card";
/// How many remarks of one kind are given in full. The others give only their card or node.
const MAX_FAILURES_IN_FULL: usize = 50;
const MAX_OTHERS_IN_FULL: usize = 3;
/// How many cards or nodes of one kind the top of the page names. The boxes name them all.
const MAX_FAILURES_NAMED: usize = 12;
const MAX_OTHERS_NAMED: usize = 4;

/// The words for a kind of remark.
pub struct Kind {
    heading: &'static str,
    /// What a card or node with such a remark is.
    pub tag: &'static str,
    is_severe: bool,
}

impl Kind {
    pub fn of(id: &'static str) -> Self {
        let (heading, tag, is_severe) = match id {
            FAILING => ("Failing cards", "failing", true),
            "down-node" => ("Nodes that are down", "down", true),
            "silent-node" => ("Nodes that have gone silent", "silent", true),
            "drained-node" => ("Drained nodes", "drained", false),
            "never-reported" => ("Nodes that have never reported", "never reported", false),
            "hot-card" => ("Hot cards", "hot", false),
            "slow-card" => ("Cards that are slower than their like", "slow", false),
            "warm-card" => ("Cards that are warmer than their like", "warm", false),
            "outside-process" => ("Cards that are held outside jobs", "held outside jobs", false),
            "node-outage" => ("Nodes that were out for long", "was out", false),
            "idle-node" => ("Nodes that get little work", "little work", false),
            "near-capacity" => ("The GPUs are nearly full", "", false),
            "waits-growing" => ("Waits are growing", "", false),
            _ => (id, id, false),
        };
        Self { heading, tag, is_severe }
    }
}

/// The list of the jobs on a card, or else on a node. `has_clusters` is the fleet's.
pub fn jobs_on(subject: &Subject, has_clusters: bool, links: &Links) -> Option<String> {
    if let Some(uuid) = &subject.uuid {
        return links.jobs_with(Key::Card, uuid.as_str());
    }
    let cluster = subject.cluster.as_deref().filter(|_| has_clusters).map(|it| (Key::Cluster, it));
    links.jobs(&Vec::from_iter(cluster.into_iter().chain([(Key::Node, subject.node.as_deref()?)])))
}

/// All the remarks of one kind.
pub struct RemarkBox {
    pub id: &'static str,
    pub heading: &'static str,
    pub severity: &'static str,
    pub actor: &'static str,
    pub items: Vec<Phrase>,
}

/// The remarks, with what their links need.
pub struct Remarks<'a> {
    pub contents: &'a Contents,
    pub links: &'a Links,
}

impl Remarks<'_> {
    fn kinds(&self) -> impl Iterator<Item = &[Remark]> {
        self.contents.remarks.chunk_by(|a, b| a.id == b.id)
    }

    fn name(&self, Remark { subject, .. }: &Remark) -> (String, Option<String>) {
        let has_clusters = self.contents.fleet.present.has_clusters;
        (subject.label.clone(), jobs_on(subject, has_clusters, self.links))
    }

    fn in_full(&self, remark: &Remark) -> Phrase {
        let (label, href) = self.name(remark);
        let phrase = Phrase::default().link(&label, href);
        let rest = remark.message.strip_prefix(&label).unwrap_or(&remark.message);
        let Some(id) = &remark.subject.job_id else { return phrase.then(rest) };
        let job = format!("job {id}");
        let Some((before, after)) = rest.rsplit_once(&job) else { return phrase.then(rest) };
        phrase
            .then(before)
            .link(&job, id.parse().ok().and_then(|id| self.links.job(id)))
            .then(after)
    }

    pub fn boxes(&self) -> Vec<RemarkBox> {
        let of_kind = |remarks: &[Remark]| {
            let Remark { id, actor, .. } = remarks[0];
            let Kind { heading, is_severe, .. } = Kind::of(id);
            let limit = if id == FAILING { MAX_FAILURES_IN_FULL } else { MAX_OTHERS_IN_FULL };
            let (in_full, others) = remarks.split_at(remarks.len().min(limit));
            let mut items = Vec::from_iter(in_full.iter().map(|remark| self.in_full(remark)));
            if !others.is_empty() {
                items.push(
                    Phrase::new("Also ").list(others.iter().map(|it| self.name(it))).then("."),
                );
            }
            let severity = if is_severe { "severe" } else { "warning" };
            RemarkBox { id, heading, severity, actor: actor.name(), items }
        };
        self.kinds().map(of_kind).collect()
    }

    /// Adds the names of the first few remarks to `phrase`.
    fn some_of(&self, phrase: Phrase, remarks: &[Remark], limit: usize) -> Phrase {
        let phrase = phrase.list(remarks.iter().take(limit).map(|it| self.name(it)));
        match remarks.len().saturating_sub(limit) {
            0 => phrase.then(". "),
            more => phrase.then(&format!(" and {more} more. ")),
        }
    }

    /// Names the subjects of some kinds, each kind after its tag.
    fn by_kind<'r>(&self, kinds: impl Iterator<Item = &'r [Remark]>) -> Phrase {
        kinds.fold(Phrase::default(), |phrase, remarks| {
            let (first, rest) = Kind::of(remarks[0].id).tag.split_at(1);
            let phrase = phrase.then(&format!("{}{rest}: ", first.to_uppercase()));
            self.some_of(phrase, remarks, MAX_OTHERS_NAMED)
        })
    }

    /// Which cards are failing, and which else stand out. None if no card is known.
    pub fn on_cards(&self) -> Option<Answer> {
        let of_cards = |kind: &&[Remark]| kind[0].id != FAILING && kind[0].subject.uuid.is_some();
        let grounds = self.by_kind(self.kinds().filter(of_cards));
        let Some(failing) = self.kinds().find(|kind| kind[0].id == FAILING) else {
            self.contents.fleet.cards.iter().find(|card| card.uuid.is_some())?;
            return Some(Answer { grounds, ..Answer::plain("No card is known to be failing.") });
        };
        let verb = if failing.len() == 1 { "is" } else { "are" };
        let lead = Phrase::new(&format!("{} {verb} failing: ", text::count(failing.len(), "card")));
        let text = self.some_of(lead, failing, MAX_FAILURES_NAMED);
        Some(Answer { text, grounds, is_urgent: true })
    }

    /// Which nodes do not work, and which else stand out. None if there is no remark on a node.
    pub fn on_nodes(&self) -> Option<Answer> {
        let of_nodes = |Remark { id, subject, .. }: &Remark| {
            subject.node.is_some() && subject.uuid.is_none() && !id.ends_with("-card")
        };
        let kinds = Vec::from_iter(self.kinds().filter(|kind| of_nodes(&kind[0])));
        let is_urgent = Kind::of(kinds.first()?[0].id).is_severe;
        let is_over_time = |kind: &&[Remark]| ["node-outage", "idle-node"].contains(&kind[0].id);
        let (over_time, now): (Vec<_>, Vec<_>) = kinds.into_iter().partition(is_over_time);
        let text = match now.is_empty() {
            true => Phrase::new("No node is known to be out now."),
            false => self.by_kind(now.into_iter()),
        };
        Some(Answer { text, grounds: self.by_kind(over_time.into_iter()), is_urgent })
    }
}
