//! Which connection the pool chooses, and when it cannot open another.

use corewise_model::failure::FailureCause;
use corewise_model::measurement::SendBlocker;
use corewise_workload::request::EncodedRequest;
use mio::Token;
use rustix::io::Errno;

use super::*;
use crate::connection::InFlight;
use crate::os::WORLD;
use crate::pool::{Connector, OpenError, Pool};

/// A pool for two addresses, of which the first has two source addresses.
fn pool(streams: Option<usize>, max_connections: usize) -> Pool {
    let routes = vec![(address(1), vec![[10, 0, 0, 1].into(), [10, 0, 0, 2].into()]), (address(2), Vec::new())];
    Pool::new(Connector { routes, unix_socket: None, tls: None, streams, replies: None, max_connections })
}

fn request(client: usize, address: usize, retries: u8) -> InFlight {
    InFlight {
        request: ScheduledRequest { client, ..scheduled_at(0) },
        deadline: ms(1),
        address,
        retries,
        stream: Default::default(),
    }
}

fn open_idle(pool: &mut Pool, client: usize, address: usize) -> Token {
    let token = pool.open(client, address).unwrap();
    assert!(pool.update(token));
    token
}

/// Puts a request on a connection, and returns whether it has room for another.
fn occupy(pool: &mut Pool, token: Token) -> bool {
    pool.get(token).unwrap().begin(request(0, 0, 0), &EncodedRequest::default());
    pool.update(token)
}

#[test]
fn the_most_recently_freed_connection_is_used_first() {
    let mut pool = pool(None, 9);
    let tokens = [0; 3].map(|_| open_idle(&mut pool, 0, 0));
    for token in tokens.into_iter().rev() {
        assert_eq!(pool.find_available(&request(0, 0, 0)), Some(token));
        assert!(!occupy(&mut pool, token));
    }
    assert!(!pool.has_available(0));
}

#[test]
fn a_connection_serves_only_its_client_and_address_and_closes_with_the_client() {
    let (mut pool, keys) = (pool(None, 9), [(0, 0), (0, 1), (1, 0), (1, 1)]);
    let tokens = keys.map(|(client, address)| Some(open_idle(&mut pool, client, address)));
    let found = |pool: &Pool| keys.map(|(client, address)| pool.find_available(&request(client, address, 0)));
    assert_eq!((found(&pool), pool.find_available(&request(2, 0, 0))), (tokens, None));
    pool.close_client(0);
    assert_eq!(found(&pool), [None, None, tokens[2], tokens[3]]);
    assert!(WORLD.with_borrow(|world| world.peers.iter().map(|peer| peer.is_dropped).eq([true, true, false, false])));
}

#[test]
fn a_retry_reuses_a_connection_only_in_http2_which_has_room_up_to_its_streams() {
    let (mut http1, mut http2) = (pool(None, 9), pool(Some(3), 9));
    let [_, token] = [&mut http1, &mut http2].map(|pool| open_idle(pool, 0, 0));
    assert_eq!([&http1, &http2].map(|pool| pool.find_available(&request(0, 0, 1))), [None, Some(token)]);
    assert_eq!([0; 3].map(|_| occupy(&mut http2, token)), [true, true, false]);
}

#[test]
fn source_addresses_rotate() {
    let mut pool = pool(None, 9);
    [0, 1, 0, 0].into_iter().for_each(|address| _ = open_idle(&mut pool, 0, address));
    let source = |last| Some([10, 0, 0, last].into());
    assert!(WORLD.with_borrow(|world| world.peers.iter().map(|peer| peer.source).eq([
        source(1),
        None,
        source(2),
        source(1)
    ])));
}

#[test]
fn running_out_of_descriptors_or_ports_is_told_from_a_failure_to_connect() {
    let mut pool = pool(None, 1);
    let only = pool.open(0, 0).unwrap();
    assert_eq!(pool.open(0, 0), Err(OpenError::Exhausted(SendBlocker::Descriptors)));
    pool.close(only);
    for (errno, expected) in [
        (Some(Errno::ADDRNOTAVAIL), Err(OpenError::Exhausted(SendBlocker::Ports))),
        (Some(Errno::MFILE), Err(OpenError::Exhausted(SendBlocker::Descriptors))),
        (Some(Errno::CONNREFUSED), Err(OpenError::Failed(FailureCause::Refused))),
        (Some(Errno::NETUNREACH), Err(OpenError::Failed(FailureCause::Unreachable))),
        (None, Ok(only)),
    ] {
        WORLD.with_borrow_mut(|world| world.connect_error = errno);
        assert_eq!(pool.open(0, 0), expected);
    }
}
