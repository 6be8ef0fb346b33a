//! Slurm's `billing` TRES, from a partition's `TRESBillingWeights`.

use super::request::amount;

/// The `billing` TRES of an allocation, which has its memory in MiB. Without weights, it is the CPUs.
/// With `takes_greatest`, as under `PriorityFlags=MAX_TRES`, only one of a node's resources counts.
pub fn billing(weights: Option<&str>, held: &[(String, u64)], takes_greatest: bool) -> Option<u32> {
    let mut of_nodes = 0.0_f64;
    let mut of_cluster = 0.0;
    for item in weights.unwrap_or("cpu=1").to_lowercase().split(',') {
        let (name, weight) = item.split_once('=')?;
        let number = weight.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        // `mem=0.25g` is for each GiB, and other units are for so many of a resource.
        let unit = amount(&format!("1{}", &weight[number.len()..]))? as f64;
        let unit = if name == "mem" && unit > 1.0 { unit / f64::from(1 << 20) } else { unit };
        let count = held.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map_or(0, |it| it.1);
        let worth = count as f64 * (number.parse::<f64>().ok()? / unit);
        if takes_greatest && (["cpu", "mem", "node"].contains(&name) || name.starts_with("gres/")) {
            of_nodes = of_nodes.max(worth);
        } else {
            of_cluster += worth;
        }
    }
    Some((of_nodes + of_cluster) as u32)
}
