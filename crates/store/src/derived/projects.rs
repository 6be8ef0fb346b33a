//! Turns projects of the mapping into a test of what runs and rollups keep.

use gpuacct_billing::mapping::{JobSet, Mapping, Names};
use gpuacct_protocol::query::{Attribute, Predicate};
use gpuacct_units::name::Name;

use crate::db::Db;
use crate::error::Result;

/// The test for the runs that these projects pay for.
pub fn predicate(db: &Db, mapping: &Mapping, projects: &[String]) -> Result<Predicate> {
    let mut sets = Vec::new();
    for JobSet { accounts, users, wckeys } in mapping.jobs_of(projects) {
        let mut tests = Vec::new();
        for (attribute, names) in [
            (Attribute::Account, Names::Only(accounts)),
            (Attribute::User, users),
            (Attribute::Wckey, wckeys),
        ] {
            match names {
                Names::Only(names) => tests.push(is_one_of(db, attribute, names)?),
                Names::AllBut(names) if names.is_empty() => {}
                Names::AllBut(names) => {
                    tests.push(Predicate::Not(is_one_of(db, attribute, names)?.into()));
                }
            }
        }
        sets.push(Predicate::All(tests));
    }
    Ok(Predicate::Any(sets))
}

/// The mapping ignores the case of users' names. A predicate does not, so it gets each spelling.
fn is_one_of(db: &Db, attribute: Attribute, names: Vec<Name>) -> Result<Predicate> {
    if attribute.ignores_case() {
        return Ok(Predicate::Is(attribute, names.into_iter().map(Into::into).collect()));
    }
    let mut spellings = Vec::new();
    for name in names {
        // Labels belong to no attribute, so any that ignores case finds them all.
        for id in db.find_spellings(Attribute::Account, &name)? {
            spellings.push(db.text(id.into())?);
        }
    }
    Ok(Predicate::Is(attribute, spellings))
}
