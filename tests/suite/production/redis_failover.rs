//! The Redis store finds its way back after a failover, and speaks TLS.

use std::process::Command;

use onceflow::Error;
use onceflow::guard::{Leases, Tokens};

use super::network::Network;
use crate::engine::world::{assert_fails, eventually};
use crate::support::servers::{Server, free_port};

async fn assert_fails_and_recovers(leases: &Leases) {
    let tokens = Tokens::new(leases);
    assert_fails!(tokens.issue("ada").await, Error::Unavailable(_));
    eventually(async || tokens.issue("ada").await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn it_leaves_a_primary_that_has_been_demoted() {
    let [old, new] = [(); 2].map(|()| Server::redis(free_port(), &[]));
    let (network, url) = Network::to(&old.redis_url()).await;
    let leases = Leases::redis(&url, "test").await.unwrap();
    old.ask::<()>(("REPLICAOF", "127.0.0.1", new.port));
    network.redirect(&new.redis_url());
    assert_fails_and_recovers(&leases).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn it_replaces_a_connection_that_has_gone_silent() {
    let server = Server::redis(free_port(), &[]);
    let (network, url) = Network::to(&server.redis_url()).await;
    let leases = Leases::redis(&url, "test").await.unwrap();
    network.silence();
    assert_fails_and_recovers(&leases).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn it_replaces_a_clusters_connections_that_have_gone_silent() {
    let bus = free_port().to_string();
    let node = Server::redis(
        free_port(),
        &["--cluster-enabled", "yes", "--cluster-port", &bus],
    );
    let (network, url) = Network::to(&node.redis_url()).await;
    node.ask::<()>(("CONFIG", "SET", "cluster-announce-ip", "127.0.0.1"));
    node.ask::<()>(("CONFIG", "SET", "cluster-announce-port", network.port));
    node.ask::<()>(("CLUSTER", "ADDSLOTSRANGE", 0, 16383));
    eventually(async || node.ask::<String>(("CLUSTER", "INFO")).contains("state:ok")).await;
    let leases = Leases::redis_cluster([url], "test").await.unwrap();
    Tokens::new(&leases).issue("ada").await.unwrap();
    network.silence();
    assert_fails_and_recovers(&leases).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn it_outlasts_a_reconnect_that_meets_a_wrong_password() {
    let server = Server::redis(free_port(), &[]);
    let set_password = |password| {
        server.ask::<()>((
            "ACL",
            "SETUSER",
            "shop",
            "on",
            "~*",
            "+@all",
            "resetpass",
            password,
        ));
    };
    set_password(">first");
    let url = server.redis_url().replace("//", "//shop:first@");
    let tokens = Tokens::new(&Leases::redis(&url, "test").await.unwrap());
    set_password(">second");
    server.ask::<()>(("CLIENT", "KILL", "USER", "shop"));
    eventually(async || {
        assert_fails!(tokens.issue("ada").await, Error::Unavailable(_));
        !server.ask::<Vec<redis::Value>>(("ACL", "LOG")).is_empty()
    })
    .await;
    set_password(">first");
    eventually(async || tokens.issue("ada").await.is_ok()).await;
}

/// Root certificates come from the environment, so the test runs itself again in a new process.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and openssl"]
async fn it_speaks_tls_to_a_server_that_it_trusts() {
    if let Ok(url) = std::env::var("ONCEFLOW_TRUSTED_REDIS_URL") {
        let leases = Leases::redis(&url, "test").await.unwrap();
        Tokens::new(&leases).issue("ada").await.unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [key, certificate] =
        ["key", "certificate"].map(|name| folder.path().join(name).display().to_string());
    let made = Command::new("openssl")
        .args(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
                .split(' '),
        )
        .args([
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        ])
        .args(["-keyout", &key, "-out", &certificate])
        .output();
    assert!(made.unwrap().status.success());
    let port = free_port().to_string();
    let options = [
        "--tls-port",
        &port,
        "--tls-key-file",
        &key,
        "--tls-cert-file",
        &certificate,
        "--tls-auth-clients",
        "no",
    ];
    let server = Server::redis(free_port(), &options);
    assert!(server.ask::<Vec<String>>(("KEYS", "*")).is_empty());
    let url = format!("rediss://127.0.0.1:{port}");
    assert_fails!(
        Leases::redis(&url, "test").await,
        Error::Unavailable(_),
        "certificate"
    );

    let trusting = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "it_speaks_tls_to_a_server_that_it_trusts"])
        .env("ONCEFLOW_TRUSTED_REDIS_URL", url)
        .env("SSL_CERT_FILE", certificate)
        .output()
        .unwrap();
    assert!(
        trusting.status.success(),
        "{}",
        String::from_utf8_lossy(&trusting.stdout)
    );
    assert_eq!(server.ask::<Vec<String>>(("KEYS", "*")).len(), 1);
}
