//! The filters of a list: those that are set, and the form that changes them.

use askama::Template;
use gpuacct_analysis::findings::Id;
use gpuacct_slurm::state;
use gpuacct_units::text;

use super::QUEUED;
use crate::address::{Key, Route};
use crate::html::words;
use crate::links::Links;
use crate::menu::Form;

#[derive(Template)]
#[template(path = "filters.html")]
pub struct Filters {
    set: Vec<Set>,
    form: Form,
    inputs: Vec<Input>,
}

/// A filter that is set, with the address of the list without it.
struct Set {
    title: &'static str,
    value: String,
    without: String,
}

struct Input {
    key: Key,
    value: String,
    /// The values to choose from, with their words. If there are none, any text can be typed.
    options: Vec<(&'static str, &'static str)>,
}

impl Input {
    fn is_chosen(&self, option: &str) -> bool {
        self.value == option
    }
}

impl Filters {
    pub fn of(links: &Links) -> Option<Self> {
        let choice = &links.here.choice;
        let input = |&key: &Key| {
            let value = choice.get(&key).cloned().unwrap_or_default();
            let known = match key {
                Key::Finding => value.parse().ok().map(|id: Id| id.name().to_owned()),
                Key::State => state::named(&value).ok(),
                _ => None,
            };
            Input { key, value: known.unwrap_or(value), options: options(key) }
        };
        let inputs = Vec::from_iter(Key::ALL.iter().map(input));
        let set = |input: &Input| {
            let mut others = choice.clone();
            others.remove(&input.key)?;
            let option = input.options.iter().find(|(value, _)| input.is_chosen(value));
            Some(Set {
                title: input.key.title(),
                value: text::printable(option.map_or(&input.value, |(_, words)| words)).into(),
                without: links.to(Route::List { before: None }, others)?,
            })
        };
        Some(Self {
            set: inputs.iter().filter_map(set).collect(),
            form: Form::to_list(links)?,
            inputs,
        })
    }
}

fn options(key: Key) -> Vec<(&'static str, &'static str)> {
    match key {
        Key::Finding => Id::ALL.iter().map(|&id| (id.name(), words::meaning(id))).collect(),
        Key::State => {
            [(QUEUED, "Queued")].into_iter().chain(state::names().map(|it| (it, it))).collect()
        }
        _ => vec![],
    }
}
