//! The command and its wrapper, as an operator runs them, kept to a tree by `--root`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use corelane::internal::host::tune::{JOURNAL, Step, plan_to_shell};
use serde_json::Value;

use crate::fixtures::{Ran, Simulator, Tree, only, plan};

#[test]
fn richards_layout_comes_out_exactly() {
    let tree = Tree::c5n();
    tree.write("sys/class/net/ens5/queues/rx-2/rps_cpus", "0000000f");
    assert_eq!(tree.corelane("tune apply").status, 0);
    for (queue, xps) in ["00000001", "00000002", "00000004", "00000008"].iter().enumerate() {
        assert_eq!(tree.affinity(101 + queue), queue.to_string());
        assert_eq!(tree.read(&format!("sys/class/net/ens5/queues/tx-{queue}/xps_cpus")), *xps);
        assert_eq!(
            tree.read(&format!("sys/class/net/ens5/queues/rx-{queue}/rps_cpus")),
            "00000000"
        );
    }
    assert_eq!(tree.affinity(100), "0-3", "the management interrupt is left alone");
}

#[test]
fn raby_layout_comes_out_exactly() {
    let tree = Tree::c3();
    assert_eq!(tree.corelane("tune apply --only irq,rps,xps").status, 0);
    for (nic, queue, irq, cpu, rps, xps) in [
        ("eth0", 0, 101, "0", "000000fe", "000000ff"),
        ("eth0", 1, 102, "16", "00fe0000", "00ff0000"),
        ("eth1", 0, 201, "8", "0000fe00", "0000ff00"),
        ("eth1", 1, 202, "24", "fe000000", "ff000000"),
    ] {
        assert_eq!(tree.affinity(irq), cpu);
        assert_eq!(tree.read(&format!("sys/class/net/{nic}/queues/rx-{queue}/rps_cpus")), rps);
        assert_eq!(tree.read(&format!("sys/class/net/{nic}/queues/tx-{queue}/xps_cpus")), xps);
    }
    assert_eq!(tree.affinity(200), "0-31", "the mailbox is left alone");
}

#[test]
fn plan_changes_nothing_in_any_format() {
    let tree = Tree::c5n().with_kernel();
    let before = tree.snapshot();
    let plan = |format| {
        tree.corelane(&format!("tune plan --profile benchmark --cpus 1,0 --format {format}"))
    };
    let text = plan("text").stdout;
    for part in
        ["cost: a little more CPU", "-> CPU 1", "CORELANE_CPUS=1,0", "CORELANE_BUSY_POLL=1us"]
    {
        assert!(text.contains(part), "{part}: {text}");
    }
    let json: Value = serde_json::from_str(&plan("json").stdout).unwrap();
    let first = &json["settings"][0];
    assert_eq!([&first["step"], &first["present"], &first["wanted"]], ["irq", "0-3", "1"]);
    assert_eq!(json["environment"]["CORELANE_CPUS"], "1,0");
    assert!(plan("shell").stdout.contains("\npin 1 ens5-Tx-Rx-0\n"));
    assert_eq!(tree.changes_since(&before), [""; 0]);
}

#[test]
fn check_tells_a_match_from_drift_and_from_an_error() {
    let tree = Tree::c5n().with_kernel();
    assert_eq!(tree.corelane("tune check").status, 1);
    tree.corelane("tune apply --with reno --skip xps");
    assert_eq!(tree.corelane("tune check").status, 0, "it uses the options of the last apply");
    assert_eq!(tree.corelane("tune check --profile safe").status, 1);

    tree.write("proc/sys/net/ipv4/tcp_congestion_control", "bbr");
    let ran = tree.corelane("tune check");
    assert_eq!(ran.status, 1);
    assert!(ran.stdout.contains("reno: net.ipv4.tcp_congestion_control: bbr -> reno"), "{ran:?}");
    assert_eq!(tree.corelane("tune check --nic eth9").status, 2);
}

#[test]
fn check_warns_of_saved_cpus_that_are_gone() {
    let tree = Tree::c5n();
    assert_eq!(tree.corelane("tune apply --cpus 2-3").status, 0);
    tree.write("sys/devices/system/cpu/online", "0-1");
    assert_eq!(tree.corelane("tune reapply").status, 0);
    let ran = tree.corelane("tune check");
    assert!(ran.stderr.contains("warning: --cpus has 2-3, but only 0-1 are online"), "{ran:?}");
}

#[test]
fn bad_options_name_their_cause_and_change_nothing() {
    let tree = Tree::c5n();
    let before = tree.snapshot();
    for (options, cause) in [
        ("--nic eth9", "this host has ens5"),
        ("--nic ../ens5", "no NIC"),
        ("--cpus 2-5", "--cpus has 4-5, but only 0-3 are online"),
        ("--cpus 3-1", "reversed"),
        ("--only irqs", "similar value exists: 'irq'"),
        ("--profile fast", "benchmark"),
    ] {
        let ran = tree.corelane(&format!("tune apply {options}"));
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{options}: {ran:?}");
    }
    assert_eq!(tree.changes_since(&before), [""; 0]);
}

#[test]
fn journal_that_cannot_be_understood_is_kept_and_stops_all_changes() {
    for (journal, cause) in [("{\"version\": 2}", "has version 2"), ("{\"vers", "damaged")] {
        let tree = Tree::c5n();
        tree.write(JOURNAL, journal);
        let before = tree.snapshot();
        for action in ["apply", "revert", "reapply", "check"] {
            let ran = tree.corelane(&format!("tune {action}"));
            assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
        }
        assert_eq!(tree.changes_since(&before), [""; 0]);
    }
}

#[test]
fn root_runs_no_command() {
    let tree = Tree::c3().with_kernel().with_irqbalance();
    tree.write("proc/modules", "iptable_filter 1 0 - Live");
    // Each of these would leave a file named after its arguments in the working folder.
    let (programs, traces) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    tree.write("trace.sh", "#!/bin/sh\n: >ran");
    assert!(Command::new("chmod").arg("+x").arg(tree.path("trace.sh")).status().unwrap().success());
    for name in [
        "ethtool",
        "ip",
        "tc",
        "systemctl",
        "update-grub",
        "auditctl",
        "modprobe",
        "iptables-legacy-save",
    ] {
        symlink(tree.path("trace.sh"), programs.path().join(name)).unwrap();
    }
    let all = Step::ALL.iter().map(|step| step.name()).collect::<Vec<_>>().join(",");
    for arguments in [&format!("tune apply --only {all}"), "tune check", "doctor", "tune revert"] {
        let ran =
            Ran::of(tree.command(arguments).env("PATH", programs.path()).current_dir(&traces));
        assert_eq!(ran.status, 0, "{ran:?}");
    }
    assert_eq!(fs::read_dir(&traces).unwrap().count(), 0);
}

#[test]
fn link_out_of_the_root_is_not_written_through() {
    let (tree, outside) = (Tree::c5n(), Tree::c5n().with_kernel());
    let before = outside.snapshot();
    tree.link("proc/sys/net/core", outside.path("proc/sys/net/core").to_str().unwrap());
    tree.link("etc/default", outside.path("etc").to_str().unwrap());
    let ran = tree.corelane("tune apply --only backlog,mitigations");
    assert_eq!((ran.status, ran.stderr.matches("leads out of --root").count()), (2, 5), "{ran:?}");
    assert_eq!(outside.changes_since(&before), [""; 0]);
}

#[test]
fn second_run_waits_for_the_first() {
    let tree = Tree::c5n();
    tree.write("var/lib/corelane-tune/lock", "");
    let lock = File::open(tree.path("var/lib/corelane-tune/lock")).unwrap();
    lock.lock().unwrap();
    let mut second =
        tree.command("tune apply").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(second.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.contains("waiting for another run"), "{said}");
    assert_eq!(tree.affinity(101), "0-3");
    lock.unlock().unwrap();
    assert!(second.wait().unwrap().success());
    assert_eq!(tree.affinity(101), "0");
}

#[test]
fn racing_runs_never_lose_the_originals() {
    let tree = Tree::c3().with_kernel();
    let before = tree.snapshot();
    let start =
        |arguments| tree.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let runs = ["tune apply", "tune revert", "tune apply --cpus 8-23", "tune reapply"].repeat(5);
    for run in runs.into_iter().map(start).collect::<Vec<_>>() {
        assert!(run.unwrap().wait().unwrap().success());
    }
    tree.corelane("tune revert");
    assert_eq!(tree.changes_since(&before), [""; 0]);
}

#[test]
fn script_keeps_an_odd_name_as_text() {
    let name = "a\"$(b)`c`;'";
    let tree = Tree::new(&["0-1"]).with_nic(name, "ena", 2).with_kernel();
    let script = plan_to_shell(&plan(&Simulator::new(&tree), &only(&[Step::Gro])));
    // The script is not run: only its one command is, with `run` printing its third word.
    let line = script.lines().find(|line| line.starts_with("run ethtool")).unwrap();
    let ran =
        Ran::of(Command::new("sh").args(["-c", &format!("run() {{ printf %s \"$3\"; }}; {line}")]));
    assert_eq!(ran.stdout, name);
}

#[test]
#[ignore = "needs shellcheck; tests/system/tune.sh runs it"]
fn script_passes_shellcheck_for_all_steps_and_for_each() {
    let tree = Tree::c3().with_nic("odd$name'", "ena", 2).with_kernel().with_irqbalance();
    let host = Simulator::new(&tree);
    let mut shellcheck = Command::new("shellcheck");
    for (index, steps) in Step::ALL.chunks(1).chain([Step::ALL]).enumerate() {
        tree.write(&format!("{index}.sh"), plan_to_shell(&plan(&host, &only(steps))));
        shellcheck.arg(tree.path(&format!("{index}.sh")));
    }
    let ran = Ran::of(&mut shellcheck);
    assert_eq!(ran.status, 0, "{}", ran.stdout);
}

#[test]
fn wrapper_passes_its_arguments_on_and_says_what_is_missing() {
    let tree = Tree::c5n();
    let wrapper = |binary: &str, arguments: &[&str]| {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/tune.sh"));
        Ran::of(command.env("CORELANE", binary).args(arguments).arg("--root").arg(tree.dir()))
    };
    let binary = env!("CARGO_BIN_EXE_corelane");
    assert!(wrapper(binary, &[]).stdout.contains("Nothing was changed"));
    assert_eq!(wrapper(binary, &["check"]).status, 1);
    assert_eq!(wrapper(binary, &["apply", "--cpus", "3, 2"]).status, 0);
    assert_eq!(tree.affinity(101), "3");
    let ran = wrapper("/no/such/corelane", &["plan"]);
    assert!(ran.status == 2 && ran.stderr.contains("cargo build --release"), "{ran:?}");
}
