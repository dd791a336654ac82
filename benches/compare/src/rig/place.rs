//! Where a thread or a process runs: its namespace, its CPUs and its priority.

#![allow(unsafe_code, reason = "nix has no call that sets a priority, and `pre_exec` is unsafe")]

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::{prctl, signal::Signal};
use nix::unistd::Pid;

use super::namespace::{Namespace, on_a_thread};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Places have one real-time priority, under `SCHED_RR`. So no ordinary process disturbs a
/// measurement, and a yield passes the CPU to the next in line.
#[derive(Clone)]
pub struct Place {
    pub namespace: Namespace,
    cpus: CpuSet,
    is_real_time: bool,
}

impl Place {
    pub fn new(namespace: &Namespace, cpus: &[usize]) -> Result<Self> {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        Ok(Self { namespace: namespace.clone(), cpus: set, is_real_time: true })
    }

    /// The same place, under the ordinary scheduler.
    pub fn without_priority(self) -> Self {
        Self { is_real_time: false, ..self }
    }

    /// Does `work` on a thread that is placed here.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_a_thread(|| {
            self.take().context(
                "cannot get real-time priority (a container needs CAP_SYS_NICE and real-time quota)",
            )?;
            work()
        })
    }

    /// Makes `command` start here, and die with the thread that spawns it.
    pub fn confine<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let place = self.clone();
        let before_exec = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(place.take()?)
        };
        // SAFETY: the closure makes system calls only. It neither allocates nor locks.
        unsafe { command.pre_exec(before_exec) }
    }

    /// Lets a thread of another process run on any of these CPUs.
    pub fn spread(&self, thread: Pid) -> nix::Result<()> {
        sched_setaffinity(thread, &self.cpus)
    }

    fn take(&self) -> nix::Result<()> {
        self.namespace.enter()?;
        self.spread(THIS_THREAD)?;
        if !self.is_real_time {
            return Ok(());
        }
        let lowest = libc::sched_param { sched_priority: 1 };
        // SAFETY: `lowest` outlives the call.
        let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_RR, &lowest) };
        Errno::result(result).map(drop)
    }
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}
