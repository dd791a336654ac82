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
        "with a queue for each CPU, no packet has to cross to another"
        "the link resets once"
        ""
    Rings "rings" Safe
        "a longer receive ring rides out bursts"
        "the link resets once, and the ring takes more memory"
        ""
    Coalesce "coalesce" Safe
        "under load, one interrupt announces many packets"
        "finished sends are noticed later"
        "+14% on ENA (Richards)"
    Irq "irq" Safe
        "a queue that always interrupts the same CPU keeps its connections there"
        "irqbalance restarts, and no longer balances these interrupts"
        "+38% with xps and steering (Richards)"
    Rps "rps" Safe
        "one or two queues need other CPUs' help with their packets; more queues, and ENA's, do not"
        "where it is on, packets cross between CPUs"
        "250k to 670k requests/s on ixgbevf (Raby)"
    Xps "xps" Safe
        "each CPU sends on the queue that it receives from"
        "none"
        "+38% with irq and steering (Richards)"
    Backlog "backlog" Safe
        "a burst of connections or packets waits instead of being dropped"
        "more memory, and longer waits under overload"
        ""
    Clocksource "clocksource" Safe
        "Xen's clock is slower to read than the CPU's counter"
        "the clock may jump if the guest moves to another machine"
        "small (Raby)"
    BusyPoll "busy-poll" TradeOff
        "a worker that is about to sleep polls its queue first"
        "a little more CPU under light load"
        "+28% with coalesce and steering, on ENA (Richards)"
    DeferIrqs "defer-irqs" TradeOff
        "interrupts stay off while a worker polls; preferred busy polling needs this"
        "up to 200 us more latency whenever nobody polls"
        ""
    Noqueue "noqueue" TradeOff
        "replies go straight to the driver, past the qdisc and its lock"
        "packets are dropped when the send ring is full"
        "+2% (Richards)"
    Gro "gro" TradeOff
        "small requests leave nothing to merge"
        "slower uploads"
        "+4% with reno and static-coalesce (Richards)"
    Reno "reno" TradeOff
        "the simplest congestion control does the least work"
        "lower throughput on lossy or long paths"
        "+4% with gro and static-coalesce (Richards)"
    StaticCoalesce "static-coalesce" TradeOff
        "a fixed interrupt delay saves the work of adapting it"
        "300 us more latency under light load, and less throughput without steering"
        "+4% with gro and reno (Richards)"
    Ports "ports" TradeOff
        "a load generator or proxy runs out of ports less soon"
        "an outgoing connection may take a port that a service wants"
        ""
    Arp "arp" TradeOff
        "unused neighbours are kept longer, so they are looked up again less often"
        "stale neighbours last longer"
        ""
    Vm "vm" TradeOff
        "swapping and write-back disturb the workers less often"
        "long stalls when write-back does come"
        ""
    Rfs "rfs" OnRequest
        "where steering is not possible, packets follow the worker that reads them"
        "packets cross between CPUs, and automatic steering stays off"
        ""
    Routes "routes" OnRequest
        "with several NICs in one subnet, a reply leaves by the NIC that its request came in on"
        "packets from the addresses that need it no longer follow the main table's other routes"
        ""
    Mitigations "mitigations" LowersSecurity
        "system calls are cheaper without the defences against speculative execution"
        "any local code may read any memory; takes effect at the next boot"
        "+28% on a CPU that needs the defences against Meltdown, Spectre v2 and MDS (Richards)"
    Audit "audit" LowersSecurity
        "system calls skip the audit hooks"
        "the system calls of processes started from now on are not audited"
        "+11% with seccomp off (Richards)"
    Netfilter "netfilter" LowersSecurity
        "even empty iptables tables see every packet"
        "a firewall that is set up later has to load the modules again"
        ""
}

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
