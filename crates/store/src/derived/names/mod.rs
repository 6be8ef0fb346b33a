//! The one check of names: those in the price list, the mapping, the awards and the exemptions, and
//! those that were typed.
//!
//! `site` and `typed` list the names, and say how sure a mistake each would be. The `checker` holds
//! them against the stored jobs, and asks Slurm only about the rest. An ordinary user's own names
//! are held against the jobs that the user may see, and nothing else.

mod cards;
mod checker;
mod own;
mod site;
mod typed;

use gpuacct_protocol::query::{UnknownName, UnknownNames, Viewer};

use self::checker::Checker;
use super::context::Context;
use crate::error::Result;

/// The mistakes come before the harmless names.
pub fn unknown(context: &Context, question: &UnknownNames) -> Result<Vec<UnknownName>> {
    let sees_everything = *context.viewer == Viewer::Everything;
    let mut checker = Checker::new(context, question.is_thorough && sees_everything);
    site::check(&mut checker, &question.topics, context.site.zone.local(question.until.0).date())?;
    typed::check(&mut checker, &question.typed, question.window)?;
    let mut found = checker.finish();
    if !sees_everything {
        for unknown in &mut found {
            if let Some(topic) = unknown.topic {
                unknown.sentence = topic.mistake();
            }
        }
        found.dedup();
    }
    Ok(found)
}
