//! A seeded fault run. `scripts/faults` starts its servers, and `docs/clusters.md` describes it.
//!
//! This process is the client, the effects' receiver and the saboteur. The workers are child
//! processes, which reach the database through its proxy.

#![allow(missing_docs)]

mod bank;
mod checker;
mod client;
mod faults;
mod fleet;
mod market;
mod outage;
mod proxy;
mod script;
mod wire;
mod worker;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
pub struct Args {
    /// An empty database on loopback. Several are the nodes of one cluster, or with --sharded, shards.
    #[arg(long, required = true, value_delimiter = ',')]
    database: Vec<String>,
    #[arg(long)]
    sharded: bool,
    /// A Redis on loopback, which the run wipes.
    #[arg(long)]
    redis: String,
    /// A program that crashes the database, and returns when it takes connections again.
    #[arg(long)]
    crash: Option<String>,
    /// A program that kills the primary of the two databases, promotes the other, and returns when
    /// that has a standby again.
    #[arg(long)]
    promote: Option<String>,
    /// Also makes the open connections go silent.
    #[arg(long)]
    silence: bool,
    /// A file of SQL to run after the migrations.
    #[arg(long)]
    setup: Option<String>,
    #[arg(long, default_value_t = 20_000)]
    commands: u64,
    #[arg(long, default_value_t = 20)]
    faults: u64,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..))]
    workers: u8,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The run fails if it takes longer.
    #[arg(long, default_value_t = 1800)]
    max_seconds: u64,
    #[arg(long, hide = true)]
    worker: bool,
}

async fn run(args: &Args) -> Result<bool> {
    let started = Instant::now();
    let shards = &args.database[..if args.sharded { args.database.len() } else { 1 }];
    let accounts = bank::accounts(args.commands);
    for (shard, url) in shards.iter().enumerate() {
        let own = (0..accounts).filter(|account| bank::shard(*account, shards.len()) == shard);
        bank::create(url, own, args).await?;
    }

    let mut client = client::Client::new(args, fleet::Fleet::start(args).await?);
    let dealt = client.send_everything().await?;
    let shards: Vec<_> = client.databases().take(shards.len()).cloned().collect();
    client.settle(&shards).await?;
    let (mut problems, orders) = checker::check(&shards, &client.told).await?;
    let too_long = client
        .outages
        .iter()
        .filter(|(_, lasted)| *lasted > outage::LONGEST);
    problems.extend(too_long.map(|(fault, lasted)| format!("{fault:?} lasted {lasted:.1?}")));

    let (told, seconds) = (&client.told, started.elapsed().as_secs());
    println!(
        "seed {}: {} commands in {seconds} s, through {} faults: {dealt:?}",
        args.seed,
        args.commands,
        dealt.values().sum::<u64>()
    );
    println!("errors that were retried: {:?}", told.errors);
    println!(
        "{} effects, {} deliveries",
        told.effects.len() + told.refunds.len(),
        told.deliveries
    );
    if !client.outages.is_empty() {
        println!("service was back after: {:.1?}", client.outages);
    }
    println!("orders and facts: {orders:?}");
    for problem in problems.iter().take(10) {
        println!("VIOLATION: {problem}");
    }
    println!("{} violations", problems.len());
    Ok(problems.is_empty())
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    if args.worker {
        return worker::run(&args).await.map(|()| ExitCode::SUCCESS);
    }
    let passed = tokio::time::timeout(Duration::from_secs(args.max_seconds), run(&args)).await;
    Ok(if passed.map_err(|_| "the run outlasted --max-seconds")?? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
