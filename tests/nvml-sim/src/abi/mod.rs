//! NVML's C interface. Every exported function trusts its caller's pointers, as NVML does.

#![allow(non_snake_case)]

/// Exports functions that return `Result<(), Status>` as C functions that return a status.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> Status {
            spend_for(stringify!($name));
            let call = || -> Outcome { supported(stringify!($name))?; $body };
            call().err().unwrap_or(SUCCESS)
        }
    )*};
}

mod events;
mod gpm;
mod identity;
mod latency;
mod metrics;
mod power;
mod processes;

use std::ffi::{CStr, OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use crate::machine::{self, Machine, Quirks};
use crate::model::Gpu;
use crate::script::{self, Event, Fault, Script};

type Status = c_uint;
type Outcome<T = ()> = Result<T, Status>;

const SUCCESS: Status = 0;
const UNINITIALIZED: Status = 1;
const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const TIMEOUT: Status = 10;
const GPU_IS_LOST: Status = 15;
const LIBRARY_MISMATCH: Status = 18;
const VERSION_MISMATCH: Status = 25;

const POLL: Duration = Duration::from_millis(20);

/// A pointer to a result, which the caller has made valid to read and write.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn get(&mut self) -> Outcome<&mut T> {
        // SAFETY: NVML's contract: it is null or valid.
        unsafe { self.0.as_mut() }.ok_or(INVALID_ARGUMENT)
    }

    fn set(mut self, value: T) -> Outcome {
        self.get().map(|place| *place = value)
    }

    fn slice<'a>(self, length: usize) -> &'a mut [T] {
        if self.0.is_null() {
            return &mut [];
        }
        // SAFETY: NVML's contract: it points to as many entries as the caller says.
        unsafe { std::slice::from_raw_parts_mut(self.0, length) }
    }

    /// The usual two-step list: `count` says how much room there is, and then how much is needed.
    fn fill(self, mut count: Out<c_uint>, items: Vec<T>) -> Outcome {
        let room = self.slice(*count.get()? as usize);
        count.set(items.len() as c_uint)?;
        let room = room.get_mut(..items.len()).ok_or(INSUFFICIENT_SIZE)?;
        room.iter_mut().zip(items).for_each(|(place, item)| *place = item);
        Ok(())
    }
}

impl Out<c_char> {
    fn text(self, room: c_uint, text: &str) -> Outcome {
        let mut room = room;
        self.fill(Out(&raw mut room), text.bytes().chain([0]).map(|byte| byte as c_char).collect())
    }
}

/// `(index + 1) × 256`, plus `instance + 1` for a MIG instance.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
struct Handle(usize);

impl Handle {
    fn new(index: usize, instance: Option<usize>) -> Self {
        Self((index + 1) * 256 + instance.map_or(0, |instance| instance + 1))
    }

    fn index(self) -> usize {
        (self.0 / 256).wrapping_sub(1)
    }

    fn instance(self) -> Option<usize> {
        (self.0 % 256).checked_sub(1)
    }

    /// Looks at the GPU, unless a fault is in the way.
    fn look<T>(self, look: impl FnOnce(Gpu) -> Outcome<T>) -> Outcome<T> {
        loop {
            let guard = driver()?;
            let Driver { machine, script, .. } = guard.as_ref().ok_or(UNINITIALIZED)?;
            let card = machine.cards.get(self.index()).ok_or(INVALID_ARGUMENT)?;
            if script.suffers(card.minor, Fault::Lost) {
                return Err(GPU_IS_LOST);
            }
            if !script.suffers(card.minor, Fault::Hang) {
                return look(Gpu { card, instance: self.instance(), script });
            }
            drop(guard);
            std::thread::sleep(POLL);
        }
    }

    /// For what a MIG instance does not have.
    fn card<T>(self, look: impl FnOnce(Gpu) -> Outcome<T>) -> Outcome<T> {
        self.look(|gpu| require(gpu.instance.is_none()).and_then(|()| look(gpu)))
    }
}

fn require(is_supported: bool) -> Outcome {
    if is_supported { Ok(()) } else { Err(NOT_SUPPORTED) }
}

struct Driver {
    dir: PathBuf,
    machine: Arc<Machine>,
    script: Script,
    attachments: u32,
    attached_us: i64,
}

static DRIVER: RwLock<Option<Driver>> = RwLock::new(None);

/// With the script read up to date.
fn driver() -> Outcome<RwLockReadGuard<'static, Option<Driver>>> {
    let read = || DRIVER.read().unwrap_or_else(PoisonError::into_inner);
    let is_behind = read().as_ref().is_some_and(|driver| driver.script.is_behind());
    if is_behind {
        drop(driver_to_change()?);
    }
    Ok(read())
}

fn driver_to_change() -> Outcome<RwLockWriteGuard<'static, Option<Driver>>> {
    let mut guard = DRIVER.write().unwrap_or_else(PoisonError::into_inner);
    guard
        .iter_mut()
        .try_for_each(|driver| driver.script.catch_up())
        .map_err(|_| DRIVER_NOT_LOADED)?;
    Ok(guard)
}

/// For what has stayed the same since NVML started. The script is not read on.
fn with_driver<T>(look: impl FnOnce(&Driver) -> Outcome<T>) -> Outcome<T> {
    look(DRIVER.read().unwrap_or_else(PoisonError::into_inner).as_ref().ok_or(UNINITIALIZED)?)
}

/// Spends what a call of `function` takes, but for what depends on its arguments.
fn spend_for(function: &str) {
    let quick_us = || with_driver(|driver| Ok(driver.machine.quirks.quick_call_us)).ok().flatten();
    spend(latency::cost_us(function, quick_us));
}

/// Does nothing unless the machine is slow.
fn spend(length_us: u64) {
    if length_us > 0 && with_driver(|driver| Ok(driver.machine.quirks.slow)) == Ok(true) {
        latency::spin(length_us);
    }
}

fn quirks() -> Outcome<Quirks> {
    with_driver(|driver| Ok(driver.machine.quirks.clone()))
}

/// Takes time inside the lock that the real driver has for all cards.
fn take_turn(length_ms: u64) {
    static TURN: Mutex<()> = Mutex::new(());
    if length_ms > 0 {
        let _turn = TURN.lock();
        std::thread::sleep(Duration::from_millis(length_ms));
    }
}

/// A family of functions that the real library cannot take from two threads at once.
struct Unsafe {
    name: &'static str,
    is_entered: AtomicBool,
}

impl Unsafe {
    const fn new(name: &'static str) -> Self {
        Self { name, is_entered: AtomicBool::new(false) }
    }

    /// Aborts the process if another thread is inside.
    fn run(&self, call: impl FnOnce() -> Outcome) -> Outcome {
        if self.is_entered.swap(true, Ordering::SeqCst) {
            eprintln!("simulated NVML: two threads are in {} at once", self.name);
            std::process::abort();
        }
        std::thread::sleep(Duration::from_millis(
            quirks().map_or(0, |quirks| quirks.unsafe_call_ms),
        ));
        let outcome = call();
        self.is_entered.store(false, Ordering::SeqCst);
        outcome
    }
}

fn supported(function: &str) -> Outcome {
    let guard = DRIVER.read().unwrap_or_else(PoisonError::into_inner);
    require(
        guard.iter().flat_map(|driver| &driver.machine.unsupported).all(|name| name != function),
    )
}

/// Hooks clear the environment, so the library's own path is the only way to be told anything.
fn own_directory() -> Option<PathBuf> {
    // SAFETY: the structure is valid when zeroed, and on success its name is a C string.
    let path = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(own_directory as *const _, &raw mut found) != 0;
        is_found.then(|| CStr::from_ptr(found.dli_fname))?
    };
    Some(machine::directory(Path::new(OsStr::from_bytes(path.to_bytes())).parent()?))
}

fn note_client(dir: &Path, change: i32) {
    let _ = script::append(dir, &[Event::Clients { pid: std::process::id(), change }]);
}

fn attach() -> Outcome {
    let dir = own_directory().ok_or(DRIVER_NOT_LOADED)?;
    let machine = Machine::load(&dir).map_err(|_| DRIVER_NOT_LOADED)?;
    let mut script = Script::open(&dir).map_err(|_| DRIVER_NOT_LOADED)?;
    while machine.cards.iter().any(|card| script.suffers(card.minor, Fault::HangInit)) {
        std::thread::sleep(POLL);
        script.catch_up().map_err(|_| DRIVER_NOT_LOADED)?;
    }
    // A library that was loaded before the driver was upgraded no longer fits the kernel's module.
    static VERSION: OnceLock<String> = OnceLock::new();
    let is_new_load = VERSION.get().is_none();
    if *VERSION.get_or_init(|| machine.driver.clone()) != machine.driver {
        return Err(LIBRARY_MISMATCH);
    }
    let Quirks { leaks_at_load, leaks_at_init, .. } = machine.quirks;
    for _ in 0..leaks_at_init + u32::from(leaks_at_load && is_new_load) {
        std::mem::forget(rustix::event::eventfd(0, rustix::event::EventfdFlags::empty()));
    }
    power::forget_limits_if_unloaded(&dir, &machine, &script);
    note_client(&dir, 1);
    std::thread::sleep(Duration::from_millis(machine.quirks.init_ms));
    if machine.quirks.prints {
        println!("WARNING: this is a simulated NVML.");
    }
    let fresh = Driver {
        dir,
        machine: machine.into(),
        script,
        attachments: 0,
        attached_us: crate::now_us(),
    };
    driver_to_change()?.get_or_insert(fresh).attachments += 1;
    spend(latency::INIT_US);
    Ok(())
}

export! {
    fn nvmlInit_v2() { attach() }

    fn nvmlInitWithFlags(_flags: c_uint) { attach() }

    fn nvmlShutdown() {
        std::thread::sleep(Duration::from_millis(quirks()?.shutdown_ms));
        let mut guard = driver_to_change()?;
        let driver = guard.as_mut().ok_or(UNINITIALIZED)?;
        note_client(&driver.dir, -1);
        driver.attachments -= 1;
        guard.take_if(|driver| driver.attachments == 0);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_status: Status) -> *const c_char {
    c"simulated NVML error".as_ptr()
}
