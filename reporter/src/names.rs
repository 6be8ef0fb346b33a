//! Says which names match nothing: those that were typed, and the site's own that an answer rests on.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use gpuacct_protocol::query::{NameUsage, Topic, TypedName, UnknownName, UnknownNames};
use gpuacct_units::known::Mention;
use gpuacct_units::period::Window;

use crate::app::App;
use crate::messages::note;

/// The names that a command has found to match nothing.
#[derive(Default)]
pub struct Mistakes {
    pub typed: RefCell<Vec<String>>,
    /// The topics that have been checked, and what was found in them.
    of_site: RefCell<(BTreeSet<Topic>, Vec<UnknownName>)>,
}

/// Notes the names that match nothing, and keeps those notes for the command's page. Jobs' own names
/// are looked for only in `window`.
pub fn note_typed(typed: Vec<TypedName>, window: Window, app: &App) -> Result<()> {
    let notes = note_unknown(typed, window, app)?;
    app.mistakes.typed.borrow_mut().extend(notes);
    Ok(())
}

/// Notes such names from this host's config. They go on no page, since a page may be mailed to others.
pub fn note_configured<'a>(names: impl IntoIterator<Item = Mention<'a>>, app: &App) -> Result<()> {
    let typed = names.into_iter().map(|name| TypedName::new(name, NameUsage::Wide));
    note_unknown(typed.collect(), Window::ALL_TIME, app).map(drop)
}

/// Prints a note for each name that matches nothing, and returns the notes.
fn note_unknown(typed: Vec<TypedName>, window: Window, app: &App) -> Result<Vec<String>> {
    if typed.is_empty() || !app.backend.has_database() {
        return Ok(vec![]);
    }
    let question = UnknownNames { typed, window, ..UnknownNames::as_of(app.clock.now()) };
    let found = app.backend.ask(question)?.into_iter();
    Ok(found.map(|unknown| unknown.sentence).inspect(|sentence| note(sentence)).collect())
}

/// The site's names that match nothing, among those that the answers so far rest on.
fn behind_answers(app: &App) -> Result<Vec<(Topic, String)>> {
    let topics = app.backend.topics();
    let (checked, found) = &mut *app.mistakes.of_site.borrow_mut();
    if topics != *checked {
        let question = UnknownNames::as_of(app.clock.now());
        *found = app.backend.ask(UnknownNames { topics: topics.clone(), ..question })?;
        *checked = topics;
    }
    Ok(found.iter().filter_map(|it| Some((it.topic?, it.sentence.clone()))).collect())
}

/// Notes those. Every command that answers anything ends with this.
pub fn note_mistakes_behind_answers(app: &App) {
    match behind_answers(app) {
        Ok(mistakes) => {
            for (topic, sentence) in mistakes {
                note(format_args!("{sentence}, so {}", topic.effect()));
            }
        }
        Err(error) => note(format_args!("the site's names could not be checked: {error:#}")),
    }
}

/// The same for the head of a page. A page may be passed on, so it has none of the site's names.
pub fn warnings_for_page(app: &App) -> Vec<String> {
    let Ok(mistakes) = behind_answers(app) else {
        return vec!["the site's names could not be checked".into()];
    };
    let topics = BTreeSet::from_iter(mistakes.into_iter().map(|(topic, _)| topic));
    topics.iter().map(|topic| format!("{}, so {}", topic.mistake(), topic.effect())).collect()
}

/// What is wrong, if a command of the config names a program that this host lacks.
pub fn missing_program(command: &[String]) -> Option<String> {
    let program = command.first()?;
    let is_program = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let dirs = std::env::var_os("PATH").unwrap_or_default();
    let is_here = match program.contains('/') {
        true => is_program(Path::new(program)),
        false => std::env::split_paths(&dirs).any(|dir| is_program(&dir.join(program))),
    };
    (!is_here).then(|| format!("there is no program `{program}` here"))
}
