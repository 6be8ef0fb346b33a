//! What working out an answer depends on.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use gpuacct_analysis::findings::{Edit, Precedent};
use gpuacct_billing::closing::ClosedMonths;
use gpuacct_billing::scheme::Scheme;
use gpuacct_protocol::query::{Filter, Predicate, Viewer};
use gpuacct_units::period::{Month, Window};
use gpuacct_units::zone_files;

use super::findings;
use super::payers::Payers;
use super::projects::{ProjectTest, Wanted};
use crate::db::Db;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::labels::LabelId;
use crate::tables::{precedents, statements};

/// The most rows that one answer may hold, since it is built in memory.
const MAX_ROWS: usize = 500_000;

/// What a [`ProjectTest`] depends on: whom it is for, and the closed months in its window.
type ProjectsAndMonths = (Wanted, Vec<Month>);

/// Everything that an answer depends on, besides the question.
pub struct Context<'a> {
    pub db: &'a Db<'a>,
    pub site: &'a Site,
    pub viewer: &'a Viewer,
    edit_of_rules: OnceCell<Option<Edit>>,
    closed: OnceCell<ClosedMonths>,
    payers: OnceCell<Payers>,
    /// An answer can need a test for every week that it covers.
    project_tests: RefCell<HashMap<ProjectsAndMonths, Rc<ProjectTest>>>,
    precedents: RefCell<HashMap<LabelId, Vec<Precedent>>>,
}

impl<'a> Context<'a> {
    pub fn new(db: &'a Db<'a>, site: &'a Site, viewer: &'a Viewer) -> Self {
        Self {
            db,
            site,
            viewer,
            edit_of_rules: OnceCell::new(),
            closed: OnceCell::new(),
            payers: OnceCell::new(),
            project_tests: RefCell::default(),
            precedents: RefCell::default(),
        }
    }

    /// The test that a run must pass for the viewer to get it, with that of the filter's projects.
    pub fn predicate(&self, filter: &Filter) -> Result<Predicate> {
        let wanted = filter.predicate(self.viewer);
        Ok(match self.project_test(filter)? {
            Some(test) => Predicate::All(vec![wanted, test.predicate.clone()]),
            None => wanted,
        })
    }

    /// The test of the filter's projects and departments, if it has any.
    pub fn project_test(&self, filter: &Filter) -> Result<Option<Rc<ProjectTest>>> {
        if !filter.names_payers() {
            return Ok(None);
        }
        let key = (Wanted::by(filter), self.closed_in(filter.window)?);
        Ok(Some(match self.project_tests.borrow_mut().entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => slot.insert(ProjectTest::new(self, filter)?.into()).clone(),
        }))
    }

    /// It fails if the mapping cannot be read.
    pub fn payers(&self) -> Result<&Payers> {
        if let Some(payers) = self.payers.get() {
            return Ok(payers);
        }
        let payers = Payers::new(self.site.mapping()?);
        Ok(self.payers.get_or_init(|| payers))
    }

    /// The closed months that `window` touches.
    pub fn closed_in(&self, window: Window) -> Result<Vec<Month>> {
        let touched = self.closed()?.0.iter().filter(|(_, terms)| terms.window.touches(window));
        Ok(touched.map(|(&month, _)| month).collect())
    }

    pub fn precedents(&self, cluster: LabelId) -> Result<Vec<Precedent>> {
        Ok(match self.precedents.borrow_mut().entry(cluster) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => slot.insert(precedents::of(self.db, cluster)?).clone(),
        })
    }

    pub fn closed(&self) -> Result<&ClosedMonths> {
        if let Some(closed) = self.closed.get() {
            return Ok(closed);
        }
        let mut found = statements::closed_months(self.db)?;
        // Format 12 stored no zone, but a month's edges tell much of it.
        let mut zone = self.site.zone.clone();
        for (&month, terms) in found.0.iter_mut().filter(|(_, terms)| terms.zone.is_none()) {
            let own = self.site.zone.month_window(month);
            if own.start_ms != terms.window.start_ms && own.end_ms != terms.window.end_ms {
                terms.zone = zone_files::with_window(month, terms.window, &zone);
                zone = terms.zone.clone().unwrap_or(zone);
            }
        }
        Ok(self.closed.get_or_init(|| found))
    }

    /// How the site bills.
    pub fn scheme(&self) -> Result<Scheme<'_>> {
        Ok(self.site.scheme(self.closed()?))
    }

    /// How the site's rules differ from those of the stored findings. None if that is unknown.
    pub fn edit_of_rules(&self) -> Result<Option<&Edit>> {
        if let Some(known) = self.edit_of_rules.get() {
            return Ok(known.as_ref());
        }
        let found = findings::edit(self.db, &self.site.rules)?;
        Ok(self.edit_of_rules.get_or_init(|| found).as_ref())
    }

    /// Whether the findings that are stored with runs are what the site's rules would give.
    pub fn has_current_findings(&self) -> Result<bool> {
        Ok(self.edit_of_rules()?.is_some_and(Edit::is_nothing))
    }

    /// The same for those of waste.
    pub fn has_current_waste(&self) -> Result<bool> {
        Ok(self.edit_of_rules()?.is_some_and(|edit| edit.clone().of_waste().is_nothing()))
    }
}

/// Fails if an answer has grown too large.
pub fn within_limit(rows: usize) -> Result<()> {
    if rows > MAX_ROWS {
        let why = format!("the answer would have over {MAX_ROWS} rows; ask for less at a time");
        return Err(Error::Request(why));
    }
    Ok(())
}
