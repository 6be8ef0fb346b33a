//! The names of sacct's columns.

use gpuacct_units::text;

use super::row::Field;

/// What a column holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kind {
    /// None if it is not used.
    pub field: Option<Field>,
    /// Whether it can hold anything, even delimiters and newlines.
    pub is_free: bool,
}

const fn used(field: Field) -> Kind {
    Kind { field: Some(field), is_free: false }
}

const UNUSED: Kind = Kind { field: None, is_free: false };
const FREE: Kind = Kind { field: None, is_free: true };

/// A prefix means the first of these that it fits, as in `sacct -o`. An unused column is listed
/// only if it would otherwise pass for a prefix or a misspelling of another.
const COLUMNS: [(&str, Kind); 50] = [
    ("Account", used(Field::Account)),
    ("AdminComment", Kind { field: Some(Field::AdminComment), is_free: true }),
    ("AllocCPUS", UNUSED),
    ("AllocGRES", used(Field::AllocGres)),
    ("AllocNodes", UNUSED),
    ("AllocTRES", used(Field::AllocTres)),
    ("Cluster", used(Field::Cluster)),
    ("Comment", FREE),
    ("Constraints", FREE),
    ("Container", FREE),
    ("Elapsed", used(Field::Elapsed)),
    ("ElapsedRaw", used(Field::ElapsedRaw)),
    ("Eligible", used(Field::Eligible)),
    ("End", used(Field::End)),
    ("ExitCode", used(Field::ExitCode)),
    ("Extra", FREE),
    ("GID", UNUSED),
    ("JobID", used(Field::JobId)),
    ("JobIDRaw", used(Field::JobIdRaw)),
    ("JobName", Kind { field: Some(Field::Name), is_free: true }),
    ("Layout", UNUSED),
    ("Licenses", FREE),
    ("NCPUS", UNUSED),
    ("NNodes", UNUSED),
    ("NodeList", used(Field::NodeList)),
    ("Partition", used(Field::Partition)),
    ("QOS", used(Field::Qos)),
    ("QOSRAW", UNUSED),
    ("QOSREQ", UNUSED),
    ("Reason", UNUSED),
    ("Reservation", UNUSED),
    ("Restarts", used(Field::Restarts)),
    ("Start", used(Field::Start)),
    ("State", used(Field::State)),
    ("SLUID", UNUSED),
    ("StdErr", FREE),
    ("StdIn", FREE),
    ("StdOut", FREE),
    ("Submit", used(Field::Submit)),
    ("SubmitLine", FREE),
    ("Suspended", used(Field::Suspended)),
    ("SystemComment", FREE),
    ("Timelimit", used(Field::Timelimit)),
    ("TimelimitRaw", used(Field::TimelimitRaw)),
    ("UID", used(Field::Uid)),
    ("User", used(Field::User)),
    ("UserCPU", UNUSED),
    ("WCKey", used(Field::Wckey)),
    ("WCKeyID", UNUSED),
    ("WorkDir", FREE),
];

/// No name is this long, even with spaces in it.
const MAX_NAME_CHARS: usize = 40;

/// A title's letters and digits in lower case, without a width such as `%30`.
fn bare(title: &str) -> String {
    let name = title.trim().split('%').next().unwrap_or("").chars().take(MAX_NAME_CHARS);
    name.filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}

/// What the column with this whole title holds, if sacct has such a column.
pub fn kind(title: &str) -> Option<Kind> {
    let bare = bare(title);
    COLUMNS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&bare)).map(|&(_, kind)| kind)
}

/// The full name of the column that sacct prints for `prefix`.
pub fn completed(prefix: &str) -> Option<&'static str> {
    let prefix = Some(bare(prefix)).filter(|prefix| !prefix.is_empty())?;
    COLUMNS.iter().map(|&(name, _)| name).find(|name| name.to_lowercase().starts_with(&prefix))
}

/// The titles of the columns that `sacct -o` prints for `names`. An unknown name stays as it is,
/// since each release adds some, unless it looks like a slip for a column that is used.
pub fn titles(names: &[String]) -> Result<Vec<&str>, String> {
    names.iter().map(|name| title(name)).collect()
}

fn title(name: &str) -> Result<&str, String> {
    let bare = bare(name);
    if !bare.is_empty() && "all".starts_with(&bare) {
        return Err(format!(
            "`{name}` in --fields means ALL, whose columns differ between releases; list them, or keep the header"
        ));
    }
    if let Some(full) = completed(name) {
        return Ok(full);
    }
    let is_near = |known: &str| {
        let slips = if known.len() > 5 { 2 } else { 1 };
        strsim::osa_distance(&known.to_lowercase(), &bare) <= slips
    };
    match COLUMNS.iter().find(|(known, kind)| kind.field.is_some() && is_near(known)) {
        Some((known, _)) => Err(format!(
            "`{}` in --fields is no field of sacct's; did you mean {known}?",
            text::fit(name, 40)
        )),
        None => Ok(name),
    }
}
