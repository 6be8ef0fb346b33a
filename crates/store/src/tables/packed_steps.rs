//! A stay's steps as bytes. This is a stored format: a change needs a new variant of [`Packed`].
//!
//! postcard writes small numbers in few bytes. So each figure is stored as its difference from the
//! most likely value, which is mostly that of the GPU before.

use gpuacct_record::{Step, StepGpu, StepId, Steps};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Packed {
    V1 { omitted: u32, steps: Vec<PackedStep> },
}

#[derive(Serialize, Deserialize)]
struct PackedStep {
    /// A position in [`NAMED_IDS`], or a step's number after those.
    id: u64,
    flags: u8,
    /// Empty for none.
    name: String,
    program: String,
    /// After the stay was first seen.
    start_ms: i64,
    length_ms: i64,
    gpus: Vec<PackedGpu>,
}

#[derive(Serialize, Deserialize)]
struct PackedGpu {
    number: u32,
    held_ms: Difference,
    util_ms: Difference,
    busy_ms: Difference,
    energy_mj: Difference,
    peak_memory_bytes: Difference,
}

const NAMED_IDS: [StepId; 3] = [StepId::Batch, StepId::Interactive, StepId::Extern];
const IS_RUNNING: u8 = 1;
const IS_ESTIMATE: u8 = 2;

/// A figure less its likely value. Zero stands for unknown, so a difference from zero up is one more.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Difference(i64);

impl Difference {
    /// Both are below 2^61, as the limits of records ensure.
    fn of(figure: Option<u64>, likely: Option<u64>) -> Self {
        let difference = figure.map(|figure| figure as i64 - likely.unwrap_or(0) as i64);
        Self(difference.map_or(0, |it| it + i64::from(it >= 0)))
    }

    fn added_to(self, likely: Option<u64>) -> Option<u64> {
        let difference = (self.0 != 0).then(|| self.0 - i64::from(self.0 > 0))?;
        likely.unwrap_or(0).checked_add_signed(difference)
    }
}

/// What the first GPU of a step is compared with.
fn before_first(length_ms: i64) -> StepGpu {
    StepGpu { held_ms: length_ms.unsigned_abs(), ..StepGpu::default() }
}

pub fn pack(steps: &Steps, seen_ms: i64) -> postcard::Result<Vec<u8>> {
    let packed = steps.kept.iter().map(|step| pack_step(step, seen_ms)).collect();
    postcard::to_extend(&Packed::V1 { omitted: steps.omitted, steps: packed }, Vec::new())
}

fn pack_step(step: &Step, seen_ms: i64) -> PackedStep {
    let length_ms = step.end_ms - step.start_ms;
    let first = before_first(length_ms);
    let pack_gpu = |(gpu, before): (&StepGpu, &StepGpu)| PackedGpu {
        number: gpu.number,
        held_ms: Difference::of(Some(gpu.held_ms), Some(before.held_ms)),
        util_ms: Difference::of(gpu.util_ms, Some(gpu.held_ms)),
        busy_ms: Difference::of(gpu.busy_ms, before.busy_ms),
        energy_mj: Difference::of(gpu.energy_mj, before.energy_mj),
        peak_memory_bytes: Difference::of(gpu.peak_memory_bytes, before.peak_memory_bytes),
    };
    PackedStep {
        id: match step.id {
            StepId::Number(number) => NAMED_IDS.len() as u64 + u64::from(number),
            named => NAMED_IDS.iter().take_while(|&&id| id != named).count() as u64,
        },
        flags: (IS_RUNNING * u8::from(step.is_running))
            | (IS_ESTIMATE * u8::from(step.is_estimate)),
        name: step.name.clone().unwrap_or_default(),
        program: step.program.clone().unwrap_or_default(),
        start_ms: step.start_ms - seen_ms,
        length_ms,
        gpus: step.gpus.iter().zip([&first].into_iter().chain(&step.gpus)).map(pack_gpu).collect(),
    }
}

/// None if the bytes are damaged.
pub fn unpack(bytes: &[u8], seen_ms: i64) -> Option<Steps> {
    let Packed::V1 { omitted, steps } = postcard::from_bytes(bytes).ok()?;
    let kept = steps.into_iter().map(|step| unpack_step(step, seen_ms)).collect::<Option<_>>()?;
    Some(Steps { kept, omitted }).filter(|steps| steps.check().is_ok())
}

fn unpack_step(step: PackedStep, seen_ms: i64) -> Option<Step> {
    let mut before = before_first(step.length_ms);
    let unpack_gpu = |gpu: &PackedGpu| {
        let held_ms = gpu.held_ms.added_to(Some(before.held_ms))?;
        before = StepGpu {
            number: gpu.number,
            held_ms,
            util_ms: gpu.util_ms.added_to(Some(held_ms)),
            busy_ms: gpu.busy_ms.added_to(before.busy_ms),
            energy_mj: gpu.energy_mj.added_to(before.energy_mj),
            peak_memory_bytes: gpu.peak_memory_bytes.added_to(before.peak_memory_bytes),
        };
        Some(before)
    };
    let start_ms = seen_ms.checked_add(step.start_ms)?;
    Some(Step {
        id: match step.id.checked_sub(NAMED_IDS.len() as u64) {
            Some(number) => StepId::Number(number.try_into().ok()?),
            None => NAMED_IDS[step.id as usize],
        },
        name: Some(step.name).filter(|name| !name.is_empty()),
        program: Some(step.program).filter(|name| !name.is_empty()),
        start_ms,
        end_ms: start_ms.checked_add(step.length_ms)?,
        is_running: step.flags & IS_RUNNING != 0,
        is_estimate: step.flags & IS_ESTIMATE != 0,
        gpus: step.gpus.iter().map(unpack_gpu).collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use gpuacct_record::Segment;

    use super::*;

    fn sample() -> Steps {
        let segment = Segment::made_up(1, "n1", 1000, 9000).with_gpus(2, |_| {});
        let mut steps = (segment.watched(0, Some(100)))
            .with_step(StepId::Batch, None, 1000..2000, 0)
            .with_step(StepId::Number(7), Some("gmx"), 2000..9000, 50)
            .steps;
        steps.omitted = 3;
        steps.kept[1].is_estimate = true;
        steps.kept[1].gpus[1].busy_ms = Some(3400);
        steps
    }

    #[test]
    fn the_first_format_stays_readable() {
        let bytes = b"\0\x03\x02\
            \0\0\0\0\0\xd0\x0f\x02\0\x02\x02\x02\xc2\x9a\x0c\0\x01\x02\x02\x02\x02\0\
            \x0a\x02\x03gmx\x03gmx\xd0\x0f\xb0\x6d\x02\
            \0\x02\x02\xda\x36\xc2\xb9\x55\0\x01\x02\x02\xc7\x01\x02\0";
        assert_eq!(unpack(bytes, 1000), Some(sample()));
    }

    #[test]
    fn any_steps_come_back_the_same_and_damage_never_panics() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut steps = sample();
            steps.kept[0].id = rng.choice([StepId::Extern, StepId::Number(u32::MAX)]).unwrap();
            steps.kept[0].is_running = rng.bool();
            for gpu in steps.kept.iter_mut().flat_map(|step| &mut step.gpus) {
                let mut any =
                    |bits: u32| rng.bool().then(|| rng.u64(..=1 << bits) >> rng.u32(..=bits));
                let [util_ms, busy_ms, energy_mj, peak_memory_bytes] =
                    [40, 40, 46, 60].map(&mut any);
                let (number, held_ms) = (gpu.number, any(40).unwrap_or(0));
                *gpu = StepGpu { number, held_ms, util_ms, busy_ms, energy_mj, peak_memory_bytes };
            }
            let mut bytes = pack(&steps, 5000).unwrap();
            assert_eq!(unpack(&bytes, 5000), Some(steps));
            let at = rng.usize(..bytes.len());
            bytes[at..].fill_with(|| rng.u8(..));
            assert!(unpack(&bytes, 5000).is_none_or(|steps| steps.check().is_ok()));
        }
    }
}
