//! What goes wrong.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::task::JoinHandle;

use crate::fleet::Fleet;
use crate::{Args, Result, proxy, worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Pause,
    Cut,
    CutAfterCommit,
    WipeRedis,
    CrashDatabase,
    Silence,
    Failover,
}

/// Every kind that applies comes up in each round, in an order that the seed picks.
pub fn schedule(args: &Args, random: &mut fastrand::Rng) -> Vec<Fault> {
    use Fault::*;
    let mut round = vec![Kill, Kill, Kill, Pause, WipeRedis];
    if !args.database[0].starts_with("sqlite:") {
        round.extend([Cut, Cut, CutAfterCommit, CutAfterCommit]);
    }
    round.extend(args.crash.iter().map(|_| CrashDatabase));
    round.extend(args.silence.then_some(Silence));
    round.extend(args.promote.iter().map(|_| Failover));
    let rounds = std::iter::repeat_with(|| {
        random.shuffle(&mut round);
        round.clone()
    });
    rounds.flatten().take(args.faults as usize).collect()
}

async fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let status = Command::new(program).args(arguments).status().await?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("{program} failed: {status}").into())
    }
}

impl Fault {
    /// Begins the fault. The task ends when it is over.
    pub async fn strike(
        self,
        args: &Args,
        fleet: &mut Fleet,
        slot: usize,
    ) -> Result<JoinHandle<Result<()>>> {
        match self {
            Self::Kill => fleet.replace(slot).await?,
            Self::Cut => fleet.knife.cut_everything(),
            Self::CutAfterCommit => fleet.knife.cut_after_commits(5),
            Self::Silence => fleet.knife.silence_everything(),
            Self::Failover => {
                // The workers reach the standby at once, while it is still read-only.
                fleet.knife.fail_over();
                let promote = args.promote.clone().unwrap_or_default();
                return Ok(tokio::spawn(async move { run(&promote, &[]).await }));
            }
            Self::WipeRedis => {
                let mut redis =
                    tokio::net::TcpStream::connect(proxy::address(&args.redis)?).await?;
                redis.write_all(b"FLUSHALL\r\n").await?;
                if redis.read_u8().await? != b'+' {
                    return Err("Redis refused FLUSHALL".into());
                }
            }
            Self::Pause => {
                let pid = fleet.workers[slot]
                    .process
                    .id()
                    .ok_or("no such worker")?
                    .to_string();
                return Ok(tokio::spawn(async move {
                    run("kill", &["-STOP", &pid]).await?;
                    tokio::time::sleep(worker::LEASE * 3 / 2).await;
                    run("kill", &["-CONT", &pid]).await
                }));
            }
            Self::CrashDatabase => {
                let crash = args.crash.clone().unwrap_or_default();
                return Ok(tokio::spawn(async move { run(&crash, &[]).await }));
            }
        }
        Ok(tokio::spawn(async { Ok(()) }))
    }
}
