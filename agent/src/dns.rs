//! Asks a DNS server for one name until it has an answer.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{net::UdpSocket, task::JoinSet, time};
use windlass_shared::wire::DnsProbe;

const PORT: u16 = 53;
const INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const ID: [u8; 2] = *b"wl";
const TYPE_A: u8 = 1;
const TYPE_AAAA: u8 = 28;

/// Resolves once the server answers with a record; the caller sets the time limit.
pub async fn answers(probe: &DnsProbe) {
    answers_at(SocketAddr::new(probe.server, PORT), &probe.name).await;
}

async fn answers_at(server: SocketAddr, name: &str) {
    let query = query(name, if server.is_ipv4() { TYPE_A } else { TYPE_AAAA });
    let mut ticks = time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
    let mut tries = JoinSet::new();
    loop {
        tokio::select! {
            _ = ticks.tick() => drop(tries.spawn(time::timeout(ANSWER_LIMIT, ask(server, query.clone())))),
            Some(result) = tries.join_next() => if matches!(result, Ok(Ok(Ok(true)))) { return },
        }
    }
}

/// Each try has its own port: connection tracking would keep an old one on the path from before the Service's rules.
async fn ask(server: SocketAddr, query: Vec<u8>) -> io::Result<bool> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query).await?;
    let mut reply = [0; 512];
    let length = socket.recv(&mut reply).await?;
    Ok(has_answer(&reply[..length]))
}

fn query(name: &str, record_type: u8) -> Vec<u8> {
    // Recursion is wanted, and there is one question.
    let mut query = vec![ID[0], ID[1], 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split_terminator('.') {
        query.push(u8::try_from(label.len()).unwrap_or(u8::MAX));
        query.extend(label.as_bytes());
    }
    query.extend([0, 0, record_type, 0, 1]);
    query
}

fn has_answer(reply: &[u8]) -> bool {
    let &[id0, id1, flags, status, _, _, count0, count1, ..] = reply else { return false };
    let (is_reply, is_error) = (flags & 0x80 != 0, status & 0x0f != 0);
    [id0, id1] == ID && is_reply && !is_error && [count0, count1] != [0, 0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn silence_errors_and_empty_replies_are_asked_again() {
        let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let mut asking = tokio::spawn({
            let address = server.local_addr().unwrap();
            async move { answers_at(address, "a.bc.").await }
        });
        for reply in [None, Some((2, 1)), Some((0, 0)), Some((0, 1))] {
            let mut packet = [0; 512];
            let (length, client) = tokio::select! {
                received = server.recv_from(&mut packet) => received.unwrap(),
                _ = &mut asking => panic!("the wait ended with no answer"),
            };
            assert_eq!(&packet[12..length], b"\x01a\x02bc\0\0\x01\0\x01");
            if let Some((status, answers)) = reply {
                (packet[2], packet[3], packet[7]) = (0x81, status, answers);
                server.send_to(&packet[..length], client).await.unwrap();
            }
        }
        time::timeout(Duration::from_secs(10), asking).await.unwrap().unwrap();
    }
}
