//! Says which row of a report each cell belongs to, and then names the rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use gpuacct_billing::bill::By;
use gpuacct_billing::mapping::JobNames;
use gpuacct_billing::scheme::Scheme;
use gpuacct_protocol::query::{Attribute, Dimension, Group, Origin};
use gpuacct_units::period::Window;
use smallvec::SmallVec;
use time::Date;

use crate::db::Numbering;
use crate::derived::cell_key::CellKey;
use crate::derived::context::Context;
use crate::derived::payers::Payers;
use crate::error::{Error, Result};
use crate::tables::labels::LabelId;

/// What the site's mapping finds a payer by.
const PAYER_ATTRIBUTES: [Attribute; 4] =
    [Attribute::Account, Attribute::User, Attribute::Wckey, Attribute::Cluster];

/// A cell's values of those.
type PayerLabels = [Option<LabelId>; 4];

/// A group's number for each dimension. Zero is unknown.
type KeyIds = SmallVec<[u32; 4]>;

/// Numbers the names that the site's mapping gives, so that they group like labels.
#[derive(Default)]
struct PayerNames {
    by_labels: HashMap<(PayerLabels, By, Date), u32>,
    names: Numbering<String>,
}

impl PayerNames {
    /// The number of a cell's project, department or cost centre on `day`, or zero.
    fn number(&mut self, context: &Context, key: &CellKey, by: By, day: Date) -> Result<u32> {
        let labels = PAYER_ATTRIBUTES.map(|attribute| key.label(attribute));
        if let Some(&number) = self.by_labels.get(&(labels, by, day)) {
            return Ok(number);
        }
        let [account, user, wckey, cluster] = labels.map(|id| context.db.maybe_text(id));
        let names = [account?, user?, wckey?, cluster?];
        let payer = context.payers()?.of(context, JobNames::of(&names), day)?;
        let number = by.in_payer(&payer).map_or(0, |name| self.names.number(name));
        self.by_labels.insert((labels, by, day), number);
        Ok(number)
    }
}

/// The payers, if a dimension needs them. A broken mapping then fails only those reports.
pub fn payers_for<'a>(context: &'a Context, by: &[Dimension]) -> Result<Option<&'a Payers>> {
    let is_needed = by.iter().any(|dimension| matches!(dimension.origin(), Origin::Mapped(_)));
    is_needed.then(|| context.payers()).transpose()
}

/// Numbers a report's groups from 0, as their cells come: period by period, and piece by piece.
pub struct Grouping<'a> {
    context: &'a Context<'a>,
    scheme: Scheme<'a>,
    pub by: &'a [Dimension],
    origins: Vec<Origin>,
    payers: PayerNames,
    payer_changes: BTreeSet<Date>,
    /// The days from which the payers have held that the piece has, and the time before it.
    mapping_days: (Date, Date),
    period_starts_ms: Vec<i64>,
    /// The groups of the present period. No other period has them.
    numbers: HashMap<KeyIds, u32>,
    count: usize,
    /// Those of each group in turn.
    ids: Vec<u32>,
}

impl<'a> Grouping<'a> {
    pub fn new(context: &'a Context<'a>, by: &'a [Dimension], window: Window) -> Result<Self> {
        if (1..by.len()).any(|at| by[..at].contains(&by[at])) {
            return Err(Error::Request("a report can have each key only once".into()));
        }
        let payer_changes = payers_for(context, by)?.map(|it| it.changes(context, window));
        Ok(Self {
            context,
            scheme: context.scheme()?,
            by,
            origins: by.iter().map(|dimension| dimension.origin()).collect(),
            payers: PayerNames::default(),
            payer_changes: payer_changes.transpose()?.unwrap_or_default(),
            mapping_days: (Date::MIN, Date::MIN),
            period_starts_ms: Vec::new(),
            numbers: HashMap::default(),
            count: 0,
            ids: Vec::new(),
        })
    }

    /// The attributes that the dimensions' values depend on.
    pub fn attributes(&self) -> Vec<Attribute> {
        let of_origin = |origin: &Origin| match origin {
            Origin::Stored(attribute) => vec![*attribute],
            Origin::Mapped(_) => PAYER_ATTRIBUTES.into(),
            Origin::Calendar(_) => vec![],
        };
        self.origins.iter().flat_map(of_origin).collect()
    }

    /// Goes on to the period that starts at `start_ms`, and returns the part of it in `window`.
    /// By week and month, a week in which a month ends makes two periods.
    pub fn begin_period(&mut self, start_ms: i64, window: Window) -> Window {
        let periods = self.by.iter().filter_map(|dimension| dimension.period());
        let around = periods.map(|period| period.around(start_ms, &self.context.site.zone));
        let period = around.reduce(Window::clamp).unwrap_or(window);
        self.period_starts_ms.push(period.start_ms);
        self.numbers.clear();
        Window { start_ms, end_ms: period.end_ms.min(window.end_ms) }
    }

    /// Goes on to the first part of `time` in which no payer changes, and returns that.
    pub fn begin_piece(&mut self, time: Window) -> Window {
        let day_at = |time_ms| {
            let earlier = self.payer_changes.range(..=self.scheme.day_at(time_ms)).next_back();
            *earlier.unwrap_or(&Date::MIN)
        };
        self.mapping_days = (day_at(time.start_ms), day_at(time.start_ms - 1));
        self.scheme.cut_at(time, &self.payer_changes)[0].1
    }

    /// Makes room for about so many groups in the period.
    pub fn expect(&mut self, count: usize) {
        self.numbers.reserve(count.saturating_sub(self.numbers.len()));
    }

    fn ids_of(&mut self, key: &CellKey) -> Result<KeyIds> {
        let mut ids = KeyIds::new();
        for origin in &self.origins {
            ids.push(match *origin {
                Origin::Stored(attribute) => key.label(attribute).unwrap_or(0) as u32,
                Origin::Mapped(by) => {
                    self.payers.number(self.context, key, by, self.mapping_days.0)?
                }
                Origin::Calendar(_) => self.period_starts_ms.len() as u32,
            });
        }
        Ok(ids)
    }

    /// Whether a cell was in another group before this piece.
    pub fn has_new_payer(&mut self, key: &CellKey) -> Result<bool> {
        let (day, day_before) = self.mapping_days;
        for origin in self.origins.iter().take_while(|_| day != day_before) {
            if let Origin::Mapped(by) = *origin {
                let mut on = |day| self.payers.number(self.context, key, by, day);
                if on(day)? != on(day_before)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The number of a cell's group, which is the next one if the group is new.
    pub fn number(&mut self, key: &CellKey) -> Result<usize> {
        let ids = self.ids_of(key)?;
        Ok(*self.numbers.entry(ids).or_insert_with_key(|ids| {
            self.ids.extend_from_slice(ids);
            self.count += 1;
            self.count as u32 - 1
        }) as usize)
    }

    /// The same, if the group has a number.
    pub fn find(&mut self, key: &CellKey) -> Result<Option<usize>> {
        let ids = self.ids_of(key)?;
        Ok(self.numbers.get(&ids).map(|&number| number as usize))
    }

    /// The cell of each of the period's groups. None if a group can have several.
    pub fn cell_keys(&self) -> Option<impl Iterator<Item = CellKey>> {
        let stored = |(origin, &id): (&Origin, &u32)| match *origin {
            Origin::Stored(attribute) => Some((attribute, id)),
            _ => None,
        };
        let key =
            move |ids: &KeyIds| CellKey::with(self.origins.iter().zip(ids).filter_map(stored));
        let has_payers = self.origins.iter().any(|origin| matches!(origin, Origin::Mapped(_)));
        (!has_payers).then(|| self.numbers.keys().map(key))
    }

    fn name(&self, origin: Origin, id: u32) -> Result<Option<Arc<str>>> {
        let Context { db, site, .. } = self.context;
        let name = match origin {
            Origin::Stored(Attribute::Program | Attribute::JobName) => {
                db.own_names.borrow().get(id).cloned()
            }
            Origin::Stored(_) => db.maybe_text(Some(id.into()).filter(|_| id != 0))?,
            Origin::Mapped(_) => self.payers.names.get(id).cloned(),
            Origin::Calendar(period) => {
                Some(period.name(site.zone.local(self.period_starts_ms[id as usize - 1]).date()))
            }
        };
        Ok(name.map(Arc::from))
    }

    /// Gives the groups their keys, and returns their numbers in the order of those. A name is looked
    /// up and compared only once, however many groups have it.
    pub fn name_and_order(mut self, groups: &mut [Group]) -> Result<Vec<usize>> {
        self.numbers = HashMap::default();
        // For each dimension: its names in order, and each group's place among them.
        let mut columns = Vec::new();
        let mut order = Vec::from_iter(0..groups.len());
        for (position, &origin) in self.origins.iter().enumerate().rev() {
            let mut known = Numbering::default();
            let ids = self.ids.iter().skip(position).step_by(self.origins.len());
            let numbers = Vec::from_iter(ids.map(|id| known.number(id) - 1));
            let names = known.values().iter().map(|&id| self.name(origin, id));
            let mut named =
                names.zip(0..).map(|(it, at)| Ok((it?, at))).collect::<Result<Vec<_>>>()?;
            named.sort_unstable();
            let (mut sorted, mut ranks) = (Vec::new(), vec![0; named.len()]);
            for (name, at) in named {
                sorted.extend((sorted.last() != Some(&name)).then_some(name));
                ranks[at] = sorted.len() as u32 - 1;
            }
            let places = Vec::from_iter(numbers.into_iter().map(|number| ranks[number as usize]));
            order.sort_by_key(|&at| places[at]);
            columns.insert(0, (sorted, places));
        }
        for (at, group) in groups.iter_mut().enumerate() {
            let names = columns.iter().map(|(names, places)| names[places[at] as usize].clone());
            group.keys = names.collect();
        }
        Ok(order)
    }
}
