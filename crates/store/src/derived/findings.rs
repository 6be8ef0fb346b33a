//! The findings that are kept with each finished run, so that waste can be added up quickly.
//!
//! Writers judge by the rules that the database holds. A reader whose rules differ judges afresh the
//! runs that the difference touches.

use std::ops::RangeInclusive;
use std::time::Instant;

use gpuacct_analysis::findings::{self, Edit, Ids, Margins, Offer, Rules, StoredFindings};
use gpuacct_analysis::ledger::Entry;
use gpuacct_analysis::run::RunDetail;
use rusqlite::Result;

use super::context::Context;
use super::scan::ScannedRun;
use crate::cores;
use crate::db::Db;
use crate::rollup_kind::RollupKind;
use crate::tables::columns::{from_json, to_json};
use crate::tables::detail::{self, NodeSegments};
use crate::tables::runs::{self, PackedFindings, RunRow, UncheckedRun};
use crate::tables::{inventory, rollups, segments, settings};

/// The setting that holds the rules.
const RULES: &str = "rules";
/// The setting that holds a run id. The runs up to it have yet to be judged by those rules.
const UNJUDGED: &str = "unjudged";
/// The setting that lists the rules by which those runs may have been judged, each as in [`RULES`].
const EARLIER_RULES: &str = "earlier rules";
/// Stands in that list for rules that are unknown.
const UNKNOWN_RULES: &str = "";

fn judge(run: &RunDetail, rules: &Rules) -> PackedFindings {
    let StoredFindings { ids, wasted_ms, margins } = StoredFindings::of(run, rules);
    let idle_ms = run.summary.usage.map_or(0, |usage| usage.idle_ms);
    let pack = |bytes, ms: &u64| postcard::to_extend(ms, bytes).unwrap_or_default();
    let is_wasteful = !wasted_ms.is_empty();
    PackedFindings {
        ids: ids.0,
        wasted: is_wasteful.then(|| wasted_ms.iter().fold(Vec::new(), pack)),
        rank_ms: is_wasteful.then(|| idle_ms.max(wasted_ms.iter().sum())),
        margins: Some(pack_margins(&margins)),
    }
}

/// The switches and a bit for each place that is not zero, in postcard's encoding, and then those places.
fn pack_margins(Margins { places, switches }: &Margins) -> Vec<u8> {
    let known = places.iter().rfold(0u64, |bits, &place| bits << 1 | u64::from(place != 0));
    let mut bytes =
        postcard::to_extend(&(switches.0, known), Vec::with_capacity(32)).unwrap_or_default();
    bytes.extend(places.iter().filter(|&&place| place != 0));
    bytes
}

pub fn unpack_margins(bytes: &[u8]) -> Margins {
    let mut margins = Margins::default();
    if let Ok(((switches, known), places)) = postcard::take_from_bytes::<(u32, u64)>(bytes) {
        margins.switches = Ids(switches);
        let positions = (0..Margins::PLACES).filter(|position| known >> position & 1 == 1);
        positions.zip(places).for_each(|(position, &place)| margins.places[position] = place);
    }
    margins
}

/// Reads the columns of [`PackedFindings`] into `into`, whose memory is used again.
pub fn unpack(findings: u32, mut wasted: &[u8], into: &mut StoredFindings) {
    into.ids = Ids(findings);
    into.wasted_ms.clear();
    while let Ok((ms, rest)) = postcard::take_from_bytes(wasted) {
        into.wasted_ms.push(ms);
        wasted = rest;
    }
}

fn fingerprint(rules: &Rules) -> Result<String> {
    to_json(&(findings::EDITION, rules))
}

/// The rules that the database holds. If this release cannot read them, they are about to be
/// replaced, and the defaults will do meanwhile.
pub fn stored_rules<'a>(db: &'a Db) -> Result<&'a Rules> {
    if db.rules.get().is_none() {
        let stored = settings::get::<String>(db, RULES)?.and_then(|json| from_json(&json).ok());
        let _ = db.rules.set(stored.map(|(_, rules): (u32, Rules)| rules).unwrap_or_default());
    }
    Ok(db.rules.get_or_init(Rules::default))
}

fn unjudged(db: &Db) -> Result<i64> {
    Ok(settings::get(db, UNJUDGED)?.unwrap_or(0))
}

fn holds(db: &Db, rules: &Rules) -> Result<bool> {
    Ok(settings::get(db, RULES)? == Some(fingerprint(rules)?))
}

fn earlier_rules(db: &Db) -> Result<Vec<String>> {
    if unjudged(db)? == 0 {
        return Ok(vec![]);
    }
    let list = settings::get::<String>(db, EARLIER_RULES)?.and_then(|json| from_json(&json).ok());
    Ok(list.unwrap_or_else(|| vec![UNKNOWN_RULES.into()]))
}

/// The rules of all stored findings, as they are stored.
fn all_rules(db: &Db) -> Result<Vec<String>> {
    let mut all = earlier_rules(db)?;
    all.push(settings::get(db, RULES)?.unwrap_or(UNKNOWN_RULES.into()));
    all.sort();
    all.dedup();
    Ok(all)
}

/// How `rules` differ from those of the stored findings. None if that is unknown, so that no stored
/// finding is of any use.
pub fn edit(db: &Db, rules: &Rules) -> Result<Option<Edit>> {
    let mut edit = Edit::default();
    for stored in all_rules(db)? {
        let Ok((findings::EDITION, old)) = from_json(&stored) else { return Ok(None) };
        edit.add(&old, rules);
    }
    Ok(Some(edit))
}

/// Whether all stored findings are what `rules` would give.
pub fn are_current(db: &Db, rules: &Rules) -> Result<bool> {
    Ok(holds(db, rules)? && unjudged(db)? == 0)
}

/// Whether some runs, or the rollups of their findings, are still of earlier rules.
pub fn are_being_renewed(db: &Db) -> Result<bool> {
    Ok(unjudged(db)? != 0)
}

/// Makes `rules` the database's own. It must come before anything is judged on `db`.
pub fn adopt(db: &Db, rules: &Rules) -> Result<()> {
    if holds(db, rules)? { Ok(()) } else { replace(db, all_rules(db)?, rules) }
}

/// Makes `rules` the database's own, and has every run judged again.
pub fn start_over(db: &Db, rules: &Rules) -> Result<()> {
    replace(db, vec![UNKNOWN_RULES.into()], rules)
}

fn replace(db: &Db, earlier: Vec<String>, rules: &Rules) -> Result<()> {
    settings::set(db, EARLIER_RULES, to_json(&earlier)?)?;
    settings::set(db, RULES, fingerprint(rules)?)?;
    set_unjudged(db, runs::last_id(db)?)
}

/// Until the last run has been judged, readers can use the rollups of the earlier rules.
fn set_unjudged(db: &Db, last: i64) -> Result<()> {
    settings::set(db, UNJUDGED, last)?;
    if last == 0 { rollups::clear(db, &RollupKind::OF_FINDINGS) } else { Ok(()) }
}

/// Judges some of the runs that wait for it, the newest first, until `deadline`. False if none did.
pub fn catch_up(db: &Db, deadline: Instant) -> crate::Result<bool> {
    let last = unjudged(db)?;
    if last == 0 {
        return Ok(false);
    }
    let edit = edit(db, stored_rules(db)?)?;
    let is_spared = |run: &RunRow, stored: &PackedFindings| {
        let margins = unpack_margins(stored.margins.as_deref().unwrap_or_default());
        edit.as_ref().is_some_and(|it| !it.touches(&margins) && !it.exempt.covers(run.job()))
    };
    let batches = runs::batches_down_from(db, last)?;
    let changes = cores::map_until(db, &batches, deadline, |db, ids| {
        let mut changes = Vec::new();
        for UncheckedRun { id, run, findings } in runs::among(db, ids)? {
            let (run, stored) = (run?, findings.ok());
            if !stored.as_ref().is_some_and(|stored| is_spared(&run, stored)) {
                let judged = of_stored_run(db, run)?;
                changes.extend((stored.as_ref() != Some(&judged)).then_some((id, judged)));
            }
        }
        Ok(changes)
    })?;
    for (id, findings) in changes.iter().flatten() {
        runs::save_findings(db, *id, findings)?;
    }
    let oldest = batches[..changes.len()].last();
    set_unjudged(db, oldest.map_or(0, |ids| ids.start() - 1))?;
    Ok(true)
}

/// Notes that the runs with these ids have been judged by the database's rules.
pub fn note_judged(db: &Db, ids: RangeInclusive<i64>) -> Result<()> {
    if ids.contains(&unjudged(db)?) { set_unjudged(db, ids.start() - 1) } else { Ok(()) }
}

/// What should be stored for a run whose rows are all in the database.
fn of_stored_run(db: &Db, run: RunRow) -> Result<PackedFindings> {
    let stays = detail::stays_of(db, &run)?;
    let stays = Vec::from_iter(&stays);
    let nodes = detail::by_node(db, &stays, |_| !run.is_open, segments::of_stay)?;
    of_parts(db, &run, &nodes, &detail::unreported(db, run.facts().as_ref(), &stays)?)
}

/// What should be stored for a run that is about to be written.
pub fn of_parts(
    db: &Db,
    run: &RunRow,
    nodes: &[NodeSegments],
    unreported: &[Entry],
) -> Result<PackedFindings> {
    if run.is_open {
        return Ok(PackedFindings::default());
    }
    Ok(judge(&detail::assemble(run.clone(), nodes, unreported.to_vec()), stored_rules(db)?))
}

/// Every finding of a run, as `gpuacct job` would show them.
pub fn all_ids(context: &Context, run: &ScannedRun) -> crate::Result<Ids> {
    let Context { db, site, .. } = context;
    if run.has_all_findings {
        return Ok(run.findings.ids.iter().collect());
    }
    if !run.is_open && context.has_current_findings()? {
        let stored = Ids(runs::findings(db, Some(run.at.run))?.ids);
        if !stored.meets(Ids::UNSETTLED) {
            return Ok(stored.iter().collect());
        }
    }
    Ok(judge_in_full(db, run.at.run, inventory::offers(db, run.cluster)?, &site.rules)?)
}

/// The same, without the help of what is stored.
pub fn judge_in_full(db: &Db, run: i64, offers: Vec<Offer>, rules: &Rules) -> Result<Ids> {
    let full = detail::load(db, runs::by_id(db, run)?, segments::with_timelines)?;
    let site = findings::Site { offers, precedents: vec![] };
    let found = findings::judge(&full, rules, &site);
    Ok(found.iter().map(|finding| finding.id).collect())
}
