//! The columns of a stay that hold its steps, and the program that a run counts under.

use std::sync::LazyLock;

use gpuacct_analysis::steps::main_program;
use gpuacct_record::{Segment, Steps};
use rusqlite::types::Type;
use rusqlite::{Error, Result, named_params};

use super::packed_steps;
use super::stays::StayRow;
use crate::db::Db;

/// A query for the `program` of `run.id`. Each node has its [`main_program`], and the one with the
/// most time on those nodes wins. No record of a large job has to read the other nodes'.
pub const PROGRAM_OF_RUN: &str =
    "SELECT program FROM stay WHERE stay.run = run.id AND program NOT NULL
    GROUP BY program ORDER BY total(program_ms) DESC, program LIMIT 1";

pub fn program_of(db: &Db, run: i64) -> Result<Option<String>> {
    static SELECT: LazyLock<String> =
        LazyLock::new(|| format!("SELECT ({PROGRAM_OF_RUN}) FROM (SELECT ? AS id) AS run"));
    db.one(&SELECT, [run], |row| row.get(0))
}

/// Replaces a stay's steps with those of its latest record.
pub fn save(db: &Db, stay: i64, latest: &Segment) -> Result<()> {
    let steps = &latest.steps;
    let packed = (!steps.is_empty()).then(|| packed_steps::pack(steps, latest.stay.seen_ms));
    let main = main_program(&steps.kept);
    db.run(
        "UPDATE stay SET (steps, program, program_ms) = (:steps, :program, :program_ms)
         WHERE id = :id AND steps IS NOT :steps",
        named_params! {
            ":id": stay,
            ":steps": packed.transpose().map_err(|error| Error::ToSqlConversionFailure(error.into()))?,
            ":program": main.map(|it| it.name),
            ":program_ms": main.map(|it| it.held_ms),
        },
    )?;
    Ok(())
}

pub fn of_stay(db: &Db, stay: &StayRow) -> Result<Steps> {
    db.one("SELECT steps FROM stay WHERE id = ?", [stay.id], |row| {
        let Some(bytes) = row.get_ref(0)?.as_blob_or_null()? else { return Ok(Steps::default()) };
        packed_steps::unpack(bytes, stay.sighting.stay.seen_ms).ok_or_else(|| {
            Error::FromSqlConversionFailure(0, Type::Blob, "a job's steps are damaged".into())
        })
    })
}
