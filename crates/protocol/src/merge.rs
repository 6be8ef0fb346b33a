//! The parts in which `gpuacct db merge` sends another database, and what comes of them.
//!
//! Each part is one change. Any part may be sent again, so repeating a merge finishes it.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_analysis::fleet::StateSpan;
use gpuacct_analysis::reclaim::Event;
use gpuacct_record::{Heartbeat, JobFacts, NodeReport, Record, Segment};
use gpuacct_slurm::node_state::NodeState;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use serde::{Deserialize, Serialize};

use crate::change::Repair;
use crate::query::ImportRecord;

/// Adds one part of another database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Merge {
    pub part: Part,
    pub dry_run: bool,
}

impl Merge {
    /// Whether it is tried and then rolled back. Pieces must wait for their `Books` even in a dry
    /// run, so those two parts see to a dry run themselves.
    pub fn is_rolled_back(&self) -> bool {
        self.dry_run && !matches!(self.part, Part::Pieces { .. } | Part::Books { .. })
    }
}

/// The parts, in the order in which they are sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Some of the closed months and credits. They wait outside the database, under `digest`.
    Pieces {
        digest: String,
        pieces: Vec<Piece>,
    },
    /// Takes over what waits under `digest`, in one transaction.
    Books {
        digest: String,
    },
    Rows(Vec<Row>),
    Imports(Vec<ImportRecord>),
    /// `checksums` are those of the months that are closed in the other database.
    Runs {
        checksums: BTreeMap<Month, String>,
        runs: Vec<RunPart>,
    },
}

/// Text in a form that only the store knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Whether it holds items of a statement. The other pieces join to one text, with all the rest.
    pub holds_items: bool,
    pub position: usize,
    pub text: String,
}

/// A run, or as much of a large one as fits in a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunPart {
    pub cluster: String,
    pub job_id: u32,
    pub span: Window,
    /// Whether an earlier part has begun this run. It then has only segments.
    pub is_continued: bool,
    pub facts: Option<JobFacts>,
    pub segments: Vec<Segment>,
    /// The starts of its neighbours under the same job id, which are known to be other runs.
    pub other_starts_s: Vec<i64>,
    /// What imports did to it, by their numbers in the database that it goes to.
    pub imports: Vec<(i64, Option<Vec<Replaced>>)>,
}

/// What was stored of a run before an import changed it, or joined it to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replaced {
    pub facts: JobFacts,
    /// The import that had added the run, if it was joined to another.
    pub added_by: Option<i64>,
}

/// A row that belongs to no run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Row {
    Inventory(NodeReport),
    Heartbeat(Heartbeat),
    Notice {
        key: String,
        sent: WallMs,
    },
    Reclaim(Box<Event>),
    /// Without a node, it is a span for which the cluster's outages are known.
    Outage {
        cluster: String,
        node: Option<String>,
        span: Window,
        state: Option<NodeState>,
    },
    NodeState {
        cluster: String,
        node: String,
        span: StateSpan,
    },
    Repair(Repair),
    /// A card's fault, or a process or energy outside jobs.
    Record(Box<Record>),
}

/// What a part has done, or all the parts of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merged {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    /// How many runs may now differ from what a closed month billed.
    pub corrected: u64,
    /// How many such runs get no correction, because jobs were pruned from their month.
    pub uncorrected: u64,
    /// How many runs were left out, in whole or in part.
    pub refused: u64,
    /// Why, for the first few of them.
    pub refusals: Vec<String>,
    pub months: BTreeSet<Month>,
    pub months_left: BTreeSet<Month>,
    pub credits: u64,
    /// Each closed month or credit that was left behind or renumbered, with what the admin can do.
    pub remarks: Vec<String>,
    /// The number that each import has now. Those that have been undone are missing.
    pub imports: BTreeMap<i64, i64>,
}

impl Merged {
    const MAX_REFUSALS: usize = 10;

    pub fn refuse(&mut self, why: String) {
        self.absorb(Self { refused: 1, refusals: vec![why], ..Self::default() });
    }

    pub fn absorb(&mut self, part: Self) {
        self.added += part.added;
        self.updated += part.updated;
        self.unchanged += part.unchanged;
        self.corrected += part.corrected;
        self.uncorrected += part.uncorrected;
        self.refused += part.refused;
        self.refusals.extend(part.refusals);
        self.refusals.truncate(Self::MAX_REFUSALS);
        self.months.extend(part.months);
        self.months_left.extend(part.months_left);
        self.credits += part.credits;
        self.remarks.extend(part.remarks);
        self.imports.extend(part.imports);
    }
}

/// Takes, keeps or gives back the turn to send a database. Nodes send theirs one at a time, so that
/// a thousand of them hold up neither records nor admins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeTurn {
    pub holder: String,
    /// For how long the turn lasts unless it is asked for again. Zero gives it back.
    pub seconds: u32,
}

/// Asks for the closed months and credits that merges have left behind, and that an open statement
/// may still have to make up for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftBehind {}

/// One of the answers to [`LeftBehind`]. It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftover {
    /// The open month whose statement it concerns.
    pub due: Month,
    pub problem: String,
    pub fix: String,
}
