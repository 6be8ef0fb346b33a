//! Runs a program from inside Slurm's processes, where descriptors 0 to 2 may be closed, others
//! leak, and signals are blocked. A job hangs if its prolog's descriptors are kept open.

use std::ffi::{CString, c_char, c_int, c_short};
use std::io::{self, PipeReader, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

use gpuacct_slurm::plugin_arguments::{ASKS_FOR_MORE_TIME, MORE_TIME};

const MAX_OUTPUT_BYTES: usize = 8192;

/// What a child gets as its standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stdin {
    Null,
    /// This process's stderr, which is the batch job's or the user's. The child writes to it in our
    /// place, so that a write that blocks can be given up on.
    OurStderr,
}

pub struct Child {
    pid: libc::pid_t,
    output: PipeReader,
}

impl Child {
    /// The program leads its own process group. Its stdout and stderr share one pipe.
    pub fn spawn(
        program: &str,
        words: &[String],
        environment: &[String],
        stdin: Stdin,
    ) -> io::Result<Self> {
        let c_strings = |texts: &[String]| -> Result<Vec<_>, _> {
            texts.iter().map(|text| CString::new(text.as_str())).collect()
        };
        let words = c_strings(&[&[program.to_owned()], words].concat())?;
        // A clone is never below descriptor 3.
        let (output, input) = io::pipe().and_then(|(r, w)| Ok((r.try_clone()?, w.try_clone()?)))?;
        let pid = posix_spawn(&words, &c_strings(environment)?, stdin, input.as_raw_fd())?;
        Ok(Self { pid, output })
    }

    /// Returns what it printed. At the deadline it is killed, with all that it started.
    pub fn finish(mut self, deadline: Instant) -> io::Result<String> {
        let (output, deadline) = self.read_until(deadline);
        match self.wait_until(deadline) {
            Some(status) if status != 0 && output.is_empty() => {
                let status: std::process::ExitStatus =
                    std::os::unix::process::ExitStatusExt::from_raw(status);
                Err(io::Error::other(status.to_string()))
            }
            Some(_) => Ok(String::from_utf8_lossy(&output).into_owned()),
            None => {
                // SAFETY: the child is not yet reaped, so the group is still its own.
                unsafe { libc::kill(-self.pid, libc::SIGKILL) };
                self.wait_until(Instant::now() + Duration::from_millis(50));
                Err(io::Error::new(io::ErrorKind::TimedOut, "it did not finish in time"))
            }
        }
    }

    /// Waits until it has closed its output, by which it says that the job need not wait for more.
    pub fn await_leave(&mut self, deadline: Instant) {
        self.read_until(deadline);
    }

    /// Returns its output, and the deadline, which is later if it has asked for more time.
    fn read_until(&mut self, mut deadline: Instant) -> (Vec<u8>, Instant) {
        let later = deadline + MORE_TIME;
        let mut output = Vec::new();
        let mut chunk = [0; 1024];
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let mut pipe =
                libc::pollfd { fd: self.output.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: it points to one valid `pollfd`.
            if unsafe { libc::poll(&raw mut pipe, 1, left.as_millis() as c_int + 1) } <= 0 {
                continue;
            }
            match self.output.read(&mut chunk) {
                Ok(length @ 1..) if output.len() < MAX_OUTPUT_BYTES => {
                    output.extend(&chunk[..length]);
                    if output.contains(&ASKS_FOR_MORE_TIME) {
                        output.retain(|&byte| byte != ASKS_FOR_MORE_TIME);
                        deadline = later;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
        (output, deadline)
    }

    /// The wait status, or none if it is still running.
    fn wait_until(&self, deadline: Instant) -> Option<c_int> {
        let mut pause = Duration::from_micros(50);
        loop {
            let mut status = 0;
            // SAFETY: `status` is valid to write. An error means that Slurm has reaped the child.
            if unsafe { libc::waitpid(self.pid, &raw mut status, libc::WNOHANG) } != 0 {
                return Some(status);
            }
            thread::sleep(pause.min(deadline.checked_duration_since(Instant::now())?));
            pause *= 2;
        }
    }
}

fn open_descriptors() -> io::Result<Vec<c_int>> {
    let number = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    Ok(fs::read_dir("/proc/self/fd")?.filter_map(number).filter(|&fd| fd > 2).collect())
}

/// Not `fork`, which would copy slurmstepd and run its fork handlers.
fn posix_spawn(
    words: &[CString],
    environment: &[CString],
    stdin: Stdin,
    output: c_int,
) -> io::Result<libc::pid_t> {
    let pointers = |strings: &[CString]| -> Vec<*mut c_char> {
        strings.iter().map(|s| s.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
    };
    let argv = pointers(words);
    let envp = pointers(environment);
    let inherited = open_descriptors()?;
    // The ids are reset because another thread of slurmstepd may be acting as the user just now.
    let flags = libc::POSIX_SPAWN_SETPGROUP
        | libc::POSIX_SPAWN_SETSIGMASK
        | libc::POSIX_SPAWN_SETSIGDEF
        | libc::POSIX_SPAWN_RESETIDS;
    let mut actions = MaybeUninit::uninit();
    let mut attributes = MaybeUninit::uninit();
    let mut signals = MaybeUninit::uninit();
    let actions = actions.as_mut_ptr();
    let attributes = attributes.as_mut_ptr();
    let signals = signals.as_mut_ptr();
    let mut pid = 0;
    // SAFETY: each structure is initialised before use and destroyed after it. `argv` and `envp`
    // end in null, and point into strings that outlive the call.
    let error = unsafe {
        libc::posix_spawn_file_actions_init(actions);
        match stdin {
            Stdin::Null => libc::posix_spawn_file_actions_addopen(
                actions,
                0,
                c"/dev/null".as_ptr(),
                libc::O_RDONLY,
                0,
            ),
            Stdin::OurStderr => libc::posix_spawn_file_actions_adddup2(actions, 2, 0),
        };
        libc::posix_spawn_file_actions_adddup2(actions, output, 1);
        libc::posix_spawn_file_actions_adddup2(actions, output, 2);
        for fd in inherited {
            libc::posix_spawn_file_actions_addclose(actions, fd);
        }
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setflags(attributes, flags as c_short);
        libc::sigemptyset(signals);
        libc::posix_spawnattr_setsigmask(attributes, signals);
        libc::sigfillset(signals);
        libc::posix_spawnattr_setsigdefault(attributes, signals);
        let error = libc::posix_spawn(
            &raw mut pid,
            argv[0],
            actions,
            attributes,
            argv.as_ptr(),
            envp.as_ptr(),
        );
        libc::posix_spawnattr_destroy(attributes);
        libc::posix_spawn_file_actions_destroy(actions);
        error
    };
    if error == 0 { Ok(pid) } else { Err(io::Error::from_raw_os_error(error)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, patience: Duration) -> io::Result<String> {
        let words = ["-c", script].map(String::from);
        Child::spawn("/bin/sh", &words, &["A=1".into()], Stdin::Null)?
            .finish(Instant::now() + patience)
    }

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn the_child_gets_only_what_it_is_given() {
        let file = fs::File::open("/dev/null").unwrap();
        // SAFETY: it copies a descriptor that is open.
        let leaked = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, 100) };
        let script = format!("echo $A$HOME; test -e /proc/self/fd/{leaked} || echo closed >&2");
        assert_eq!(shell(&script, LONG).unwrap(), "1\nclosed\n");
    }

    #[test]
    fn the_child_is_root_while_slurm_acts_as_the_user() {
        let act_as = |uid: libc::c_long| {
            let unchanged: libc::c_long = -1;
            // SAFETY: it takes no pointers. Unlike seteuid, it changes this thread alone.
            unsafe { libc::syscall(libc::SYS_setresuid, unchanged, uid, unchanged) == 0 }
        };
        if !act_as(61001) {
            let why = b"SKIPPED the_child_is_root_while_slurm_acts_as_the_user: it needs root\n";
            return io::Write::write_all(&mut io::stderr(), why).unwrap();
        }
        let child = Child::spawn("/usr/bin/id", &["-u".into()], &[], Stdin::Null);
        assert!(act_as(0));
        assert_eq!(child.unwrap().finish(Instant::now() + LONG).unwrap(), "0\n");
    }

    #[test]
    fn a_child_that_hangs_is_given_up_on() {
        let error = shell("exec /bin/sleep 600", Duration::from_millis(20)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn a_silent_crash_and_a_missing_program_are_errors() {
        assert!(shell("kill -SEGV $$", LONG).unwrap_err().to_string().contains("SIGSEGV"));
        let missing = Child::spawn("/no/such/program", &[], &[], Stdin::Null).err().unwrap();
        assert_eq!(missing.kind(), io::ErrorKind::NotFound);
    }
}
