//! How a user names a card.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A card. The name of a MIG instance stands for the card that it is part of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CardName {
    /// Whichever card had Slurm's number on that node, as in `n1:0`.
    Place { node: String, number: u32 },
    /// One card, wherever it was. Case does not count.
    Uuid(String),
}

impl FromStr for CardName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_uuid = |start: &str| ["GPU-", "MIG-"].contains(&start.to_ascii_uppercase().as_str());
        let name = match text.rsplit_once(':') {
            Some(("", _)) => None,
            Some((node, number)) => {
                number.parse().ok().map(|number| Self::Place { node: node.into(), number })
            }
            None => text.get(..4).is_some_and(is_uuid).then(|| Self::Uuid(text.into())),
        };
        name.ok_or("name a card by its node and number, such as n1:0, or by its UUID")
    }
}

impl fmt::Display for CardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Place { node, number } => write!(f, "{node}:{number}"),
            Self::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_a_place_or_a_uuid() {
        let place = CardName::Place { node: "gpu-01".into(), number: 3 };
        assert_eq!("gpu-01:03".parse(), Ok(place));
        assert_eq!("mig-5a".parse(), Ok(CardName::Uuid("mig-5a".into())));
        for text in ["", "n1", "n1:", ":0", "n1:-1", "n1:0-3", "GP\u{e9}"] {
            assert!(text.parse::<CardName>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_reads_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut piece = || match rng.u8(..5) {
                0 => ":".into(),
                1 => "GPU-".into(),
                2 => rng.u8(..).to_string(),
                _ => String::from_utf8_lossy(&[rng.u8(..), rng.u8(..)]).into_owned(),
            };
            if let Ok(name) = [piece(), piece(), piece()].concat().parse::<CardName>() {
                assert_eq!(name.to_string().parse(), Ok(name));
            }
        }
    }
}
