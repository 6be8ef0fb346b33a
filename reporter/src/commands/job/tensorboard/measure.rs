//! Works out one run's throughput from a tree of event files.

use std::path::{Path, PathBuf};

use gpuacct_analysis::logged::{self, Joined, Reading, Track};
use gpuacct_analysis::progress::Output;
use gpuacct_analysis::run::RunDetail;
use gpuacct_units::text;

use super::event::Scalar;
use super::files::{EventFile, Tree};
use super::problem::Problem;
use super::{choose, records};

const MAX_UNIT_COLUMNS: usize = 32;

/// What is counted.
pub enum Counter {
    /// The steps at which a scalar was logged. By default it is each file's main one.
    Steps(Option<String>),
    /// The values of a scalar, which are a total so far.
    Values(String),
}

impl Counter {
    fn tag(&self) -> Option<&str> {
        match self {
            Self::Steps(tag) => tag.as_deref(),
            Self::Values(tag) => Some(tag),
        }
    }

    /// The unit of `train/tokens` is `tokens`.
    fn unit(&self) -> String {
        match self {
            Self::Steps(_) => "steps".into(),
            Self::Values(tag) => {
                let last = tag.rsplit('/').find(|part| !part.is_empty());
                text::fit(last.unwrap_or(tag), MAX_UNIT_COLUMNS)
            }
        }
    }

    fn count(&self, scalar: &Scalar) -> f64 {
        match self {
            Self::Steps(_) => scalar.step as f64,
            Self::Values(_) => scalar.value,
        }
    }

    pub fn describe(&self, tag: &str) -> String {
        match self {
            Self::Steps(_) => format!("the steps of `{tag}`"),
            Self::Values(_) => format!("the values of `{tag}`"),
        }
    }
}

/// One scalar of one file.
pub struct Source<'a> {
    pub file: &'a EventFile,
    pub tag: &'a str,
}

/// What the event files say about a run.
pub struct Outcome {
    pub throughput: Result<Throughput, Problem>,
    /// Files that are damaged or unreadable, and reasons to doubt the figures.
    pub warnings: Vec<String>,
}

pub struct Throughput {
    /// The figures over the whole run.
    pub work: Output,
    pub joined: Joined,
    pub tag: String,
    /// What was counted, and where, in words.
    pub origin: String,
    pub files: Vec<PathBuf>,
}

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
        return Err(Problem::no_tag(counter.tag().unwrap_or_default(), &files));
    };
    let tracks = tracks(&sources, run, counter, warnings);
    let joined = logged::join(&tracks).map_err(|doubt| Problem::of(doubt, &sources, counter))?;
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
