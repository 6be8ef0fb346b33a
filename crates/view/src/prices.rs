//! The fields that explain a line's amount.

use gpuacct_billing::bill::StatementLine;
use gpuacct_billing::charge::{Charge, Meter, Price, Term};
use rust_decimal::{Decimal, RoundingStrategy};

use crate::cell::Cell;
use crate::field::Field;

fn charges(line: &StatementLine) -> Option<&[Charge]> {
    line.charges.explaining(line.billed.cost)
}

/// One number of a line's price, if all of the line has the same.
fn common(line: &StatementLine, number: fn(&Price) -> Decimal) -> Option<Cell> {
    let (first, rest) = charges(line)?.split_first()?;
    let value = number(&first.price);
    rest.iter().all(|charge| number(&charge.price) == value).then_some(Cell::Money(value))
}

/// A quantity as a calculation prints it.
fn printed(quantity: Decimal) -> Decimal {
    quantity.round_dp(6).normalize()
}

/// A charge as a sum, such as `(10 GPU-h x 1.20 + 3 kWh x 0.25) x 0.5`.
fn as_sum(charge: &Charge) -> String {
    let describe = |Term { meter, quantity, unit_price }: Term| {
        let unit = match meter {
            Meter::GpuHours => "GPU-h".into(),
            Meter::BillingHours => "billing-h".into(),
            Meter::TresHours(name) if name.is("mem") => "GiB-h".into(),
            Meter::TresHours(name) => format!("{name}-h"),
            Meter::Kwh => "kWh".into(),
        };
        format!("{} {unit} x {unit_price}", printed(quantity))
    };
    let terms: Vec<_> = charge.terms().into_iter().map(describe).collect();
    let sum = terms.join(" + ");
    match charge.price.factor {
        factor if factor == Decimal::ONE => sum,
        factor if terms.len() > 1 => format!("({sum}) x {factor}"),
        factor => format!("{sum} x {factor}"),
    }
}

/// What a charge comes to, as a reader would work it out.
fn result(charge: &Charge) -> Decimal {
    let costs =
        charge.terms().into_iter().map(|it| printed(it.quantity).saturating_mul(it.unit_price));
    costs.fold(Decimal::ZERO, Decimal::saturating_add).saturating_mul(charge.price.factor)
}

/// What a line's amount has beyond its charges, as a reader would work them out and round them.
///
/// Money is rounded once for each account and GPU type, so a line that is only a part of that can be
/// some cents away from its own result.
pub fn rounding(line: &StatementLine) -> Option<Decimal> {
    let sum = charges(line)?.iter().map(result).fold(Decimal::ZERO, Decimal::saturating_add);
    let amount = line.billed.amount?;
    let mut difference =
        amount - sum.round_dp_with_strategy(amount.scale(), RoundingStrategy::MidpointAwayFromZero);
    difference.rescale(amount.scale());
    Some(difference)
}

/// The parts that add up to a line's amount: each charge, and then any rounding. All but the first
/// begin with their sign.
pub fn calculation(line: &StatementLine) -> Option<Vec<String>> {
    let signed = |(at, charge)| format!("{}{}", if at > 0 { "+ " } else { "" }, as_sum(charge));
    let mut parts = Vec::from_iter(charges(line)?.iter().enumerate().map(signed));
    parts.extend(rounding(line).filter(|it| !it.is_zero()).map(|rounding| {
        format!(
            "{} {} (rounding)",
            if rounding.is_sign_negative() { '-' } else { '+' },
            rounding.abs()
        )
    }));
    Some(parts)
}

/// The same for a page. Where there are several parts, each charge has its result. Each names its factors.
pub fn explanation(line: &StatementLine) -> Option<Vec<String>> {
    let mut parts = calculation(line)?;
    let has_several = parts.len() > 1;
    for (part, charge) in parts.iter_mut().zip(charges(line)?) {
        *part = part.replace(" x ", " × ");
        if has_several {
            // One more decimal than money has shows where a cent of rounding comes from.
            let decimals = line.billed.amount.map_or(2, |amount| amount.scale());
            let mut result = result(charge).round_dp(decimals + 1).normalize();
            result.rescale(result.scale().max(decimals));
            *part += &format!(" = {result}");
        }
        match &charge.price.factor_names[..] {
            [] => {}
            [only] => *part += &format!(" (factor {only})"),
            all => *part += &format!(" (factors: {})", all.join("; ")),
        }
    }
    Some(parts)
}

fn config_lines(line: &StatementLine) -> Option<String> {
    // What a correction takes back was priced by an older config.
    let is_current = |charge: &&Charge| charge.quantities.gpu_ms >= 0;
    let mut lines: Vec<_> =
        charges(line)?.iter().filter(is_current).flat_map(|it| &it.price.lines).collect();
    lines.sort_unstable();
    lines.dedup();
    Some(Vec::from_iter(lines.iter().map(ToString::to_string)).join(" "))
        .filter(|it| !it.is_empty())
}

pub fn fields() -> Vec<Field<StatementLine>> {
    type F = Field<StatementLine>;
    vec![
        F::new("unit_price", "Per GPU-hour", |line| common(line, |price| price.per_gpu_hour)),
        F::new("per_billing_hour", "Per billing-hour", |line| {
            common(line, |price| price.per_billing_hour)
        }),
        F::new("per_kwh", "Per kWh", |line| common(line, |price| price.per_kwh)),
        F::new("factor", "Factor", |line| common(line, |price| price.factor)),
        F::new("config_lines", "Config lines", config_lines),
        F::new("calculation", "Calculation", |line| Some(calculation(line)?.join(" "))),
        F::new("rounding", "Rounding", |line| rounding(line).map(Cell::Money)).on_request(),
    ]
}
