//! The provider's command line.

use std::time::Duration;

use crate::args::{self, chance, duration};
use crate::serve::{bind, stop_signal, webhook_secret};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4000")]
    listen: String,
    /// The shop that gets the webhooks. Repeat it for each process
    #[arg(long, value_name = "URL", default_value = args::DEFAULT_SHOP, value_parser = args::url)]
    shop: Vec<String>,
    /// Signs webhooks [default: random, and printed]
    #[arg(
        long,
        value_name = "whsec_…",
        env = "SHOP_WEBHOOK_SECRET",
        hide_env_values = true
    )]
    webhook_secret: Option<String>,
    #[command(flatten)]
    faults: Faults,
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Faults (P is a chance from 0 to 1)")]
pub struct Faults {
    /// Decline a charge, at once or by webhook
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub decline: f64,
    /// Decline a refund
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub decline_refunds: f64,
    /// Capture a declined charge after all. That webhook is never lost
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub revive: f64,
    /// Act on a request, and then close the connection without a reply
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub drop_replies: f64,
    /// Send a webhook twice
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub duplicate: f64,
    /// Send a charge's webhooks in reverse
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub reorder: f64,
    /// Never send a webhook
    #[arg(long, value_name = "P", default_value_t, value_parser = chance)]
    pub lose: f64,
    /// Hold each webhook back for up to this long
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    pub delay: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (listener, stop) = (bind(&args.listen).await?, stop_signal()?);
    let secret = webhook_secret(args.webhook_secret)?;
    let router = super::router(super::Sandbox::new(args.faults, args.shop, secret)?);
    println!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, router) => Ok(served?),
        () = stop.cancelled() => Ok(()),
    }
}
