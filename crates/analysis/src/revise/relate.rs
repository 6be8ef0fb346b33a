//! Says whether two descriptions under one job id are of the same run.

use gpuacct_record::{FactsSource, JobFacts};

const QUARTER_HOUR_S: i64 = 900;
const DAY_S: i64 = 86_400;
/// Slurm notes the end of one attempt and the start of the next at slightly different times.
const OVERLAP_TOLERANCE_S: i64 = 5;

/// What a row is to a stored run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// They describe the same run, or parts of it.
    SameRun,
    /// They are alike but for a shift of this many seconds, as one run is in two time zones.
    Shifted(i64),
    /// They differ, and yet they overlap, which two runs of one job never do.
    Conflict,
    OtherRun,
}

/// What stays the same of a finished run when it is read in another time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    length_s: i64,
    wait_s: Option<i64>,
}

impl Shape {
    pub fn of(facts: &JobFacts) -> Option<Self> {
        let wait_s = facts.submit_s.map(|submit_s| facts.start_s - submit_s);
        Some(Self { length_s: facts.end_s? - facts.start_s, wait_s })
    }
}

fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_none() || b.is_none() || a == b
}

/// Whether a time could be an edge of the window of `sacct -T`: midnight in some zone, or the
/// second before it. Other edges are not told from real starts and ends.
pub(super) fn is_window_edge(time_s: i64, utc_offset_s: i64) -> bool {
    [0, utc_offset_s].into_iter().any(|offset_s| (time_s + offset_s + 1).rem_euclid(DAY_S) <= 1)
}

/// Whether Slurm could have written this row for the time after a resize. It gives such a row the
/// time of the resize as its Submit.
pub(super) fn may_follow_resize(row: &JobFacts) -> bool {
    row.submit_s.is_some_and(|submit_s| submit_s >= row.start_s)
}

/// Whether `later` starts where `earlier` was resized.
pub(super) fn follows_resize(earlier: &JobFacts, later: &JobFacts) -> bool {
    earlier.earlier.iter().any(|held| (held.until_s - later.start_s).abs() <= 1)
}

/// Whether `later` starts at the edge at which `sacct -T` cut `earlier`.
fn follows_cut(earlier: &JobFacts, later: &JobFacts, utc_offset_s: i64) -> bool {
    // Slurm gives each attempt of a job its own Submit.
    earlier.submit_s.is_some()
        && earlier.submit_s == later.submit_s
        && agree(&earlier.restart_count, &later.restart_count)
        && (0..=1).contains(&(later.start_s - earlier.last_s()))
        && is_window_edge(later.start_s, utc_offset_s)
}

fn was_interrupted(facts: &JobFacts) -> bool {
    matches!(facts.state.as_deref(), Some("REQUEUED" | "PREEMPTED" | "NODE_FAIL"))
}

pub(super) fn is_exact(facts: &JobFacts) -> bool {
    facts.source == FactsSource::Squeue || facts.provenance.has_exact_times
}

fn is_gap_between_zones(gap_s: i64) -> bool {
    (1..DAY_S).contains(&gap_s) && gap_s % QUARTER_HOUR_S == 0
}

/// How far apart two descriptions start that look like one run in two time zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunningShift {
    pub gap_s: i64,
    /// They could also be two attempts: they do not overlap, and one has no Submit.
    pub may_be_other_attempt: bool,
}

/// Looks for a mistaken time zone where the job was still running in one description or both. Their
/// lengths then differ, so [`relate`] does not find them alike.
pub fn running_shift(stored: &JobFacts, row: &JobFacts) -> Option<RunningShift> {
    let is_running = |facts: &JobFacts| facts.end_s.is_none() && facts.state.is_none();
    let length_s = |facts: &JobFacts| facts.last_s() - facts.start_s;
    let grows_into = |running: &JobFacts, other: &JobFacts| {
        is_running(running) && (is_running(other) || length_s(running) <= length_s(other))
    };
    let (first, second) = if stored.start_s < row.start_s { (stored, row) } else { (row, stored) };
    let gap_s = second.start_s - first.start_s;
    let waits_s = [stored, row].map(|facts| Some(facts.start_s - facts.submit_s?));
    let may_be_other_attempt = waits_s.contains(&None) && first.last_s() <= second.start_s;
    let is_alike = (grows_into(stored, row) || grows_into(row, stored))
        && agree(&waits_s[0], &waits_s[1])
        && agree(&stored.restart_count, &row.restart_count)
        && agree(&stored.user, &row.user)
        && !(was_interrupted(first) && first.last_s() <= second.start_s)
        && !follows_resize(first, second);
    (is_alike && is_gap_between_zones(gap_s) && !(is_exact(stored) && is_exact(row)))
        .then_some(RunningShift { gap_s, may_be_other_attempt })
}

fn shift_s(stored: &JobFacts, row: &JobFacts) -> Option<i64> {
    let gap_s = (row.start_s - stored.start_s).abs();
    let shapes = [Shape::of(stored)?, Shape::of(row)?];
    // Attempts of a requeued job are often equally long, so their waits must be known too.
    let is_attempt = was_interrupted(row);
    let is_alike = shapes[0].length_s == shapes[1].length_s
        && agree(&shapes[0].wait_s, &shapes[1].wait_s)
        && !(is_attempt && shapes.iter().any(|shape| shape.wait_s.is_none()))
        && agree(&stored.restart_count, &row.restart_count)
        && stored.user == row.user
        && stored.state == row.state;
    (is_alike && is_gap_between_zones(gap_s)).then_some(gap_s)
}

fn of_overlapping(stored: &JobFacts, row: &JobFacts) -> Relation {
    let is_same_attempt = stored.submit_s.is_some() && stored.submit_s == row.submit_s;
    let has_no_end = stored.end_s.is_none();
    // A node only guesses when a requeued run ended, so it can seem to overlap the next attempt.
    let is_requeued = has_no_end && stored.state.is_some() && stored.source == FactsSource::Squeue;
    let is_last_part = |whole: &JobFacts, part: &JobFacts| {
        may_follow_resize(part) && part.start_s > whole.start_s && agree(&whole.end_s, &part.end_s)
    };
    // A runaway job can still count as running when its id comes round again.
    let is_runaway = !agree(&stored.user, &row.user) && (has_no_end || row.end_s.is_none());
    if is_requeued && !is_same_attempt || is_runaway {
        Relation::OtherRun
    } else if agree(&stored.restart_count, &row.restart_count)
        && agree(&stored.user, &row.user)
        && (agree(&stored.submit_s, &row.submit_s)
            || is_last_part(stored, row)
            || is_last_part(row, stored))
    {
        Relation::SameRun
    } else if stored.provenance.is_reconciled && row.provenance.is_reconciled {
        // slurmdbd itself has both.
        Relation::OtherRun
    } else {
        Relation::Conflict
    }
}

/// What `row` is to `stored`. With `may_be_shifted`, a mistaken time zone is looked for too.
/// `utc_offset_s` is the site's.
pub fn relate(
    stored: &JobFacts,
    row: &JobFacts,
    may_be_shifted: bool,
    utc_offset_s: i64,
) -> Relation {
    let follows = |a, b| follows_resize(a, b) || follows_cut(a, b, utc_offset_s);
    if stored.start_s == row.start_s || follows(stored, row) || follows(row, stored) {
        return Relation::SameRun;
    }
    let is_doubtful = may_be_shifted && !(is_exact(stored) && is_exact(row));
    if let Some(gap_s) = shift_s(stored, row).filter(|_| is_doubtful) {
        return Relation::Shifted(gap_s);
    }
    let (first, second) = if stored.start_s < row.start_s { (stored, row) } else { (row, stored) };
    let is_inside = second.last_s() <= first.last_s() && second.start_s < first.last_s();
    if is_inside || first.last_s() - second.start_s > OVERLAP_TOLERANCE_S {
        of_overlapping(stored, row)
    } else {
        Relation::OtherRun
    }
}

/// Whether two descriptions agree in all but their cluster and job id.
pub fn looks_the_same(a: &JobFacts, b: &JobFacts) -> bool {
    a.start_s == b.start_s
        && agree(&a.end_s, &b.end_s)
        && agree(&a.submit_s, &b.submit_s)
        && agree(&a.user, &b.user)
        && agree(&a.account, &b.account)
        && agree(&a.name, &b.name)
        && agree(&a.node_list, &b.node_list)
        && agree(&a.state, &b.state)
        && a.gpus == b.gpus
}
