//! Tells which loopback connections were made by this process's own user. TCP carries no credentials, so the system
//! is asked who owns the socket at the other end. A connection whose owner it does not tell is someone else's.

#[cfg(target_os = "linux")]
mod sock_diag;

use crate::error::{Error, Result};
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

/// A way to ask the system.
#[derive(Debug)]
enum Method {
    /// One look-up for each connection, however many are open. Its socket is kept, as file handles may run out.
    #[cfg(target_os = "linux")]
    SockDiag(socket2::Socket),
    /// `/proc/net/tcp`, for a sandbox without `sock_diag`.
    Table,
    /// For macOS and the BSDs.
    Lsof,
}

/// The quickest first.
#[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
fn methods() -> Vec<Method> {
    let mut methods = vec![Method::Table, Method::Lsof];
    #[cfg(target_os = "linux")]
    if let Ok(kernel) = sock_diag::open() {
        methods.insert(0, Method::SockDiag(kernel));
    }
    methods
}

pub struct Peers {
    method: Method,
    user: u32,
}

impl Peers {
    /// Takes the first method that knows a connection of this process for its user's own.
    pub fn on(address: IpAddr) -> Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        let user = own_user()?;
        let server = listener.local_addr()?;
        let client = TcpStream::connect(server)?;
        let peer = client.local_addr()?;
        for method in methods() {
            let peers = Self { method, user };
            if peers.own(server, &[peer]).contains(&peer) {
                return Ok(peers);
            }
        }
        Err(Error::environment("this system does not tell which user made a connection, so others cannot be kept out")
            .hint("install lsof, or mount /proc"))
    }

    /// Whether [`Self::own`] returns too soon to be worth another thread.
    pub fn is_instant(&self) -> bool {
        !matches!(self.method, Method::Table | Method::Lsof)
    }

    /// Those of `peers` whose connection to `server` is this user's. They must have been accepted already.
    pub fn own(&self, server: SocketAddr, peers: &[SocketAddr]) -> HashSet<SocketAddr> {
        let mut own = self.ask(server, peers);
        // A listing can skip a row while other sockets open and close.
        if !self.is_instant() && !peers.iter().all(|peer| own.contains(peer)) {
            own.extend(self.ask(server, peers));
        }
        own
    }

    fn ask(&self, server: SocketAddr, peers: &[SocketAddr]) -> HashSet<SocketAddr> {
        let listed = match &self.method {
            #[cfg(target_os = "linux")]
            Method::SockDiag(kernel) => sock_diag::owned_by(kernel, self.user, server, peers),
            Method::Table => in_tables(self.user, server),
            Method::Lsof => by_lsof(self.user, server),
        };
        let listed = listed.unwrap_or_else(|error| {
            tracing::debug!(%error, method = ?self.method, "the owners of connections are not known");
            HashSet::new()
        });
        peers.iter().copied().filter(|peer| listed.contains(&canonical(*peer))).collect()
    }
}

/// The effective user, who owns any pipe that this process makes.
fn own_user() -> io::Result<u32> {
    let (reader, _writer) = io::pipe()?;
    Ok(File::from(OwnedFd::from(reader)).metadata()?.uid())
}

/// What the kernel keeps of a closed socket has no inode and reads as root's, whoever made it.
fn is_owner(user: u32, uid: u32, inode: u64) -> bool {
    uid == user && (inode != 0 || uid != 0)
}

/// A client such as Java reaches an IPv4 address through an IPv6 socket.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn in_tables(user: u32, server: SocketAddr) -> io::Result<HashSet<SocketAddr>> {
    let mut own = HashSet::new();
    for path in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            table => table?,
        };
        for row in BufReader::new(table).lines() {
            if let Some(peer) = own_end(&row?, user, server) {
                own.insert(peer);
            }
        }
    }
    Ok(own)
}

/// The near end of a table's row, if that is `user`'s and its far end is `server`.
fn own_end(row: &str, user: u32, server: SocketAddr) -> Option<SocketAddr> {
    let cells: Vec<_> = row.split_whitespace().collect();
    let [_, near, far, _, _, _, _, uid, _, inode, ..] = cells[..] else { return None };
    let is_own = table_address(far)? == server && is_owner(user, uid.parse().ok()?, inode.parse().ok()?);
    if is_own { table_address(near) } else { None }
}

/// The kernel prints each four bytes of an address as one number of its own byte order.
fn table_address(cell: &str) -> Option<SocketAddr> {
    let (address, port) = cell.split_once(':')?;
    let mut bytes = Vec::new();
    for word in hex::decode(address).ok()?.as_chunks().0 {
        bytes.extend(u32::from_be_bytes(*word).to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn by_lsof(user: u32, server: SocketAddr) -> io::Result<HashSet<SocketAddr>> {
    // macOS keeps it in a folder that not every PATH has.
    let mut lsof = Command::new(which::which("lsof").unwrap_or_else(|_| "/usr/sbin/lsof".into()));
    lsof.args(["-nPw", "-Fn", "-a", &format!("-u{user}"), &format!("-iTCP:{}", server.port())]);
    for variable in crate::privacy::KEY_VARIABLES {
        lsof.env_remove(variable);
    }
    let listing = lsof.stdin(Stdio::null()).output()?.stdout;
    let mut own = HashSet::new();
    for line in String::from_utf8_lossy(&listing).lines() {
        if let Some((near, far)) = line.strip_prefix('n').and_then(|ends| ends.split_once("->"))
            && far.parse().is_ok_and(|far| canonical(far) == server)
            && let Ok(near) = near.parse()
        {
            own.insert(canonical(near));
        }
    }
    Ok(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Linux has every method, given lsof.
    #[cfg(target_os = "linux")]
    #[test]
    fn each_method_tells_this_users_connections_from_all_else() {
        let user = own_user().unwrap();
        for (listen, reach) in [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")] {
            // Not every machine has IPv6.
            if reach.contains(':') && TcpListener::bind("[::1]:0").is_err() {
                continue;
            }
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let server = listener.local_addr().unwrap();
            let _client = TcpStream::connect((reach, server.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            let bystander = TcpListener::bind((listen, 0)).unwrap();
            let asked = [peer, bystander.local_addr().unwrap()];
            for method in methods() {
                if matches!(method, Method::Lsof) && which::which("lsof").is_err() {
                    continue;
                }
                let mut peers = Peers { method, user };
                assert_eq!(peers.own(server, &asked), [peer].into(), "{:?} {reach}", peers.method);
                peers.user += 1;
                assert_eq!(peers.own(server, &asked), [].into(), "{:?} {reach}", peers.method);
            }
        }
    }

    #[test]
    fn a_closed_connection_is_not_taken_for_roots() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let peer = TcpStream::connect(server).unwrap().local_addr().unwrap();
        // Once both ends are closed, the client's waits out its time with no owner.
        listener.accept().unwrap();
        for method in methods() {
            let peers = Peers { method, user: 0 };
            assert_eq!(peers.own(server, &[peer]), [].into(), "{:?}", peers.method);
        }
    }
}
