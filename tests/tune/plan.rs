//! What the plan wants, given what drivers and tools report.

use std::fs;

use corelane::internal::host::tune::{Options, Plan, Profile, Step, Tier, plan_to_shell};
use corelane::internal::host::{HostError, Machine, Nic};

use crate::fixtures::{Simulator, Tree, only, plan, sample};

fn lines(plan: &Plan) -> Vec<String> {
    plan.changes().map(|setting| plan.line(setting)).collect()
}

fn skips(plan: &Plan) -> String {
    plan.skipped.iter().map(|skipped| format!("{skipped}\n")).collect()
}

#[test]
fn queue_interrupts_are_found_on_every_platform() {
    for (file, name, driver, irqs) in [
        ("ena-nitro", "ens5", "ena", [Some(28), Some(29)]),
        ("ena-nameless", "enp39s0", "ena", [Some(66), None]),
        ("ena-xen", "enX0", "ena", [Some(211), Some(212)]),
        ("ena-graviton", "ens5", "ena", [Some(49), Some(50)]),
        ("ixgbevf-xen", "eth0", "ixgbevf", [Some(260), Some(261)]),
    ] {
        let tree = Tree::new(&["0-1"]).with_nic(name, driver, 2);
        fs::remove_dir_all(tree.path(&format!("sys/class/net/{name}/device/msi_irqs"))).unwrap();
        tree.write("proc/interrupts", sample(&format!("interrupts/{file}")));
        let nic = Nic::all(tree.system().root()).remove(0);
        assert_eq!(nic.queues.iter().map(|queue| queue.irq).collect::<Vec<_>>(), irqs, "{file}");
    }
}

#[test]
fn eth1_does_not_take_the_interrupts_of_eth10() {
    let tree = Tree::new(&["0-1"]).with_nic("eth10", "ixgbevf", 2).with_nic("eth1", "ixgbevf", 2);
    fs::remove_dir_all(tree.path("sys/class/net/eth1/device/msi_irqs")).unwrap();
    let eth1 = Nic::all(tree.system().root()).remove(1);
    assert_eq!(eth1.vectors.iter().map(|vector| vector.irq).collect::<Vec<_>>(), [201, 202]);
}

#[test]
fn nics_that_swapped_names_keep_their_own_interrupts() {
    let tree = Tree::c3();
    for (from, to) in [("eth0", "spare"), ("eth1", "eth0"), ("spare", "eth1")] {
        tree.rename_nic(from, to);
    }
    let first = Nic::all(tree.system().root()).remove(0);
    assert_eq!((first.name.as_str(), first.queues[0].irq), ("eth1", Some(101)));
}

#[test]
fn ena_gets_its_steps_from_either_kind_of_ethtool() {
    let ioctl = ["ens5 adaptive-rx: off -> on"];
    for (kind, adaptive) in [("netlink", &[][..]), ("ioctl", &ioctl[..])] {
        let tree = Tree::c5n();
        let host = Simulator::new(&tree);
        host.answer("ethtool -l", Ok(sample(&format!("ethtool/channels-ena-{kind}"))));
        host.answer("ethtool -c", Ok(sample(&format!("ethtool/coalesce-ena-{kind}"))));
        host.answer("ethtool -g", Ok(sample("ethtool/rings-ena-netlink")));
        host.answer("ethtool -k", Ok(sample("ethtool/features")));
        let plan = plan(&host, &only(&[Step::Channels, Step::Rings, Step::Coalesce, Step::Gro]));
        let before = ["ens5 combined channels: 8 -> 4", "ens5 rx ring: 1024 -> 4096"];
        let after = ["ens5 tx-usecs: 64 -> 256", "ens5 gro: on -> off"];
        assert_eq!(lines(&plan), [&before, adaptive, &after].concat());
    }
}

#[test]
fn ixgbevf_is_asked_for_neither_channels_nor_tx_usecs() {
    for kind in ["netlink", "ioctl"] {
        let tree = Tree::new(&["0-7"]).with_nic("eth0", "ixgbevf", 2);
        let host = Simulator::new(&tree);
        host.answer("ethtool -c", Ok(sample(&format!("ethtool/coalesce-ixgbevf-{kind}"))));
        host.answer("ethtool -g", Ok(sample("ethtool/rings-ixgbevf-ioctl")));
        let steps = [Step::Channels, Step::Rings, Step::Coalesce, Step::StaticCoalesce];
        let plan = plan(&host, &only(&steps));
        let settings: Vec<_> = plan.settings.iter().map(|setting| plan.line(setting)).collect();
        assert_eq!(settings, ["eth0 rx ring: 512 -> 4096", "eth0 rx-usecs: 1 -> 1"]);
        assert!(skips(&plan).starts_with("channels: eth0: not supported\nstatic-coalesce: eth0"));
    }
}

#[test]
fn queues_that_channels_will_add_are_planned_too() {
    let tree = Tree::new(&["0-3"]).with_nic("ens5", "ena", 2);
    let plan = plan(&Simulator::new(&tree), &only(&[Step::Channels, Step::Irq, Step::Rps]));
    assert!(lines(&plan).contains(&"ens5 rx-3 interrupt: (new queue) -> CPU 3".to_owned()));
    assert!(plan.layout[0].iter().all(|slice| slice.rps().is_empty()));
    assert!(plan_to_shell(&plan).contains("\npin 3 ens5-Tx-Rx-3\n"));
}

#[test]
fn limits_are_only_ever_raised() {
    let tree = Tree::c5n().with_kernel();
    let host = Simulator::new(&tree);
    host.set("ens5", "rx", "8192");
    tree.write("proc/sys/net/core/somaxconn", 1_000_000);
    let plan = plan(&host, &only(&[Step::Rings, Step::Backlog]));
    assert_eq!(plan.changes().count(), 6);
    assert!(lines(&plan).iter().all(|line| !line.contains("somaxconn") && !line.contains("ring")));
}

#[test]
fn static_coalescing_overrules_adaptive() {
    let tree = Tree::c5n();
    let plan = plan(&Simulator::new(&tree), &only(&[Step::Coalesce, Step::StaticCoalesce]));
    assert_eq!(lines(&plan), ["ens5 rx-usecs: 20 -> 300", "ens5 tx-usecs: 64 -> 300"]);
}

#[test]
fn no_profile_lowers_security() {
    let steps = Options::new(Profile::Benchmark, &[], &[], &[]).steps;
    assert!(steps.iter().all(|step| matches!(step.tier(), Tier::Safe | Tier::TradeOff)));
    assert_eq!((Options::default().steps.len(), steps.len()), (8, 17));
}

#[test]
fn clock_is_changed_only_from_xen_to_an_offered_tsc() {
    for (current, offered, changes) in
        [("xen", "xen tsc ", 1), ("xen", "xen tsc-early", 0), ("kvm-clock", "kvm-clock tsc", 0)]
    {
        let tree = Tree::c5n();
        tree.write("sys/devices/system/clocksource/clocksource0/current_clocksource", current);
        tree.write("sys/devices/system/clocksource/clocksource0/available_clocksource", offered);
        assert_eq!(plan(&tree.system(), &only(&[Step::Clocksource])).changes().count(), changes);
    }
}

#[test]
fn iptables_stays_loaded_while_anything_is_in_it() {
    let empty = "*filter\n:INPUT ACCEPT [0:0]\nCOMMIT\n";
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    let unloads = |saved: &str| {
        host.answer("iptables-legacy-save", Ok(saved.to_owned()));
        lines(&plan(&host, &only(&[Step::Netfilter])))
    };
    let both = ["module iptable_filter: present -> absent", "module ip_tables: present -> absent"];
    assert_eq!(unloads(empty), both);
    for held in ["-A INPUT -j DROP", ":INPUT DROP [0:0]", ":mine - [0:0]"] {
        assert_eq!(unloads(&format!("{empty}{held}\n")), [""; 0], "{held}");
    }
    tree.link("proc/self/ns/net", "net:[1]");
    tree.link("proc/77/ns/net", "net:[2]");
    tree.write("proc/77/net/ip_tables_names", "filter");
    assert_eq!(unloads(empty), [""; 0]);
}

#[test]
fn qdisc_that_was_set_up_by_hand_is_left_alone() {
    let tree = Tree::c5n().with_kernel();
    let host = Simulator::new(&tree);
    host.set("ens5", "qdisc", "htb 1:");
    let plan = plan(&host, &only(&[Step::Noqueue]));
    assert!(plan.settings.is_empty() && skips(&plan).contains("by hand"));
}

#[test]
fn address_with_a_rule_of_its_own_gets_no_second_one() {
    let tree = Tree::c3();
    let host = Simulator::new(&tree);
    tree.write("simulator/rules", r#"{"src":"10.0.0.2","table":"10001"}"#);
    let plan = plan(&host, &only(&[Step::Routes]));
    assert!(skips(&plan).contains("10.0.0.2 already has a rule"));
    assert_eq!(
        lines(&plan),
        [
            "eth1 route to 10.0.0.0/24 in table 490003: absent -> direct",
            "eth1 route to default in table 490003: absent -> 10.0.0.1",
            "rule from 10.0.0.3 to table 490003: absent -> present",
            "eth0 arp_filter: 0 -> 1",
            "eth1 arp_filter: 0 -> 1",
        ]
    );
}

#[test]
fn address_that_replies_through_its_own_nic_gets_no_rule() {
    let tree = Tree::c3();
    let host = Simulator::new(&tree);
    let changes = || lines(&plan(&host, &only(&[Step::Routes]))).join("\n");
    assert!(changes().contains("rule from 10.0.0.3") && !changes().contains("from 10.0.0.2"));
    assert!(changes().contains("eth0 arp_filter: 0 -> 1"), "eth0 must not answer for eth1");

    // amazon-ec2-net-utils gives a rule to the secondary NIC alone.
    tree.write("simulator/rules", r#"{"src":"10.0.0.3","table":"10001"}"#);
    assert_eq!(changes(), "");
}

#[test]
fn busy_polling_before_linux_6_9_asks_for_epoll() {
    for (release, needs_epoll) in [("6.1.0-18-cloud", true), ("6.12.3", false)] {
        let tree = Tree::c5n().with_kernel();
        tree.write("proc/sys/kernel/osrelease", release);
        let environment = plan(&tree.system(), &only(&[Step::BusyPoll])).environment;
        assert_eq!(environment.contains(&("CORELANE_BACKEND", "epoll".to_owned())), needs_epoll);
    }
}

#[test]
fn arp_step_reaches_the_nic_itself() {
    let tree = Tree::c5n().with_kernel();
    let changes = lines(&plan(&tree.system(), &only(&[Step::Arp])));
    assert!(changes.contains(&"ens5 gc_stale_time: 60 -> 300".to_owned()), "{changes:?}");
    assert!(changes.iter().all(|line| !line.contains("gc_interval")));
}

#[test]
fn gain_is_quoted_only_for_what_earned_it() {
    let quoted = |tree: Tree| {
        let plan = plan(&tree.with_kernel().system(), &Options::default());
        [Step::Irq, Step::Rps, Step::Coalesce].map(|step| plan.published_gain(step).is_some())
    };
    assert_eq!(quoted(Tree::c5n()), [true, false, true]);
    assert_eq!(quoted(Tree::c5_4xlarge()), [false, false, true], "it cannot be steered");
    assert_eq!(quoted(Tree::c3()), [false, true, true]);
    assert_eq!(quoted(Tree::new(&["0-3"]).with_nic("eth0", "igb", 4)), [true, false, false]);
}

#[test]
fn queues_of_ice_gvnic_and_mana_are_told_from_their_other_vectors() {
    let pci = "@pci:0000:00:05.0";
    let numbered = |prefix: &str, count| (0..count).map(|n| format!("{prefix}{n}{pci}")).collect();
    let ice = ["ice-0000:00:05.0:ctrl-TxRx-0", "ice-eth0-TxRx-0", "ice-eth0-TxRx-1"];
    let cases: [(&str, Vec<String>, _); 3] = [
        ("ice", ice.map(str::to_owned).to_vec(), [102, 103]),
        ("gve", numbered("gve-ntfy-blk", 4), [103, 104]),
        ("mana", numbered("mana_q", 2), [101, 102]),
    ];
    for (driver, names, irqs) in cases {
        let tree = Tree::new(&["0-1"]).with_nic("eth0", driver, 4);
        for queue in ["rx-2", "rx-3", "tx-2", "tx-3"] {
            fs::remove_dir_all(tree.path(&format!("sys/class/net/eth0/queues/{queue}"))).unwrap();
        }
        tree.write("proc/interrupts", "CPU0 CPU1");
        for (name, irq) in names.iter().zip(101..) {
            tree.append("proc/interrupts", &format!("{irq}: 0 0 PCI-MSI 1-edge {name}"));
        }
        let plan = plan(&tree.system(), &only(&[Step::Irq]));
        let found: Vec<_> = plan.nics[0].queues.iter().map(|queue| queue.irq).collect();
        assert_eq!(found, irqs.map(Some), "{driver}");
        let last = names.last().unwrap();
        assert!(plan_to_shell(&plan).contains(&format!("\npin 1 {last}\n")), "{driver}");
    }
}

#[test]
fn grubby_is_used_where_there_is_no_update_grub() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    fs::rename(tree.path("usr/sbin/update-grub"), tree.path("usr/sbin/grubby")).unwrap();
    host.answer("grubby --info", Ok("index=0\nargs=\"ro mitigations=auto\"\n".to_owned()));
    let plan = plan(&host, &only(&[Step::Mitigations]));
    assert_eq!(plan.settings[0].present.as_deref(), Some("mitigations=auto"));
    assert!(
        plan_to_shell(&plan).contains("run grubby --update-kernel=ALL --args=mitigations=off\n")
    );
}

#[test]
fn missing_ethtool_is_a_failure_and_not_a_skip() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    host.answer("ethtool", Err(HostError::Failed("ethtool is not installed".to_owned())));
    assert_eq!(plan(&host, &only(&[Step::Rings, Step::Irq])).failures().count(), 1);
}

#[test]
fn isolated_cpus_and_nics_that_are_down_or_virtual_are_left_out() {
    let tree = Tree::c3().with_virtual_nic("docker0", 1);
    tree.write("sys/class/net/eth1/operstate", "down");
    tree.write("sys/devices/system/cpu/isolated", "4-31");
    let plan = plan(&tree.system(), &Options::default());
    assert_eq!((plan.cpus, plan.nics.len()), (vec![0, 1, 2, 3], 1));
}

#[test]
fn cpus_that_are_set_aside_take_no_interrupt_unless_they_are_named() {
    let drop_in = "etc/systemd/system/irqbalance.service.d/own.conf";
    for (path, text) in [
        ("sys/devices/system/cpu/nohz_full", "2-3"),
        ("etc/default/irqbalance", "#IRQBALANCE_BANNED_CPULIST=0\nIRQBALANCE_BANNED_CPULIST=2-3,3"),
        ("etc/default/irqbalance", "export IRQBALANCE_BANNED_CPULIST='2, 3' # real time\r"),
        ("etc/sysconfig/irqbalance", "IRQBALANCE_BANNED_CPUS=1\nIRQBALANCE_BANNED_CPUS=\"0,0c\""),
        (drop_in, "[Service]\nEnvironment=A=b \"IRQBALANCE_BANNED_CPULIST=2,3\""),
        (drop_in, "[Service]\nEnvironmentFile=-/etc/banned"),
    ] {
        let tree = Tree::c5n().with_irqbalance();
        tree.write("etc/banned", "IRQBALANCE_BANNED_CPUS=0xc");
        tree.write(path, text);
        let environment = plan(&tree.system(), &Options::default()).environment;
        assert!(environment.contains(&("CORELANE_CPUS", "0-1".to_owned())), "{text}");
        for (flags, cpus) in [("", ["0", "1", "0", "1"]), (" --cpus 0-3", ["0", "1", "2", "3"])] {
            assert_eq!(tree.corelane(&format!("tune apply --only irq{flags}")).status, 0);
            assert_eq!([101, 102, 103, 104].map(|irq| tree.affinity(irq)), cpus, "{text}");
        }
    }

    let tree = Tree::c5n();
    tree.write("proc/77/comm", "irqbalance");
    tree.write("proc/77/environ", "A=b\0IRQBALANCE_BANNED_CPULIST=1\0");
    tree.write("sys/devices/system/cpu/nohz_full", "(null)");
    assert_eq!(plan(&tree.system(), &Options::default()).cpus, [0, 2, 3]);
    tree.write("sys/devices/system/cpu/nohz_full", "0-3");
    assert_eq!(plan(&tree.system(), &Options::default()).cpus, [0, 1, 2, 3]);
}

#[test]
fn the_conntrack_table_grows_only_as_far_as_memory_bears() {
    let sysctls =
        ["max", "buckets"].map(|end| format!("proc/sys/net/netfilter/nf_conntrack_{end}"));
    for (memory, sizes) in [
        ("MemTotal: 450000 kB", ["65536", "16384"]),
        ("MemTotal: 3900000 kB", ["524288", "131072"]),
        ("MemTotal: 400000000 kB", ["1048576", "262144"]),
        ("MemTotal: 1 kB", ["4096", "4096"]),
        ("", ["4096", "4096"]),
    ] {
        let tree = Tree::c5n().with_kernel();
        tree.write("proc/meminfo", memory);
        sysctls.iter().for_each(|path| tree.write(path, 4096));
        assert_eq!(tree.corelane("tune apply --only backlog").status, 0);
        assert_eq!(sysctls.each_ref().map(|path| tree.read(path)), sizes, "{memory}");
    }
}

#[test]
fn every_step_is_in_the_manual() {
    let manual = include_str!("../../docs/tuning.md");
    for step in Step::ALL {
        assert!(manual.contains(&format!("| `{step}` |")), "{step}");
    }
}
