//! A proxy on loopback, whose connections can go silent or come to lead elsewhere.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Network {
    pub port: u16,
    target: Arc<Mutex<String>>,
    silence: Arc<Notify>,
}

impl Network {
    /// A network to the server in `url`, and the URL that goes through it.
    pub async fn to(url: &str) -> (Self, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let network = Self {
            port: listener.local_addr().unwrap().port(),
            target: Arc::new(Mutex::new(address(url).to_owned())),
            silence: Arc::default(),
        };
        let url = url.replace(address(url), &format!("127.0.0.1:{}", network.port));
        let this = network.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(this.clone().relay(client));
            }
        });
        (network, url)
    }

    /// The open connections carry nothing more, and neither end learns if the other closes one.
    pub fn silence(&self) {
        self.silence.notify_waiters();
    }

    /// New connections reach the server in `url`.
    pub fn redirect(&self, url: &str) {
        *self.target.lock().unwrap() = address(url).to_owned();
    }

    async fn relay(self, mut client: TcpStream) -> std::io::Result<()> {
        let silenced = self.silence.notified();
        let target = self.target.lock().unwrap().clone();
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::select! {
            biased;
            () = silenced => std::future::pending().await,
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied.map(drop),
        }
    }
}

fn address(url: &str) -> &str {
    let authority = url.split('/').nth(2).unwrap();
    authority.rsplit('@').next().unwrap()
}
