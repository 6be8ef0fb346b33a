//! Says what came of a job's power limit, for its notes and its summary.

use std::collections::BTreeSet;

use gpuacct_record::{CapTrouble, Device, PowerCap};

use crate::run::RunDetail;

fn watts(mw: u32) -> String {
    format!("{} W", mw / 1000)
}

/// The notes on one card. There are none if nothing was asked, or if the site's limit is no lower
/// than the card's own.
pub fn notes(device: &Device) -> Vec<String> {
    let Some(cap) = &device.power_cap else { return vec![] };
    let note = |trouble: &CapTrouble| {
        use CapTrouble::*;
        let asked = |mw: Option<u32>| mw.map_or(String::new(), |mw| format!(" of {}", watts(mw)));
        let subject = match trouble {
            LeftCapped => return trouble.to_string(),
            UnknownJob => "a lower power limit of the site's may be missing".into(),
            BadValue | NotAllowed | BadConfig | BelowMinimum { .. } | NotLower => {
                format!("--gpu-power{} had no effect", asked(cap.job_mw))
            }
            RaisedToMinimum { .. } => format!("the site's limit{} was raised", asked(cap.site_mw)),
            _ if device.is_capped() => "the cap did not hold for the whole job".into(),
            _ => format!("the power limit{} was not set", asked(cap.asked_mw())),
        };
        format!("{subject}, because {trouble}")
    };
    outcome(device, cap).into_iter().chain(cap.troubles.iter().map(note)).collect()
}

fn outcome(device: &Device, cap: &PowerCap) -> Option<String> {
    let limit_mw = device.power_limit_mw?;
    let Some(usual_mw) = cap.usual_mw else {
        let asked_mw = cap.asked_mw().filter(|&mw| mw < limit_mw && cap.troubles.is_empty())?;
        let asked = watts(asked_mw);
        return Some(format!(
            "the power limit of {asked} was not set, because the card could not be reached"
        ));
    };
    let source = match cap.job_mw {
        Some(mw) if mw == limit_mw => "by --gpu-power".into(),
        Some(mw) if mw > limit_mw => {
            format!("by the site, and not at the {} of --gpu-power", watts(mw))
        }
        _ => "by the site".into(),
    };
    Some(format!("capped at {} {source}; its usual limit is {}", watts(limit_mw), watts(usual_mw)))
}

/// The notes on all of a run's cards, each once.
pub fn lines(run: &RunDetail) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let all = run.gpus().filter_map(|gpu| gpu.whole.device.as_ref()).flat_map(notes);
    all.filter(|note| seen.insert(note.clone())).map(|note| format!("power: {note}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a card of 500 W. The watts are the job's, the site's and those enforced.
    fn told(watts: [Option<u32>; 3], troubles: &[CapTrouble]) -> Vec<String> {
        let [job_mw, site_mw, enforced_mw] = watts.map(|watts| Some(watts? * 1000));
        let troubles = troubles.iter().copied().collect();
        let cap = PowerCap { job_mw, site_mw, usual_mw: enforced_mw.and(Some(500_000)), troubles };
        let power_limit_mw = enforced_mw.or(Some(500_000));
        notes(&Device { power_limit_mw, power_cap: Some(cap), ..Device::default() })
    }

    #[test]
    fn a_note_says_whose_limit_held_and_why_another_did_not() {
        assert_eq!(
            told([Some(250), Some(300), Some(250)], &[]),
            ["capped at 250 W by --gpu-power; its usual limit is 500 W"]
        );
        assert_eq!(
            told([Some(50), Some(300), Some(300)], &[CapTrouble::BelowMinimum { min_mw: 100_000 }]),
            [
                "capped at 300 W by the site; its usual limit is 500 W",
                "--gpu-power of 50 W had no effect, because the card's minimum is 100 W"
            ]
        );
        assert_eq!(
            told([None, Some(300), None], &[CapTrouble::Refused]),
            ["the power limit of 300 W was not set, because the driver refused it"]
        );
    }

    #[test]
    fn a_limit_that_was_never_set_is_not_passed_over() {
        assert!(told([None, Some(300), None], &[])[0].contains("was not set"));
        assert!(told([None, Some(700), None], &[]).is_empty());
    }
}
