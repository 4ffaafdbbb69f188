//! onceflow beside the hand-written sea-orm transaction. `docs/performance.md` has the method.

#![allow(missing_docs)]

mod arrivals;
mod baseline;
mod checkout;
mod commands;
mod compare;
mod database;
mod documents;
mod load;
mod probes;
mod processes;
mod proxy;
mod queues;
mod scratch;
mod workers;
mod workflows;

use clap::{Parser, ValueEnum};
use serde::Serialize;

use database::Database;
use documents::Bench;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
pub struct Args {
    /// A server on which a scratch database is made, or a SQLite file beside which one is.
    #[arg(long, default_value = "sqlite://target/bench.db")]
    database: String,
    /// By default, every scenario that has a baseline.
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    scenario: Vec<Scenario>,
    /// By default, those of each scenario's targets.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=16_384))]
    callers: Option<u64>,
    /// How long each side runs, in all.
    #[arg(long, default_value_t = 4.0)]
    seconds: f64,
    /// Reaches the server through a loopback proxy that holds each request for this long.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1000))]
    round_trip_ms: Option<u64>,
    /// Starts this many calls a second, at random moments, whether or not the earlier ones are
    /// answered. Latency runs from that moment, and --callers (512) bounds the calls in flight.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    rate: Option<u64>,
    /// Puts an audit trigger on the checkout's orders, for both sides.
    #[arg(long)]
    audit_trigger: bool,
    /// Spreads the callers over this many processes. The baseline is then onceflow in one process.
    #[arg(long, conflicts_with = "rate", value_parser = clap::value_parser!(u64).range(2..=32))]
    processes: Option<u64>,
    /// Prints a line of JSON for each result.
    #[arg(long)]
    json: bool,
    /// Rows in the documents' table.
    #[arg(long, default_value_t = 400_000, value_parser = clap::value_parser!(i64).range(1..))]
    documents: i64,
    /// Receipts that are stored before the run.
    #[arg(long, default_value_t = 0)]
    receipts: i64,
    /// What `relay` and `timers` drain.
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(i64).range(1..))]
    backlog: i64,
    /// What `memory` sends.
    #[arg(long, default_value_t = 5_000_000)]
    commands: u64,
    /// Leaves the tables without planner statistics.
    #[arg(long)]
    no_statistics: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
    /// Passed to each of the --processes.
    #[arg(long, hide = true)]
    child: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// Place, start paying, capture and ship, in orders a second.
    Checkout,
    /// The checkout, with both sides behind axum. Each caller takes four file descriptors.
    CheckoutHttp,
    /// The checkout, with one product for everybody.
    FlashSale,
    /// The checkout, with `once` and `apply` in place of links.
    CheckoutApply,
    Keyed,
    Decide,
    Hot,
    Replay,
    Effects,
    /// `keyed`, with one subscriber.
    Subscribed,
    Apply,
    Relay,
    Timers,
    /// `fire_all` and `sweep`, from one caller.
    Bulk,
    /// From an effect's command to its handler, with an idle relay.
    Wake,
    /// The slowest command while another transaction holds a row and a key for 5 s.
    Held,
    /// Resident memory over `--commands`.
    Memory,
    /// The statements of workers with 100 idle queues, and how late they fire a timer.
    Idle,
    /// Resident memory while 32 documents each have 128 effects of 128 KiB delivered.
    LargeEffects,
    /// `flow.check()` on a table of `--documents` rows, of which one has an unknown state.
    Check,
}

impl Scenario {
    fn is_checkout(self) -> bool {
        use Scenario::*;
        matches!(self, Checkout | CheckoutHttp | FlashSale | CheckoutApply)
    }

    /// Whether it is callers sending requests to both sides.
    fn has_callers(self) -> bool {
        use Scenario::*;
        self.is_checkout()
            || matches!(
                self,
                Keyed | Decide | Hot | Replay | Effects | Subscribed | Apply
            )
    }

    fn has_baseline(self) -> bool {
        self.has_callers() || matches!(self, Self::Relay | Self::Timers)
    }
}

#[derive(Serialize)]
pub struct Comparison {
    scenario: Scenario,
    callers: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<u64>,
    onceflow_per_s: f64,
    baseline_per_s: f64,
    ratio: f64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    baseline_p50_ms: Option<f64>,
    baseline_p99_ms: Option<f64>,
}

impl Args {
    /// An option that was given, and that would do nothing in this scenario.
    fn misfit(&self, scenario: Scenario) -> Option<&'static str> {
        let options = [
            (
                "--audit-trigger",
                self.audit_trigger,
                scenario.is_checkout(),
            ),
            ("--rate", self.rate.is_some(), scenario.has_callers()),
            (
                "--processes",
                self.processes.is_some(),
                scenario.has_callers(),
            ),
        ];
        let misfit = options
            .into_iter()
            .find(|&(_, is_given, fits)| is_given && !fits);
        misfit.map(|(option, ..)| option)
    }

    fn scenarios(&self) -> Result<Vec<Scenario>> {
        if let Some(option) = self.scenario.iter().find_map(|&named| self.misfit(named)) {
            return Err(format!("{option} does not apply to every --scenario named").into());
        }
        if !self.scenario.is_empty() {
            return Ok(self.scenario.clone());
        }
        let all = Scenario::value_variants().iter().copied();
        let fits =
            |&scenario: &Scenario| scenario.has_baseline() && self.misfit(scenario).is_none();
        Ok(all.filter(fits).collect())
    }

    fn callers(&self, scenario: Scenario) -> &[u64] {
        use Scenario::*;
        let usual: &[u64] = match scenario {
            _ if self.rate.is_some() => &[512],
            Checkout | Keyed if self.processes.is_some() => &[64, 512],
            Checkout | Keyed => &[1, 64, 512],
            CheckoutHttp | FlashSale => &[512],
            Decide if self.processes.is_none() => &[1, 64],
            _ => &[64],
        };
        self.callers.as_ref().map_or(usual, std::slice::from_ref)
    }

    fn print(&self, line: &impl Serialize) -> Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(line)?);
            return Ok(());
        }
        let serde_json::Value::Object(mut fields) = serde_json::to_value(line)? else {
            return Ok(());
        };
        print!(
            "{:<14}",
            fields
                .remove("scenario")
                .unwrap_or_default()
                .as_str()
                .unwrap_or_default()
        );
        for (name, value) in fields {
            match value.as_f64() {
                Some(number) if number.fract() == 0.0 || number > 500.0 => {
                    print!("  {name} {number:.0}")
                }
                Some(number) => print!("  {name} {number:.2}"),
                None => {}
            }
        }
        println!();
        Ok(())
    }
}

/// Each result has a new database, so that none depends on the orders that another left.
async fn run_checkout(args: &Args, scenario: Scenario) -> Result<()> {
    for &callers in args.callers(scenario) {
        let run = async |database: &Database| {
            checkout::create_tables(database, args.audit_trigger).await?;
            let mut workload = checkout::workload(database, scenario).await?;
            workload
                .growth
                .extend(args.audit_trigger.then_some(checkout::AUDITED));
            args.print(&compare::run(database, args, scenario, callers, workload).await?)
        };
        Database::with_scratch(args, run).await?;
    }
    Ok(())
}

/// These share one database, because it is slow to fill.
async fn run_on_documents(database: &Database, args: &Args, scenarios: &[Scenario]) -> Result<()> {
    use Scenario::*;
    documents::create_tables(database, args).await?;
    let bench = &Bench::new(database, args)?;
    for &scenario in scenarios {
        for &callers in args.callers(scenario) {
            match scenario {
                Relay | Timers => args.print(&queues::compare(bench, args, scenario).await?),
                Idle => args.print(&workers::idle(database).await?),
                LargeEffects => args.print(&workers::large_effects(database).await?),
                Check => args.print(&probes::check(bench).await?),
                Bulk => args.print(&probes::bulk(bench).await?),
                Wake => args.print(&probes::wake(bench).await?),
                Held => args.print(&probes::held(bench, callers).await?),
                Memory => args.print(&probes::memory(bench, args.commands).await?),
                _ => {
                    let workload = commands::workload(bench, scenario).await?;
                    args.print(&compare::run(database, args, scenario, callers, workload).await?)
                }
            }?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = &Args::parse();
    std::time::Duration::try_from_secs_f64(args.seconds)
        .map_err(|error| format!("--seconds: {error}"))?;
    if args.child {
        return processes::serve(args).await;
    }
    let (checkouts, others): (Vec<_>, Vec<_>) =
        (args.scenarios()?.into_iter()).partition(|scenario| scenario.is_checkout());
    for scenario in checkouts {
        run_checkout(args, scenario).await?;
    }
    if !others.is_empty() {
        let run = async |database: &Database| run_on_documents(database, args, &others).await;
        Database::with_scratch(args, run).await?;
    }
    Ok(())
}
