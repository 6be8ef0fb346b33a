//! The programs among the processes of one step. Only the lookout's thread uses this, since it can block.
//!
//! A *command* is a process that the step's script has started, directly or through shells and
//! launchers. Its children are not looked at, unless they appear on a card.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::process::Process;
use super::program::Role;

/// Of the processes that one look at a step examines, and of those on cards that it remembers.
const MAX_PROCESSES: usize = 128;
const COMMAND_LINE_PATIENCE: Duration = Duration::from_millis(250);
const MAX_STUCK_READERS: usize = 16;

/// A step to be watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// Its slurmstepd.
    pub step: Process,
    /// False for the extern step, whose only child is Slurm's own `sleep`.
    pub has_commands: bool,
    pub wants_names: bool,
}

/// A command that has no process on a card, or those of its processes on cards that have one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub command: Process,
    /// On the boot clock.
    pub start_ms: i64,
    pub name: Option<String>,
    pub gpu_pids: Vec<u32>,
}

pub struct StepTree {
    watch: Watch,
    /// Each with its name, which stays when it changes its title.
    commands: Vec<(Process, Option<String>)>,
    /// A [`Program`] for each process that has been on a card.
    on_gpus: Vec<(Process, Program)>,
}

impl StepTree {
    pub fn new(watch: Watch) -> Self {
        Self { watch, commands: Vec::new(), on_gpus: Vec::new() }
    }

    /// `lineage` is the process and its ancestors, from the youngest.
    pub fn add_gpu_process(&mut self, lineage: &[Process]) {
        let Some(&process) = lineage.first() else { return };
        if self.on_gpus.len() == MAX_PROCESSES || self.on_gpus.iter().any(|it| it.0 == process) {
            return;
        }
        // One that has left its parents has init's or a stranger's above it.
        let depth = lineage.iter().position(|&it| it == self.watch.step).unwrap_or(1);
        let roles: Vec<_> = lineage[..depth].iter().map(|&it| (it, self.role(it))).collect();
        let command = roles.iter().rfind(|(_, role)| *role != Some(Role::Wrapper));
        let command = command.map_or(process, |(command, _)| *command);

        let roles = || roles.iter().filter_map(|(_, role)| role.clone());
        let name = (roles().find(|role| matches!(role, Role::Program(_))))
            .and_then(Role::into_name)
            .or_else(|| self.commands.iter().find(|it| it.0 == command)?.1.clone())
            .or_else(|| roles().find_map(Role::into_name));
        let (start_ms, gpu_pids) = (process.start_ms(), vec![process.pid()]);
        self.on_gpus.push((process, Program { command, start_ms, name, gpu_pids }));
    }

    /// What the step is running now.
    pub fn programs(&mut self) -> Vec<Program> {
        self.on_gpus.retain(|(process, _)| process.is_alive());
        if self.watch.has_commands && self.watch.wants_names {
            self.commands = self.find_commands();
        }
        let mut programs: Vec<Program> = Vec::new();
        for (_, found) in &self.on_gpus {
            let is_same = |it: &&mut Program| it.command == found.command && it.name == found.name;
            match programs.iter_mut().find(is_same) {
                Some(same) => same.gpu_pids.extend(&found.gpu_pids),
                None => programs.push(found.clone()),
            }
        }
        for &(command, ref name) in &self.commands {
            if programs.iter().all(|program| program.command != command) {
                let (start_ms, name) = (command.start_ms(), name.clone());
                programs.push(Program { command, start_ms, name, gpu_pids: Vec::new() });
            }
        }
        programs
    }

    fn find_commands(&self) -> Vec<(Process, Option<String>)> {
        let mut commands = Vec::new();
        let mut pending = self.watch.step.all_children();
        for _ in 0..MAX_PROCESSES {
            let Some(process) = pending.pop() else { break };
            match self.commands.iter().find(|known| known.0 == process) {
                Some(known) => commands.push(known.clone()),
                None => match self.role(process) {
                    Some(Role::Wrapper) => pending.extend(process.all_children()),
                    Some(Role::Bystander) | None => {}
                    Some(role) => commands.push((process, role.into_name())),
                },
            }
        }
        commands
    }

    /// None if the process has ended, or the site wants no names.
    fn role(&self, process: Process) -> Option<Role> {
        let executable = self.watch.wants_names.then(|| process.program()).flatten()?;
        Some(Role::of(&executable.to_string_lossy(), || patiently(move || process.command_line())))
    }
}

/// Gives up on a read that blocks, as that of a command line does while its process waits for a
/// file system. The other jobs' programs then still get their names.
fn patiently(read: impl FnOnce() -> Option<String> + Send + 'static) -> Option<String> {
    static READERS: AtomicUsize = AtomicUsize::new(0);
    if READERS.load(Ordering::Relaxed) >= MAX_STUCK_READERS {
        return None;
    }
    let (sender, receiver) = mpsc::channel();
    let reader = move || {
        READERS.fetch_add(1, Ordering::Relaxed);
        let text = read();
        READERS.fetch_sub(1, Ordering::Relaxed);
        sender.send(text)
    };
    thread::Builder::new().spawn(reader).ok()?;
    receiver.recv_timeout(COMMAND_LINE_PATIENCE).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_blocks_is_given_up_on() {
        let (release, stuck) = mpsc::channel::<String>();
        assert_eq!(patiently(move || stuck.recv().ok()), None);
        drop(release);
    }
}
