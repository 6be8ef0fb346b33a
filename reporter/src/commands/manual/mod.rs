//! `gpuacct manual`: the man pages, the shell completions and the manual's page of flags.

mod flags;

use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

const PAGE_END: &str = r".SH FILES
/etc/gpuacct/gpuacct.toml
.SH SEE ALSO
\fBgpuacct\fR(1), \fBgpuacct\-sampler\fR(8), and the manual in /usr/share/doc/gpuacct/docs,
where configuration.md lists every key.
";

/// Writes the man pages, the completions and `commands.md` of `program` into `directory`.
pub fn write(program: clap::Command, directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(program.clone(), directory)?;
    let is_man_page = |name: &str| name.starts_with("gpuacct") && name.ends_with(".1");
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_man_page) {
            let page = std::fs::read_to_string(entry.path())?.replace(".SH EXTRA", ".SH NOTES");
            std::fs::write(entry.path(), page + PAGE_END)?;
        }
    }
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut program.clone(), "gpuacct", directory)?;
    }
    Ok(std::fs::write(directory.join("commands.md"), flags::page(program))?)
}
