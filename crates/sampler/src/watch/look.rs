//! What one brief look at all the node's cards has found. None is unknown, or was not asked for.

use gpuacct_record::CardFigures;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::nvml::PciAddress;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Look {
    pub at: Moment,
    /// It has also made the slow calls, and asked for what seldom changes.
    pub is_thorough: bool,
    pub cards: Vec<SeenCard>,
    /// Cards that the driver says have fallen off the bus. Like those below, they give no UUID.
    pub lost_cards: usize,
    /// Cards that cannot be opened for another reason.
    pub failed_cards: usize,
    /// Cards that did not answer in time.
    pub silent_cards: usize,
}

impl Look {
    /// Whether some card has answered, and none has said that it lacks persistence mode.
    pub fn has_persistence(&self) -> bool {
        !self.cards.is_empty() && self.cards.iter().all(|card| card.is_persistent != Some(false))
    }
}

/// A card that has answered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SeenCard {
    pub uuid: String,
    pub at: Moment,
    pub address: Option<PciAddress>,
    pub is_persistent: Option<bool>,
    pub energy_mj: Option<u64>,
    pub figures: CardFigures,
    pub remap: Option<Remap>,
    /// Its processes that are not in a job.
    pub holders: Option<Vec<Holder>>,
}

/// How the card gets on with taking bad memory out of use.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Remap {
    pub is_pending: bool,
    pub has_failed: bool,
}

/// A process on a card.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    pub uid: u32,
    pub user: Option<String>,
    pub program: String,
    pub memory_bytes: Option<u64>,
    pub age_ms: i64,
}
