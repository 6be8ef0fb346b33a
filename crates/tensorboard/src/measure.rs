//! Works out one run's throughput from a tree of event files.

use std::path::Path;

use gpuacct_analysis::logged::{self, Reading, Track};
use gpuacct_analysis::progress::Output;
use gpuacct_analysis::run::RunDetail;
use gpuacct_view::throughput::{Outcome, Problem, Throughput};

use crate::counter::{Counter, Source};
use crate::files::{EventFile, Tree};
use crate::{choose, problem, records};

pub fn outcome(tree: &Tree, run: &RunDetail, counter: &Counter) -> Outcome {
    let mut warnings = tree.unreadable.clone();
    let throughput = throughput(tree, run, counter, &mut warnings);
    Outcome { throughput, warnings }
}

fn throughput(
    tree: &Tree,
    run: &RunDetail,
    counter: &Counter,
    warnings: &mut Vec<String>,
) -> Result<Throughput, Problem> {
    let files = choose::own(choose::in_time(tree, run, warnings), tree, run, warnings)?;
    let sources = sources(&files, counter);
    let Some(main) = sources.iter().max_by_key(|it| it.file.outline().changes_of(it.tag)) else {
        return Err(match counter.tag() {
            Some(tag) => problem::no_tag(tag, &files),
            None => problem::unsettled("all the scalars seem to be of evaluation", &files),
        });
    };
    let outline = main.file.outline();
    if let (None, Some(rival)) = (counter.tag(), outline.rival_of(main.tag)) {
        let why = format!("`{rival}` has much higher steps than `{}`", main.tag);
        // The same events under a second tag count samples or tokens.
        if outline.changes_of(rival) != outline.changes_of(main.tag) {
            return Err(problem::unsettled(&why, &files));
        }
        warnings.push(format!("{why}; to count those, add --steps-of '{rival}'"));
    }
    let tracks = tracks(&sources, run, counter, warnings);
    let joined = logged::join(&tracks).map_err(|doubt| problem::of(doubt, &sources, counter))?;
    let is_epochs = matches!(counter, Counter::Steps(_)) && outline.counts_epochs(main.tag);
    let unit = if is_epochs { "epochs".into() } else { counter.unit() };
    let holds_all = |place: &&Path| sources.iter().all(|it| it.file.path.starts_with(place));
    let place = main.file.directory().ancestors().find(holds_all);
    let place = place.filter(|it| !it.as_os_str().is_empty()).unwrap_or(&tree.root);
    Ok(Throughput {
        work: Output::new(run, unit, joined.count),
        is_lower_bound: sources.iter().any(|source| known_start(source, run, counter).is_none()),
        joined,
        tag: main.tag.into(),
        origin: format!("{} in {}", counter.describe(main.tag), place.display()),
        files: sources.iter().map(|source| source.file.path.clone()).collect(),
    })
}

fn sources<'a>(files: &[&'a EventFile], counter: &'a Counter) -> Vec<Source<'a>> {
    let chosen = sources_of(files, counter.tag());
    let is_by_epoch = |it: &Source| it.file.outline().counts_epochs(it.tag);
    match files.iter().find_map(|file| file.outline().iterations_tag()) {
        Some(tag) if counter.tag().is_none() && chosen.iter().all(is_by_epoch) => {
            sources_of(files, Some(tag))
        }
        _ => chosen,
    }
}

/// Without a tag, each file's main one.
fn sources_of<'a>(files: &[&'a EventFile], tag: Option<&'a str>) -> Vec<Source<'a>> {
    let tag_in = |file: &'a EventFile| match tag {
        Some(tag) => file.outline().tags.contains_key(tag).then_some(tag),
        None => file.outline().main_tag(),
    };
    let tagged: Vec<_> = files.iter().copied().filter(|file| tag_in(file).is_some()).collect();
    let source = |file| Some(Source { file, tag: tag_in(file)? });
    choose::main_files(&tagged).into_iter().filter_map(source).collect()
}

/// Step 0, if the file tells of a whole training that lay in the run's time.
fn known_start(source: &Source, run: &RunDetail, counter: &Counter) -> Option<Reading> {
    let (outline, window) = (source.file.outline(), choose::window(run));
    let start =
        outline.trainers_start(source.tag).filter(|_| matches!(counter, Counter::Steps(_)))?;
    (window.start_ms <= start.time_ms && outline.span?.end_ms <= window.end_ms).then_some(start)
}

/// Reads a track for each source.
fn tracks(
    sources: &[Source],
    run: &RunDetail,
    counter: &Counter,
    warnings: &mut Vec<String>,
) -> Vec<Track> {
    let mut tracks = Vec::new();
    for source @ Source { file, tag } in sources {
        let is_alike = |other: &Source| choose::experiment(other.file) == choose::experiment(file);
        let experiment = sources.iter().position(is_alike).unwrap_or_default();
        let mut track = Track::new(experiment, choose::window(run));
        if let Some(start) = known_start(source, run, counter) {
            track.push(start);
        }
        let read = records::read(&file.path, |scalar| {
            if scalar.tag == *tag {
                track.push(Reading { time_ms: scalar.time_ms, count: counter.count(&scalar) });
            }
        });
        if let Err(error) = read {
            warnings.push(format!("cannot read {}: {error}", file.path.display()));
        }
        tracks.push(track);
    }
    tracks
}
