//! Several processes on one database, each with its own pool and `Flow`.
//!
//! A child reads a line of JSON with its callers and how long they run, and answers with a line of
//! their latencies. It ends when its input does.

use std::process::Stdio;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures_util::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::load::Measured;
use crate::{Args, Bench, Database, Result, Scenario, checkout, commands, compare};

/// Each latency in microseconds, with how many calls had it.
type Latencies = Vec<(u64, u64)>;

struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Child {
    async fn run(&mut self, callers: u64, duration: Duration) -> Result<Latencies> {
        let request = serde_json::to_string(&(callers, duration))? + "\n";
        self.input.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        if self.output.read_line(&mut reply).await? == 0 {
            return Err("a child process failed".into());
        }
        Ok(serde_json::from_str(&reply)?)
    }
}

pub struct Children(Vec<Child>);

impl Children {
    pub async fn start(
        database: &Database,
        args: &Args,
        scenario: Scenario,
        count: u64,
    ) -> Result<Self> {
        let scenario = scenario.to_possible_value().ok_or("no such scenario")?;
        let mut children = Vec::new();
        for _ in 0..count {
            let mut process = Command::new(std::env::current_exe()?)
                .args(["--child", "--database", &database.url])
                .args(["--scenario", scenario.get_name()])
                .args(["--documents", &args.documents.to_string()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?;
            let pipes = process.stdin.take().zip(process.stdout.take());
            let (input, output) = pipes.ok_or("no pipes")?;
            let output = BufReader::new(output);
            let mut child = Child {
                process,
                input,
                output,
            };
            // Its first answer says that it is ready.
            child.run(0, Duration::ZERO).await?;
            children.push(child);
        }
        Ok(Self(children))
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// Shares the callers out among the first `processes`.
    pub async fn run(
        &mut self,
        into: &mut Measured,
        processes: u64,
        callers: u64,
        duration: Duration,
    ) -> Result<()> {
        let started = Instant::now();
        let runs = (0..processes).zip(&mut self.0);
        let runs = runs.map(|(index, child)| child.run((callers + index) / processes, duration));
        let latencies = try_join_all(runs).await?.into_iter().flatten();
        let micros = latencies.flat_map(|(micros, calls)| (0..calls).map(move |_| micros));
        into.add(micros, started.elapsed())
    }

    pub async fn stop(self) -> Result<()> {
        for Child {
            mut process, input, ..
        } in self.0
        {
            drop(input);
            if !process.wait().await?.success() {
                return Err("a child process failed".into());
            }
        }
        Ok(())
    }
}

/// What a child does. Its parent has made the tables.
pub async fn serve(args: &Args) -> Result<()> {
    let database = Database::open(&args.database).await?;
    let scenario = *args.scenario.first().ok_or("--child needs a --scenario")?;
    let workload = match scenario.is_checkout() {
        true => checkout::workload(&database, scenario).await?,
        false => commands::workload(&Bench::new(&database, args)?, scenario).await?,
    };
    let mut requests = BufReader::new(tokio::io::stdin()).lines();
    while let Some(request) = requests.next_line().await? {
        let ((callers, duration), mut measured) =
            (serde_json::from_str(&request)?, Measured::new()?);
        compare::closed_loop(&mut measured, &workload.calls[0], callers, duration).await?;
        let latencies: Latencies = (measured.micros.iter_recorded())
            .map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()))
            .collect();
        println!("{}", serde_json::to_string(&latencies)?);
    }
    database.close().await
}
