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
        return Err(problem::no_tag(counter.tag().unwrap_or_default(), &files));
    };
    let tracks = tracks(&sources, run, counter, warnings);
    let joined = logged::join(&tracks).map_err(|doubt| problem::of(doubt, &sources, counter))?;
    if let (None, Some(rival)) = (counter.tag(), main.file.outline().rival_of(main.tag)) {
        warnings.push(format!(
            "`{rival}` has much higher steps than `{}`; to count those, add --steps-of '{rival}'",
            main.tag
        ));
    }
    let holds_all = |place: &&Path| sources.iter().all(|it| it.file.path.starts_with(place));
    let place = main.file.directory().ancestors().find(holds_all);
    let place = place.filter(|it| !it.as_os_str().is_empty()).unwrap_or(&tree.root);
    Ok(Throughput {
        work: Output::new(run, counter.unit(), joined.count),
        joined,
        tag: main.tag.into(),
        origin: format!("{} in {}", counter.describe(main.tag), place.display()),
        files: sources.iter().map(|source| source.file.path.clone()).collect(),
    })
}

fn sources<'a>(files: &[&'a EventFile], counter: &'a Counter) -> Vec<Source<'a>> {
    let tag_in = |file: &'a EventFile| match counter.tag() {
        Some(tag) => file.outline().tags.contains_key(tag).then_some(tag),
        None => file.outline().main_tag(),
    };
    let tagged: Vec<_> = files.iter().copied().filter(|file| tag_in(file).is_some()).collect();
    let source = |file| Some(Source { file, tag: tag_in(file)? });
    choose::without_evaluation(&tagged).into_iter().filter_map(source).collect()
}

/// Reads a track for each source.
fn tracks(
    sources: &[Source],
    run: &RunDetail,
    counter: &Counter,
    warnings: &mut Vec<String>,
) -> Vec<Track> {
    let mut tracks = Vec::new();
    for Source { file, tag } in sources {
        let is_alike = |other: &Source| choose::experiment(other.file) == choose::experiment(file);
        let experiment = sources.iter().position(is_alike).unwrap_or_default();
        let mut track = Track::new(experiment, choose::window(run));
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
