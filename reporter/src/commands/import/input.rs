//! Opens the files of an import: unpacks them, decodes them, and shows how much has been read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use niffler::send::compression::Format;

/// The length of the signature by which a packed file is known.
const SIGNATURE_BYTES: usize = 5;

type Bytes = Box<dyn Read + Send>;
type Text = Box<dyn BufRead + Send>;

/// One dump. It is opened only when its turn comes, since there can be thousands.
pub struct Input {
    /// What messages call it. It is none for the output of an sacct that gpuacct runs itself.
    pub name: Option<String>,
    pub open: Box<dyn FnOnce() -> io::Result<Text> + Send>,
}

impl Input {
    /// The output of a running sacct.
    pub fn from_sacct(output: impl Read + Send + 'static) -> Self {
        Self { name: None, open: Box::new(|| Ok(Box::new(BufReader::new(output)))) }
    }

    /// A file, or standard input for `-`. Reading it moves `progress`.
    pub fn from_path(path: &Path, progress: &ProgressBar) -> Self {
        let name =
            if is_stdin(path) { "standard input".into() } else { path.display().to_string() };
        let (path, progress) = (path.to_owned(), progress.clone());
        let open = move || {
            let raw: Bytes =
                if is_stdin(&path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
            let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(unpack(progress.wrap_read(raw))?);
            Ok(Box::new(BufReader::with_capacity(1 << 16, decoded)) as Text)
        };
        Self { name: Some(name), open: Box::new(open) }
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Unpacks gzip, xz, zstd and bzip2, and passes anything else on as it is.
fn unpack(mut raw: impl Read + Send + 'static) -> io::Result<Bytes> {
    // niffler refuses a shorter input, and an sacct that finds no job prints nothing.
    let mut start = Vec::new();
    if raw.by_ref().take(SIGNATURE_BYTES as u64).read_to_end(&mut start)? < SIGNATURE_BYTES {
        return Ok(Box::new(io::Cursor::new(start)));
    }
    let whole = Box::new(io::Cursor::new(start).chain(raw));
    match niffler::send::sniff(whole).map_err(io::Error::other)? {
        // niffler's own xz reader stops after the first of several joined files.
        (packed, Format::Lzma) => Ok(Box::new(liblzma::read::XzDecoder::new_multi_decoder(packed))),
        (other, _) => Ok(niffler::send::get_reader(other).map_err(io::Error::other)?.0),
    }
}

/// A bar for all of `paths`, or a spinner if the size of one is unknown. It is drawn only on a
/// terminal.
pub fn progress_bar(paths: &[PathBuf]) -> ProgressBar {
    let size_bytes = |path: &PathBuf| {
        path.metadata().ok().filter(|file| file.is_file() && !is_stdin(path)).map(|file| file.len())
    };
    let (bar, template) = match paths.iter().map(size_bytes).sum() {
        Some(total_bytes) => (ProgressBar::new(total_bytes), "{wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    bar.with_style(style(template))
}

/// Turns the bar into a spinner, for the work that follows the last row.
pub fn show_adding_up(progress: &ProgressBar) {
    progress.set_style(style("{spinner} all rows are stored; adding up their days"));
    progress.enable_steady_tick(Duration::from_millis(200));
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
