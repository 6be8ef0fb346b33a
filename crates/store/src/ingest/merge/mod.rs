//! The receiving side of a merge. `merge_source` makes the parts, and each is one transaction here.

mod books;
mod runs;

use gpuacct_protocol::merge::{Merge, Merged, Part};

use crate::db::Db;
use crate::derived::findings;
use crate::error::Result;
use crate::site::Site;
use crate::tables::{imports, loose_rows, scratch};

pub fn merge(db: &Db, site: &Site, Merge { part, dry_run }: &Merge) -> Result<Merged> {
    let mut outcome = Merged::default();
    match part {
        Part::Pieces { digest, pieces } => scratch::save_pieces(db, digest, pieces)?,
        Part::Books { digest } => outcome = books::take(db, digest, *dry_run)?,
        Part::Imports(records) => {
            for record in records {
                let number = imports::adopt(db, record)?;
                outcome.imports.extend(number.map(|number| (record.number, number)));
            }
        }
        Part::Runs { checksums, runs } => {
            findings::adopt(db, &site.rules)?;
            outcome = runs::take(db, site, checksums, runs, *dry_run)?;
        }
        Part::Rows(rows) => rows.iter().try_for_each(|row| loose_rows::add(db, row))?,
    }
    Ok(outcome)
}
