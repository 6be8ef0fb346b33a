//! Xid events. A set hears only of what happens after a card is registered with it.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::MutexGuard;
use std::time::Instant;

use nvml_wrapper_sys::bindings::nvmlEventData_t;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify;

use super::*;

const XID_EVENTS: u64 = 0x8;

/// Each card, with the number of incidents that have been looked at for it.
type Set = Mutex<Vec<(Handle, usize)>>;

fn members<'a>(set: *const Set) -> Outcome<MutexGuard<'a, Vec<(Handle, usize)>>> {
    // SAFETY: it is null, or came from nvmlEventSetCreate and has not been freed.
    Ok(unsafe { set.as_ref() }
        .ok_or(INVALID_ARGUMENT)?
        .lock()
        .unwrap_or_else(PoisonError::into_inner))
}

fn next_event(driver: &Driver, members: &mut [(Handle, usize)]) -> Option<nvmlEventData_t> {
    for (handle, seen) in members {
        for incident in &driver.script.incidents[*seen..] {
            *seen += 1;
            if let Fault::Xid { code, instance } = incident.fault
                && incident.minor == driver.machine.cards[handle.index()].minor
            {
                return Some(nvmlEventData_t {
                    device: handle.0 as _,
                    eventType: XID_EVENTS,
                    eventData: code.into(),
                    gpuInstanceId: instance.map_or(c_uint::MAX, |at| at as c_uint + 1),
                    computeInstanceId: instance.map_or(c_uint::MAX, |_| 0),
                });
            }
        }
    }
    None
}

thread_local! {
    static CHANGES: OnceCell<Option<Rc<OwnedFd>>> = const { OnceCell::new() };
}

fn watch_script() -> Option<Rc<OwnedFd>> {
    let script = with_driver(|driver| Ok(driver.dir.join(crate::script::FILE))).ok()?;
    let watch =
        inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok()?;
    inotify::add_watch(&watch, script, inotify::WatchFlags::MODIFY).ok().map(|_| watch.into())
}

/// Sleeps in the kernel where it can, since polling would show as the sampler's CPU time.
fn await_change(watch: Option<&OwnedFd>, timeout: Duration) {
    let Some(watch) = watch else { return std::thread::sleep(POLL.min(timeout)) };
    if poll(&mut [PollFd::new(watch, PollFlags::IN)], timeout.try_into().ok().as_ref()) == Ok(1) {
        let _ = rustix::io::read(watch, &mut [0; 1024]);
    }
}

export! {
    fn nvmlEventSetCreate(set: Out<*mut Set>) { set.set(Box::into_raw(Box::default())) }

    fn nvmlEventSetFree(set: Out<Set>) {
        // SAFETY: it came from nvmlEventSetCreate, and the caller is done with it.
        drop(unsafe { Box::from_raw(set.0) });
        Ok(())
    }

    fn nvmlDeviceRegisterEvents(device: Handle, types: u64, set: *const Set) {
        let seen = device.card(|gpu| require(types == XID_EVENTS).map(|()| gpu.script.incidents.len()))?;
        members(set).map(|mut members| members.push((device, seen)))
    }

    fn nvmlEventSetWait_v2(set: *const Set, event: Out<nvmlEventData_t>, timeout_ms: c_uint) {
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
        loop {
            let changes = CHANGES.with(|watch| watch.get_or_init(watch_script).clone());
            let next = next_event(driver()?.as_ref().ok_or(UNINITIALIZED)?, &mut members(set)?);
            if let Some(found) = next {
                return event.set(found);
            }
            await_change(changes.as_deref(), deadline.checked_duration_since(Instant::now()).ok_or(TIMEOUT)?);
        }
    }
}
