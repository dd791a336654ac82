//! `corelane doctor` on imaginary hosts.

#![cfg(feature = "cli")]

mod fixtures;

use std::time::Duration;

use corelane::internal::host::doctor::{self, Finding, Sample, Target};
use fixtures::{Simulator, Tree, sample};
use serde_json::{Value, json};

fn tuned(tree: Tree) -> Tree {
    assert_eq!(tree.corelane("tune apply --with busy-poll").status, 0);
    tree
}

fn findings(tree: &Tree, options: &str) -> Vec<Value> {
    let ran = tree.corelane(&format!("doctor --format json{options}"));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    report["findings"].as_array().unwrap().clone()
}

fn ids(tree: &Tree) -> Vec<Value> {
    findings(tree, "").iter().map(|finding| finding["id"].clone()).collect()
}

#[test]
fn untuned_host_gets_its_findings_worst_first_and_is_not_changed() {
    let tree = Tree::c3().with_kernel().with_irqbalance();
    let before = tree.snapshot();
    let expected = ["rps", "irqbalance", "irqbalance", "irq", "xps", "backlog", "clocksource"];
    assert_eq!(ids(&tree), expected);
    assert_eq!(tree.changes_since(&before), [""; 0]);
    assert_eq!(ids(&tuned(tree)), [""; 0]);
}

#[test]
fn each_fault_is_found_with_its_evidence() {
    const LIMITS: &str = "proc/self/limits";
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: [(&str, Files, &str); 17] = [
        ("seccomp", &[("proc/self/status", "Seccomp:\t2\nSeccomp_filters:\t1")], "Seccomp: 2"),
        ("audit", &[("proc/9/comm", "auditd")], "auditd is running"),
        ("netfilter", &[("proc/modules", "iptable_nat 1 0 - Live")], "iptable_nat"),
        (
            "mitigations",
            &[("sys/devices/system/cpu/vulnerabilities/meltdown", "Mitigation: PTI")],
            "meltdown",
        ),
        ("netfilter", &[("proc/modules", "nf_tables 1 57 nft_compat, Live")], "nf_tables"),
        ("rx-drops", &[("sys/class/net/ens5/statistics/rx_over_errors", "9")], "rx_over_errors 9"),
        (
            "link-file",
            &[("etc/systemd/network/5.link", "[Link]\nRxBufferSize = max\n#RxChannels=1")],
            "5.link has RxBufferSize",
        ),
        ("rx-drops", &[("sys/class/net/ens5/statistics/rx_dropped", "512")], "rx_dropped 512"),
        (
            "listen-overflows",
            &[("proc/net/netstat", "TcpExt: Other ListenOverflows\nTcpExt: 1 33")],
            "ListenOverflows 33",
        ),
        (
            "udp-overflows",
            &[
                (
                    "proc/net/snmp",
                    "Udp: InErrors RcvbufErrors\nUdp: 9 7\nUdpLite: RcvbufErrors\nUdpLite: 0",
                ),
                ("proc/sys/net/core/rmem_max", "4194304"),
            ],
            "RcvbufErrors 7 since boot, over all programs; net.core.rmem_max is 4194304",
        ),
        (
            "udp-overflows",
            &[("proc/net/snmp6", "Udp6InErrors \t9\nUdp6RcvbufErrors \t5")],
            "Udp6RcvbufErrors 5",
        ),
        ("softnet", &[("proc/net/softnet_stat", "ff 0 a\nff 1 10")], "dropped 1, time_squeeze 26"),
        (
            "conntrack-full",
            &[
                ("proc/sys/net/netfilter/nf_conntrack_count", "1990000"),
                ("proc/sys/net/netfilter/nf_conntrack_max", "2000000"),
            ],
            "1990000 of 2000000",
        ),
        ("io-uring", &[("proc/sys/kernel/io_uring_disabled", "2")], "everyone"),
        ("descriptor-limit", &[(LIMITS, "Max open files   1024   4096   files")], "4096"),
        ("memlock-limit", &[(LIMITS, "Max locked memory   65536   65536   bytes")], "64 KiB"),
        (
            "cpu-quota",
            &[
                ("proc/self/cgroup", "0::/"),
                ("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw"),
                ("cg/cpu.max", "200000 100000"),
            ],
            "2 of 4",
        ),
    ];
    for (id, files, evidence) in cases {
        let tree = tuned(Tree::c5n());
        files.iter().for_each(|(path, text)| tree.write(path, text));
        let [finding] = &findings(&tree, "")[..] else { panic!("{id}: {:?}", ids(&tree)) };
        assert_eq!(finding["id"], id);
        assert!(finding["evidence"].as_str().unwrap().contains(evidence), "{finding}");
        assert_ne!(finding["cure"], "");
    }
}

#[test]
fn healthy_values_are_not_findings() {
    let tree = tuned(Tree::c5n());
    for (path, text) in [
        ("proc/self/status", "Seccomp:\t0"),
        (
            "proc/self/limits",
            "Max open files 1024 524288 files\nMax locked memory unlimited unlimited",
        ),
        ("proc/modules", "ip_tables 1 0 - Live\nnf_tables 1 0 - Live"),
        ("usr/lib/systemd/network/99-default.link", "[Link]\nNamePolicy=keep"),
        ("proc/net/packet", "0000 3 3 88cc 2 1 0 998 3856"),
        ("proc/net/softnet_stat", "ff 0 0"),
        ("proc/cmdline", "ro mitigations=off"),
        ("sys/devices/system/cpu/vulnerabilities/spectre_v1", "Mitigation: pointer sanitization"),
    ] {
        tree.write(path, text);
    }
    assert!(tree.corelane("doctor").stdout.contains("Nothing was found"));
}

#[test]
fn xen_vif_comes_first() {
    assert_eq!(ids(&Tree::new(&["0-7"]).with_nic("eth0", "vif", 1))[0], "xen-vif");
}

#[test]
fn packet_socket_is_traced_to_its_holder_whose_name_stays_text() {
    let tree = tuned(Tree::c5n());
    tree.write(
        "proc/net/packet",
        "sk RefCnt Type Proto Iface R Rmem User Inode\n00 3 3 0003 2 1 0 0 555",
    );
    assert!(tree.corelane("doctor").stdout.contains("only root can identify"));
    tree.write("proc/812/comm", "dhclient\x1b[2J");
    tree.link("proc/812/fd/5", "socket:[555]");
    assert!(tree.corelane("doctor").stdout.contains("held by dhclient\\u{1b}[2J (pid 812)"));
}

#[test]
fn exceeded_allowance_is_found_in_the_drivers_counters() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    let first = |statistics| {
        host.answer("ethtool -S", Ok(sample(statistics)));
        doctor::examine(&host, &Target::default()).unwrap().findings.remove(0)
    };
    assert!(
        first("ethtool/statistics-ena").evidence.contains(": pps_allowance_exceeded 1532, since")
    );
    assert_ne!(first("ethtool/statistics-ixgbevf").id, "ec2-allowance");
}

#[test]
fn broken_lane_stands_out() {
    let tree = tuned(Tree::c5n());
    tree.write("proc/irq/103/smp_affinity_list", "0-3");
    tree.write("proc/irq/104/smp_affinity_list", "1");
    let drawing = "\
ens5 (ena)
  queue  interrupt  arrives on  worker
  rx-0   101        CPU 0       0       ok
  rx-1   102        CPU 1       1       ok
  rx-2   103        CPUs 0-3    any     could be faster: its interrupt is not tied to one CPU
  rx-3   104        CPU 1       1       could be faster: it shares its CPU with rx-1; replies leave by another queue
  No queue is sure to deliver to CPUs 2-3.
";
    let text = tree.corelane("doctor").stdout;
    assert!(text.split("\n\n").nth(1).unwrap().starts_with(drawing), "{text}");
}

#[test]
fn the_text_needs_no_manual() {
    let tree = Tree::c3().with_kernel().with_irqbalance();
    for command in ["doctor", "tune plan --profile benchmark"] {
        let text = tree.corelane(command).stdout;
        for word in ["lane", "BROKEN", "Richards", "Raby", "Ather"] {
            assert!(!text.replace("corelane", "").contains(word), "{word} in {text}");
        }
        assert!(text.contains("others saw: ") && text.contains("on their hardware"), "{text}");
        assert!(text.contains("hands a connection to"), "steering is not explained: {text}");
    }
}

#[test]
fn pid_names_the_process_whose_sandbox_and_workers_count() {
    let tree = tuned(Tree::c5n());
    tree.write("proc/70/status", "Seccomp:\t2\nCpus_allowed_list:\t0-3");
    for (thread, cpus) in [(70, "0-3"), (71, "0"), (72, "2")] {
        tree.write(&format!("proc/70/task/{thread}/status"), format!("Cpus_allowed_list:\t{cpus}"));
    }
    assert_eq!(findings(&tree, " --pid 70")[0]["evidence"], "process 70 has Seccomp: 2");
    let report = tree.corelane("doctor --pid 70").stdout;
    assert_eq!(
        report.matches("could be faster: no worker runs on its CPUs").count(),
        2,
        "{report}"
    );
    assert!(tree.corelane("doctor --pid 71").stderr.contains("no process 71"));
}

#[test]
fn watch_turns_counters_into_rates_and_survives_their_reset() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    let take = |statistics| {
        host.answer("ethtool -S", Ok(statistics));
        Sample::take(&host, &Target::default()).unwrap()
    };
    let start = sample("ethtool/statistics-ena");
    let earlier = take(start.clone());
    tree.write("proc/interrupts", tree.read("proc/interrupts").replace("101:    7", "101:  607"));
    let later = take(start.replace("87950", "97950").replace("88001", "5").replace("1532", "1572"));

    let rates = later.since(&earlier, Duration::from_secs(2));
    let nic = &serde_json::to_value(&rates).unwrap()["nics"][0];
    let queue = &nic["queues"][0];
    let found = [&queue["rx_packets"], &queue["interrupts"], &queue["tx_packets"]];
    assert_eq!(found, [&json!(5000), &json!(300), &Value::Null]);
    assert!(rates.to_text().contains("pps_allowance_exceeded: 1572 (+20/s)"));
}

#[test]
fn watch_prints_one_line_of_json_for_each_reading() {
    let ran = Tree::c5n().corelane("doctor --watch --interval 10ms --count 3 --format json");
    assert_eq!(ran.stdout.lines().filter(|l| serde_json::from_str::<Value>(l).is_ok()).count(), 3);
}

fn find(tree: &Tree, id: &str) -> Value {
    findings(tree, "").into_iter().find(|finding| finding["id"] == id).unwrap_or_default()
}

#[test]
fn mitigations_count_only_if_they_can_be_turned_off() {
    let tree = tuned(Tree::c5n());
    let set = |name, status| {
        tree.write(&format!("sys/devices/system/cpu/vulnerabilities/{name}"), status)
    };
    set("spectre_v1", "Mitigation: __user pointer sanitization");
    set("spec_store_bypass", "Mitigation: Speculative Store Bypass disabled via prctl");
    assert_eq!(ids(&tree), [""; 0]);

    set("spectre_v2", "Mitigation: Enhanced / Automatic IBRS");
    assert_eq!(find(&tree, "mitigations")["evidence"], "the kernel mitigates spectre_v2");
    assert_eq!(find(&tree, "mitigations")["published_gain"], Value::Null);
    set("meltdown", "Mitigation: PTI");
    assert_ne!(find(&tree, "mitigations")["published_gain"], Value::Null);
}

#[test]
fn netfilters_gain_is_quoted_only_with_nat() {
    let tree = tuned(Tree::c5n());
    tree.write("proc/modules", "nf_tables 1 57 nft_compat, Live");
    assert_eq!(find(&tree, "netfilter")["published_gain"], Value::Null);
    tree.append("proc/modules", "nf_nat 1 2 nft_chain_nat,xt_MASQUERADE, Live");
    let finding = find(&tree, "netfilter");
    assert!(finding["published_gain"].as_str().unwrap().contains("Docker"));
    assert!(!finding["cure"].as_str().unwrap().contains("--with"), "the step cannot cure it");
}

#[test]
fn counters_of_ena_each_get_their_own_cure() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    for (counter, id, cure) in [
        ("linklocal_allowance_exceeded: 4", "ec2-allowance", "DNS cache"),
        ("conntrack_allowance_exceeded: 4", "ec2-allowance", "tracking"),
        ("bw_in_allowance_exceeded: 4", "ec2-allowance", "use a larger"),
        ("total_resets: 2", "nic-resets", "journalctl"),
        ("tx_timeout: 1\nwd_expired: 0", "nic-resets", "journalctl"),
        ("ena_srd_resource_utilization: 97", "ena-express", "larger"),
    ] {
        host.answer("ethtool -S", Ok(counter.to_owned()));
        let findings = doctor::examine(&host, &Target::default()).unwrap().findings;
        assert!(findings.iter().any(|it| it.id == id && it.cure.contains(cure)), "{counter}");
    }
}

#[test]
fn broken_lane_is_a_finding_even_if_tuning_cannot_mend_it() {
    let tree = Tree::c5n();
    tree.write("proc/interrupts", "CPU0 CPU1");
    let ran = tuned(tree).corelane("doctor --strict");
    assert!(
        ran.stdout.contains("could be faster") && !ran.stdout.contains("Nothing was found"),
        "{ran:?}"
    );
    assert_eq!(ran.status, 1);
}

#[test]
fn saved_options_are_the_measure_and_no_cure_drops_them() {
    let tree = Tree::c5n().with_kernel();
    tree.corelane("tune apply --nic ens5 --cpus 3,2,1,0 --with reno --skip xps");
    let ran = tree.corelane("doctor --strict");
    assert!(ran.status == 0 && !ran.stdout.contains("could be faster"), "{ran:?}");
    assert!(ran.stdout.contains("Not checked: xps"));

    tree.write("proc/irq/101/smp_affinity_list", "0");
    assert_eq!(find(&tree, "irq")["cure"], "corelane tune reapply");
    tree.write("proc/9/comm", "auditd");
    let cure = || find(&tree, "audit")["cure"].as_str().unwrap().to_owned();
    let flags = "--nic ens5 --cpus 3,2,1,0 --with reno,audit --skip xps";
    assert!(cure().starts_with(&format!("corelane tune apply {flags} (")), "{}", cure());

    tree.write("etc/corelane/tune.toml", "profile = 'benchmark'");
    assert!(cure().contains(&format!("--config /dev/null {flags}")), "{}", cure());
    tree.corelane("tune apply");
    assert!(cure().starts_with("choose audit in /etc/corelane/tune.toml"), "{}", cure());
}

#[test]
fn cure_reaches_the_nics_and_cpus_that_doctor_was_asked_about() {
    for (target, cure) in [
        (" --nic eth1", "tune apply --nic eth0,eth1 --with reno"),
        (" --cpus 4-7", "tune apply --nic eth0 --cpus 4-7 --with reno"),
    ] {
        let tree = Tree::c3().with_kernel();
        tree.corelane("tune apply --nic eth0 --with reno");
        assert_eq!(findings(&tree, target)[0]["cure"], format!("corelane {cure}"));
        assert_eq!(tree.corelane(cure).status, 0);
        assert_eq!(findings(&tree, target), [""; 0]);
    }
}

#[test]
fn asking_about_one_of_the_tuned_nics_drops_no_other() {
    let tree = tuned(Tree::c3().with_kernel());
    tree.write("proc/irq/101/smp_affinity_list", "0-31");
    assert_eq!(findings(&tree, " --nic eth0")[0]["cure"], "corelane tune reapply");
}

#[test]
fn cure_of_a_missing_nic_keeps_the_other_options() {
    let tree = Tree::c3().with_kernel();
    tree.corelane("tune apply --nic eth0,eth1 --with reno");
    std::fs::remove_dir_all(tree.path("sys/class/net/eth1")).unwrap();
    let cure = find(&tree, "nic-missing")["cure"].to_string();
    assert!(cure.contains("corelane tune apply --nic eth0,NAME --with reno"), "{cure}");
}

#[test]
fn busy_polling_is_offered_only_where_the_sysctl_helps() {
    let tree = Tree::c5n().with_kernel();
    assert!(find(&tree, "busy-poll")["cure"].as_str().unwrap().contains("--with busy-poll"));
    tree.write("proc/sys/kernel/osrelease", "6.9.0");
    assert_eq!(find(&tree, "busy-poll"), Value::Null);
}

#[test]
fn strict_fails_on_a_finding_that_is_not_ignored() {
    let tree = tuned(Tree::c5n());
    assert_eq!(tree.corelane("doctor --strict").status, 0);
    tree.write("proc/self/status", "Seccomp:\t2");
    assert_eq!(tree.corelane("doctor").status, 0);
    assert_eq!(tree.corelane("doctor --strict --ignore audit").status, 1);
    assert_eq!(tree.corelane("doctor --strict --ignore audit,seccomp").status, 0);
}

#[test]
fn misspelt_id_is_an_error_that_names_it() {
    let ran = tuned(Tree::c5n()).corelane("doctor --strict --ignore audit,mitigation");
    assert_eq!(ran.status, 2);
    assert!(ran.stderr.contains("'mitigation'") && ran.stderr.contains("'mitigations'"), "{ran:?}");
}

#[test]
fn every_id_is_in_the_manual() {
    let manual = include_str!("../docs/tuning.md");
    for id in Finding::ids() {
        assert!(manual.contains(&format!("`{id}`")), "{id}");
    }
}

#[test]
fn bad_tuning_file_is_named_as_not_checked() {
    let tree = tuned(Tree::c5n());
    tree.write("etc/corelane/tune.toml", "profil = 'safe'");
    let report = tree.corelane("doctor").stdout;
    let is_note = |line: &str| line.starts_with("Not checked: ") && line.contains("tune.toml");
    assert!(report.lines().any(is_note), "{report}");
}

#[test]
fn tuned_is_found_through_the_profiles_that_its_profile_includes() {
    let tree = tuned(Tree::c5n().with_kernel());
    tree.write("etc/tuned/active_profile", "mine");
    tree.write("etc/tuned/mine/tuned.conf", "[main]\ninclude=base\n[sysctl]\nvm.swappiness=10");
    let base = "[main]\ninclude=mine\n[sysctl]\nnet.core.somaxconn=>2048";
    tree.write("usr/lib/tuned/base/tuned.conf", base);
    assert_eq!(ids(&tree), [""; 0], "it does not run");
    tree.write("proc/9/comm", "tuned");
    assert_eq!(
        find(&tree, "tuned")["evidence"],
        "its profile mine has [sysctl] net.core.somaxconn"
    );
}

#[test]
fn link_file_of_another_nic_is_no_finding() {
    let tree = tuned(Tree::c5n());
    tree.write("sys/class/net/ens5/ifindex", 2);
    tree.write("run/udev/data/n2", "E:ID_NET_LINK_FILE=/usr/lib/systemd/network/99-default.link");
    tree.write("usr/lib/systemd/network/99-default.link", "[Link]");
    tree.write("etc/systemd/network/10-other.link", "[Link]\nCombinedChannels=2");
    assert_eq!(ids(&tree), [""; 0]);
    tree.write("etc/systemd/network/99-default.link.d/a.conf", "[Link]\nCombinedChannels=2");
    assert_eq!(ids(&tree), ["link-file"]);
}

#[test]
fn metrics_give_drift_drops_and_allowances() {
    let tree = tuned(Tree::new(&["0-3"]).with_nic("a\"b\\", "ena", 4));
    tree.write("proc/irq/101/smp_affinity_list", "3");
    tree.write("sys/class/net/a\"b\\/statistics/rx_over_errors", 9);
    assert!(
        tree.corelane("doctor --format prometheus")
            .stdout
            .contains("\ncorelane_tune_drifted_settings 1\n")
    );

    let host = Simulator::new(&tree);
    host.answer("ethtool -S", Ok(sample("ethtool/statistics-ena")));
    let page = doctor::examine(&host, &Target::default()).unwrap().to_prometheus();
    for line in [
        r#"corelane_doctor_findings{id="irq"} 1"#,
        r#"corelane_nic_dropped_total{nic="a\"b\\",counter="rx_over_errors"} 9"#,
        r#"corelane_nic_allowance_exceeded_total{nic="a\"b\\",allowance="pps"} 1532"#,
    ] {
        assert!(page.lines().any(|it| it == line), "{line}\n{page}");
    }
}
