//! The worker processes.

use std::process::Stdio;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::proxy::{self, Knife};
use crate::wire::{Report, Request};
use crate::{Args, Result};

pub struct Fleet {
    pub knife: Arc<Knife>,
    pub workers: Vec<Worker>,
    /// Each report, with the slot of the worker that made it.
    pub reports: UnboundedReceiver<(usize, Report)>,
    reporter: UnboundedSender<(usize, Report)>,
}

pub struct Worker {
    arguments: Vec<String>,
    pub process: Child,
    requests: UnboundedSender<Request>,
}

impl Worker {
    fn start(
        slot: usize,
        arguments: Vec<String>,
        reporter: UnboundedSender<(usize, Report)>,
    ) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = command
            .args(&arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (mut input, output) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .ok_or("no pipes")?;
        let (requests, mut waiting) = unbounded_channel::<Request>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, 1024).await > 0 {
                let lines: String = batch
                    .drain(..)
                    .map(|request| serde_json::json!(request).to_string() + "\n")
                    .collect();
                input.write_all(lines.as_bytes()).await?;
            }
            Result::Ok(())
        });
        tokio::spawn(async move {
            let mut lines = BufReader::new(output).lines();
            while let Some(line) = lines.next_line().await? {
                reporter.send((slot, serde_json::from_str(&line)?))?;
            }
            Result::Ok(())
        });
        Ok(Self {
            arguments,
            process,
            requests,
        })
    }

    /// A request to a dead worker is lost, as it would be on a network.
    pub fn send(&self, request: Request) {
        let _ = self.requests.send(request);
    }
}

impl Fleet {
    pub async fn start(args: &Args) -> Result<Self> {
        let (knife, (reporter, reports)) = (Arc::<Knife>::default(), unbounded_channel());
        let (mut workers, mut nodes) = (Vec::new(), args.database.clone());

        for slot in 0..usize::from(args.workers) {
            let mut urls = Vec::new();
            for nodes in nodes.chunks(if args.sharded { 1 } else { nodes.len() }) {
                urls.push(proxy::start(nodes, knife.clone()).await?);
            }
            // Each worker writes to another node of a cluster.
            nodes.rotate_left(usize::from(!args.sharded && args.promote.is_none()));
            let arguments = [
                "--worker",
                "--redis",
                &args.redis,
                "--database",
                &urls.join(","),
            ];
            workers.push(Worker::start(
                slot,
                arguments.map(String::from).into(),
                reporter.clone(),
            )?);
        }
        Ok(Self {
            knife,
            workers,
            reports,
            reporter,
        })
    }

    /// SIGKILL, and a new process in its place.
    pub async fn replace(&mut self, slot: usize) -> Result<()> {
        self.workers[slot].process.kill().await?;
        self.workers[slot] = Worker::start(
            slot,
            self.workers[slot].arguments.clone(),
            self.reporter.clone(),
        )?;
        Ok(())
    }

    /// Ends every worker, so that nothing changes while the checker reads.
    pub async fn stop(&mut self) -> Result<()> {
        for worker in &mut self.workers {
            worker.process.kill().await?;
        }
        Ok(())
    }

    pub fn check_alive(&mut self) -> Result<()> {
        for worker in &mut self.workers {
            if let Some(status) = worker.process.try_wait()? {
                return Err(format!("a worker ended by itself: {status}").into());
            }
        }
        Ok(())
    }
}
