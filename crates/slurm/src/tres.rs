//! Slurm's ways of writing resources and durations.

use gpuacct_record::{Fraction, GpuCount, ShareKind, Shares};

/// One generic resource, such as two `gpu` of type `a100`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gres<'a> {
    pub name: &'a str,
    pub gpu_type: Option<&'a str>,
    pub count: u32,
}

/// Reads `gres/gpu:a100=2`, `gres:gpu:a100:2`, `gpu:2` or `gres/gpu`.
pub fn gres(item: &str) -> Option<Gres<'_>> {
    let item = item.strip_prefix("gres/").or(item.strip_prefix("gres:")).unwrap_or(item);
    let (kind, count) = match item.rsplit_once(['=', ':']) {
        Some((kind, count)) if count.parse::<u32>().is_ok() => (kind, count.parse().ok()?),
        _ if item.contains('=') => return None,
        _ => (item, 1),
    };
    let (name, gpu_type) = kind.split_once(':').map_or((kind, None), |(n, t)| (n, Some(t)));
    Some(Gres { name, gpu_type: gpu_type.filter(|&t| t != "(null)"), count })
}

/// The resources called `name` in a list. Slurm may print an untyped total beside the typed
/// counts; only what the types leave of it is returned as untyped.
pub fn counts(list: &str, name: &str) -> Vec<GpuCount> {
    let (typed, untyped): (Vec<_>, Vec<_>) = (list.split(',').filter_map(|item| gres(item.trim())))
        .filter(|gres| gres.name == name)
        .partition(|gres| gres.gpu_type.is_some());
    let sum = |list: &[Gres]| list.iter().fold(0u32, |sum, gres| sum.saturating_add(gres.count));
    let rest = Gres { name, gpu_type: None, count: sum(&untyped).saturating_sub(sum(&typed)) };
    (typed.into_iter().chain([rest]).filter(|gres| gres.count > 0))
        .map(|gres| GpuCount {
            gpu_type: gres.gpu_type.map(str::to_owned),
            amount: Fraction::whole(gres.count),
        })
        .collect()
}

/// The shards or the MPS share in a list, if it has either.
pub fn shares(list: &str) -> Option<Shares> {
    ShareKind::ALL.into_iter().find_map(|kind| {
        let counts = counts(list, kind.name());
        let count = counts.iter().map(|it| it.amount.parts).reduce(u32::saturating_add)?;
        let gpu_type = if let [only] = &counts[..] { only.gpu_type.clone() } else { None };
        Some(Shares { kind, count, gpu_type })
    })
}

/// Whether a GRES type names a MIG profile, as `1g.10gb` and `a100_3g.40gb` do.
pub fn is_mig_type(gpu_type: &str) -> bool {
    gpu_type.match_indices("g.").any(|(at, _)| {
        let size = &gpu_type[at + 2..];
        gpu_type[..at].ends_with(|c: char| c.is_ascii_digit())
            && size.starts_with(|c: char| c.is_ascii_digit())
            && size.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with("gb")
    })
}

/// Whether `text` is empty or a list of `NAME=VALUE`, with a whole number for every GPU count.
pub fn is_list(text: &str) -> bool {
    let is_item = |item: &str| match item.split_once('=') {
        Some((name, count)) if name == "gres/gpu" || name.starts_with("gres/gpu:") => {
            count.parse::<u32>().is_ok()
        }
        Some((name, _)) => !name.is_empty() && !name.contains(char::is_whitespace),
        None => false,
    };
    text.is_empty() || text.split(',').all(|item| is_item(item.trim()))
}

/// The value of `key` in a list such as `cpu=4,mem=16G`.
pub fn value<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    list.split(',').find_map(|item| item.trim().strip_prefix(key)?.strip_prefix('='))
}

/// Whether [`others`] keeps the TRES with this name.
pub fn is_other(name: &str) -> bool {
    let kind = name.split_once('/').filter(|(_, own)| !own.is_empty());
    name == "node" || matches!(kind, Some(("gres" | "license", _)))
}

/// The nodes, GRES and licenses of an allocation, sorted and with plain numbers, so that they read the
/// same from every format. None if the list lacks the CPUs, as Slurm's own never does.
pub fn others(list: &str) -> Option<String> {
    value(list, "cpu")?;
    let items = list.split(',').filter_map(|item| item.trim().split_once('='));
    let plain = |(name, count): (&str, &str)| {
        // A count can have the suffixes of a size.
        Some(format!("{name}={}", count.parse().ok().or_else(|| memory_bytes(count))?))
    };
    let mut kept =
        items.filter(|(name, _)| is_other(name)).map(plain).collect::<Option<Vec<_>>>()?;
    // Slurm may track only the typed counts.
    let gpus: u64 = counts(list, "gpu").iter().map(|count| u64::from(count.amount.parts)).sum();
    if gpus > 0 && value(list, "gres/gpu").is_none() {
        kept.push(format!("gres/gpu={gpus}"));
    }
    kept.sort();
    Some(kept.join(","))
}

/// Reads `100M` or `1.50T`. Without a unit, Slurm means MiB.
pub fn memory_bytes(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
    let power = match &text[digits.len()..] {
        "" => 2,
        unit => 1 + "KMGTP".find(unit)? as i32,
    };
    let bytes = digits.parse::<f64>().ok()? * 1024f64.powi(power);
    (0.0..1e18).contains(&bytes).then_some(bytes as u64)
}

/// Reads `MM:SS`, `HH:MM:SS` or `D-HH:MM:SS`, dropping any fraction of a second.
pub fn duration_s(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let clock = clock.split_once('.').map_or(clock, |(whole, _)| whole);
    let clock_s = match clock.split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
        [hours, minutes, seconds] => hours * 3600 + minutes * 60 + seconds,
        [minutes, seconds] if !text.contains('-') => minutes * 60 + seconds,
        _ => return None,
    };
    Some(number(days)? * 86_400 + clock_s)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(list: &str) -> Vec<(Option<String>, u32)> {
        counts(list, "gpu").into_iter().map(|c| (c.gpu_type, c.amount.parts)).collect()
    }

    #[test]
    fn typed_and_untyped_counts_are_not_added_together() {
        let a100 = Some("a100".to_owned());
        assert_eq!(gpus("cpu=4,gres/gpu:a100=2,gres/gpu=2"), [(a100.clone(), 2)]);
        assert_eq!(gpus("gres/gpu:a100=2"), [(a100.clone(), 2)]);
        assert_eq!(gpus("gres/gpu=3,gres/gpu:a100=1"), [(a100, 1), (None, 2)]);
        assert_eq!(gpus("gres/gpumem=80G,gres/gpuutil=97,gres/shard=1"), []);
    }

    #[test]
    fn requests_read_in_every_releases_spelling() {
        assert_eq!(gpus("gres:gpu:2"), [(None, 2)]);
        assert_eq!(gpus("gres/gpu"), [(None, 1)]);
        assert_eq!(gpus("gres/gpu:1g.10gb"), [(Some("1g.10gb".to_owned()), 1)]);
    }

    #[test]
    fn other_resources_read_the_same_in_any_order_and_notation() {
        let list = "node=1,billing=7,cpu=4,gres/nvme=2K,mem=8G,gres/gpu=1,energy=9";
        assert_eq!(others(list).unwrap(), "gres/gpu=1,gres/nvme=2048,node=1");
        assert_eq!([others("gres/gpu=1"), others("cpu=1,gres/nvme=?")], [None, None]);
    }

    #[test]
    fn sizes_and_durations() {
        assert_eq!(memory_bytes("1.50G"), Some(3 << 29));
        assert_eq!([memory_bytes("16?"), memory_bytes("-1M")], [None, None]);
        let read = ["0:02", "01:00:00", "2-00:00:01", "00:01.5", "UNLIMITED"].map(duration_s);
        assert_eq!(read, [Some(2), Some(3600), Some(172_801), Some(1), None]);
    }
}
