//! Asks Linux about single TCP sockets. The messages are those of sock_diag(7) and `linux/inet_diag.h`.

use socket2::{Domain, Protocol, Socket, Type};
use std::collections::HashSet;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
/// `nlmsghdr`, then `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 16 + 56;
/// Places in an answer, which is `nlmsghdr` and then `inet_diag_msg`.
const TYPE_AT: usize = 4;
const STATE_AT: usize = 16 + 1;
const UID_AT: usize = 16 + 64;
const INODE_AT: usize = 16 + 68;

pub fn open() -> io::Result<Socket> {
    let kernel = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(Protocol::from(NETLINK_SOCK_DIAG)))?;
    // The answer is ready when the request has been sent, so a missing one is an error and not a wait.
    kernel.set_nonblocking(true)?;
    Ok(kernel)
}

/// Those of `peers` whose socket to `server` belongs to `user`.
pub fn owned_by(
    mut kernel: &Socket,
    user: u32,
    server: SocketAddr,
    peers: &[SocketAddr],
) -> io::Result<HashSet<SocketAddr>> {
    let mut own = HashSet::new();
    let mut answer = [0; 1024];
    for &peer in peers {
        kernel.send(&request(peer, server))?;
        let length = kernel.read(&mut answer)?;
        if owner_in(&answer[..length]).is_some_and(|(uid, inode)| super::is_owner(user, uid, inode.into())) {
            own.insert(peer);
        }
    }
    Ok(own)
}

fn request(near: SocketAddr, far: SocketAddr) -> Vec<u8> {
    let family = if near.is_ipv4() { AF_INET } else { AF_INET6 };
    let sequence_and_sender = [0; 8];
    let all_states = [0xff; 4];
    let any_interface = [0; 4];
    let no_cookie = [0xff; 8];
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family, IPPROTO_TCP, 0, 0],
        &all_states,
        &near.port().to_be_bytes(),
        &far.port().to_be_bytes(),
        &padded(near.ip()),
        &padded(far.ip()),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}

fn padded(address: IpAddr) -> [u8; 16] {
    let mut bytes = [0; 16];
    match address {
        IpAddr::V4(short) => bytes[..4].copy_from_slice(&short.octets()),
        IpAddr::V6(long) => bytes = long.octets(),
    }
    bytes
}

/// The uid and the inode. Where the connection is gone, the answer is an error or tells of a listener on its port.
fn owner_in(answer: &[u8]) -> Option<(u32, u32)> {
    let number_at = |at: usize| Some(u32::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    let is_socket = answer.get(TYPE_AT..)?.starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    if !is_socket || *answer.get(STATE_AT)? == TCP_LISTEN {
        return None;
    }
    Some((number_at(UID_AT)?, number_at(INODE_AT)?))
}
