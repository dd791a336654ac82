//! The listeners of one address.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use socket2::Socket;

use super::bind::SocketFile;
use super::label::{Label, Origin, Role};
use crate::config::Address;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::sys;
use crate::transport::Layers;

#[derive(Clone)]
pub(crate) struct LabeledSocket {
    pub(crate) label: Label,
    pub(crate) socket: Arc<Socket>,
}

/// The listeners of one address, in the order of their reuseport group.
pub(crate) struct ListenerGroup {
    pub(crate) address: Address,
    pub(crate) role: Role,
    pub(crate) origin: Origin,
    pub(crate) listeners: Vec<LabeledSocket>,
    /// How many of the listeners came from another process. They come first in `listeners`.
    pub(crate) inherited: usize,
    pub(crate) layers: Layers,
    pub(crate) file: Option<SocketFile>,
}

impl ListenerGroup {
    pub(crate) fn empty(address: Address, role: Role, origin: Origin) -> Self {
        let layers = Layers::default();
        Self { address, role, origin, listeners: Vec::new(), inherited: 0, layers, file: None }
    }

    /// Sorts listeners from another process into their groups.
    pub(crate) fn gather(mut listeners: Vec<LabeledSocket>) -> Result<Vec<Self>, ServerError> {
        listeners.sort_by_key(|listener| listener.label.index);
        let mut groups = Vec::<Self>::new();
        for listener in listeners {
            let Label { role, origin, .. } = listener.label;
            let unusable = |error| {
                ServerError::caused_by(
                    ServerErrorKind::Listen,
                    "cannot use an inherited socket",
                    error,
                )
            };
            let address = Address::of(&listener.socket).map_err(unusable)?;
            listener.socket.set_nonblocking(true).map_err(unusable)?;
            if address.ip().is_some() {
                listener.socket.set_tcp_nodelay(true).map_err(unusable)?;
            }
            // Each socket of a socket unit forms a group of its own.
            let found = groups.iter().position(|group| {
                origin != Origin::Activated && (&group.address, group.origin) == (&address, origin)
            });
            let at = found.unwrap_or_else(|| {
                let file = SocketFile::of(&address, false);
                groups.push(Self { file, ..Self::empty(address, role, origin) });
                groups.len() - 1
            });
            groups[at].listeners.push(listener);
            groups[at].inherited += 1;
        }
        groups.sort_by_key(|group| group.listeners[0].label.group);
        Ok(groups)
    }

    /// Adds a socket that this process has made. `place` is the group's index among the server's.
    pub(crate) fn push(&mut self, socket: Socket, place: usize) -> std::io::Result<()> {
        let label = Label {
            role: self.role,
            origin: self.origin,
            group: place,
            index: self.listeners.len(),
            inode: sys::inode(socket.as_raw_fd())?,
        };
        self.listeners.push(LabeledSocket { label, socket: Arc::new(socket) });
        Ok(())
    }

    pub(crate) fn first(&self) -> &Socket {
        &self.listeners[0].socket
    }

    /// The sockets that one of `count` workers accepts from.
    ///
    /// With fewer sockets than workers, workers share a socket. Surplus sockets come from a
    /// predecessor that had more workers. They stay open, because closing one would reset its queue
    /// and move another socket into its place in the group.
    pub(crate) fn sockets_of(
        &self,
        worker: usize,
        count: usize,
    ) -> impl Iterator<Item = &Arc<Socket>> {
        debug_assert!(worker < count && !self.listeners.is_empty());
        let mine = self.listeners.iter().skip(worker % self.listeners.len()).step_by(count);
        mine.map(|listener| &listener.socket)
    }

    /// Sets whether this process removes the socket's file when the group is dropped.
    pub(crate) fn own_file(&mut self, is_ours: bool) {
        if let Some(file) = &mut self.file {
            file.is_ours = is_ours && self.origin != Origin::Activated;
        }
    }
}
