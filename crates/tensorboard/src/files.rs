//! Finds the event files in a tree.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::outline::Outline;
use crate::records;

/// As for TensorBoard itself, any file with this in its name is an event file.
const NAME_PART: &str = "tfevents";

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

    /// All that its name says of the writer: the host, and with PyTorch and TensorFlow the process.
    pub fn writer(&self) -> Option<&str> {
        let after_time =
            self.path.file_name()?.to_str()?.split_once(NAME_PART)?.1.splitn(3, '.').nth(2)?;
        let without_number =
            after_time.rsplit_once('.').filter(|(_, it)| it.parse::<u32>().is_ok());
        Some(without_number.map_or(after_time, |(writer, _)| writer))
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
