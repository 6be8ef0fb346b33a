//! Safe calls into Slurm.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::{AtomicU8, Ordering};

#[allow(non_camel_case_types, non_upper_case_globals, dead_code)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/spank.rs"));
}

const BATCH_STEP_ID: u32 = 0xffff_fffb;
const EXTERN_STEP_ID: u32 = 0xffff_fffc;
const INTERACTIVE_STEP_ID: u32 = 0xffff_fffa;
/// Of a word that the job's user chose. Much longer ones would keep the hook's child from starting.
const MAX_WORD_BYTES: usize = 4096;

/// The value of `--gpuacct`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Quiet = 1,
    Summary = 2,
}

/// A [`Wish`], or zero.
static WISH: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Batch,
    Extern,
    Interactive,
    Number(u32),
}

/// The kind of user's command that has loaded the plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Submitter {
    Srun,
    /// salloc, sbatch and the like.
    Allocator,
}

pub struct Spank(sys::spank_t);

impl Spank {
    /// # Safety
    /// `handle` must stay valid for as long as the result lives.
    pub unsafe fn new(handle: sys::spank_t) -> Self {
        Self(handle)
    }

    /// Only for items of type `uint32_t`.
    fn number(&self, item: sys::spank_item_t) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: the handle is valid, and these items write one `uint32_t`.
        let status = unsafe { sys::spank_get_item(self.0, item, &raw mut value) };
        (status == 0).then_some(value)
    }

    pub fn job_id(&self) -> Option<u32> {
        self.number(sys::S_JOB_ID)
    }

    /// This node's position among the step's nodes, from zero.
    pub fn node_position(&self) -> Option<u32> {
        self.number(sys::S_JOB_NODEID)
    }

    pub fn local_task_count(&self) -> Option<u32> {
        self.number(sys::S_JOB_LOCAL_TASK_COUNT)
    }

    /// The words of the step's command.
    fn command_words(&self) -> Option<&[*mut c_char]> {
        let mut count: c_int = 0;
        let mut words: *mut *mut c_char = std::ptr::null_mut();
        // SAFETY: the handle is valid, and this item writes one `int` and one `char **`.
        let status =
            unsafe { sys::spank_get_item(self.0, sys::S_JOB_ARGV, &raw mut count, &raw mut words) };
        let count = count.try_into().ok().filter(|_| status == 0 && !words.is_null())?;
        // SAFETY: Slurm's array has that many entries, and lasts as long as the handle.
        Some(unsafe { std::slice::from_raw_parts(words, count) })
    }

    pub fn command_length(&self) -> Option<usize> {
        self.command_words().map(<[_]>::len)
    }

    /// The first word of the step's command.
    pub fn command(&self) -> Option<String> {
        let word = *self.command_words()?.first().filter(|word| !word.is_null())?;
        // SAFETY: the entries are C strings.
        let word = unsafe { CStr::from_ptr(word) };
        (word.count_bytes() < MAX_WORD_BYTES).then(|| word.to_string_lossy().into_owned())
    }

    /// None outside a step's slurmstepd.
    pub fn step(&self) -> Option<Step> {
        if context() != sys::S_CTX_REMOTE {
            return None;
        }
        Some(match self.number(sys::S_JOB_STEPID)? {
            BATCH_STEP_ID => Step::Batch,
            EXTERN_STEP_ID => Step::Extern,
            INTERACTIVE_STEP_ID => Step::Interactive,
            number => Step::Number(number),
        })
    }

    /// Users can forge the job's environment, so this is only for labels and their own wishes.
    pub fn job_variable(&self, name: &CStr) -> Option<String> {
        let mut buffer = [0u8; MAX_WORD_BYTES];
        let (start, length) = (buffer.as_mut_ptr().cast(), MAX_WORD_BYTES as c_int);
        // SAFETY: the handle is valid, and Slurm writes at most the given length.
        let status = unsafe { sys::spank_getenv(self.0, name.as_ptr(), start, length) };
        let value = CStr::from_bytes_until_nul(&buffer).ok().filter(|_| status == 0)?;
        Some(value.to_string_lossy().into_owned())
    }

    pub fn job_has_variable(&self, name: &CStr) -> bool {
        let mut buffer: [c_char; 1] = [0];
        // SAFETY: the handle is valid, and Slurm writes at most the given length.
        let status = unsafe { sys::spank_getenv(self.0, name.as_ptr(), buffer.as_mut_ptr(), 1) };
        status == 0 || status == sys::ESPANK_NOSPACE
    }

    /// The value that the job gave for an option. It works in a prolog, where no callback runs.
    pub fn option_value(&self, mut option: sys::spank_option) -> Option<String> {
        let mut value: *mut c_char = std::ptr::null_mut();
        // SAFETY: the handle is valid, Slurm copies the option, and `value` is valid to write.
        let status = unsafe { sys::spank_option_getopt(self.0, &raw mut option, &raw mut value) };
        // SAFETY: on success it is null or a C string of Slurm's.
        (status == 0 && !value.is_null())
            .then(|| unsafe { CStr::from_ptr(value) }.to_string_lossy().into())
    }

    pub fn register_options(&self) {
        if matches!(context(), sys::S_CTX_SLURMD | sys::S_CTX_JOB_SCRIPT) {
            return;
        }
        let summary = sys::spank_option {
            name: c"gpuacct".as_ptr().cast_mut(),
            arginfo: c"quiet|summary".as_ptr().cast_mut(),
            usage: c"Leave the job's GPU summary out, or ask for it".as_ptr().cast_mut(),
            has_arg: 1,
            val: 0,
            cb: Some(on_option),
        };
        for mut option in [summary, crate::power::option()] {
            // SAFETY: Slurm copies the option and does not write to its strings.
            unsafe { sys::spank_option_register(self.0, &raw mut option) };
        }
    }
}

fn context() -> sys::spank_context_t {
    // SAFETY: it takes no arguments and reads a global.
    unsafe { sys::spank_context() }
}

/// None in Slurm's daemons.
pub fn submitter() -> Option<Submitter> {
    match context() {
        sys::S_CTX_LOCAL => Some(Submitter::Srun),
        sys::S_CTX_ALLOCATOR => Some(Submitter::Allocator),
        _ => None,
    }
}

/// A wrong value is refused where it is typed, and never on the node.
unsafe extern "C" fn on_option(_: c_int, value: *const c_char, remote: c_int) -> c_int {
    // SAFETY: Slurm passes null or a C string.
    let wish = match (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_bytes()) {
        Some(b"quiet") => Some(Wish::Quiet),
        Some(b"summary") => Some(Wish::Summary),
        _ => None,
    };
    WISH.store(wish.map_or(0, |wish| wish as u8), Ordering::Relaxed);
    if wish.is_some() || remote != 0 {
        return 0;
    }
    log_error(
        "the values of --gpuacct are `quiet`, which leaves out the summary, and `summary`, \
         which writes it to any output file, or when srun or salloc ends",
    );
    -1
}

pub fn wish() -> Option<Wish> {
    [Wish::Quiet, Wish::Summary]
        .into_iter()
        .find(|&wish| wish as u8 == WISH.load(Ordering::Relaxed))
}

fn log(logger: unsafe extern "C" fn(*const c_char, ...), line: &str) {
    if let Ok(line) = CString::new(line.replace(char::is_control, " ")) {
        // SAFETY: the format takes exactly the one C string that follows it.
        unsafe { logger(c"gpuacct: %s".as_ptr(), line.as_ptr()) };
    }
}

pub fn log_error(line: &str) {
    log(sys::slurm_error, line);
}

pub fn log_verbose(line: &str) {
    log(sys::slurm_verbose, line);
}
