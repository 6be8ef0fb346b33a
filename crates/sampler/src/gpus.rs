//! What the sampler needs of a GPU driver. NVML is behind this, and so are the tests' cards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::clock::Moment;
use crate::host::Occupant;
use crate::measure::{Card, Reading, XidEvent};
use crate::power::{Answers, Orders};

/// An attachment to the node's cards, which are named by UUID. While it lasts, they cannot be reset.
///
/// No method but [`Gpus::detach`] blocks for longer than it is told to, even if a card hangs.
pub trait Gpus: Send {
    /// The cards that have answered, in the driver's order.
    fn cards(&mut self) -> Vec<Card>;

    /// Looks at every card again, since MIG instances can change.
    fn identify(&mut self);

    fn condition(&mut self) -> Condition;

    /// Reads the cards for which `wanted` has options. They are then sampled every second until
    /// [`Gpus::rest`]. Readings that missed an earlier deadline come along, oldest first.
    fn read(
        &mut self,
        at: Moment,
        patience: Patience,
        wanted: &dyn Fn(&str) -> Option<ReadOptions>,
    ) -> Vec<(Card, Reading)>;

    /// The jobs that have a process on each card that answers, by the card's UUID.
    fn jobs_by_card(&mut self) -> BTreeMap<String, BTreeSet<Occupant>>;

    /// Makes the changes among the `orders`, and reads those cards' power limits.
    fn power_limits(&mut self, orders: &Orders, patience: Patience) -> Answers;

    /// Whether a reading of this card is still to come.
    fn awaits(&self, uuid: &str) -> bool;

    /// Stops sampling the cards that are not `in_use`.
    fn rest(&mut self, in_use: &dyn Fn(&str) -> bool);

    /// The Xids since the last call, each with the UUID of its card.
    fn take_xids(&mut self) -> Vec<(String, XidEvent)>;

    /// Lets go of the driver. That takes seconds without persistence mode, and for ever on a hung card.
    fn detach(self: Box<Self>);
}

/// How the driver is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Condition {
    /// Cards that have yet to answer for the first time.
    pub silent_cards: usize,
    /// Cards that have answered that they cannot be opened.
    pub failed_cards: usize,
    /// Some card is known to be without persistence mode.
    pub lacks_persistence: bool,
    /// For how long no card has got anywhere. None if no answer is outstanding.
    pub silence: Option<Duration>,
}

/// How to read one card.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// The card is shared, so processes must be told apart.
    pub per_process: bool,
    pub job_starts: bool,
    /// No job is waiting for this reading, so there is time for slow calls.
    pub unhurried: bool,
    pub depth: Depth,
}

/// How much to read, from the least to the most. A real driver takes milliseconds for some calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// A job waits for its first reading: only what its first interval starts from.
    Start,
    /// A tick between two snapshots: only what a later reading cannot make up for.
    Light,
    /// All but NVLink's errors, which take up to 54 fields, and are read every few minutes.
    Full,
    /// With those too, as at a job's end.
    #[default]
    Everything,
}

/// How long a caller waits for the cards. They may answer one at a time, so the wait goes on for
/// as long as any of them gets anywhere.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub silence: Duration,
    pub total: Duration,
}

impl Patience {
    /// For the daemon, which has hooks to answer, and can pick up late answers afterwards.
    pub const SHORT: Self =
        Self { silence: Duration::from_millis(700), total: Duration::from_millis(1200) };
    /// For a program that has only one chance.
    pub const LONG: Self = Self { silence: Duration::from_secs(5), total: Duration::from_secs(30) };

    /// For cards that are waking up, which does not show any progress.
    pub const fn until_awake(total: Duration) -> Self {
        Self { silence: total, total }
    }
}
