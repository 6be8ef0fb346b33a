//! Whether a job's AdminComment can be set without touching anything else, from what sacct shows.

use gpuacct_record::CLOCK_SLACK_S;

use crate::job_id::JobId;

/// The fields for [`parse`]. sacct must run with `--parsable`, and print Unix times.
pub const FORMAT: &str = "JobID,Start,End,AdminComment";

/// A job that sacct selects by an id. sacctmgr selects the same ones.
#[derive(Debug)]
pub struct Row {
    id: String,
    start_s: Option<i64>,
    has_ended: bool,
    has_comment: bool,
}

/// None if the output is cut short.
pub fn parse(output: &str, delimiter: &str) -> Option<Vec<Row>> {
    let values: Vec<&str> = output.split(delimiter).collect();
    let (rows, [rest]) = values.as_chunks() else { return None };
    let row = |&[id, start, end, comment]: &[&str; 4]| Row {
        id: id.trim().into(),
        start_s: start.parse().ok(),
        has_ended: end.parse::<i64>().is_ok(),
        has_comment: !comment.is_empty(),
    };
    rest.trim().is_empty().then(|| rows.iter().map(row).collect())
}

/// Whether `id` selects only the run that began at `start_s`, which is over and has no comment.
///
/// A plain id also selects the tasks of an older array that had the same number.
pub fn is_free(rows: &[Row], id: JobId, start_s: i64) -> bool {
    let name = id.to_string();
    let is_selected = |row: &&Row| {
        row.id
            .strip_prefix(&name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '+']))
    };
    let [row] = Vec::from_iter(rows.iter().filter(is_selected))[..] else { return false };
    let is_that_run = row.start_s.is_some_and(|it| (it - start_s).abs() <= CLOCK_SLACK_S);
    row.id == name && is_that_run && row.has_ended && !row.has_comment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_ended_run_without_a_comment_is_free() {
        let output = "1#100#200##\n10#100#200#a\n2|b#\n3#100#Unknown##\n4#900#950##\n\
                      5#100#200##\n5_1#7#9##\n6_1#100#200##\n6_10#100#200#x#\n";
        let rows = parse(output, "#").unwrap();
        let ids = ["1", "10", "2", "3", "4", "5", "6", "6_1", "6_10"].into_iter();
        assert!(ids.filter(|id| is_free(&rows, id.parse().unwrap(), 100)).eq(["1", "6_1"]));
        assert!(parse("1#100#200#", "#").is_none());
    }
}
