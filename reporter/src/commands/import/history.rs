//! `gpuacct import --list` and `--undo`.

use anyhow::Result;
use gpuacct_protocol::change::{UndoImport, Undone};
use gpuacct_protocol::query::{ImportRecord, Imports, UndoCount};
use gpuacct_units::text::count;

use crate::app::App;
use crate::args::output::{OutputArgs, TableSpec};
use crate::messages::note;
use crate::output::{Cell, Field, Footer, Unit};

pub fn list(output: &OutputArgs, app: &App) -> Result<()> {
    type F = Field<ImportRecord>;
    let number = |name, title, get: fn(&ImportRecord) -> u64| {
        F::new(name, title, move |import| Unit::Integer.of_integer(Some(get(import))))
    };
    let fields = [
        F::new("import", "Import", |import| import.number.to_string()),
        F::new("time", "Time", |import| Cell::Time(import.description.at_ms)),
        F::new("user", "User", |import| import.description.user.clone()),
        F::new("files", "Files", |import| import.description.files.join(" ")),
        F::new("timezone", "Time zone", |import| import.description.timezone.clone()),
        F::new("cluster", "-M", |import| import.description.cluster.clone()),
        number("added", "Added", |import| import.added),
        number("updated", "Updated", |import| import.updated),
        number("unchanged", "Unchanged", |import| import.unchanged),
        F::new("undone", "Undone", |import| import.undone_ms.map(Cell::Time)),
    ];
    let in_table = fields.each_ref().map(|field| field.name);
    let writer = output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    Ok(writer.write_all(&app.backend.ask(Imports {})?, Footer::default())?)
}

pub fn undo(import: i64, dry_run: bool, app: &App) -> Result<()> {
    app.backend.require_database()?;
    let Undone { removed, restored, kept, uncorrected } = if dry_run {
        app.backend.ask(UndoCount { import })?
    } else {
        undo_in_batches(import, app)?
    };
    if uncorrected > 0 {
        note(format_args!(
            "no statement is corrected for {} in a closed month, from the time whose jobs were pruned; settle any difference with `gpuacct credit --account`",
            count(uncorrected as usize, "run")
        ));
    }
    let mut counts =
        format!("{} removed, {restored} put back as before", count(removed as usize, "run"));
    if kept > 0 {
        counts += &format!(", {kept} kept because a later import has them too");
    }
    let line = match dry_run {
        true => format!("import {import} would be undone: {counts} (nothing was changed)\n"),
        false => format!("import {import} is undone: {counts}\n"),
    };
    Ok(crate::output::print(&line)?)
}

fn undo_in_batches(import: i64, app: &App) -> Result<Undone> {
    let now = app.clock.now();
    let mut session = app.backend.open_for_changes()?;
    let mut total = Undone::default();
    while let Some(batch) = session.apply(UndoImport { import, now })? {
        total.removed += batch.removed;
        total.restored += batch.restored;
        total.kept += batch.kept;
        total.uncorrected += batch.uncorrected;
    }
    session.refresh_derived(now)?;
    session.close().map(|()| total)
}
