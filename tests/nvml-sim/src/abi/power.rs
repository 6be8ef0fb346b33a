//! Reading and setting the power limit.

use super::*;
use crate::now_us;
use crate::script::PowerLimit;

const NO_PERMISSION: Status = 4;

fn milliwatts(watts: f64) -> c_uint {
    (watts * 1e3).round() as c_uint
}

/// Without persistence mode the driver unloads when nothing uses it, and forgets the limits.
pub(super) fn forget_limits_if_unloaded(dir: &Path, machine: &Machine, script: &Script) {
    let is_alive = |pid: &u32| Path::new(&format!("/proc/{pid}")).exists();
    let is_in_use = || {
        script.clients.iter().any(is_alive) || script.loads.iter().any(|it| it.end_us > now_us())
    };
    if machine.quirks.no_persistence && !script.limits.is_empty() && !is_in_use() {
        let default = |card: &machine::Card| {
            let watts = card.model.profile().limit_watts;
            Event::PowerLimit(PowerLimit { minor: card.minor, at_us: now_us(), watts })
        };
        let _ = script::append(dir, &Vec::from_iter(machine.cards.iter().map(default)));
    }
}

export! {
    fn nvmlDeviceGetPowerManagementLimit(device: Handle, mw: Out<c_uint>) {
        device.card(|gpu| mw.set(milliwatts(gpu.set_limit_watts(now_us()))))
    }

    fn nvmlDeviceGetEnforcedPowerLimit(device: Handle, mw: Out<c_uint>) {
        device.card(|gpu| mw.set(milliwatts(gpu.set_limit_watts(now_us()))))
    }

    fn nvmlDeviceGetPowerManagementLimitConstraints(device: Handle, min_mw: Out<c_uint>, max_mw: Out<c_uint>) {
        device.card(|gpu| {
            min_mw.set(milliwatts(gpu.profile().min_limit_watts))?;
            max_mw.set(milliwatts(gpu.profile().limit_watts))
        })
    }

    fn nvmlDeviceSetPowerManagementLimit(device: Handle, mw: c_uint) {
        let dir = with_driver(|driver| Ok(driver.dir.clone()))?;
        device.card(|gpu| {
            let watts = f64::from(mw) / 1e3;
            if !rustix::process::geteuid().is_root() {
                return Err(NO_PERMISSION);
            }
            if !gpu.profile().allows_limit(watts) {
                return Err(INVALID_ARGUMENT);
            }
            let limit = PowerLimit { minor: gpu.card.minor, at_us: now_us(), watts };
            script::append(&dir, &[Event::PowerLimit(limit)]).map_err(|_| DRIVER_NOT_LOADED)
        })
    }
}
