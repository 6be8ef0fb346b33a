//! The symbols that Slurm looks up.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::sync::atomic::{AtomicU32, Ordering};

use gpuacct_slurm::release::Release;

use crate::guard::guard;
use crate::hooks;
use crate::spank::{self, Spank, sys};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 8] = *b"gpuacct\0";

#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";

/// Slurm loads only a plugin that claims its own release. Zero is refused by all of them.
#[unsafe(export_name = "plugin_version")]
static VERSION: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = claim_hosts_release;

extern "C" fn claim_hosts_release() {
    // SAFETY: the name is a C string, and a missing symbol gives null.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"slurm_api_version".as_ptr()) };
    // SAFETY: slurm.h declares `long slurm_api_version(void)`, and null becomes `None`.
    let api_version: Option<extern "C" fn() -> c_long> = unsafe { std::mem::transmute(symbol) };
    if let Some(release) =
        api_version.and_then(|version| Release::of_api((version() >> 16) as usize))
    {
        VERSION.store(release.plugin_version(), Ordering::Relaxed);
    }
}

macro_rules! export {
    ($($symbol:ident => $hook:path,)*) => {$(
        /// # Safety
        /// `handle` is Slurm's, and `words` points to `count` C strings.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(
            handle: sys::spank_t,
            count: c_int,
            words: *const *const c_char,
        ) -> c_int {
            let hook = || {
                // SAFETY: each index is below `count`.
                let word = |i| unsafe { CStr::from_ptr(*words.offset(i as isize)) };
                let words: Vec<_> = (0..count).map(|i| word(i).to_string_lossy().into()).collect();
                // SAFETY: the handle is valid until this hook returns.
                $hook(&unsafe { Spank::new(handle) }, &words);
            };
            guard(hook, |panic| spank::log_error(&format!("internal error, ignored: {panic}")))
        }
    )*};
}

export! {
    slurm_spank_init => hooks::init,
    slurm_spank_init_post_opt => hooks::init_post_opt,
    slurm_spank_job_prolog => hooks::prolog,
    slurm_spank_local_user_init => hooks::local_user_init,
    slurm_spank_task_init => hooks::task_init,
    slurm_spank_task_post_fork => hooks::task_post_fork,
    slurm_spank_task_exit => hooks::task_exit,
    slurm_spank_exit => hooks::exit,
    slurm_spank_job_epilog => hooks::epilog,
}
