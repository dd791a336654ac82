//! What a fleet uses: the tuning file, pauses, an image's first boot, and results as JSON.

use std::fs;

use serde_json::Value;

use crate::fixtures::Tree;

const FILE: &str = "etc/corelane/tune.toml";
const AT_BOOT: &str = "var/lib/corelane-tune/apply-at-boot";
const RENO: &str = "proc/sys/net/ipv4/tcp_congestion_control";

fn json(tree: &Tree, arguments: &str, status: i32) -> Value {
    let ran = tree.corelane(&format!("{arguments} --format json"));
    assert_eq!(ran.status, status, "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

#[test]
fn file_gives_the_plan_of_the_same_flags_however_it_is_saved() {
    let tree = Tree::c5n().with_kernel();
    let flags = "--nic ens5 --cpus 2-3,0 --profile benchmark --with rfs,audit --skip vm";
    let expected = json(&tree, &format!("tune plan {flags}"), 0);
    let arrays = "# Caf\u{e9}\nnic = [\"ens5\"]\ncpus = [2, 3, 0]\nprofile = \"benchmark\"\n\
                  with = [\"rfs\", \"audit\"]\nskip = [\"vm\"]\n";
    let texts =
        "nic='ens5'\r\ncpus='2-3, 0'\r\nprofile='Benchmark'\r\nwith='RFS, audit'\r\nskip='vm'";
    let marked = format!("\u{feff}{arrays}");
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = arrays.chars().map(|c| c as u8).collect();
    tree.write(FILE, "");
    let forms: [Vec<u8>; 5] = [arrays.into(), texts.into(), marked.into(), utf16, latin1];
    for bytes in forms {
        fs::write(tree.path(FILE), bytes).unwrap();
        assert_eq!(json(&tree, "tune plan", 0), expected);
    }
    let elsewhere = tree.path("elsewhere.toml");
    fs::rename(tree.path(FILE), &elsewhere).unwrap();
    assert_eq!(json(&tree, &format!("tune plan --config {}", elsewhere.display()), 0), expected);
}

#[test]
fn flags_win_over_the_file() {
    for (file, flags, same_as) in [
        ("cpus = '0-1'\nwith = 'reno'", "--cpus 2-3", "--cpus 2-3 --with reno"),
        ("only = 'irq'", "--profile benchmark", "--profile benchmark"),
        ("skip = 'xps,irq'", "--with xps", "--skip irq"),
        ("profile = 'benchmark'", "--only irq", "--only irq"),
        ("profile = ''\nnic = ''\ncpus = ''\nskip = []", "--with reno", "--with reno"),
    ] {
        let tree = Tree::c5n().with_kernel();
        let expected = json(&tree, &format!("tune plan {same_as}"), 0);
        tree.write(FILE, file);
        assert_eq!(json(&tree, &format!("tune plan {flags}"), 0), expected, "{file}");
    }
}

#[test]
fn bad_file_names_its_fault_and_changes_nothing() {
    for (file, cause) in [
        ("nics = 'ens5'", "unknown field `nics`"),
        ("[tune]\nnic = 'ens5'", "unknown field `tune`"),
        ("with = ['irqs']", "there is no step \"irqs\""),
        ("profile = 'fast'", "expected `safe` or `benchmark`"),
        ("\ncpus = '3-1'", "line 2"),
        ("nic = ens5", "line 1"),
        ("skip = true", "not a boolean"),
    ] {
        let tree = Tree::c5n();
        tree.write(FILE, file);
        let before = tree.snapshot();
        let ran = tree.corelane("tune apply");
        let is_clear = ran.stderr.contains(cause) && ran.stderr.contains("tune.toml");
        assert!(ran.status == 2 && is_clear, "{ran:?}");
        assert_eq!(tree.changes_since(&before), [""; 0]);
    }
    assert!(Tree::c5n().corelane("tune apply --config /no/such").stderr.contains("/no/such"));
}

#[test]
fn file_neither_starts_tuning_nor_undoes_a_revert() {
    let tree = Tree::c5n().with_kernel();
    tree.write(FILE, "with = ['reno']");
    let before = tree.snapshot();
    tree.corelane("tune reapply");
    assert_eq!(tree.changes_since(&before), [""; 0]);
    tree.corelane("tune apply");
    assert_eq!(tree.read(RENO), "reno");
    tree.corelane("tune revert");
    tree.corelane("tune reapply");
    assert_eq!(tree.changes_since(&before), [""; 0]);
}

#[test]
fn image_is_tuned_at_its_first_boot_only() {
    for boots_first in [true, false] {
        let tree = Tree::c5n().with_kernel();
        tree.write(FILE, "with = ['reno']");
        let before = tree.snapshot();
        tree.write(AT_BOOT, "");
        if boots_first {
            assert_eq!(tree.corelane("tune reapply").status, 0);
            assert_eq!(tree.read(RENO), "reno");
            assert!(!tree.path(AT_BOOT).exists());
        }
        tree.corelane("tune revert");
        tree.corelane("tune reapply");
        assert_eq!(tree.changes_since(&before), [""; 0]);
    }
}

#[test]
fn plan_and_check_say_when_other_options_are_saved() {
    let tree = Tree::c5n().with_kernel();
    let flags = "--nic ens5 --cpus 1,0 --with reno --skip xps";
    tree.corelane(&format!("tune apply {flags}"));
    assert!(tree.corelane("tune plan").stdout.contains(&format!("would replace: {flags}\n")));
    assert_eq!(json(&tree, &format!("tune plan {flags}"), 0)["differs_from_saved"], Value::Null);

    tree.write(FILE, "profile = 'benchmark'");
    let warnings = &json(&tree, "tune check", 0)["warnings"];
    assert!(warnings[0].as_str().unwrap().contains("tune.toml differs"), "{warnings}");
}

#[test]
fn pause_protects_an_experiment_until_resume_apply_or_a_reboot() {
    let reboot = |tree: &Tree| tree.write("proc/sys/kernel/random/boot_id", "second");
    let resume = |tree: &Tree| assert_eq!(tree.corelane("tune resume").status, 0);
    let apply = |tree: &Tree| assert_eq!(tree.corelane("tune apply").status, 0);
    let endings: [fn(&Tree); 3] = [resume, apply, reboot];
    for end in endings {
        let tree = Tree::c5n();
        tree.corelane("tune apply");
        assert_eq!(tree.corelane("tune pause").status, 0);
        tree.write("proc/irq/101/smp_affinity_list", "3");
        assert_eq!(tree.corelane("tune reapply").status, 0);
        assert_eq!(tree.affinity(101), "3");
        assert_eq!(json(&tree, "tune check", 1)["paused"], true);
        assert!(tree.corelane("doctor").stdout.contains("corelane tune resume"));

        end(&tree);
        tree.write("proc/irq/101/smp_affinity_list", "3");
        tree.corelane("tune reapply");
        assert_eq!(tree.affinity(101), "0");
    }
    assert!(Tree::c5n().corelane("tune pause").stdout.contains("not tuned"));
}

#[test]
fn apply_and_check_write_one_json_text() {
    let tree = Tree::c5n();
    let drifted = json(&tree, "tune check", 1);
    assert_eq!(drifted["matches"], false);
    assert_eq!(drifted["drift"][0]["setting"], "ens5 rx-0 interrupt");

    let applied = json(&tree, "tune apply", 0);
    assert_eq!(applied["changed"][0], "irq: ens5 rx-0 interrupt: CPUs 0-3 -> CPU 0");
    assert_eq!(
        applied["changed"].as_array().unwrap().len(),
        drifted["drift"].as_array().unwrap().len()
    );
    assert_eq!(json(&tree, "tune check", 0)["matches"], true);
}
