//! Why a run has no throughput, and what the user can do about it.

use std::collections::BTreeSet;

use gpuacct_analysis::logged::Doubt;
use gpuacct_units::text;
use gpuacct_view::throughput::Problem;

use crate::counter::{Counter, Source};
use crate::files::{EventFile, Tree};

const MAX_LISTED_TAGS: usize = 100;

pub fn no_events(tree: &Tree) -> Problem {
    let root = tree.root.display();
    if tree.files.is_empty() {
        let detail = format!(
            "found no events.out.tfevents.* in {root}; give the directory that the program logs to"
        );
        return Problem { brief: "there are no event files", detail };
    }
    let detail = format!(
        "found {} in {root}; check the job id and the directory. A running program writes its events up to two minutes late",
        text::count(tree.files.len(), "event file")
    );
    Problem { brief: "no scalar was logged in the job's time", detail }
}

pub fn foreign(file: &EventFile, doubt: &str) -> Problem {
    let detail = format!(
        "{} {doubt}; if it is this job's, use --tensorboard {}",
        file.path.display(),
        file.directory().display()
    );
    Problem { brief: "the events seem to be another job's", detail }
}

/// The files' tags, with those first that hold `likely`.
fn list_tags<'a>(files: impl IntoIterator<Item = &'a EventFile>, likely: &str) -> String {
    let tags: BTreeSet<&str> =
        files.into_iter().flat_map(|file| file.outline().tags.keys()).map(String::as_str).collect();
    let mut tags = Vec::from_iter(tags);
    tags.sort_by_key(|known| !known.to_lowercase().contains(&likely.to_lowercase()));
    let mut listed = tags[..tags.len().min(MAX_LISTED_TAGS)].join(", ");
    if tags.len() > MAX_LISTED_TAGS {
        listed += &format!(" and {} more", tags.len() - MAX_LISTED_TAGS);
    }
    format!("the tags are {listed}")
}

pub fn no_tag(tag: &str, files: &[&EventFile]) -> Problem {
    let detail = format!("there is no scalar `{tag}`; {}", list_tags(files.iter().copied(), tag));
    Problem { brief: "the job did not log that tag", detail }
}

/// `why` the files do not settle which scalar has the training's steps.
pub fn unsettled(why: &str, files: &[&EventFile]) -> Problem {
    let tags = list_tags(files.iter().copied(), "");
    let detail = format!("{why}; name one that has the global step with --steps-of TAG; {tags}");
    Problem { brief: "it is not clear which scalar counts the steps", detail }
}

/// Puts a doubt about the tracks of `sources` into words.
pub fn of(doubt: Doubt, sources: &[Source], counter: &Counter) -> Problem {
    let subject = |at: usize| counter.describe(sources[at].tag);
    let fix = match counter {
        Counter::Values(_) => {
            "--tag needs a total so far, such as all tokens seen, and not a rate or a loss. Leave it out to count steps"
        }
        Counter::Steps(_) => {
            "choose a scalar that has the global step with --steps-of TAG, or a total so far with --tag TAG"
        }
    };
    match doubt {
        Doubt::NoRise => Problem {
            brief: "the count did not rise in the job's time",
            detail: format!(
                "{} did not rise from one event to another; {fix}; {}",
                subject(0),
                list_tags(sources.iter().map(|it| it.file), "")
            ),
        },
        Doubt::NotATotal(at) => Problem {
            brief: "the count goes up and down",
            detail: format!("{} fell too often; {fix}", subject(at)),
        },
        Doubt::StartsAgain => Problem {
            brief: "the count starts again and again",
            detail: format!(
                "{} repeated earlier counts for half of the work or more; {fix}. If the job ran several programs, give one event file to --tensorboard",
                subject(0)
            ),
        },
        Doubt::Unrelated(one, other) => unrelated(sources[one].file, sources[other].file),
    }
}

fn unrelated(one: &EventFile, other: &EventFile) -> Problem {
    let is_nested = one.directory().starts_with(other.directory())
        || other.directory().starts_with(one.directory());
    let [one, other] = [one, other]
        .map(|file| if is_nested { file.path.as_path() } else { file.directory() }.display());
    let detail = format!(
        "{one} and {other} count differently; give --tensorboard the job's own directory or file, or name a scalar that only one has with --steps-of or --tag. For several jobs, write %j, %A or %a in the path"
    );
    Problem { brief: "several programs logged in the job's time", detail }
}
