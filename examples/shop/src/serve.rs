//! `shop serve`: puts the parts together, and stops them in order.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use onceflow::guard::{Leases, Tokens};
use onceflow::{Flow, Tx};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::domain::staff::Door;
use crate::domain::{customer, payment, product};
use crate::provider::stripe::{self, Stripe};
use crate::provider::{Remote, Secret};
use crate::{Shop, Timeouts, args, effects, sandbox, web};

/// How long open connections may hold up a stop.
const GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// sqlite://FILE, postgres://… or mysql://…
    #[arg(long, value_name = "URL", default_value = args::DEFAULT_DATABASE)]
    #[arg(env = "SHOP_DATABASE", hide_env_values = true)]
    database: String,
    /// Keep the forms' tokens in this Redis [default: the database]
    #[arg(long, value_name = "URL", env = "SHOP_REDIS", hide_env_values = true)]
    redis: Option<String>,
    /// The payment provider [default: a sandbox in this process]
    #[arg(long, value_name = "URL", value_parser = args::url)]
    provider: Option<String>,
    /// The staff's bearer token [default: random, and printed]
    #[arg(long, value_name = "TOKEN", value_parser = args::token)]
    #[arg(env = "SHOP_STAFF_TOKEN", hide_env_values = true)]
    staff_token: Option<String>,
    /// What the provider signs webhooks with [default: random, and printed]
    #[arg(
        long,
        value_name = "whsec_…",
        env = "SHOP_WEBHOOK_SECRET",
        hide_env_values = true
    )]
    webhook_secret: Option<String>,
    #[command(flatten)]
    timeouts: Timeouts,
    #[command(flatten)]
    stripe: stripe::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let stripe_account = args.stripe.account()?;
    // With Stripe there is no other provider, so nobody needs to be told a secret for one.
    let unknown_secret = stripe_account.is_some().then(Secret::generate);
    let secret = webhook_secret(args.webhook_secret.or(unknown_secret))?;
    let staff_token =
        (args.staff_token).unwrap_or_else(|| shown("staff token", customer::new_token()));
    let (listener, metrics) = (bind(&args.listen).await?, metrics()?);
    let address = listener.local_addr()?;

    let flow = Flow::connect(&args.database).await;
    let shop = Shop::new(flow.context("cannot open --database")?, args.timeouts)?;
    shop.migrate().await.context("cannot migrate --database")?;
    let leases = match &args.redis {
        Some(url) => Leases::redis(url, "shop")
            .await
            .context("cannot open --redis")?,
        None => shop.flow.leases(),
    };
    let stripe = stripe_account.map(|account| Stripe {
        account,
        flow: shop.flow.clone(),
    });
    stripe::check_database(&shop.flow, stripe.as_ref()).await?;
    let workers = match (&stripe, args.provider) {
        (Some(stripe), _) => effects::workers(&shop, stripe.clone()),
        (None, Some(url)) => effects::workers(&shop, Remote::new(url)?),
        (None, None) => {
            let url = start_sandbox(&shop, address, secret.clone()).await?;
            effects::workers(&shop, Remote::new(url)?)
        }
    };
    let router = web::router(web::App {
        shop: shop.clone(),
        customers: Default::default(),
        tokens: Tokens::new(&leases),
        staff: Arc::new(Door::new(&shop.flow, &staff_token)),
        webhook_secret: secret.verifier,
        stripe,
        metrics,
    });

    let stop = stop_signal()?;
    println!("listening on http://{address}");
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let server =
        axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
    let server = async {
        tokio::select! {
            served = server => served.context("cannot serve"),
            () = async { stop.cancelled().await; tokio::time::sleep(GRACE).await } => Ok(()),
        }
    };
    tokio::try_join!(server, async {
        Ok(workers.run_until(stop.cancelled()).await?)
    })?;
    shop.flow.shutdown().await;
    Ok(())
}

/// With no real provider, this is a demonstration, so it gets something to sell as well.
async fn start_sandbox(shop: &Shop, mut address: SocketAddr, secret: Secret) -> Result<String> {
    let stock_shelves = async |tx: &Tx| {
        for (sku, price_cents) in [("Teapot", 4_200), ("Mug", 1_250), ("Kettle", 6_900)] {
            if product::find(tx, sku).await?.is_none() {
                product::put(tx, sku, price_cents, 100).await?;
            }
        }
        Ok::<_, onceflow::Error>(())
    };
    shop.flow
        .once(("shop", "samples"), &(), stock_shelves)
        .await?;

    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let router = sandbox::built_in(&shop.flow, format!("http://{address}"), secret).await?;
    // The webhooks that the last run had yet to send are lost.
    shop.poll(uuid::Uuid::now_v7(), payment::open()).await?;
    let listener = bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(shown("sandbox provider", url))
}

fn metrics() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().install_recorder()?;
    let recorder = handle.clone();
    // Histograms grow until they are drained, whether or not anyone reads them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            recorder.run_upkeep();
        }
    });
    Ok(handle)
}

pub(crate) fn webhook_secret(given: Option<String>) -> Result<Secret> {
    let secret = given.unwrap_or_else(|| shown("webhook secret", Secret::generate()));
    Secret::new(&secret).context("cannot use --webhook-secret")
}

fn shown(name: &str, value: String) -> String {
    println!("{name}: {value}");
    value
}

pub(crate) async fn bind(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address.trim()).await;
    listener.with_context(|| format!("cannot listen on {address}"))
}

/// Cancelled by SIGTERM or Ctrl-C.
pub(crate) fn stop_signal() -> Result<CancellationToken> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        }
        stopper.cancel();
    });
    Ok(stop)
}
