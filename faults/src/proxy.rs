//! Stands between the workers and a database, and cuts or silences their connections on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::Result;

/// How long a silent connection stays open at both ends, which is far longer than anyone may wait.
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Knife {
    everything: Notify,
    silence: Notify,
    failovers: AtomicUsize,
    commits: AtomicU32,
}

impl Knife {
    pub fn cut_everything(&self) {
        self.everything.notify_waiters();
    }

    /// The open connections carry nothing more, not even the news that one end has closed them.
    pub fn silence_everything(&self) {
        self.silence.notify_waiters();
    }

    /// The first node goes silent, and new connections reach the next one.
    pub fn fail_over(&self) {
        self.failovers.fetch_add(1, SeqCst);
        self.silence_everything();
    }

    /// The nodes that new connections try first come first.
    pub fn in_order<'a>(&self, nodes: &'a [String]) -> impl Iterator<Item = &'a String> + use<'a> {
        let from_first = nodes.iter().cycle().skip(self.failovers.load(SeqCst));
        from_first.take(nodes.len())
    }

    /// The next COMMITs reach the database, and their replies are lost.
    pub fn cut_after_commits(&self, count: u32) {
        self.commits.store(count, SeqCst);
    }
}

/// The host and port in a URL, which must be on loopback.
pub fn address(url: &str) -> Result<&str> {
    let rest = url.split_once("://").ok_or("not a URL")?.1;
    let address = rest
        .split('/')
        .next()
        .and_then(|authority| authority.rsplit('@').next());
    Ok(address
        .filter(|address| address.starts_with("127.0.0.1:"))
        .ok_or("the fault run only works on 127.0.0.1")?)
}

/// Returns a URL that leads to the first of `nodes` that answers, as a load balancer's would.
pub async fn start(nodes: &[String], knife: Arc<Knife>) -> Result<String> {
    if nodes[0].starts_with("sqlite:") {
        return Ok(nodes[0].clone());
    }
    let addresses: Arc<[String]> = nodes
        .iter()
        .map(|url| address(url).map(String::from))
        .collect::<Result<_>>()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = nodes[0].replace(&addresses[0], &listener.local_addr()?.to_string());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (addresses, knife) = (addresses.clone(), knife.clone());
            tokio::spawn(async move {
                for address in knife.in_order(&addresses) {
                    if let Ok(server) = TcpStream::connect(address).await {
                        return drop(relay(client, server, &knife).await);
                    }
                }
            });
        }
    });
    Ok(url)
}

async fn relay(mut client: TcpStream, mut server: TcpStream, knife: &Knife) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut reply, mut loses_reply) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    let mut cut = std::pin::pin!(knife.everything.notified());
    let mut silenced = std::pin::pin!(knife.silence.notified());
    loop {
        tokio::select! {
            () = &mut cut => return Ok(()),
            () = &mut silenced => {
                tokio::time::sleep(SILENCE).await;
                return Ok(());
            }
            read = client.read(&mut request) => {
                let request = &request[..read?];
                // In both protocols a query's text follows five bytes of header.
                let first = request.get(5..).and_then(|text| text.split(|byte| b";\0".contains(byte)).next());
                if first.is_some_and(|first| first.starts_with(b"COMMIT") || first.ends_with(b" FOR COMMIT")) {
                    loses_reply = knife.commits.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                }
                if request.is_empty() {
                    return Ok(());
                }
                server.write_all(request).await?;
            }
            read = server.read(&mut reply) => {
                let reply = &reply[..read?];
                if reply.is_empty() || loses_reply {
                    return Ok(());
                }
                client.write_all(reply).await?;
            }
        }
    }
}
