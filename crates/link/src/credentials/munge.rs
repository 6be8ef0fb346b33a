//! MUNGE's two calls. The library is loaded at run time, so that a site without MUNGE does not
//! need it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use anyhow::{Result, bail};
use libloading::Library;

use super::Verified;

const OPTION_SOCKET: c_int = 8;
const OPTION_UID_RESTRICTION: c_int = 9;

type Context = *mut c_void;

pub struct Munge {
    socket: Option<CString>,
    create: unsafe extern "C" fn() -> Context,
    destroy: unsafe extern "C" fn(Context),
    set: unsafe extern "C" fn(Context, c_int, ...) -> c_int,
    describe: unsafe extern "C" fn(Context) -> *const c_char,
    encode: unsafe extern "C" fn(*mut *mut c_char, Context, *const u8, c_int) -> c_int,
    decode: unsafe extern "C" fn(
        *const c_char,
        Context,
        *mut *mut u8,
        *mut c_int,
        *mut u32,
        *mut u32,
    ) -> c_int,
    /// Keeps the functions above alive.
    _library: Library,
}

impl Munge {
    /// Without `socket`, libmunge uses its own default.
    pub fn load(socket: Option<&Path>) -> Result<Self> {
        let socket = socket.map(|path| CString::new(path.as_os_str().as_bytes())).transpose()?;
        // SAFETY: libmunge has no load-time side effects, and the types are those of munge.h.
        unsafe {
            let library = Library::new("libmunge.so.2")?;
            Ok(Self {
                socket,
                create: *library.get(b"munge_ctx_create")?,
                destroy: *library.get(b"munge_ctx_destroy")?,
                set: *library.get(b"munge_ctx_set")?,
                describe: *library.get(b"munge_ctx_strerror")?,
                encode: *library.get(b"munge_encode")?,
                decode: *library.get(b"munge_decode")?,
                _library: library,
            })
        }
    }

    /// Each call gets a context of its own, since one cannot be shared between threads.
    fn call(&self, function: impl FnOnce(Context) -> c_int) -> Result<()> {
        // SAFETY: the context is checked for null and destroyed once, and its message is a C
        // string or null that is copied before then.
        let (status, message) = unsafe {
            let context = (self.create)();
            if context.is_null() {
                bail!("libmunge is out of memory");
            }
            if let Some(socket) = &self.socket {
                (self.set)(context, OPTION_SOCKET, socket.as_ptr());
            }
            let status = function(context);
            let text = (self.describe)(context);
            let message =
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            (self.destroy)(context);
            (status, message)
        };
        if status != 0 {
            bail!(message.unwrap_or(format!("error {status}")));
        }
        Ok(())
    }

    /// A credential that holds this process's uid and `payload`, and that `reader` can decode once.
    pub fn encode(&self, payload: &str, reader: u32) -> Result<String> {
        let mut credential = ptr::null_mut();
        // SAFETY: the option takes a uid, the payload's length is its own, and on success the result
        // is a C string from malloc.
        unsafe {
            let length = payload.len() as c_int;
            self.call(|context| {
                (self.set)(context, OPTION_UID_RESTRICTION, reader);
                (self.encode)(&raw mut credential, context, payload.as_ptr(), length)
            })?;
            let text = CStr::from_ptr(credential).to_string_lossy().into_owned();
            libc::free(credential.cast());
            Ok(text)
        }
    }

    pub fn decode(&self, credential: &str) -> Result<Verified> {
        let credential = CString::new(credential)?;
        let mut payload = ptr::null_mut();
        let mut length = 0;
        let mut uid = u32::MAX;
        let mut gid = u32::MAX;
        // SAFETY: the results are valid to write. The payload is null, or `length` bytes from
        // malloc, even where the credential is refused as expired or replayed.
        unsafe {
            let outcome = self.call(|context| {
                (self.decode)(
                    credential.as_ptr(),
                    context,
                    &raw mut payload,
                    &raw mut length,
                    &raw mut uid,
                    &raw mut gid,
                )
            });
            let bytes = (!payload.is_null())
                .then(|| std::slice::from_raw_parts(payload, length as usize).to_vec());
            libc::free(payload.cast());
            outcome.map(|()| Verified { uid, payload: bytes.unwrap_or_default() })
        }
    }
}
