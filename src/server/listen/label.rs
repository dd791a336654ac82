//! The name that a listener carries into the descriptor store, and to a successor.
//!
//! This is a stored format: `corelane.VERSION.ROLE.ORIGIN.GROUP.INDEX.INODE`. Every later release
//! has to read it. Version 2 adds the roles of QUIC, and a name has the lowest version that can say it.

use std::fmt;

const PREFIX: &str = "corelane.";

/// What a socket is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Serve,
    Admin,
    /// A UDP socket of an address that serves.
    Quic,
    /// The socket that holds QUIC's secret.
    QuicSecret,
}

impl Role {
    /// The version of labels, and of the handover, that has brought this role.
    pub(crate) fn version(self) -> &'static str {
        if self.is_for_quic() { "2" } else { "1" }
    }

    pub(crate) fn is_for_quic(self) -> bool {
        matches!(self, Self::Quic | Self::QuicSecret)
    }
}

/// Who chose a listener's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The server's settings.
    Named,
    /// The kernel, for port 0.
    Chosen,
    /// A socket unit.
    Activated,
    /// The program, which has bound the listener itself. No other process gets such a one.
    Given,
}

const ROLES: [(Role, &str); 4] = [
    (Role::Serve, "serve"),
    (Role::Admin, "admin"),
    (Role::Quic, "quic"),
    (Role::QuicSecret, "quic-secret"),
];
const ORIGINS: [(Origin, &str); 4] = [
    (Origin::Named, "named"),
    (Origin::Chosen, "chosen"),
    (Origin::Activated, "activated"),
    (Origin::Given, "given"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) role: Role,
    pub(crate) origin: Origin,
    /// The index of the listener's address among the server's.
    pub(crate) group: usize,
    /// The listener's index in its reuseport group. The store gives descriptors back in no order.
    pub(crate) index: usize,
    /// The socket's inode. It makes the name unique, since the store removes descriptors by name.
    pub(crate) inode: u64,
}

impl Label {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let fields: Vec<_> = name.strip_prefix(PREFIX)?.split('.').collect();
        let [version, role, origin, group, index, inode] = fields[..] else { return None };
        Some(Self {
            role: ROLES.iter().find(|entry| entry.1 == role && entry.0.version() == version)?.0,
            origin: ORIGINS.iter().find(|entry| entry.1 == origin)?.0,
            group: group.parse().ok()?,
            index: index.parse().ok()?,
            inode: inode.parse().ok()?,
        })
    }

    /// Whether `name` is a label of any version.
    pub(crate) fn resembles(name: &str) -> bool {
        let version = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.'));
        version.is_some_and(|(version, _)| version.parse::<u32>().is_ok())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, origin, group, index, inode } = *self;
        let version = role.version();
        let (role, origin) = (ROLES[role as usize].1, ORIGINS[origin as usize].1);
        write!(f, "{PREFIX}{version}.{role}.{origin}.{group}.{index}.{inode}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_and_writes_as_released() {
        let name = "corelane.1.admin.chosen.2.3.4";
        let label =
            Label { role: Role::Admin, origin: Origin::Chosen, group: 2, index: 3, inode: 4 };
        assert_eq!((Label::parse(name), &*label.to_string()), (Some(label), name));
    }

    #[test]
    fn version_2_names_the_sockets_of_quic() {
        let name = "corelane.2.quic.named.0.3.4";
        let label = Label { role: Role::Quic, origin: Origin::Named, group: 0, index: 3, inode: 4 };
        assert_eq!((Label::parse(name), &*label.to_string()), (Some(label), name));
        assert_eq!(Label::parse("corelane.1.quic.named.0.3.4"), None);
    }

    #[test]
    fn a_socket_unit_is_not_taken_for_another_version() {
        assert!(!Label::resembles("corelane.socket"));
        assert!(Label::resembles("corelane.2.other") && Label::parse("corelane.2.other").is_none());
    }
}
