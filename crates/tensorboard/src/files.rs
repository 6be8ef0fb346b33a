//! Finds the event files in a tree, and outlines what each one holds.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuacct_units::period::Window;
use walkdir::{DirEntry, WalkDir};

use crate::event::Scalar;
use crate::records;

/// As for TensorBoard itself, any file with this in its name is an event file.
const NAME_PART: &str = "tfevents";
/// The most tags that are outlined for one file, and the longest tag.
const MAX_TAGS: usize = 10_000;
const MAX_TAG_BYTES: usize = 1024;

/// The event files in a directory and below it.
pub struct Tree {
    pub root: PathBuf,
    pub files: Vec<EventFile>,
    /// A sentence for each place that could not be searched.
    pub unreadable: Vec<String>,
}

impl Tree {
    /// Follows symbolic links, and takes a file or directory that has several names only once.
    pub fn search(root: &Path) -> Self {
        let mut seen = HashSet::new();
        let is_wanted = |entry: &DirEntry| {
            (entry.file_type().is_dir() || is_event_file(entry))
                && entry.path().metadata().ok().is_none_or(|it| seen.insert((it.dev(), it.ino())))
        };
        let mut tree = Self { root: root.into(), files: vec![], unreadable: vec![] };
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(is_wanted) {
            match entry {
                Ok(entry) if is_event_file(&entry) => tree.files.push(EventFile::new(entry)),
                Ok(_) => {}
                // Loops and dangling links hide nothing.
                Err(error) => {
                    let path = error.path().unwrap_or(root);
                    let is_hidden = path == root || !path.is_symlink();
                    if let Some(cause) = error.io_error().filter(|_| is_hidden) {
                        tree.unreadable.push(format!("cannot read {}: {cause}", path.display()));
                    }
                }
            }
        }
        tree
    }
}

/// A file that the user named is taken whatever its name.
fn is_event_file(entry: &DirEntry) -> bool {
    let has_name = entry.depth() == 0 || entry.file_name().to_string_lossy().contains(NAME_PART);
    has_name && entry.path().is_file()
}

pub struct EventFile {
    pub path: PathBuf,
    pub modified_ms: Option<i64>,
    outline: OnceCell<Outline>,
}

impl EventFile {
    fn new(entry: DirEntry) -> Self {
        let modified_ms = entry.path().metadata().ok().map(|it| it.mtime().saturating_mul(1000));
        Self { path: entry.into_path(), modified_ms, outline: OnceCell::new() }
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The writer's host, without its domain. Names are `events.out.tfevents.TIME.HOST[.PID.N]`.
    pub fn host(&self) -> Option<&str> {
        self.path.file_name()?.to_str()?.split_once(NAME_PART)?.1.split('.').nth(2)
    }

    /// Reads the file, the first time only.
    pub fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| {
            let mut outline = Outline::default();
            let path = self.path.display();
            outline.trouble = match records::read(&self.path, |scalar| outline.add(scalar)) {
                Ok(None) => None,
                Ok(Some(offset)) => Some(format!(
                    "{path} is damaged at byte {offset}; only its sound records are used, so the count may be too low"
                )),
                Err(error) => Some(format!("cannot read {path}: {error}")),
            };
            outline
        })
    }
}

/// What a file holds, without the readings themselves.
#[derive(Default)]
pub struct Outline {
    /// The times of its first and last scalars.
    pub span: Option<Window>,
    pub tags: BTreeMap<String, TagOutline>,
    /// A sentence, if the file is damaged or unreadable.
    pub trouble: Option<String>,
}

pub struct TagOutline {
    /// How often its step changed.
    changes: u64,
    last_step: i64,
    highest_step: i64,
}

impl Outline {
    fn add(&mut self, Scalar { tag, time_ms, step, .. }: Scalar) {
        let instant = Window { start_ms: time_ms, end_ms: time_ms };
        self.span = Some(self.span.map_or(instant, |span| span.hull(instant)));
        if let Some(known) = self.tags.get_mut(tag) {
            known.changes += u64::from(step != known.last_step);
            known.last_step = step;
            known.highest_step = known.highest_step.max(step);
        } else if self.tags.len() < MAX_TAGS && tag.len() <= MAX_TAG_BYTES {
            let first = TagOutline { changes: 0, last_step: step, highest_step: step };
            self.tags.insert(tag.into(), first);
        }
    }

    /// How often the step of `tag` changed.
    pub fn changes_of(&self, tag: &str) -> u64 {
        self.tags.get(tag).map_or(0, |it| it.changes)
    }

    /// The tag that was logged at the most steps. In a tie the lowest steps win, because some
    /// programs log each scalar a second time, with samples or tokens as the step.
    pub fn main_tag(&self) -> Option<&str> {
        let best = self.tags.iter().min_by_key(|(_, it)| (Reverse(it.changes), it.highest_step));
        best.map(|(tag, _)| tag.as_str())
    }

    /// A tag whose steps go more than twice as high as those of `tag`, and so count something else.
    pub fn rival_of(&self, tag: &str) -> Option<&str> {
        let limit = self.tags.get(tag)?.highest_step.saturating_mul(2);
        let rival = self.tags.iter().find(|(_, it)| it.changes > 0 && it.highest_step > limit);
        rival.map(|(tag, _)| tag.as_str())
    }
}
