//! Currencies: their codes, and how many decimals they have.

use rust_decimal::{Decimal, RoundingStrategy};

/// The currencies whose minor unit in ISO 4217 is not a hundredth.
const WITHOUT_DECIMALS: [&str; 17] = [
    "BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG", "RWF", "UGX", "UYI", "VND",
    "VUV", "XAF", "XOF", "XPF",
];
const WITH_THREE_DECIMALS: [&str; 7] = ["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"];

/// The codes of ISO 4217 for money with a hundredth as its minor unit, including those lately withdrawn.
const WITH_CENTS: &str = "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BMD BND BOB BRL BSD \
    BTN BWP BYN BZD CAD CDF CHF CNY COP CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL \
    GHS GIP GMD GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK LBP LKR \
    LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD PAB PEN \
    PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB \
    TJS TMT TOP TRY TTD TWD TZS UAH USD UYU UZS VED VES WST XCD XCG YER ZAR ZMW ZWG";

/// Whether a label is a currency's code in ISO 4217, which is in capitals.
pub fn is_iso_code(label: &str) -> bool {
    let mut codes = WITH_CENTS.split(' ').chain(WITHOUT_DECIMALS).chain(WITH_THREE_DECIMALS);
    codes.any(|code| code == label)
}

/// The signs that a spreadsheet may put beside an amount.
pub const SIGNS: [char; 4] = ['$', '€', '£', '¥'];

/// Whether two codes, signs or labels can be for the same currency.
pub fn can_mean(a: &str, b: &str) -> bool {
    let is_sign_of = |sign: &str, code: &str| match (sign, &*code.to_uppercase()) {
        ("€", "EUR") | ("£", "GBP" | "EGP") | ("¥", "JPY" | "CNY") => true,
        ("$", code) => {
            code.ends_with('D') || ["ARS", "BRL", "CLP", "COP", "MXN", "UYU"].contains(&code)
        }
        _ => false,
    };
    a.eq_ignore_ascii_case(b) || is_sign_of(a, b) || is_sign_of(b, a)
}

/// The number of decimals to which money is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimals(pub u32);

impl Decimals {
    pub const CENTS: Self = Self(2);

    /// Any label that is not in the lists above, such as `SU`, has two.
    pub fn of(currency: Option<&str>) -> Self {
        let is_among = |codes: &[&str]| {
            currency.is_some_and(|name| codes.iter().any(|code| code.eq_ignore_ascii_case(name)))
        };
        if is_among(&WITHOUT_DECIMALS) {
            Self(0)
        } else if is_among(&WITH_THREE_DECIMALS) {
            Self(3)
        } else {
            Self::CENTS
        }
    }

    /// Rounds with halves away from zero. The result prints with exactly these decimals.
    pub fn round(self, exact: Decimal) -> Decimal {
        let mut amount =
            exact.round_dp_with_strategy(self.0, RoundingStrategy::MidpointAwayFromZero);
        amount.rescale(self.0);
        amount.set_sign_positive(amount >= Decimal::ZERO);
        amount
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_has_its_currencys_decimals() {
        let rounded = |currency, exact: &str| {
            Decimals::of(Some(currency)).round(exact.parse().unwrap()).to_string()
        };
        assert_eq!([rounded("jpy", "2.5"), rounded("KWD", "0.0005")], ["3", "0.001"]);
        assert_eq!([rounded("SU", "-2"), rounded("EUR", "-0.001")], ["-2.00", "0.00"]);
    }
}
