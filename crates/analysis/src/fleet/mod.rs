//! How the cards are doing: each by itself, added up, and over time.
//!
//! `load` is what jobs did to a card, and `service` is what became of the rest of its time. `totals`
//! adds both up. `demand` and `hours` say whether more cards are needed. `present` is how things stand
//! now, whatever the window, and `cards_now` is each card at this moment.
//! `remarks`, `card_remarks` and `node_remarks` word what stands out in all
//! that, and `peers` finds the cards that differ from their like.

mod card_remarks;
mod cards_now;
mod demand;
mod hours;
mod load;
mod node_remarks;
mod peers;
mod present;
mod remarks;
mod service;
mod totals;

pub use card_remarks::MANY_CORRECTED_ERRORS;
pub use cards_now::{CardNews, CardNow, Concern, Holder, Holding, NodeNow, Occupancy, Reading};
pub use demand::{Demand, Need, Waits, is_long_wait, rounded_wait_s};
pub use hours::{Hours, Supply};
pub use load::{CardLoad, Errors};
pub use present::{FailingCard, FaultEvent, NodeStanding, Present, SILENT_AFTER_MS, Trouble};
pub use remarks::{Remark, Subject};
pub use service::{NodeHistory, ServiceTime, StateSpan, Unallocated};
pub use totals::{Fault, Fleet, FleetCard, FleetPeriod, Lull, Pool};
