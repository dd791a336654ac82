//! Applying and reverting, with a simulated driver and a fault at every point.

use std::fs;
use std::panic::{self, AssertUnwindSafe};

use corelane::internal::host::tune::{self, Event, JOURNAL, Options, Step, Totals};
use corelane::internal::host::{HostError, Machine};

use crate::fixtures::{Fault, Simulator, Tree, only, plan};

/// A host on which every step has work to do, and whose settings are not the driver's defaults.
pub fn busy_tree() -> Tree {
    let tree = Tree::new(&["0-2"]).with_nic("eth0", "ena", 2).with_nic("eth1", "ena", 4);
    tree.write("proc/irq/101/smp_affinity_list", "1-2");
    tree.write("proc/irq/204/smp_affinity_list", "2");
    tree.write("sys/class/net/eth1/queues/tx-3/xps_cpus", "00000005");
    tree.write("sys/class/net/eth0/queues/rx-1/rps_cpus", "00000006");
    tree.with_kernel().with_irqbalance()
}

fn apply(host: &dyn Machine, options: &Options) -> (Totals, Vec<Event>) {
    let mut events = Vec::new();
    (tune::apply(host, options, &mut |event| events.push(event)).unwrap(), events)
}

fn reapply(host: &dyn Machine) -> Option<Totals> {
    tune::reapply(host, &mut drop).unwrap()
}

fn revert(host: &dyn Machine) -> Totals {
    tune::revert(host, &mut drop).unwrap().unwrap_or_default()
}

/// Calls `test` with each fault at each of the changes that `count` makes.
fn with_every_fault(count: impl Fn(&Simulator), test: impl Fn(&Tree, &Simulator, (Fault, usize))) {
    let tree = busy_tree();
    let host = Simulator::new(&tree);
    count(&host);
    let changes = host.changes.borrow().len();
    assert!(changes > 60, "{changes}");
    for fault in (0..changes).flat_map(|at| [(Fault::Fails, at), (Fault::Kills, at)]) {
        let tree = busy_tree();
        test(&tree, &Simulator::new(&tree), fault);
    }
}

/// Runs `action` with a fault, and checks that it does not pass for a success.
fn strike(host: &Simulator, fault: (Fault, usize), action: impl Fn() -> Result<Totals, String>) {
    host.changes.take();
    host.fault.set(Some(fault));
    match panic::catch_unwind(AssertUnwindSafe(action)) {
        Err(cause) => assert_eq!(cause.downcast_ref(), Some(&"killed")),
        Ok(_) => assert_eq!(fault.0, Fault::Fails),
    }
    host.fault.set(None);
}

#[test]
fn every_step_applies_holds_and_reverts() {
    let tree = busy_tree();
    let host = Simulator::new(&tree);
    host.set("eth0", "max-combined", "2");
    let (before, options) = (tree.snapshot(), only(Step::ALL));
    let (totals, events) = apply(&host, &options);
    assert_eq!(totals.failed, 0, "{events:#?}");
    // On ENA `static-coalesce` takes the place of `coalesce`.
    for step in Step::ALL.iter().filter(|&&step| step != Step::Coalesce) {
        let acted =
            |e: &Event| matches!(e, Event::Changed(what) if what.starts_with(&format!("{step}: ")));
        assert!(events.iter().any(acted), "{step}");
    }
    assert_eq!(plan(&host, &options).changes().count(), 0);
    assert_eq!(host.get("eth0", "qdisc"), "mq c01e: noqueue");
    assert_eq!(tree.read("proc/sys/net/core/default_qdisc"), "fq_codel");
    assert!(tree.read("simulator/grub.cfg").contains("mitigations=off"));

    host.changes.take();
    assert_eq!(apply(&host, &options).0.changed, 0);
    assert_eq!(reapply(&host).unwrap().changed, 0);
    assert_eq!(host.changes.take(), [""; 0], "a second run writes nothing, not even the journal");

    assert_eq!(revert(&host).failed, 0);
    assert_eq!(tree.changes_since(&before), [""; 0]);
    assert_eq!(reapply(&host), None);
    assert_eq!(tree.changes_since(&before), [""; 0]);
}

#[test]
fn revert_restores_all_wherever_apply_failed_or_was_killed() {
    let options = only(Step::ALL);
    with_every_fault(
        |host| drop(apply(host, &options)),
        |tree, host, fault| {
            let before = tree.snapshot();
            strike(host, fault, || {
                let outcome = tune::apply(host, &options, &mut drop);
                assert!(!outcome.as_ref().is_ok_and(|totals| totals.failed == 0), "{fault:?}");
                outcome
            });
            // Half of the time, the operator tries again first.
            if fault.1 % 2 == 1 {
                assert_eq!(apply(host, &options).0.failed, 0, "{fault:?}");
                assert_eq!(plan(host, &options).changes().count(), 0, "{fault:?}");
            }
            assert_eq!(revert(host).failed, 0, "{fault:?}");
            assert_eq!(tree.changes_since(&before), [""; 0], "{fault:?}");
        },
    );
}

#[test]
fn second_revert_finishes_wherever_the_first_failed_or_was_killed() {
    let options = only(Step::ALL);
    let count = |host: &Simulator| {
        apply(host, &options);
        host.changes.take();
        revert(host);
    };
    with_every_fault(count, |tree, host, fault| {
        let before = tree.snapshot();
        apply(host, &options);
        strike(host, fault, || tune::revert(host, &mut drop).map(Option::unwrap));
        if fault != (Fault::Fails, 0) {
            assert_eq!(reapply(host), None, "the timer must not undo a partial revert");
        }
        assert_eq!(revert(host).failed, 0, "{fault:?}");
        assert_eq!(tree.changes_since(&before), [""; 0], "{fault:?}");
    });
}

#[test]
fn boot_loader_is_updated_by_the_next_run_if_that_was_cut_short() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    let options = only(&[Step::Mitigations]);
    strike(&host, (Fault::Kills, 1), || tune::apply(&host, &options, &mut drop));
    assert_eq!(tree.read("simulator/grub.cfg"), "");
    apply(&host, &options);
    assert!(tree.read("simulator/grub.cfg").contains("mitigations=off"));
}

#[test]
fn first_originals_outlive_drift_and_other_options() {
    let tree = Tree::c5n();
    tree.write("proc/irq/101/smp_affinity_list", "0");
    let before = tree.snapshot();
    apply(&tree.system(), &Options::default());
    tree.write("proc/irq/101/smp_affinity_list", "3");
    tree.write("proc/irq/102/smp_affinity_list", "3");
    assert_eq!(reapply(&tree.system()).unwrap().changed, 2);
    apply(&tree.system(), &Options { cpus: vec![3, 2], ..Options::default() });
    assert_eq!(tree.affinity(102), "2");
    revert(&tree.system());
    assert_eq!(tree.changes_since(&before), [""; 0]);
}

#[test]
fn revert_leaves_alone_what_tuning_never_changed() {
    let tree = Tree::c5n().with_kernel();
    tree.write("proc/sys/net/core/somaxconn", 70000);
    apply(&tree.system(), &Options::default());
    tree.write("proc/sys/net/core/somaxconn", 80000);
    revert(&tree.system());
    assert_eq!(tree.read("proc/sys/net/core/somaxconn"), "80000");
}

#[test]
fn warning_comes_before_each_reset_of_the_link() {
    let tree = Tree::new(&["0-3"]).with_nic("ens5", "ena", 2);
    let host = Simulator::new(&tree);
    let mut queues_when_warned = Vec::new();
    let mut listener = |event| {
        if matches!(event, Event::Warning(text) if text.contains("resets the link")) {
            queues_when_warned.push(host.queues("ens5"));
        }
    };
    tune::apply(&host, &only(&[Step::Channels]), &mut listener).unwrap();
    tune::revert(&host, &mut listener).unwrap();
    assert_eq!(queues_when_warned, [2, 4]);
}

#[test]
fn refused_channels_are_skipped_and_rps_makes_up_for_them() {
    let tree = Tree::new(&["0-3"]).with_nic("ens5", "ena", 2);
    let host = Simulator::new(&tree);
    host.answer("ethtool -L", Err(HostError::Unsupported("not supported".to_owned())));
    let options = only(&[Step::Channels, Step::Irq, Step::Rps]);
    let (totals, _) = apply(&host, &options);
    assert_eq!((totals.skipped, totals.failed), (1, 0));
    assert_eq!(tree.read("sys/class/net/ens5/queues/rx-1/rps_cpus"), "00000008");
    assert_eq!(plan(&host, &options).changes().count(), 0, "a refusal is not drift");
}

#[test]
fn value_that_does_not_stick_fails_and_the_timer_does_not_reset_the_link_for_it() {
    let tree = Tree::c5n();
    let host = Simulator::new(&tree);
    host.answer("ethtool -G", Ok(String::new()));
    let (_, events) = apply(&host, &only(&[Step::Rings, Step::Irq]));
    let failure = "rings: ens5 rx ring: it was set to 4096, but reads back as 1024";
    assert!(events.contains(&Event::Failed(failure.to_owned())), "{events:?}");
    assert_eq!(tree.affinity(104), "3", "later steps still run");

    host.answers.take();
    assert_eq!(reapply(&host).unwrap().failed, 1);
    assert_eq!(host.get("ens5", "rx"), "1024");
}

#[test]
fn driver_reset_is_repaired_by_reapply() {
    let tree = Tree::c5n();
    apply(&tree.system(), &Options { nics: vec!["ens5".to_owned()], ..Options::default() });
    tree.rename_nic("ens5", "eth0");
    tree.reset("eth0", 4);
    assert_eq!(reapply(&tree.system()).unwrap().changed, 8);
    assert_eq!(tree.affinity(103), "2");
}

#[test]
fn revert_follows_a_renamed_nic_and_passes_over_a_removed_one() {
    let tree = Tree::c3();
    apply(&tree.system(), &Options::default());
    fs::remove_dir_all(tree.path("sys/class/net/eth0")).unwrap();
    tree.rename_nic("eth1", "eth0");
    let totals = revert(&tree.system());
    assert_eq!((totals.changed, totals.skipped, totals.failed), (6, 1, 0));
    assert_eq!(tree.read("sys/class/net/eth0/queues/rx-0/rps_cpus"), "00000000");
    assert_eq!((tree.affinity(201), tree.affinity(101)), ("0-31".to_owned(), "0".to_owned()));
    assert!(!tree.path(JOURNAL).exists());
}

#[test]
fn journal_of_an_earlier_boot_restores_files_but_not_stale_kernel_values() {
    for tuned_again in [false, true] {
        let tree = Tree::c5n().with_kernel();
        apply(&tree.system(), &only(&[Step::Backlog, Step::Mitigations]));
        tree.write("proc/sys/kernel/random/boot_id", "second");
        tree.write("proc/sys/net/core/somaxconn", 8000);
        if tuned_again {
            assert_eq!(reapply(&tree.system()).unwrap().changed, 1);
        }
        revert(&tree.system());
        assert_eq!(tree.read("proc/sys/net/core/somaxconn"), "8000");
        assert!(!tree.path("etc/default").exists());
    }
}

#[test]
fn irqbalance_keeps_its_options_and_is_restarted_before_the_pinning() {
    let tree = Tree::c5n().with_irqbalance();
    let own = "[Service]\nExecStart=\nExecStart=/opt/irqbalance -f \\\n--banirq=9";
    tree.write("etc/systemd/system/irqbalance.service.d/own.conf", own);
    let host = Simulator::new(&tree);
    assert_eq!(apply(&host, &only(&[Step::Irq])).0.failed, 0);
    let drop_in = tree.read("run/systemd/system/irqbalance.service.d/zz-corelane.conf");
    let bans = " --banirq=101 --banirq=102 --banirq=103 --banirq=104";
    assert!(drop_in.ends_with(&format!("=/opt/irqbalance -f  --banirq=9 \\\n{bans}")), "{drop_in}");
    let at = |what| host.changes.borrow().iter().position(|change| change.contains(what)).unwrap();
    assert!(at("try-restart") < at("smp_affinity_list"));
}

#[test]
fn interrupt_that_irqbalance_moves_during_an_apply_is_pinned_too() {
    let tree = Tree::c5n().with_irqbalance();
    tree.write("proc/irq/101/smp_affinity_list", "0");
    let host = Simulator::new(&tree);
    host.last_move.set(Some(101));
    assert_eq!(apply(&host, &only(&[Step::Irq])).0.failed, 0);
    assert_eq!((host.last_move.get(), tree.affinity(101)), (None, "0".to_owned()));
}

#[test]
fn journal_of_version_1_stays_readable() {
    let tree = Tree::c5n();
    tree.write(JOURNAL, include_str!("../fixtures/journal-1.json"));
    assert_eq!(reapply(&tree.system()).unwrap().changed, 4);
    revert(&tree.system());
    assert_eq!((tree.affinity(101), tree.affinity(102)), ("2-3".to_owned(), "0-3".to_owned()));
}

#[test]
fn revert_keeps_what_it_has_no_tool_for() {
    let tree = busy_tree();
    let (host, before) = (Simulator::new(&tree), tree.snapshot());
    apply(&host, &only(Step::ALL));
    host.answer("auditctl", Err(HostError::Unsupported("auditctl is not installed".to_owned())));
    assert_eq!(revert(&host).failed, 1);
    host.answers.take();
    assert_eq!(revert(&host).failed, 0);
    assert_eq!(tree.changes_since(&before), [""; 0]);
}
