//! Checks the cards that the asker has named.

use gpuacct_protocol::query::{CardName, Filter, TypedName};
use gpuacct_units::known::{self, Known};
use gpuacct_units::period::Window;
use rusqlite::params_from_iter;

use super::checker::Checker;
use crate::derived::context::Context;
use crate::error::Result;
use crate::tables::condition::Bindings;

/// A card is known if a node has listed it, which anyone may see, or if a visible run held it.
pub fn check(checker: &mut Checker, typed: &[&TypedName], window: Window) -> Result<()> {
    let context = checker.context;
    let sql = "SELECT text || ':' || number FROM inventory JOIN label ON label.id = node WHERE number NOT NULL
        UNION SELECT uuid FROM inventory
        UNION SELECT card_uuid FROM inventory JOIN device ON device.id = inventory.device WHERE card_uuid NOT NULL";
    let listed = Known::from_iter(context.db.all(sql, [], |row| row.get::<_, String>(0))?);
    for name in typed {
        let is_known = match name.name.parse() {
            Ok(CardName::Uuid(uuid)) if listed.has(&uuid) => true,
            Ok(card) => listed.has_spelling(&name.name) || was_held(context, card, window)?,
            Err(_) => false,
        };
        if !is_known {
            let may_search = checker.may_search();
            checker.add(None, false, || {
                let nearest = may_search.then(|| known::nearest(&name.name, listed.names()));
                let why = "no node has listed, and no job in this period has held";
                name.mention().mistake(why, nearest.flatten())
            });
        }
    }
    Ok(())
}

fn was_held(context: &Context, card: CardName, window: Window) -> Result<bool> {
    let filter = Filter { cards: vec![card], ..Filter::default() };
    let mut bindings = Bindings::default();
    let sql = format!(
        "SELECT EXISTS (SELECT 1 FROM run WHERE start_ms < {} AND end_ms > {} AND {})",
        bindings.bind(window.end_ms),
        bindings.bind(window.start_ms),
        bindings.condition(&filter.predicate(context.viewer)),
    );
    Ok(context.db.one(&sql, params_from_iter(&bindings.values), |row| row.get(0))?)
}
