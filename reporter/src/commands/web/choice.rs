//! Turns the filters in an address into those of a question.

use gpuacct_analysis::findings::Id;
use gpuacct_pages::address::{Address, Key};
use gpuacct_pages::list::QUEUED;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::state;
use gpuacct_units::clock::Clock;
use gpuacct_units::period::Window;

use super::request::Refusal;

/// The jobs that an address chooses.
#[derive(Default)]
pub struct Chosen {
    pub filter: Filter,
    pub finding: Option<Id>,
    /// It asks for the jobs that have not started.
    pub is_queued: bool,
}

impl Chosen {
    pub fn at(address: &Address, clock: &Clock) -> Result<Self, Refusal> {
        let window =
            if address.has_period() { address.period.window(clock) } else { Window::ALL_TIME };
        let mut chosen = Self { filter: Filter { window, ..Filter::default() }, ..Self::default() };
        for (&key, value) in &address.choice {
            chosen.add(key, value).ok_or_else(|| {
                let how = match key {
                    Key::Array => "Give the number before the underscore in its tasks' ids.",
                    Key::Card => "Give its node and number, such as n1:0, or its UUID.",
                    _ => "Choose one under Find jobs, and there under Filters.",
                };
                Refusal::bad_request(format!("“{value}” names no {}. {how}", key.parameter()))
            })?;
        }
        Ok(chosen)
    }

    /// None if `value` is nothing that `key` could have.
    fn add(&mut self, key: Key, value: &str) -> Option<()> {
        let filter = &mut self.filter;
        let (list, word) = (vec![value.to_owned()], value.trim());
        match key {
            Key::Search => filter.names = vec![format!("*{word}*")],
            Key::Name => filter.names = list,
            Key::Array => filter.job_ids = vec![JobId::Plain(word.parse().ok()?)],
            Key::Department => filter.departments = list,
            Key::Project => filter.projects = list,
            Key::Account => filter.accounts = vec![word.into()],
            Key::User => filter.users = vec![word.into()],
            Key::Cluster => filter.clusters = vec![word.into()],
            Key::Partition => filter.partitions = vec![word.into()],
            Key::Node => filter.nodes = vec![word.into()],
            Key::Card => filter.cards = vec![word.parse().ok()?],
            Key::Program => filter.programs = list,
            Key::Finding => self.finding = Some(word.parse().ok()?),
            Key::State if word.eq_ignore_ascii_case(QUEUED) => self.is_queued = true,
            Key::State => filter.states = vec![state::named(word).ok()?],
        }
        Some(())
    }
}
