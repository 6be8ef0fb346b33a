//! Decides which event files a run wrote. They carry no job id, so their times and hosts decide.

use std::path::Path;

use gpuacct_analysis::run::RunDetail;
use gpuacct_slurm::hostlist;
use gpuacct_units::period::Window;
use gpuacct_view::throughput::Problem;

use crate::files::{EventFile, Tree};
use crate::outline::EVALUATION_NAMES;
use crate::problem;

/// How far the clock of a node, and that of a file server, may be behind.
const NODE_SKEW_MS: i64 = 5_000;
const SERVER_SKEW_MS: i64 = 24 * 3_600_000;
/// How long a program may go on logging after Slurm has ended its job.
const GRACE_MS: i64 = 60_000;

/// The time from which a run's events are taken. Slurm rounds the end down to a second.
pub fn window(run: &RunDetail) -> Window {
    let span = run.summary.span;
    Window { end_ms: span.end_ms + 999, ..span }
}

/// The files that have events in the run's time. Adds a note for each that is or may be one of
/// them, and is damaged. Files that were last changed long before the run are not opened.
pub fn in_time<'a>(tree: &'a Tree, run: &RunDetail, notes: &mut Vec<String>) -> Vec<&'a EventFile> {
    let window = window(run);
    let is_recent =
        |file: &&EventFile| file.modified_ms.is_none_or(|ms| ms > window.start_ms - SERVER_SKEW_MS);
    let mut files = Vec::new();
    for file in tree.files.iter().filter(is_recent) {
        let outline = file.outline();
        let is_in_time = outline.span.map(|span| span.touches(window));
        if is_in_time != Some(false) {
            notes.extend(outline.trouble.clone());
        }
        if is_in_time == Some(true) {
            files.push(file);
        }
    }
    files
}

/// Of the files in the run's time, those that were written on its nodes and only while it ran.
///
/// There may be none, as when a container has its own host name. Then the others are taken, with a
/// note, if the user's path leaves no choice.
pub fn own<'a>(
    mut files: Vec<&'a EventFile>,
    tree: &Tree,
    run: &RunDetail,
    notes: &mut Vec<String>,
) -> Result<Vec<&'a EventFile>, Problem> {
    let nodes = nodes(run);
    let is_on_node = |file: &EventFile| {
        let is_host = |host: &str| nodes.iter().any(|node| node.eq_ignore_ascii_case(host));
        file.host().is_none_or(is_host)
    };
    let is_inside = |file: &EventFile| {
        file.outline().span.is_some_and(|span| {
            span.start_ms >= run.summary.span.start_ms - NODE_SKEW_MS
                && run.summary.end_ms().is_none_or(|end_ms| span.end_ms <= end_ms + GRACE_MS)
        })
    };
    let fit = |file: &EventFile| (is_inside(file), is_on_node(file));
    let best = files.iter().map(|file| fit(file)).max();
    files.retain(|file| Some(fit(file)) == best);

    let doubt = match best {
        None => return Err(problem::no_events(tree)),
        Some((true, true)) => return Ok(files),
        Some((false, _)) => "also has events from before or after the job".to_owned(),
        Some((true, false)) => {
            let host = files[0].host().unwrap_or_default();
            format!("was written on {host}, which is not one of the job's nodes")
        }
    };
    let is_named = |file: &EventFile| experiment(file) == tree.root || file.path == tree.root;
    let is_alone = tree.files.iter().all(|file| experiment(file) == experiment(files[0]));
    if !is_alone && !files.iter().any(|file| is_named(file)) {
        return Err(problem::foreign(files[0], &doubt));
    }
    notes.push(format!("{} {doubt}, so it may be another job's", files[0].path.display()));
    Ok(files)
}

/// The names of the run's nodes, without their domains.
fn nodes(run: &RunDetail) -> Vec<String> {
    let listed = run.summary.job.node_list.as_deref().and_then(|list| hostlist::expand(list).ok());
    let reported = run.nodes.iter().map(|node| node.node.clone());
    let short = |name: String| name.split('.').next().unwrap_or_default().to_owned();
    listed.into_iter().flatten().chain(reported).map(short).collect()
}

fn is_evaluation(file: &EventFile) -> bool {
    EVALUATION_NAMES.iter().any(|name| file.directory().ends_with(name))
}

/// The directory of a file's experiment. That is the parent of `train`, `eval` and the like.
pub fn experiment(file: &EventFile) -> &Path {
    let directory = file.directory();
    let is_part = is_evaluation(file) || directory.ends_with("train");
    directory.parent().filter(|_| is_part).unwrap_or(directory)
}

/// Leaves out an experiment's evaluation if its training is there, since that often counts epochs.
/// So does `add_scalars`, which gives each of its scalars a directory below its writer's own file.
pub fn main_files<'a>(files: &[&'a EventFile]) -> Vec<&'a EventFile> {
    let has_training = |file: &EventFile| {
        files.iter().any(|other| !is_evaluation(other) && experiment(other) == experiment(file))
    };
    let most_changes =
        |file: &EventFile| file.outline().main_tag().map(|tag| file.outline().changes_of(tag));
    let is_side_file = |file: &EventFile| {
        files.iter().any(|main| {
            file.directory() != main.directory()
                && file.directory().starts_with(main.directory())
                && file.writer() == main.writer()
                && file.outline().tags.len() == 1
                && most_changes(file) < most_changes(main)
        })
    };
    let is_left_out =
        |file: &EventFile| is_evaluation(file) && has_training(file) || is_side_file(file);
    files.iter().copied().filter(|file| !is_left_out(file)).collect()
}
