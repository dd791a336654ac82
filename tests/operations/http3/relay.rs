//! The network between one client and the server, which can lose datagrams or copy them.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub struct Relay {
    pub address: SocketAddr,
    servers: Arc<Mutex<Vec<SocketAddr>>>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let (address, servers) = (socket.local_addr().unwrap(), Arc::new(Mutex::new(vec![server])));
        let shared = Arc::downgrade(&servers);
        thread::spawn(move || {
            let (mut buffer, mut client) = ([0; 2048], None);
            while let Some(servers) = shared.upgrade() {
                let Ok((len, sender)) = socket.recv_from(&mut buffer) else { continue };
                let (client, servers) = (*client.get_or_insert(sender), servers.lock().unwrap());
                if sender == client {
                    servers.iter().for_each(|server| _ = socket.send_to(&buffer[..len], server));
                } else if servers.contains(&sender) {
                    _ = socket.send_to(&buffer[..len], client);
                }
            }
        });
        Self { address, servers }
    }

    /// From now on each of `servers` gets the client's datagrams, and only they are heard.
    pub fn lead_to(&self, servers: &[SocketAddr]) {
        *self.servers.lock().unwrap() = servers.to_vec();
    }
}
