//! Starting a process that can be given away to the service manager.
//!
//! systemd does not wait for a main process that was the child of another process when systemd was
//! told of it: a stop would send SIGKILL right after SIGTERM. So the successor is the child of a
//! go-between process. The go-between passes on the successor's exit status until the successor is
//! ready, and is then killed, which gives the successor to systemd.

use std::ffi::{CStr, OsStr};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use super::check;

/// The path that was given to `execve`, with its symbolic links unresolved.
pub(crate) fn executed_path() -> Option<PathBuf> {
    // SAFETY: the call takes no pointer.
    let name = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const libc::c_char;
    // SAFETY: the kernel has put a C string there, on the stack of the main thread.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// The new process of an upgrade, until it is ready. Dropping this kills the process.
pub(crate) struct SuccessorProcess {
    pid: libc::pid_t,
    go_between: Child,
}

impl SuccessorProcess {
    /// Runs `command`, with `shared` left open in it.
    pub(crate) fn spawn(mut command: Command, shared: BorrowedFd<'_>) -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        let (shared, pid_pipe) = (shared.as_raw_fd(), writer.as_raw_fd());
        // SAFETY: after the fork, this neither allocates nor takes a lock of ours. Both
        // descriptors stay open until `spawn` has returned, and the command is not used again.
        unsafe {
            command.pre_exec(move || match check(libc::fork())? {
                0 => {
                    let pid = libc::getpid().to_ne_bytes();
                    check(libc::write(pid_pipe, pid.as_ptr().cast(), pid.len()) as i64)?;
                    check(libc::fcntl(shared, libc::F_SETFD, 0)).map(drop)
                }
                child => go_between(child as libc::pid_t),
            });
        }
        let go_between = command.spawn()?;
        drop(writer);
        let mut pid = [0; size_of::<libc::pid_t>()];
        reader.read_exact(&mut pid)?;
        Ok(Self { pid: libc::pid_t::from_ne_bytes(pid), go_between })
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    /// The exit status of the process, or 128 plus the signal that killed it. `None` while it runs.
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        self.go_between.try_wait().ok()??.code()
    }

    /// Lets the process live on, as a child of the service manager or of init.
    pub(crate) fn release(mut self) {
        let _ = self.go_between.kill();
        let _ = self.go_between.wait();
    }
}

impl Drop for SuccessorProcess {
    fn drop(&mut self) {
        if let Ok(None) = self.go_between.try_wait() {
            // SAFETY: the call takes no pointer. The go-between still waits for that very process.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            let _ = self.go_between.wait();
        }
    }
}

/// Waits for `child`, and exits as a shell would.
///
/// # Safety
///
/// The process is a fresh fork, in which nothing will use a descriptor again.
unsafe fn go_between(child: libc::pid_t) -> ! {
    // SAFETY: the calls are async-signal-safe, and their pointers are to locals.
    unsafe {
        // The go-between's copies of the descriptors would keep the server's connections open.
        // `close_range` needs Linux 5.9.
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
            let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 0 };
            libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
            for fd in 0..RawFd::try_from(limit.rlim_cur).unwrap_or(RawFd::MAX) {
                libc::close(fd);
            }
        }
        let mut status = 0;
        while libc::waitpid(child, &raw mut status, 0) < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        let is_killed = libc::WIFSIGNALED(status);
        libc::_exit(if is_killed {
            128 + libc::WTERMSIG(status)
        } else {
            libc::WEXITSTATUS(status)
        })
    }
}
