//! The steps of tuning, in the order in which they are applied, and what is known about each.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// When a step is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    /// In every profile.
    Safe,
    /// In the `benchmark` profile.
    TradeOff,
    /// Only when named.
    OnRequest,
    /// Only when named, and with a warning.
    LowersSecurity,
}

macro_rules! steps {
    ($($step:ident $name:literal $tier:ident $reason:literal $cost:literal $gain:literal)*) => {
        /// A step of tuning. Those that reset the queues sort first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Step {
            $(#[doc = $reason] #[serde(rename = $name)] $step,)*
        }

        impl Step {
            /// Every step, in order.
            pub const ALL: &[Self] = &[$(Self::$step),*];

            /// Its name on the command line and in the journal.
            pub fn name(self) -> &'static str {
                match self { $(Self::$step => $name,)* }
            }

            /// When it is taken.
            pub fn tier(self) -> Tier {
                match self { $(Self::$step => Tier::$tier,)* }
            }

            /// Why it helps.
            pub fn reason(self) -> &'static str {
                match self { $(Self::$step => $reason,)* }
            }

            /// What is given up for it.
            pub fn cost(self) -> &'static str {
                match self { $(Self::$step => $cost,)* }
            }

            /// What others measured on their hardware. `Plan::published_gain` says if it applies.
            pub fn published_gain(self) -> Option<&'static str> {
                Some(match self { $(Self::$step => $gain,)* }).filter(|gain| !gain.is_empty())
            }
        }
    };
}

steps! {
    Channels "channels" Safe
        "give the network card a queue for each CPU, so that no packet has to cross to another"
        "the link goes down for a moment, once"
        ""
    Rings "rings" Safe
        "lengthen the card's receive buffer (its ring), so that a burst of packets is not dropped"
        "the link goes down for a moment, once, and the ring takes more memory"
        ""
    Coalesce "coalesce" Safe
        "under load, let the card interrupt once for many packets"
        "finished sends are noticed later"
        "14% more requests/s with EC2's ENA card"
    Irq "irq" Safe
        "tie each queue's interrupt to one CPU, so that a connection's packets stay on that CPU"
        "irqbalance, if it runs, restarts and no longer moves these interrupts"
        "38% more requests/s, together with the step xps and with steering"
    Rps "rps" Safe
        "let other CPUs help with the packets (RPS) only where the card has too few queues"
        "where it is on, packets cross between CPUs"
        "from 250k to 670k requests/s with an ixgbevf card"
    Xps "xps" Safe
        "have each CPU send on the queue that it receives from (XPS), so that none waits for another"
        "none"
        "38% more requests/s, together with the step irq and with steering"
    Backlog "backlog" Safe
        "raise the kernel's limits, so that a burst of connections or packets waits and is not dropped"
        "more memory, and longer waits under overload"
        ""
    Clocksource "clocksource" Safe
        "on the Xen hypervisor, read the time from the CPU, which is faster than asking Xen"
        "the clock may jump if the guest moves to another machine"
        "a small gain"
    BusyPoll "busy-poll" TradeOff
        "let a server thread look for packets itself before it sleeps (busy polling)"
        "a little more CPU under light load"
        "28% more requests/s with EC2's ENA card, together with the step coalesce and with steering"
    DeferIrqs "defer-irqs" TradeOff
        "keep the card's interrupts off while a server thread looks for packets itself"
        "up to 200 us more latency whenever no thread is looking"
        ""
    Noqueue "noqueue" TradeOff
        "send replies straight to the card, past the kernel's own queue (the qdisc) and its lock"
        "packets are dropped when the card's send buffer is full"
        "2% more requests/s"
    Gro "gro" TradeOff
        "stop trying to merge incoming packets (GRO), since small requests leave nothing to merge"
        "slower uploads"
        "4% more requests/s, together with the steps reno and static-coalesce"
    Reno "reno" TradeOff
        "use TCP's simplest congestion control, which takes the least CPU"
        "lower throughput on lossy or long paths"
        "4% more requests/s, together with the steps gro and static-coalesce"
    StaticCoalesce "static-coalesce" TradeOff
        "delay the card's interrupts by a fixed time, which saves the work of adapting it"
        "300 us more latency under light load, and less throughput without steering"
        "4% more requests/s, together with the steps gro and reno"
    Ports "ports" TradeOff
        "allow more outgoing connections, which a load generator or a proxy needs"
        "an outgoing connection may take a port that a service wants"
        ""
    Arp "arp" TradeOff
        "remember the hardware addresses of other hosts for longer, to look them up less often"
        "an address that has changed is noticed later"
        ""
    Vm "vm" TradeOff
        "swap and write to disk less often, which disturbs the server less"
        "long stalls when the writing does come"
        ""
    Rfs "rfs" OnRequest
        "send each packet to the CPU whose thread reads it (RFS), for hosts that cannot steer"
        "packets cross between CPUs, and automatic steering stays off"
        ""
    Routes "routes" OnRequest
        "with several cards in one subnet, send a reply by the card that its request came in on"
        "packets from the addresses that need it no longer follow the main table's other routes"
        ""
    Mitigations "mitigations" LowersSecurity
        "turn off the defences against CPU flaws such as Spectre, which slow every system call"
        "any local code may read any memory; takes effect at the next boot"
        "28% more requests/s on a CPU that needs the defences against Meltdown, Spectre v2 and MDS"
    Audit "audit" LowersSecurity
        "let system calls skip the kernel's auditing"
        "the system calls of processes started from now on are not audited"
        "11% more requests/s, together with turning off the seccomp filter"
    Netfilter "netfilter" LowersSecurity
        "unload an unused iptables firewall, since even empty tables look at every packet"
        "a firewall that is set up later has to load the modules again"
        ""
}

/// Ends a text that has quoted a [published gain](Step::published_gain).
pub(in crate::host) const GAINS_NOTE: &str = "What others saw was measured on their hardware, and \
    yours may gain more or less.\nThe manual's page on tuning names the sources.\n";

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Step {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|step| step.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|step| step.name()).collect();
            format!("there is no step {name:?}; the steps are {}", names.join(", "))
        })
    }
}
