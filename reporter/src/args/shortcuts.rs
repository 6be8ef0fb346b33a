//! Short forms of the command line, which are written out before clap reads it.

use std::ffi::OsString;

use gpuacct_units::duration::HumanDuration;

use super::job_ids;

/// Turns `gpuacct 123` into `gpuacct job 123`, and its `--wait 30s` into `--wait=30s`.
pub fn written_out(mut words: Vec<OsString>) -> Vec<OsString> {
    let takes_value = |word: &OsString| word == "--config" || word == "--db";
    let is_command = |&at: &usize| {
        !words[at].as_encoded_bytes().starts_with(b"-") && !takes_value(&words[at - 1])
    };
    let Some(at) = (1..words.len()).find(is_command) else { return words };
    if job_ids::looks_like_ids(&words[at].to_string_lossy()) {
        words.insert(1, "job".into());
    } else if words[at] == "advise" {
        let rest = words.split_off(at + 1);
        return [words, own_flags_first(rest)].concat();
    } else if words[at] != "job" {
        return words;
    }
    let is_time = |word: &OsString| word.to_string_lossy().parse::<HumanDuration>().is_ok();
    if let Some(at) = words.windows(2).position(|pair| pair[0] == "--wait" && is_time(&pair[1])) {
        let time = words.remove(at + 1);
        words[at].push("=");
        words[at].push(time);
    }
    words
}

/// Puts the flags of `advise` before its script. All else is for sbatch, which has none of these names.
fn own_flags_first(words: Vec<OsString>) -> Vec<OsString> {
    let (mut own, mut others) = (Vec::new(), Vec::new());
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        match word.to_string_lossy().split('=').next() {
            Some("--config" | "--db") if !word.as_encoded_bytes().contains(&b'=') => {
                own.extend([word].into_iter().chain(words.next()))
            }
            Some("--config" | "--db" | "--json" | "--csv" | "--help" | "-h") => own.push(word),
            Some("--") => {}
            _ => others.push(word),
        }
    }
    [own, vec!["--".into()], others].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_in_place_of_the_command_means_job() {
        for (typed, meant) in [
            ("g 123 -v", "g job 123 -v"),
            ("g --db 7 --json logs/slurm-1.out", "g job --db 7 --json logs/slurm-1.out"),
            ("g job --wait 123", "g job --wait 123"),
            ("g 123 --wait 2m", "g job 123 --wait=2m"),
            ("g run -- 123 --wait 2m", "g run -- 123 --wait 2m"),
            ("g --db 7 jbos 1", "g --db 7 jbos 1"),
            ("g", "g"),
        ] {
            let words = written_out(typed.split(' ').map(Into::into).collect());
            assert_eq!(words.join(" ".as_ref()), meant);
        }
    }
}
