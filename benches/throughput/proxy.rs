//! A loopback proxy that gives the database a network's round trip.
//!
//! It uses threads, because tokio's timers round up to a millisecond and would double a short delay.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

/// Returns a URL that leads to the same database, with each request held for `delay`.
pub fn start(url: &str, delay: Duration) -> Result<String> {
    if url.starts_with("sqlite:") {
        return Err("--round-trip-ms needs a server: SQLite runs in this process".into());
    }
    let mut url = reqwest::Url::parse(url)?;
    let usual_port = if url.scheme().starts_with("postgres") {
        5432
    } else {
        3306
    };
    let server = url.socket_addrs(|| Some(usual_port))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    url.set_host(Some("127.0.0.1"))?;
    let port = listener.local_addr()?.port();
    url.set_port(Some(port)).or(Err("--database has no host"))?;
    thread::spawn(move || {
        for client in listener.incoming().map_while(io::Result::ok) {
            if let Err(error) = relay(client, &server, delay) {
                eprintln!("the proxy dropped a connection: {error}");
            }
        }
    });
    Ok(url.into())
}

fn relay(mut client: TcpStream, server: &[SocketAddr], delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_server.read(&mut buffer) {
            to_client.write_all(&buffer[..length])?;
        }
        to_client.shutdown(Shutdown::Both)
    });

    // Reading goes on during the wait, so a request that comes in pieces is delayed only once.
    let (hold, held) = mpsc::sync_channel(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            if hold
                .send((Instant::now(), buffer[..length].to_vec()))
                .is_err()
            {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (received, bytes) in held {
            thread::sleep(delay.saturating_sub(received.elapsed()));
            server.write_all(&bytes)?;
        }
        server.shutdown(Shutdown::Both)
    });
    Ok(())
}
