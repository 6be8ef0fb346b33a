//! Checks the cards that the asker has named.

use std::ops::ControlFlow;

use gpuacct_protocol::query::{CardName, Filter, TypedName};
use gpuacct_units::known::{self, Known};
use gpuacct_units::period::Window;

use super::checker::Checker;
use crate::derived::context::Context;
use crate::derived::scan::{Scope, scan};
use crate::error::Result;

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
    let mut is_found = false;
    scan(
        context,
        &Filter { window, cards: vec![card], ..Filter::default() },
        Scope::default(),
        |_| {
            is_found = true;
            Ok(ControlFlow::Break(()))
        },
    )?;
    Ok(is_found)
}
