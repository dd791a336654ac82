//! A file system that does not answer delays only the requests that need it.

#![cfg(feature = "cli")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, RwLock};

use super::Site;
use crate::common::{self, Process, on_both_backends};
use crate::support::{head, pattern};

/// The length of every file on the mount.
const LEN: usize = 200_000;

/// The opcodes of the FUSE protocol.
const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;

/// For how many seconds the kernel may cache names and attributes, and so needs no answer for them.
const VALID: u64 = 3600;

/// The protocol's structures, as words of 64 bits. The first of two halves is the low one.
fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// `fuse_attr`. Node 1 is the folder.
fn attributes(node: u64) -> Vec<u8> {
    let mode = if node == 1 { 0o040_755 } else { 0o100_644 };
    words(&[node, LEN as u64, 0, 1, 1, 1, 0, mode << 32, 1, 0, 0])
}

/// Serves a folder in which every number is a file. It answers nothing while `gate` is locked.
fn serve_fuse(mut device: File, gate: &RwLock<()>) {
    let (mut request, content) = (vec![0; 1 << 20], pattern(LEN));
    loop {
        match device.read(&mut request) {
            Ok(_) => drop(gate.read()),
            // The device is not mounted yet.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                std::thread::yield_now();
                continue;
            }
            Err(_) => return,
        }
        let word = |index: usize| u64::from_le_bytes(request[8 * index..][..8].try_into().unwrap());
        let (opcode, id, node) = ((word(0) >> 32) as u32, word(1), word(2));
        let reply = match opcode {
            INIT => Ok(words(&[7 | 22 << 32, 128 << 10, 4096 << 32])),
            LOOKUP => {
                let name = std::ffi::CStr::from_bytes_until_nul(&request[40..]).unwrap();
                let node = name.to_str().unwrap().parse::<u64>().map_err(|_| libc::ENOENT);
                node.map(|it| [words(&[it + 2, 0, VALID, VALID, 0]), attributes(it + 2)].concat())
            }
            GETATTR => Ok([words(&[VALID, 0]), attributes(node)].concat()),
            OPEN => Ok(words(&[0, 0])),
            READ => {
                let rest = &content[LEN.min(word(6) as usize)..];
                Ok(rest[..rest.len().min(word(7) as u32 as usize)].to_vec())
            }
            STATFS => Ok(words(&[0; 10])),
            FLUSH | RELEASE => Ok(Vec::new()),
            FORGET | BATCH_FORGET | INTERRUPT => continue,
            _ => Err(libc::ENOSYS),
        };
        let (error, body) = reply.map_or_else(|errno| (-errno, Vec::new()), |body| (0, body));
        let header = words(&[(16 + body.len() as u64) | (error as u64) << 32, id]);
        let _ = device.write(&[header, body].concat());
    }
}

on_both_backends!(
    fn sleeping_mount_stalls_no_worker_and_takes_few_threads(backend: Backend) {
        let open_device = || File::options().read(true).write(true).open("/dev/fuse");
        let may_mount = Command::new("unshare").args(["--mount", "true"]).output();
        if open_device().is_err() || !may_mount.is_ok_and(|it| it.status.success()) {
            return common::cannot_run("mounting FUSE takes root, unshare and /dev/fuse");
        }
        let site = Site::new();
        fs::create_dir(site.path("mount")).unwrap();
        // The mount is the served folder, and then a folder inside it.
        for (served, prefix) in [("mount", ""), ("", "/mount")] {
            let device = open_device().unwrap();
            let script = r#"mount -i -t fuse -o fd=1,rootmode=40000,user_id=0,group_id=0 slow "$1" &&
                exec "$0" serve "$2" --listen 127.0.0.1:0 --workers 1 --backend "$3" >/dev/null"#;
            let mut command = Command::new("unshare");
            command.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_corelane")]);
            command.args([site.path("mount"), site.path(served)]).arg(backend.to_string());
            command.stdout(device.try_clone().unwrap());
            let gate = Arc::new(RwLock::new(()));
            let its_gate = Arc::clone(&gate);
            std::thread::spawn(move || serve_fuse(device, &its_gate));
            let server = Process::start(&mut command);
            let mut bystander = server.connect();
            assert!(bystander.get(&format!("{prefix}/0")).body == pattern(LEN));

            // The kernel has the name of the first file cached, and would still wait to open it.
            let asleep = gate.write().unwrap();
            std::thread::sleep(std::time::Duration::from_secs(1));
            let mut clients: Vec<_> = (0..40).map(|_| server.connect()).collect();
            for (name, client) in clients.iter_mut().enumerate() {
                client.send(head(&format!("GET {prefix}/{name}"), &[]));
            }
            for round in 0..20 {
                assert_eq!(bystander.get("/.hidden").status, 404);
                if !prefix.is_empty() {
                    site.write("local", round.to_string());
                    assert_eq!(bystander.get("/local").text(), round.to_string());
                }
            }
            assert!(fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().count() <= 24);
            drop(asleep);
            clients.iter_mut().for_each(|client| assert!(client.response().body == pattern(LEN)));
        }
    }
);
