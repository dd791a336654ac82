//! Under a filter like Docker's default one, which answers io_uring's calls with an error.

use std::collections::BTreeMap;

use corelane::Backend;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::common::{self, Process, example};

/// Runs `test` on a thread, whose children inherit the filter, for each way to deny io_uring.
fn denied(test: fn(&str)) {
    let all = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    let mut cases = vec![(&all[..], libc::EPERM, "EPERM"), (&all[..], libc::ENOSYS, "ENOSYS")];
    if common::has(Backend::IoUring) {
        cases.extend([(&all[1..2], libc::EPERM, "seccomp"), (&all[2..], libc::EPERM, "seccomp")]);
        cases.push((&all[..1], libc::ENOMEM, "RLIMIT_MEMLOCK"));
    }
    for (calls, errno, cause) in cases {
        let rules: BTreeMap<_, _> = calls.iter().map(|&call| (call, Vec::new())).collect();
        let (deny, arch) =
            (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, deny, arch).unwrap();
        let run = move || {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            test(cause);
        };
        std::thread::spawn(run).join().unwrap();
    }
}

#[test]
fn auto_serves_on_epoll_and_says_why_once() {
    denied(|cause| {
        let server = Process::start(example("json_server").env("CORELANE_WORKERS", "2"));
        assert_eq!(server.connect().get("/json").status, 200);
        let log = server.log();
        assert!(log.contains(cause) && log.contains("backend epoll;"), "{log}");
        assert_eq!(log.matches("using epoll").count(), 1, "{log}");
    });
}

#[test]
fn asking_for_io_uring_is_an_error_with_the_cause_and_the_cure() {
    denied(|cause| {
        let output = example("json_server").env("CORELANE_BACKEND", "io_uring").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(
            ["io_uring", cause, "CORELANE_BACKEND=epoll"].iter().all(|it| said.contains(it)),
            "{said}"
        );
    });
}
