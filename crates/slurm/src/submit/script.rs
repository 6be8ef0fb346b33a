//! Reads a batch script's `#SBATCH` lines, the `SBATCH_` variables and a command line as sbatch does.

use super::{Options, getopt};

/// The variables that bear on a job's cost or name, each with the option that it sets.
const VARIABLES: [(&str, &str); 22] = [
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_ARRAY_INX", "array"),
    ("SBATCH_CLUSTERS", "clusters"),
    ("SLURM_CLUSTERS", "clusters"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_CORE_SPEC", "core-spec"),
    ("SBATCH_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SBATCH_EXCLUSIVE", "exclusive"),
    ("SBATCH_GRES", "gres"),
    ("SBATCH_GPUS", "gpus"),
    ("SBATCH_GPUS_PER_NODE", "gpus-per-node"),
    ("SBATCH_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SBATCH_GPUS_PER_TASK", "gpus-per-task"),
    ("SBATCH_JOB_NAME", "job-name"),
    ("SBATCH_MEM_PER_CPU", "mem-per-cpu"),
    ("SBATCH_MEM_PER_GPU", "mem-per-gpu"),
    ("SBATCH_MEM_PER_NODE", "mem"),
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_QOS", "qos"),
    ("SBATCH_TIMELIMIT", "time"),
    ("SBATCH_TRES_PER_TASK", "tres-per-task"),
    ("SBATCH_WCKEY", "wckey"),
];
/// Of the options above, a component of a heterogeneous job takes only these from the one before it.
const INHERITED: [&str; 8] =
    ["account", "array", "clusters", "job-name", "mem", "qos", "time", "wckey"];
const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

/// The options of each component. The command line overrides the variables, and they the script.
pub fn read(
    script: &[u8],
    variable: impl Fn(&str) -> Option<String>,
    command_line: &[String],
) -> Result<Vec<Options>, String> {
    let of_script = directives(&text_of(script)?)?;
    let typed = Vec::from_iter(command_line.split(|word| word == ":"));
    let mut components: Vec<Options> = Vec::new();
    for at in 0..of_script.len().max(typed.len()) {
        let mut options = components.last().cloned().unwrap_or_default();
        options.retain(|name, _| INHERITED.contains(&name.as_str()));
        let read = |words: &[String]| getopt::read(words).map_err(|error| error.to_string());
        let own = read(of_script.get(at).map_or(&[], Vec::as_slice))?;
        // sbatch reads the last part of the command line again for each further component.
        let typed = read(typed[at.min(typed.len() - 1)])?;
        let set = VARIABLES.iter().filter_map(|&(name, it)| Some((it.into(), variable(name)?)));
        let chosen = Vec::from_iter(
            MEMORY.into_iter().filter(|&it| own.contains_key(it) || typed.contains_key(it)),
        );
        options.extend(own.into_iter().chain(set).chain(typed));
        match chosen[..] {
            [] => {}
            [kept] => options.retain(|name, _| name == kept || !MEMORY.contains(&name.as_str())),
            _ => {
                return Err(
                    "sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu".into()
                );
            }
        }
        components.push(options);
    }
    Ok(components)
}

/// The first word of a command line that is neither an option nor its value. sbatch would take it
/// for the script.
pub fn stray_word(command_line: &[String]) -> Option<String> {
    command_line.split(|word| word == ":").find_map(|words| match getopt::read(words) {
        Err(getopt::Error::Stray(word)) => Some(word),
        _ => None,
    })
}

/// The numbers of the `#SBATCH` lines that sbatch takes for comments, because they are indented or
/// come after the first command.
pub fn ignored_lines(script: &[u8]) -> Vec<usize> {
    let text = String::from_utf8_lossy(script);
    let header_lines = header(&text).count();
    let is_ignored = |number: usize, line: &str| {
        line.trim_start().starts_with("#SBATCH")
            && (number > header_lines || !line.starts_with('#'))
    };
    (1..).zip(text.lines()).filter(|it| is_ignored(it.0, it.1)).map(|it| it.0).collect()
}

/// The script as text, unless sbatch would refuse it.
fn text_of(script: &[u8]) -> Result<String, String> {
    let text = String::from_utf8_lossy(script);
    let problem = if text.contains('\0') {
        "holds a NUL character, as UTF-16 does; save it as UTF-8"
    } else if text.starts_with('\u{feff}') {
        "begins with a byte order mark; save it as UTF-8 without one"
    } else if !text.starts_with("#!") {
        "does not begin with a line such as #!/bin/bash; add one"
    } else if text.contains("\r\n") || text.contains('\r') && !text.contains('\n') {
        "does not have Unix line breaks; convert it, as dos2unix does"
    } else {
        return Ok(text.into());
    };
    Err(format!("sbatch cannot use a script that {problem}"))
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\u{b}'
}

/// The lines before the first command.
fn header(text: &str) -> impl Iterator<Item = &str> {
    text.lines().take_while(|line| line.chars().find(|&c| !is_space(c)).is_none_or(|c| c == '#'))
}

/// The words of each component's `#SBATCH` lines.
fn directives(text: &str) -> Result<Vec<Vec<String>>, String> {
    let mut done = Vec::new();
    let mut current = Vec::new();
    for (number, line) in (1..).zip(header(text)) {
        if line.starts_with("#PBS") || line.starts_with("#BSUB") {
            return Err(format!(
                "line {number} is for another scheduler, and only sbatch reads it"
            ));
        }
        let Some(rest) = line.strip_prefix("#SBATCH").or(line.strip_prefix("#SLURM")) else {
            continue;
        };
        let mut words = words(rest).ok_or(format!("line {number} has an unmatched quote"))?;
        if words.first().is_some_and(|it| ["hetjob", "packjob"].contains(&&*it.to_lowercase())) {
            words.remove(0);
            done.push(std::mem::take(&mut current));
        }
        current.append(&mut words);
    }
    done.push(current);
    Ok(done)
}

/// Splits at spaces outside quotes, up to a comment. Nothing is expanded. None if a quote stays open.
fn words(line: &str) -> Option<Vec<String>> {
    let mut words = vec![String::new()];
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => words.last_mut()?.extend(chars.next()),
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => quote = Some(c),
            ('#', None) => break,
            (_, None) if is_space(c) => words.push(String::new()),
            _ => words.last_mut()?.push(c),
        }
    }
    words.retain(|word| !word.is_empty());
    quote.is_none().then_some(words)
}
