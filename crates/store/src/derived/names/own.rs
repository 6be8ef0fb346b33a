//! Looks for the names that users give their jobs and programs.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use gpuacct_protocol::query::{Filter, TypedName};
use gpuacct_units::known::{Kind, Known};
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;

use super::typed::MAX_KEPT;
use crate::derived::context::Context;
use crate::derived::scan::{Scope, scan};
use crate::error::Result;

/// A name is suggested from at most so many runs.
const MAX_SEARCHED_RUNS: usize = 200_000;

/// Those of the `typed` names that visible runs have. If one is missing, it has others too, to suggest.
pub fn own_names(context: &Context, typed: &[&TypedName], window: Window) -> Result<Known> {
    let is_program = typed[0].kind == Kind::Program;
    let scope = Scope {
        with_program: is_program,
        with_identity: !is_program,
        with_job_name: true,
        ..Scope::default()
    };
    let mut missing = BTreeSet::from_iter(typed.iter().map(|it| Name::new(&it.name)));
    let mut known = Known::default();
    let mut met = BTreeSet::new();
    // Passes each name on once.
    let mut search = |filter: &Filter, goes_on: &mut dyn FnMut(Option<&str>) -> bool| {
        scan(context, filter, scope, |run| {
            let number = if is_program { run.program } else { run.job_name };
            let names = context.db.own_names.borrow();
            let new = names.get(number).filter(|_| met.insert(number));
            new.inspect(|name| known.add(name));
            let has_room = met.len() < MAX_KEPT + typed.len();
            Ok(match goes_on(new.map(String::as_str)) && has_room {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            })
        })
    };

    let all = Filter { window, ..Filter::default() };
    let mut named = all.clone();
    let list = if is_program { &mut named.programs } else { &mut named.names };
    list.extend(typed.iter().map(|it| it.name.clone()));
    search(&named, &mut |name| {
        name.map(|name| missing.remove(&Name::new(name)));
        !missing.is_empty()
    })?;
    if !missing.is_empty() {
        let mut runs = 0..MAX_SEARCHED_RUNS;
        search(&all, &mut |_| runs.next().is_some())?;
    }
    Ok(known)
}
