//! `gpuacct manual`: the man pages and shell completions, for packagers.

use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;

const PAGE_END: &str = r".SH FILES
/etc/gpuacct/gpuacct.toml
.SH SEE ALSO
\fBgpuacct\fR(1), \fBgpuacct\-sampler\fR(8), and the manual in /usr/share/doc/gpuacct/docs,
where configuration.md lists every key.
";

pub fn write(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(Cli::command(), directory)?;
    for entry in std::fs::read_dir(directory)? {
        let (entry, is_page) =
            (entry?, |name: &str| name.starts_with("gpuacct") && name.ends_with(".1"));
        if entry.file_name().to_str().is_some_and(is_page) {
            let page = std::fs::read_to_string(entry.path())?.replace(".SH EXTRA", ".SH NOTES");
            std::fs::write(entry.path(), page + PAGE_END)?;
        }
    }
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut Cli::command(), "gpuacct", directory)?;
    }
    Ok(())
}
