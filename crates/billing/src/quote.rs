//! What an allocation will cost, priced as its run will be once it has ended.

use gpuacct_record::{Fraction, Tres, portion};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use time::Date;

use crate::charge::{self, Gap};
use crate::price::Cost;
use crate::price_list::PriceList;
use crate::selectors::Purchase;
use crate::tres::{BillingTres, Row};

/// The GPUs of one type in an allocation.
pub struct Gpus<'a> {
    pub purchase: Purchase<'a>,
    pub amount: Fraction,
    /// The most that one of them can draw.
    pub power_limit_mw: Option<u32>,
}

/// All that a run will hold, and for how long.
pub struct Allocation<'a> {
    pub gpus: Vec<Gpus<'a>>,
    pub tres: &'a Tres,
    pub billing: Option<u32>,
    pub held_ms: u64,
}

struct Part(Usage);

impl Row for Part {
    fn span(&self) -> Window {
        Window { start_ms: 0, end_ms: 1 }
    }

    fn usage(&self) -> &Usage {
        &self.0
    }

    fn usage_mut(&mut self) -> &mut Usage {
        &mut self.0
    }
}

impl Allocation<'_> {
    /// Its cost at the prices of `day`, with every card at its power limit. The error says why that
    /// is unknown.
    pub fn greatest_cost(&self, list: &PriceList, day: Date) -> Result<Cost, String> {
        let part = |gpus: &Gpus| {
            // A job with a share of a card can be the only one that uses it.
            let cards = Fraction::whole(gpus.amount.as_f64().ceil() as u32);
            let energy_mj =
                gpus.power_limit_mw.map(|mw| portion(cards.scale(self.held_ms), mw.into(), 1000));
            Part(Usage { energy_mj, ..Usage::unmeasured(gpus.amount.scale(self.held_ms)) })
        };
        let mut parts = Vec::from_iter(self.gpus.iter().map(part));
        let elapsed_ms = Some(self.held_ms);
        BillingTres { units: self.billing, elapsed_ms, ..BillingTres::default() }.share(&mut parts);

        let mut total = Cost::default();
        for (gpus, Part(usage)) in self.gpus.iter().zip(&parts) {
            let price = list.price(gpus.purchase, day);
            let bills_energy =
                price.as_ref().is_some_and(|it| !it.per_kwh.is_zero() && !it.factor.is_zero());
            if bills_energy && usage.energy_mj.is_none() {
                return Err(
                    "energy is billed, and no node has reported its GPUs' power limit".into()
                );
            }
            let cost = charge::cost_at(price.as_ref(), usage, Some(self.tres), WallMs(0), None);
            total = total.plus(cost.map_err(|gap| match gap {
                Gap::NoRateAt(_) => format!("no rate covers {}", gpus.purchase.selectors()),
                Gap::NoBillingTres | Gap::NoTres => {
                    "its price depends on resources that Slurm has not told".to_owned()
                }
            })?);
        }
        Ok(total)
    }
}
