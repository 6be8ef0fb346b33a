//! When a node was in service, and so what became of the time in which no job held its cards.

use gpuacct_record::portion;
use gpuacct_slurm::node_state::{NodeState, SurveyedNode};
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

/// A state is taken to last until the next survey, unless that comes later than this.
const MAX_SURVEY_GAP_MS: i64 = 15 * 60_000;

/// A stretch of time in which every survey found a node in one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateSpan {
    pub state: NodeState,
    pub span: Window,
    /// How many GPUs Slurm has there.
    pub gpus: Option<u32>,
}

impl StateSpan {
    /// The spans that a survey at `at_ms` extends or begins. `last` is the node's span in the survey
    /// before. The one that holds now comes last.
    pub fn after_survey(last: Option<Self>, node: &SurveyedNode, at_ms: i64) -> Vec<Self> {
        let new = |start_ms| Self {
            state: node.state,
            span: Window { start_ms, end_ms: at_ms },
            gpus: node.gpus,
        };
        let since_ms = node.since_ms.map_or(at_ms, |since_ms| since_ms.min(at_ms));
        let Some(last) = last else { return vec![new(since_ms)] };
        let change_ms = since_ms.max(last.span.end_ms);
        if change_ms - last.span.end_ms > MAX_SURVEY_GAP_MS {
            vec![new(change_ms)]
        } else if last.state == node.state {
            vec![new(last.span.start_ms)]
        } else {
            vec![Self { span: Window { end_ms: change_ms, ..last.span }, ..last }, new(change_ms)]
        }
    }

    /// The span of the latest survey, as it is taken to be at `now_ms`. None if that survey is too old.
    pub fn lasting_until(self, now_ms: i64) -> Option<Self> {
        let span = Window { end_ms: now_ms, ..self.span };
        (now_ms - self.span.end_ms <= MAX_SURVEY_GAP_MS).then_some(Self { span, ..self })
    }
}

/// All that is known of one node's states.
#[derive(Clone, Debug, Default)]
pub struct NodeHistory {
    /// They may overlap, since they come both from surveys and from slurmdbd. The worse state counts.
    pub spans: Vec<(NodeState, Window)>,
    /// Its last heartbeat, if those have stopped.
    pub silent_since_ms: Option<i64>,
}

/// How a stretch of a node's time divides. The parts add up to its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServiceTime {
    pub down_ms: u64,
    pub drained_ms: u64,
    pub powered_down_ms: u64,
    /// Its sampler had gone silent, and Slurm gave no reason.
    pub silent_ms: u64,
    pub up_ms: u64,
    /// Slurm's state was not recorded.
    pub unrecorded_ms: u64,
}

impl NodeHistory {
    pub fn during(&self, window: Window) -> ServiceTime {
        let mut counted = Vec::new();
        let mut counted_ms = 0;
        let mut add = |spans: Vec<Window>| {
            counted.extend(spans);
            let before_ms = counted_ms;
            counted_ms = window.covered_ms(counted.iter().copied());
            counted_ms - before_ms
        };
        let spans_of = |state| {
            self.spans.iter().filter(|(other, _)| *other == state).map(|(_, span)| *span).collect()
        };
        let silence = self.silent_since_ms.map(|start_ms| Window { start_ms, ..Window::ALL_TIME });
        ServiceTime {
            down_ms: add(spans_of(NodeState::Down)),
            drained_ms: add(spans_of(NodeState::Drained)),
            powered_down_ms: add(spans_of(NodeState::PoweredDown)),
            silent_ms: add(Vec::from_iter(silence)),
            up_ms: add(spans_of(NodeState::Up)),
            unrecorded_ms: add(vec![window]),
        }
    }
}

impl ServiceTime {
    /// The time in which the node may have got jobs.
    pub fn working_ms(&self) -> u64 {
        self.up_ms + self.unrecorded_ms
    }

    /// Divides the time in which a card of this node was neither allocated nor stranded.
    ///
    /// It is not known when in the window that was. The time out of service is surely part of it, and
    /// the rest is taken to be spread evenly. `unplaced_ms` is the card's part of the jobs that ran on
    /// the node without being measured, so that they may have held it.
    pub fn divide(&self, spare_ms: u64, unplaced_ms: u64) -> Unallocated {
        let mut left_ms = spare_ms;
        let mut take = |wanted_ms: u64| {
            let taken_ms = wanted_ms.min(left_ms);
            left_ms -= taken_ms;
            taken_ms
        };
        let down_ms = take(self.down_ms);
        let powered_down_ms = take(self.powered_down_ms);
        let drained_ms = take(self.drained_ms);
        let unseen_ms = take(self.silent_ms.max(unplaced_ms));
        let free_ms = portion(left_ms, self.up_ms, self.working_ms());
        Unallocated {
            free_ms,
            drained_ms,
            down_ms,
            powered_down_ms,
            unknown_ms: unseen_ms + left_ms - free_ms,
            silent_ms: self.silent_ms,
            recorded_ms: self.up_ms + self.drained_ms + self.down_ms + self.powered_down_ms,
        }
    }
}

/// What became of the time in which cards were neither allocated nor stranded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unallocated {
    pub free_ms: u64,
    pub drained_ms: u64,
    pub down_ms: u64,
    pub powered_down_ms: u64,
    pub unknown_ms: u64,
    /// How much of the unknown time is so because the node had gone silent.
    pub silent_ms: u64,
    /// For how much of the capacity Slurm's state is known. Without any, the first four are unknown.
    pub recorded_ms: u64,
}

impl Unallocated {
    pub fn plus(self, other: Self) -> Self {
        Self {
            free_ms: self.free_ms + other.free_ms,
            drained_ms: self.drained_ms + other.drained_ms,
            down_ms: self.down_ms + other.down_ms,
            powered_down_ms: self.powered_down_ms + other.powered_down_ms,
            unknown_ms: self.unknown_ms + other.unknown_ms,
            silent_ms: self.silent_ms + other.silent_ms,
            recorded_ms: self.recorded_ms + other.recorded_ms,
        }
    }

    /// The time that was lost because the node did not work.
    pub fn out_of_service_ms(&self) -> u64 {
        self.drained_ms + self.down_ms + self.silent_ms
    }
}

#[cfg(test)]
mod tests {
    use NodeState::*;
    use proptest::prelude::*;

    use super::*;

    fn minutes(start: i64, end: i64) -> Window {
        Window { start_ms: start * 60_000, end_ms: end * 60_000 }
    }

    #[test]
    fn a_state_lasts_until_the_next_survey_unless_that_is_late() {
        let after = |last, state, since: Option<i64>, at: i64| {
            let last = StateSpan { state: last, span: minutes(0, 10), gpus: None };
            let since_ms = since.map(|it| it * 60_000);
            let node = SurveyedNode { name: "n1".into(), state, since_ms, gpus: None };
            let spans = StateSpan::after_survey(Some(last), &node, at * 60_000);
            Vec::from_iter(spans.into_iter().map(|it| (it.state, it.span)))
        };
        assert_eq!(after(Up, Up, None, 11), [(Up, minutes(0, 11))]);
        assert_eq!(after(Up, Up, None, 99), [(Up, minutes(99, 99))]);
        assert_eq!(after(Up, Down, Some(12), 99), [(Up, minutes(0, 12)), (Down, minutes(12, 99))]);
        assert_eq!(after(Up, Down, Some(60), 99), [(Down, minutes(60, 99))]);
        assert_eq!(after(Drained, Drained, Some(0), 99), [(Drained, minutes(0, 99))]);
        assert_eq!(after(Drained, Down, Some(0), 11)[1], (Down, minutes(10, 11)));
    }

    #[test]
    fn silence_is_unknown_time_unless_slurm_explains_it() {
        let spans = vec![(Up, minutes(0, 100)), (PoweredDown, minutes(60, 70))];
        let history = NodeHistory { spans, silent_since_ms: Some(50 * 60_000) };
        let parts = history.during(minutes(0, 100)).divide(80 * 60_000, 0);
        let in_minutes = [parts.free_ms, parts.powered_down_ms, parts.unknown_ms];
        assert_eq!(in_minutes.map(|ms| ms / 60_000), [30, 10, 40]);
    }

    proptest! {
        #[test]
        fn no_spare_time_is_lost_or_counted_twice(
            spans in prop::collection::vec((0..4usize, 0..120i64, 0..60i64), 0..6),
            silent_since_ms in prop::option::of(0..7_000_000i64),
            spare_ms in 0..=6_000_000u64,
            unplaced_ms in 0..7_000_000u64,
        ) {
            let spans = spans.into_iter();
            let spans = spans.map(|(it, at, length)| (NodeState::ALL[it], minutes(at, at + length)));
            let spans = spans.collect();
            let time = NodeHistory { spans, silent_since_ms }.during(minutes(0, 100));
            let it = time.divide(spare_ms, unplaced_ms);
            let parts = [it.free_ms, it.drained_ms, it.down_ms, it.powered_down_ms, it.unknown_ms];
            prop_assert_eq!(parts.iter().sum::<u64>(), spare_ms);
            prop_assert!(it.free_ms <= time.up_ms);
        }
    }
}
