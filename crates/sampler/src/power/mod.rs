//! Power limits outside the engine: what a card says of its limit, and the file of old limits.
//!
//! The engine's `power` decides which card gets which limit. Before it lowers one, it has the old one
//! written to [`notes`], so that any later sampler can put it back, and so can [`restore`].

pub(crate) mod notes;
pub mod restore;

use std::collections::BTreeMap;

/// What a card says of its power limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// What was last set.
    pub set_mw: u32,
    /// That or less, if the node's BMC has a limit too.
    pub enforced_mw: u32,
    pub min_mw: u32,
    /// What a reset leaves.
    pub default_mw: Option<u32>,
    /// A [`Change`] has just been made.
    pub has_changed: bool,
}

/// A new limit for a card. It is set only if the card still has `from_mw`, so an admin's stays.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub from_mw: u32,
    pub to_mw: u32,
}

/// The cards to ask for their limits, by UUID, each with the change to make first.
pub type Orders = BTreeMap<String, Option<Change>>;

/// Each card's limit, or the driver's reason for not giving or taking one. A card that has not
/// answered in time is missing, and may yet make its change.
pub type Answers = BTreeMap<String, Result<Limit, String>>;
