//! Input that is far larger or longer than any real dump has.

use super::*;

#[test]
fn any_number_of_delimiters_is_read_or_refused() {
    let pipes = "|".repeat(400_000);
    let read = entries(&format!("{SHORT}|JobName\n{ROW}|{pipes}"));
    assert_eq!(facts(&read[0]).name.as_ref(), Some(&pipes));
    assert!(
        fault(&format!("{SHORT}|AdminComment|JobName\n{ROW}|{pipes}")).contains("several ways")
    );
    assert!(
        refusal(format!("{SHORT}{}", "|JobName".repeat(40_000))).contains("limit of 256 columns")
    );
}

#[test]
fn a_name_of_many_lines_is_read() {
    let name = "echo one of many lines | cat\n".repeat(900) + "end";
    let read =
        entries(&format!("JobID|JobName|Start|ElapsedRaw|AllocTRES\n1|{name}|1772323200|5|cpu=1"));
    assert_eq!(facts(&read[0]).name, Some(name));
}

#[test]
fn a_json_job_can_have_many_steps_but_not_a_huge_member_that_is_kept() {
    let many = "{},".repeat(500_000);
    let with_steps = JSON.replace(r#""steps": ["#, &format!(r#""steps": [{many}"#));
    assert_eq!(entries(&with_steps), entries(JSON));
    let with_tres = JSON.replace(r#""allocated": ["#, &format!(r#""allocated": [{many}"#));
    assert!(refusal(with_tres).contains("limit of 1 MiB"));
}

#[test]
fn a_gpu_job_that_cannot_have_happened_is_a_bad_row() {
    let dump = |start, days: u32, nodes| {
        format!("{SHORT}|NodeList\n1|{start}|{}|gres/gpu=1|{nodes}", days * 86_400)
    };
    assert!(fault(&dump("1970-01-01T00:00:01", 1, "n1")).contains("before 2010"));
    assert!(fault(&dump("2012-01-01T00:00:00", 4_000, "n1")).contains("limit of 10 years"));
    assert!(fault(&dump("2026-01-01T00:00:00", 300, "n[1-99999]")).contains("node-days"));
    let large = entries(&dump("2026-01-01T00:00:00", 14, "n[1-10000]"));
    assert_eq!(facts(&large[0]).job_id, 1);
}
