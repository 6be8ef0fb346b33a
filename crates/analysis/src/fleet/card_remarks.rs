//! The remarks on single cards.

use gpuacct_record::{FaultCause, OutsideProcess};
use gpuacct_units::clock::to_the_minute;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use super::peers::{self, Outlier};
use super::present::{FailingCard, causes_text};
use super::remarks::{Remark, Subject};
use super::totals::{Fleet, FleetCard, place};
use crate::findings::{Actor, Rules};

pub const MANY_CORRECTED_ERRORS: u64 = 1_000;

impl FleetCard {
    /// Whether the card gets a `failing-card` remark.
    pub fn is_failing(&self) -> bool {
        self.is_unrepaired || !self.signs_in_window().is_empty()
    }

    /// What the window's jobs saw go wrong, unless it has been repaired since.
    fn signs_in_window(&self) -> Vec<String> {
        if self.is_repaired() {
            return vec![];
        }
        let errors = self.load().errors();
        let many_corrected = errors.ecc_corrected.filter(|&count| count >= MANY_CORRECTED_ERRORS);
        let counts = [
            (errors.ecc_uncorrected, "uncorrectable ECC error"),
            (errors.hardware_xids, "hardware Xid"),
            (many_corrected, "corrected ECC error"),
        ];
        let word = |(count, noun): (Option<u64>, &str)| {
            Some(text::count(count.filter(|&count| count > 0)? as usize, noun))
        };
        let lost = word((errors.lost, "job")).map(|jobs| format!("lost by {jobs}"));
        lost.into_iter().chain(counts.into_iter().filter_map(word)).collect()
    }
}

fn failing(subject: Subject, what: String) -> Remark {
    let Some(uuid) = subject.uuid.clone() else {
        return Remark::new("failing-card", subject, format!(": {what}. Drain and test it."));
    };
    let rest = format!(" ({uuid}): {what}. Drain and test it, and then mark it as repaired.");
    Remark::new("failing-card", subject, rest)
        .with_command(format!("gpuacct nodes --repaired {uuid}"))
}

impl Fleet {
    fn card_subject(&self, card: &FleetCard) -> Subject {
        let subject = self.subject(&card.cluster, card.node.as_deref(), card.place());
        Subject { uuid: card.uuid.clone(), ..subject }
    }

    /// The cards that are unrepaired, and then those that only the window's jobs show to be failing.
    pub(super) fn failing_cards(&self, zone: &Zone) -> Vec<Remark> {
        let unrepaired = self.present.failing.iter().map(|card| self.unrepaired(card, zone));
        let in_window = self.cards.iter().filter(|card| !card.is_unrepaired && card.is_failing());
        let in_window = in_window.map(|card| {
            let mut what = card.signs_in_window().join(", ");
            if let Some(fault) = &card.last_fault {
                what += &format!(
                    ", last on {} in job {}",
                    zone.local(fault.at_ms).date(),
                    fault.job_id
                );
                what.extend(fault.xid_codes.iter().map(|code| format!(", Xid {code}")));
            }
            let job_id = card.last_fault.as_ref().map(|fault| fault.job_id.clone());
            failing(Subject { job_id, ..self.card_subject(card) }, what)
        });
        unrepaired.chain(in_window).collect()
    }

    fn unrepaired(&self, card: &FailingCard, zone: &Zone) -> Remark {
        let day = |at_ms| zone.local(at_ms).date();
        let when = match (card.last_job, card.jobs) {
            (Some((at_ms, id)), 1) => format!("on {} in job {id}", day(at_ms)),
            (Some((at_ms, id)), jobs) => {
                format!("in {jobs} jobs, last on {} in job {id}", day(at_ms))
            }
            (None, _) => format!("on {}", day(card.first_ms)),
        };
        let subject = Subject {
            uuid: Some(card.uuid.clone()),
            job_id: card.last_job.map(|(_, id)| id.to_string()),
            ..self.subject(&card.cluster, Some(&card.node), card.place())
        };
        let is_xid = |cause: &FaultCause| matches!(cause, FaultCause::Xid(_));
        let (xids, others): (Vec<_>, Vec<_>) = card.causes.iter().copied().partition(is_xid);
        let what = if others.is_empty() { "a hardware Xid".into() } else { causes_text(others) };
        let codes = String::from_iter(xids.iter().map(|xid| format!(", {xid}")));
        failing(subject, format!("{what} {when}{codes}"))
    }

    pub(super) fn hot_cards(&self, rules: &Rules) -> Vec<Remark> {
        let celsius = |value: Option<u64>| text::or_unknown(value, |c| format!("{c} C"));
        let remark = |card: &FleetCard| {
            let load = Some(card.load()).filter(|load| card.is_hot(load, rules))?;
            let rest = format!(
                " reached {} (its limit is {}), and was slowed by heat for {} of its time in use. Check its cooling.",
                celsius(load.peak_temperature_c),
                celsius(card.slowdown_temperature_c.map(u64::from)),
                text::or_unknown(load.thermal_percent(), text::percent),
            );
            Some(Remark {
                actor: Actor::Facilities,
                ..Remark::new("hot-card", self.card_subject(card), rest)
            })
        };
        self.cards.iter().filter_map(remark).collect()
    }

    /// The cards that are slower than their like, and those that are warmer without being hot yet.
    pub(super) fn odd_cards(&self, rules: &Rules) -> Vec<Remark> {
        let slow = peers::slower(&self.cards).into_iter().map(|it| {
            let Outlier { card, own, typical, trials } = it;
            let rest = format!(
                " ran at {own:.0} MHz under {trials} full loads, and its like at {typical:.0} MHz. No power limit held it back, so check its clock settings, power supply and cooling."
            );
            Remark::new("slow-card", self.card_subject(card), rest)
        });
        let warm = peers::hotter(&self.cards).into_iter();
        let warm = warm.filter(|it| !it.card.is_hot(&it.card.load(), rules)).map(|it| {
            let Outlier { card, own, typical, trials } = it;
            let rest = format!(
                " ran at {own:.0} C under {trials} full loads, and its like at {typical:.0} C with the same power. Check its cooling."
            );
            Remark { actor: Actor::Facilities, ..Remark::new("warm-card", self.card_subject(card), rest) }
        });
        slow.chain(warm).collect()
    }

    pub(super) fn outside_process(&self, process: &OutsideProcess, zone: &Zone) -> Remark {
        let OutsideProcess { cluster, node, uuid, pid, program, .. } = process;
        let subject = self.subject(cluster, Some(node), place(node, process.number, Some(uuid)));
        let user = process.user.clone().unwrap_or_else(|| format!("uid {}", process.uid));
        let memory = process.memory_bytes.map(|it| format!(", with {}", text::bytes(it as f64)));
        let rest = format!(
            " is held outside any job by {program} (process {pid} of {user}{}), since {}.",
            memory.unwrap_or_default(),
            to_the_minute(process.first_ms, zone),
        );
        Remark::new("outside-process", Subject { uuid: Some(uuid.clone()), ..subject }, rest)
    }
}
