mod formats;
mod limits;

use std::io::Write;

use base64::Engine;
use gpuacct_record::Member;

use gpuacct_record::JobFacts;
use gpuacct_units::period::Zone;

use super::*;

const TEXT: &str = include_str!("../../../samples/sacct.txt");

const JSON: &str = include_str!("../../../samples/sacct.json");

fn entries_in(zone: Zone, input: &[u8]) -> io::Result<Vec<(Place, Entry)>> {
    let mut entries = Vec::new();
    let options = Options { fields: vec![], delimiter: None, zone };
    read(input, &options, &mut |place, entry| {
        entries.push((place, entry));
        Ok(())
    })?;
    Ok(entries)
}

fn entries(text: &str) -> Vec<Entry> {
    entries_in(Zone::UTC, text.as_bytes()).unwrap().into_iter().map(|(_, entry)| entry).collect()
}

/// Why a whole file is refused.
fn refusal(input: impl AsRef<[u8]>) -> String {
    entries_in(Zone::UTC, input.as_ref()).unwrap_err().to_string()
}

/// Why the only row of a file is bad.
fn fault(text: &str) -> String {
    match &entries(text)[..] {
        [Entry::Bad(why)] => why.clone(),
        other => panic!("{other:?}"),
    }
}

fn facts(entry: &Entry) -> &JobFacts {
    let Entry::Run(facts, _) = entry else { panic!("{entry:?}") };
    facts
}

#[test]
fn pipes_in_a_submit_line_do_not_spill_into_later_free_columns() {
    let header =
        "JobID|Start|ElapsedRaw|AllocTRES|SubmitLine|Suspended|SystemComment|UID|User|WorkDir";
    let rows = entries(&format!("{header}\n{ROW}|sbatch --wrap a || b|00:00:00||7|al|/home\n"));
    assert_eq!((facts(&rows[0]).uid, facts(&rows[0]).user.as_deref()), (Some(7), Some("al")));
}

const SHORT: &str = "JobID|Start|ElapsedRaw|AllocTRES";
const ROW: &str = "1|1772323200|5|gres/gpu=1";

#[test]
fn times_that_a_dump_lacks_are_not_zero() {
    let header = "JobID|State|Start|End|AllocTRES";
    let rows = entries(&format!("{header}\n1|FAILED|1772323200|1772323260|gres/gpu=1\n"));
    assert_eq!(facts(&rows[0]).suspended_s, None);
    let why = fault(&format!("{header}\n1|FAILED|1772323200|Unknown|gres/gpu=1\n"));
    assert!(why.contains("neither an End nor an Elapsed"), "{why}");
}

#[test]
fn every_kind_of_row_is_told_apart() {
    let [task, step, running, pending] = &entries(TEXT)[..] else { panic!() };
    assert_eq!([step, pending], [&Entry::Step, &Entry::NeverStarted]);
    let task = facts(task);
    assert_eq!((task.job_id, task.array), (9, Some(Member { leader_id: 7, index: 2 })));
    assert_eq!((task.name.as_deref(), task.state.as_deref()), (Some("a|b\nc"), Some("CANCELLED")));
    assert_eq!((task.suspended_s, task.gpus.len(), task.gpus[0].amount.parts), (Some(10), 1, 2));
    let running = facts(running);
    assert_eq!((running.end_s, running.observed_ms), (None, (running.start_s + 50) * 1000));
    assert_eq!((running.het.unwrap().index, running.host_memory_bytes), (1, None));
}

#[test]
fn trailing_delimiters_crlf_and_json_read_alike() {
    let trailing =
        TEXT.replace("|\n", "||\n").replace("Comment\n", "Comment|\n").replace("x|y\n", "x|y|\n");
    for text in [trailing, TEXT.replace('\n', "\r\n"), format!("Dump of March\n\n{TEXT}|||\n")] {
        assert_eq!(entries(&text), entries(TEXT));
    }
    let from_json = entries(&format!("{JSON}\n{JSON}"));
    assert_eq!((from_json.len(), &from_json[0]), (4, &entries(TEXT)[0]));
    assert!(matches!(&from_json[1], Entry::Bad(why) if why.contains("not a job id")));
}

#[test]
fn a_bad_row_has_its_line_and_reason_and_swallows_no_other() {
    let text = format!(
        "JobID|JobName|Start|ElapsedRaw|AllocTRES\n1|cut\n2|ok|1772323200|5|gres/gpu=1\n3|x|yesterday|5|gres/gpu=1\n\
         4|x|1772323200|5|gres/gpu=1\n{}\n6|x|1772323200|5|gres/gpu=lots\n7|ok|1772323200|5|gres/gpu=1",
        "x".repeat(2 << 20)
    );
    let told = |(place, entry): &(Place, Entry)| match entry {
        Entry::Bad(why) => format!("{place}: {}", &why[..20]),
        entry => facts(entry).job_id.to_string(),
    };
    let told: Vec<_> = entries_in(Zone::UTC, text.as_bytes()).unwrap().iter().map(told).collect();
    let bad = [
        "line 2: it has 2 fields, and",
        "line 4: Start `yesterday` is",
        "line 6: it is over the limit",
        "line 7: AllocTRES `gres/gpu=",
    ];
    assert_eq!(told, [bad[0], "2", bad[1], "4", bad[2], bad[3], "7"]);
}

#[test]
fn a_name_can_hold_newlines_in_the_first_and_last_column_too() {
    let last = entries(&format!("{SHORT}|JobName\n{ROW}|a|b\nsecond\n{ROW}|z"));
    assert_eq!(
        (&last[0], facts(&last[1]).name.as_deref()),
        (&Entry::Continuation, Some("a|b\nsecond"))
    );
    let first = entries(&format!("JobName|{SHORT}\nfirst\nsecond|{ROW}"));
    assert_eq!(facts(&first[0]).name.as_deref(), Some("first\nsecond"));
}

#[test]
fn a_delimiter_that_could_belong_to_two_columns_is_not_guessed() {
    let [entry] = &entries(&format!("{SHORT}|JobName|Account|Comment\n{ROW}|a|theirs|mine|c"))[..]
    else {
        panic!()
    };
    assert!(matches!(entry, Entry::Bad(why) if why.contains("several ways")), "{entry:?}");
}

#[test]
fn elapsed_settles_which_of_a_repeated_hour_is_meant() {
    let oslo = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let text = "JobID|Start|End|Elapsed|AllocTRES\n1|2026-10-25T02:50:00|2026-10-25T02:10:00|20:00|gres/gpu=1";
    let entry = entries_in(oslo.into(), text.as_bytes()).unwrap().remove(0).1;
    assert_eq!(
        (facts(&entry).end_s, facts(&entry).suspended_s),
        (Some(facts(&entry).start_s + 1200), Some(0))
    );
}

#[test]
fn a_file_without_the_needed_columns_says_how_to_make_one() {
    for (text, cause) in [
        ("JobID|Start|End\n", "no column for AllocTRES"),
        (ROW, "give --fields"),
        (&TEXT.replace('|', ":"), "inside values"),
        (&TEXT.replace('\n', "\r"), "bare CR"),
        ("{}", "neither sacct's `jobs`"),
    ] {
        assert!(
            entries_in(Zone::UTC, text.as_bytes()).unwrap_err().to_string().contains(cause),
            "{text}"
        );
    }
}

fn js1(json: &[u8]) -> String {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(json).unwrap();
    format!("JS1:{}", base64::engine::general_purpose::STANDARD.encode(packer.finish().unwrap()))
}

#[test]
fn jobstats_summaries_are_read_and_slurms_peak_is_never_a_mean() {
    let entry = |comment: &str| {
        entries(&format!("{SHORT}|TRESUsageInAve|AdminComment\n{ROW}|gres/gpuutil=98|{comment}"))
            .remove(0)
    };
    let json = br#"{"nodes": {"a": {"gpu_utilization": {"0": 10, "1": 31.0, "2": 1.4e16}, "gpu_used_memory": {"0": 7}}, "b": {}}}"#;
    let summary = facts(&entry(&js1(json))).summary.unwrap();
    assert_eq!(
        (summary.rated_gpus, summary.mean_busy_ppm, summary.peak_memory_bytes),
        (2, 205_000, Some(7))
    );
    for comment in ["", "JS1:Short", "JS1:None", &js1(b"{}")] {
        assert!(matches!(entry(comment), Entry::Run(facts, None) if facts.summary.is_none()));
    }
    for (comment, why) in [("JS1:!", "not base64"), (&js1(&vec![b' '; 5 << 20]), "limit of 4 MiB")]
    {
        assert!(matches!(entry(comment), Entry::Run(_, Some(note)) if note.contains(why)));
    }
}
