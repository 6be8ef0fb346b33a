//! A run's findings on its page, each with links to its GPUs and steps.

use gpuacct_analysis::findings::{Finding, covers};
use gpuacct_analysis::run::RunDetail;
use gpuacct_analysis::steps::RunStep;
use gpuacct_units::text;
use gpuacct_view::findings;
use gpuacct_view::pricing::Pricing;

use super::anchors::{Anchors, Link};
use super::gpus::GpuSection;
use super::timeline::Timeline;
use crate::html::words;

const MAX_LINKED_PLACES: usize = 6;

/// A box that shows a finding.
pub struct Callout {
    pub anchor: String,
    pub id: &'static str,
    pub meaning: &'static str,
    pub severity: &'static str,
    pub actor: &'static str,
    pub extent: String,
    pub message: String,
    /// Its steps, its GPUs and its time.
    pub whereabouts: Vec<Link>,
    pub advice: String,
    pub sbatch: Option<String>,
    pub url: Option<String>,
}

/// The parts of a run's section that a finding can lead to.
pub struct Targets<'a> {
    pub run: &'a RunDetail,
    pub anchors: &'a Anchors,
    pub steps: &'a [RunStep],
    pub timeline: Option<&'a Timeline>,
    pub gpus: &'a [GpuSection],
}

impl Targets<'_> {
    pub fn callout(&self, finding: &Finding, pricing: &Pricing) -> Callout {
        let when = findings::when(finding, self.run.summary.span).map(|it| Link::new(&it, None));
        let is_web = |url: &String| url.starts_with("https://") || url.starts_with("http://");
        Callout {
            anchor: self.anchors.of(finding.id.name()),
            id: finding.id.name(),
            meaning: words::title(finding),
            severity: finding.severity.name(),
            actor: finding.actor.name(),
            extent: findings::extent(finding, pricing).unwrap_or_default(),
            message: text::printable(&finding.message).into(),
            whereabouts: self.steps(finding).chain(self.places(finding)).chain(when).collect(),
            advice: finding.advice.clone(),
            sbatch: finding.sbatch.clone(),
            url: finding.url.clone().filter(is_web),
        }
    }

    /// A step leads to its bar, or else to the table of steps.
    fn steps(&self, finding: &Finding) -> impl Iterator<Item = Link> {
        let is_named = |(_, step): &(usize, &RunStep)| finding.steps.iter().any(|it| it.is(step));
        self.steps.iter().enumerate().filter(is_named).map(|(position, step)| {
            let bar = Some(self.anchors.step(position));
            let bar = bar.filter(|bar| self.timeline.is_some_and(|it| it.draws(bar)));
            Link::within_page(&step.title(), &bar.unwrap_or(self.anchors.of("steps")))
        })
    }

    /// A place leads to the charts of its first GPU that has any, or else to the table of GPUs.
    fn places(&self, finding: &Finding) -> impl Iterator<Item = Link> {
        let table = self.anchors.of("gpus");
        let link = |place: &String| {
            let is_there =
                |gpu: &&GpuSection| covers(std::slice::from_ref(place), &gpu.node, gpu.number);
            Link::within_page(
                place,
                self.gpus.iter().find(is_there).map_or(&table, |it| &it.anchor),
            )
        };
        let mut links = Vec::from_iter(finding.places.iter().take(MAX_LINKED_PLACES).map(link));
        if let more @ 1.. = finding.places.len() - links.len() {
            links.push(Link::within_page(&format!("{more} more"), &table));
        }
        links.into_iter()
    }
}
