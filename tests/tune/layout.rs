//! Where queues go on the shapes that EC2 has, and that they stay there.

use std::fs;

use corelane::internal::host::tune::JOURNAL;

use crate::fixtures::Tree;

fn run(tree: &Tree, arguments: &str) {
    let ran = tree.corelane(arguments);
    assert_eq!(ran.status, 0, "{ran:?}");
}

fn interrupt_cpus(tree: &Tree, nic: &str) -> Vec<usize> {
    tree.lanes(nic).into_iter().flat_map(|(cpus, _)| cpus).collect()
}

#[test]
fn each_interrupt_gets_a_core_and_ena_gets_rps_only_by_name() {
    let tree = Tree::c5_4xlarge();
    run(&tree, "tune apply");
    assert_eq!(tree.lanes("ens5"), Vec::from_iter((0..8).map(|cpu| (vec![cpu], vec![]))));
    assert_eq!(tree.read("sys/class/net/ens5/queues/tx-1/xps_cpus"), "00000202");
    for command in ["tune plan", "doctor"] {
        assert!(tree.corelane(command).stdout.contains("EnaQueueCount"), "{command}");
        assert!(!Tree::c5n().corelane(command).stdout.contains("EnaQueueCount"), "{command}");
    }

    run(&tree, "tune apply --with rps");
    run(&tree, "tune reapply");
    assert_eq!(tree.lanes("ens5")[1], (vec![1], vec![9]));
}

#[test]
fn nic_fills_its_own_node_first() {
    let tree = Tree::new(&["0-3,8-11", "4-7,12-15"]).with_smt(8).with_nic("ens5", "ena", 6);
    tree.write("sys/class/net/ens5/device/numa_node", 1);
    run(&tree, "tune apply");
    assert_eq!(interrupt_cpus(&tree, "ens5"), [4, 5, 6, 7, 0, 2]);
}

#[test]
fn isolated_cpus_stay_out_of_rps() {
    let tree = Tree::new(&["0-3"]).with_nic("eth0", "ixgbevf", 1);
    tree.write("sys/devices/system/cpu/isolated", "3");
    run(&tree, "tune apply --cpus 0-3");
    assert_eq!(tree.lanes("eth0"), [(vec![0], vec![1, 2])]);
}

#[test]
fn tuned_nic_keeps_its_layout_while_others_come_and_go() {
    let tree = Tree::new(&["0-15", "16-31"]).with_nic("eth0", "ixgbevf", 2);
    run(&tree, "tune apply");
    let first = tree.lanes("eth0");

    let tree = tree.with_nic("eth1", "ixgbevf", 2);
    let second = [(vec![8], Vec::from_iter(9..16)), (vec![24], Vec::from_iter(25..32))];
    for command in ["tune reapply", "tune apply"] {
        run(&tree, command);
        assert_eq!(tree.lanes("eth0"), first);
        assert_eq!(tree.lanes("eth1"), second, "the newcomer takes the idle CPUs");
    }

    fs::remove_dir_all(tree.path("sys/class/net/eth0")).unwrap();
    run(&tree, "tune check");
    tree.write("proc/sys/kernel/random/boot_id", "second");
    tree.reset("eth1", 2);
    run(&tree, "tune reapply");
    assert_eq!(tree.lanes("eth1"), second);
}

#[test]
fn saved_layout_is_void_on_other_cores() {
    let builder = Tree::new(&["0-15"]).with_nic("ens5", "ena", 8);
    run(&builder, "tune apply");
    let tree = Tree::c5_4xlarge();
    tree.write(JOURNAL, builder.read(JOURNAL));
    run(&tree, "tune reapply");
    assert_eq!(interrupt_cpus(&tree, "ens5"), Vec::from_iter(0..8));
}

#[test]
fn saved_nic_at_another_address_is_found_by_name_or_fails() {
    let builder = Tree::c5n();
    run(&builder, "tune apply --nic ens5");
    let boot = |name| {
        let tree = Tree::new(&["0-3"]).with_nic("gone", "ena", 1).with_nic(name, "ena", 4);
        fs::remove_dir_all(tree.path("sys/class/net/gone")).unwrap();
        tree.write(JOURNAL, builder.read(JOURNAL));
        tree.write("proc/sys/kernel/random/boot_id", "second");
        tree
    };

    let tree = boot("ens5");
    assert_eq!(tree.corelane("tune check").status, 1);
    run(&tree, "tune reapply");
    run(&tree, "tune check");
    assert_eq!(interrupt_cpus(&tree, "ens5"), [0, 1, 2, 3]);

    let tree = boot("enp39s0");
    let cause = "ens5 at 0000:00:05.0 is not there; this host has enp39s0";
    for command in ["tune reapply", "tune check"] {
        let ran = tree.corelane(command);
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
    let ran = tree.corelane("doctor --strict");
    assert!(ran.status == 1 && ran.stdout.contains(cause), "{ran:?}");
}

#[test]
fn host_without_a_nic_that_is_up_does_not_pass_for_tuned() {
    let tree = Tree::c5n().with_kernel();
    run(&tree, "tune apply");
    tree.write("sys/class/net/ens5/operstate", "down");
    assert_eq!(tree.corelane("tune check").status, 2);
    run(&tree, "tune check --only backlog");
}
