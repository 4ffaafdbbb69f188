//! `shop storm`: a crowd of careless customers, and then the audit.

mod client;
mod customer;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter};
use serde_json::json;
use uuid::Uuid;

use crate::domain::{order, payment, product};
use crate::sandbox::Ledger;
use crate::{Shop, args, audit};
use client::{Call, Client, Tally};
use customer::Customer;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The shop. Repeat it for each process. The storm leaves its products and orders there
    #[arg(long, value_name = "URL", default_value = args::DEFAULT_SHOP, value_parser = args::url)]
    shop: Vec<String>,
    /// The shop's staff token
    #[arg(long, value_name = "TOKEN", value_parser = args::token)]
    #[arg(env = "SHOP_STAFF_TOKEN", hide_env_values = true)]
    staff_token: String,
    /// How many orders to place
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    orders: u64,
    /// How many customers shop at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u64).range(1..=1000))]
    customers: u64,
    /// Fail if the shop is still busy this long after the last customer
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = args::duration)]
    settle_within: Duration,
    #[command(flatten)]
    audit: audit::Args,
}

struct Storm {
    client: Client,
    staff_token: String,
    skus: Vec<String>,
    progress: ProgressBar,
}

pub async fn run(args: Args) -> Result<()> {
    let (shop, provider) = (
        audit::open(&args.audit.database).await?,
        args.audit.provider.as_deref(),
    );
    let (before, run) = (ledger(provider).await?, rand::random::<u32>());
    let storm = Storm {
        client: Client::new(args.shop)?,
        staff_token: args.staff_token,
        skus: (0..8)
            .map(|number| format!("storm-{run:08x}-{number}"))
            .collect(),
        progress: ProgressBar::new(args.orders),
    };
    storm.prepare(&shop, args.orders).await?;

    let started = Instant::now();
    let customers = (0..args.customers).map(async |number| {
        let share = (args.orders + number) / args.customers;
        Customer::sign_up(&storm).await?.shop(share).await
    });
    let placed = try_join_all(customers).await?.concat();
    let (took, after) = (started.elapsed(), ledger(provider).await?);
    storm.progress.finish_and_clear();

    let mut tally = std::mem::take(&mut *storm.client.tally());
    for &micros in after
        .webhook_micros
        .iter()
        .skip(before.webhook_micros.len())
    {
        tally.record("POST /webhooks/provider", micros);
    }
    println!(
        "{} orders from {} customers in {took:.1?}\n",
        placed.len(),
        args.customers
    );
    print_latencies(&tally, took);

    let (started, within) = (Instant::now(), args.settle_within);
    let settled = tokio::time::timeout(within, storm.settle(&shop, provider)).await;
    let mishaps = tally
        .mishaps
        .iter()
        .map(|(what, count)| format!("{count} {what}"));
    let faults = ledger(provider).await?.faults.into_iter();
    let faults = faults.map(|(what, count)| {
        format!(
            "{} {what}",
            count.saturating_sub(*before.faults.get(&what).unwrap_or(&0))
        )
    });
    println!("\n{}", mishaps.chain(faults).collect::<Vec<_>>().join(", "));
    println!("waited {:.1?} for the shop to settle\n", started.elapsed());
    audit::print(&shop, provider).await?;
    settled.with_context(|| {
        format!("the shop was still busy after {within:?}; a lost webhook takes its --poll-after")
    })??;

    let stored = order::Entity::find().filter(order::Column::ProductId.is_in(&storm.skus));
    let (stored, told) = (
        stored.count(shop.flow.db()).await?,
        HashSet::<String>::from_iter(placed).len() as u64,
    );
    let asked = args.orders;
    ensure!(
        [stored, told] == [asked; 2],
        "{asked} orders were placed, with {told} ids, and {stored} are stored"
    );
    Ok(())
}

async fn ledger(provider: Option<&str>) -> Result<Ledger> {
    match provider {
        Some(url) => Ledger::fetch(url)
            .await
            .context("cannot read --provider's ledger"),
        None => Ok(Ledger::default()),
    }
}

fn print_latencies(tally: &Tally, took: Duration) {
    println!("| endpoint                       | requests | a second | p50 ms | p99 ms |");
    println!("|--------------------------------|---------:|---------:|-------:|-------:|");
    for (endpoint, micros) in &tally.latencies {
        let (count, rate) = (micros.len(), micros.len() as f64 / took.as_secs_f64());
        let [p50, p99] =
            [0.5, 0.99].map(|quantile| micros.value_at_quantile(quantile) as f64 / 1e3);
        println!("| {endpoint:<30} | {count:>8} | {rate:>8.0} | {p50:>6.1} | {p99:>6.1} |");
    }
}

impl Storm {
    /// Stocks the shelves, with too little of the first product.
    async fn prepare(&self, shop: &Shop, orders: u64) -> Result<()> {
        for url in &self.client.shops {
            let health = self.client.http.get(format!("{url}/health")).send().await;
            health
                .and_then(|reply| reply.error_for_status())
                .context("cannot reach --shop")?;
        }
        for (number, sku) in self.skus.iter().enumerate() {
            let stock = if number == 0 { orders / 20 } else { orders * 3 };
            let body = &json!({ "price_cents": 999 + 733 * number, "stock": stock });
            let call = Call {
                endpoint: "PUT /api/products/{sku}",
                id: sku,
                token: &self.staff_token,
                body,
            };
            self.client.carefully(call).await?;
        }
        let product = product::find(shop.flow.db(), &self.skus[0]).await;
        product
            .ok()
            .flatten()
            .context("--database is not the one that --shop uses")?;
        *self.client.tally() = Tally::default();
        Ok(())
    }

    /// Waits until no money is moving, and does the staff's job of asking again for declined refunds.
    async fn settle(&self, shop: &Shop, provider: Option<&str>) -> Result<()> {
        loop {
            // In the order in which one leads to the next, so that nothing slips between two counts.
            let is_busy = payment::open().count(shop.flow.db()).await? > 0
                || shop.has_pending_effects().await?
                || ledger(provider).await?.busy > 0
                || shop.has_pending_effects().await?;
            let owed = Shop::owed().all(shop.flow.db()).await?;
            if !is_busy && owed.is_empty() {
                return Ok(());
            }
            for payment in owed {
                self.refund_the_rest(&payment).await?;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Sends the staff's refund form.
    async fn refund_the_rest(&self, payment: &payment::Model) -> Result<()> {
        let (shop, cents) = (&self.client.shops[0], payment.refundable_cents);
        let form = [
            ("refund_id", Uuid::now_v7().to_string()),
            ("left_cents", cents.to_string()),
            ("amount", format!("{}.{:02}", cents / 100, cents % 100)),
            ("why", "the provider declined the last refund".into()),
        ];
        let url = format!("{shop}/staff/payments/{}/refund", payment.id);
        let request = self.client.http.post(url).bearer_auth(&self.staff_token);
        let reply = request.form(&form).send().await?;
        // A 422 means that the amount has changed meanwhile, and the next round sees the new one.
        if reply.status() != reqwest::StatusCode::UNPROCESSABLE_ENTITY {
            reply.error_for_status()?;
        }
        Ok(())
    }
}
