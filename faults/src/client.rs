//! Sends each command until it has an answer, as a client would, and notes what it is told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use crate::faults::{self, Fault};
use crate::fleet::Fleet;
use crate::outage::Outage;
use crate::script::Script;
use crate::wire::{Report, Request};
use crate::{Args, Result, checker};

const IN_FLIGHT: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(3);

/// An outcome's name, and the version that came with it.
pub type Answer = (String, Option<i64>);

/// Everything that the outside world knows.
#[derive(Default)]
pub struct Told {
    /// By `n`, with each different answer that it has had.
    pub requests: Vec<(Request, Vec<Answer>)>,
    /// The ids under which each effect arrived.
    pub effects: HashMap<u64, BTreeSet<String>>,
    /// The same for each fact's refund.
    pub refunds: HashMap<u64, BTreeSet<String>>,
    pub deliveries: u64,
    pub errors: BTreeMap<String, u64>,
}

pub struct Client<'a> {
    args: &'a Args,
    fleet: Fleet,
    script: Script,
    /// Apart from the script's, so that timing cannot change the commands.
    random: fastrand::Rng,
    /// The worker that each unanswered command went to, and when to send it again.
    unanswered: HashMap<u64, (usize, Instant)>,
    /// Retries go to the same worker, which shows that it has recovered.
    is_sticky: bool,
    outage: Option<Outage>,
    /// How long each outage lasted.
    pub outages: Vec<(Fault, Duration)>,
    pub told: Told,
}

impl<'a> Client<'a> {
    pub fn new(args: &'a Args, fleet: Fleet) -> Self {
        Self {
            args,
            fleet,
            script: Script::new(args.seed, args.commands),
            random: fastrand::Rng::with_seed(!args.seed),
            unanswered: HashMap::new(),
            is_sticky: false,
            outage: None,
            outages: Vec::new(),
            told: Told::default(),
        }
    }

    /// The databases' URLs, with the primary first.
    pub fn databases(&self) -> impl Iterator<Item = &String> {
        self.fleet.knife.in_order(&self.args.database)
    }

    fn any_worker(&mut self) -> usize {
        self.random.usize(..self.fleet.workers.len())
    }

    fn send(&mut self, n: u64, slot: usize) {
        self.fleet.workers[slot].send(self.told.requests[n as usize].0);
        self.unanswered.insert(n, (slot, Instant::now() + PATIENCE));
    }

    fn send_new(&mut self, slot: usize) {
        let n = self.told.requests.len() as u64;
        let (request, races) = self.script.request(n);
        self.told.requests.push((request, Vec::new()));
        self.send(n, slot);
        if races && !self.is_sticky {
            self.fleet.workers[(slot + 1) % self.fleet.workers.len()].send(request);
        }
    }

    /// Takes in reports for a moment, and then sends again what is overdue.
    async fn listen(&mut self) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(5)).await;
        while let Ok((slot, report)) = self.fleet.reports.try_recv() {
            if let Some(outage) = &mut self.outage {
                outage.note(slot, &report);
            }
            match report {
                Report::Answer {
                    n,
                    outcome,
                    version,
                } => {
                    let (answers, answer) =
                        (&mut self.told.requests[n as usize].1, (outcome, version));
                    if !answers.contains(&answer) {
                        answers.push(answer);
                    }
                    self.unanswered.remove(&n);
                }
                Report::Error {
                    n,
                    name,
                    message,
                    is_retryable,
                } => {
                    if !is_retryable {
                        return Err(format!("command {n} failed for good: {message}").into());
                    }
                    *self.told.errors.entry(name).or_default() += 1;
                    self.unanswered
                        .entry(n)
                        .and_modify(|sent| sent.1 = Instant::now() + Duration::from_millis(50));
                }
                Report::Effect { n, id } => {
                    self.told.effects.entry(n).or_default().insert(id);
                    self.told.deliveries += 1;
                }
                Report::Refund { fact, id } => {
                    self.told.refunds.entry(fact).or_default().insert(id);
                    self.told.deliveries += 1;
                }
            }
        }
        if let Some(over) = self.outage.take_if(|outage| outage.is_over()) {
            self.outages.push((over.fault, over.started.elapsed()));
        }
        let now = Instant::now();
        let overdue: Vec<_> = self
            .unanswered
            .extract_if(|_, sent| sent.1 <= now)
            .collect();
        for (n, (slot, _)) in overdue {
            let slot = if self.is_sticky {
                slot
            } else {
                self.any_worker()
            };
            self.send(n, slot);
        }
        self.fleet.check_alive()
    }

    /// Returns how many of each fault it dealt, evenly among the commands and one at a time.
    pub async fn send_everything(&mut self) -> Result<BTreeMap<Fault, u64>> {
        let schedule = faults::schedule(self.args, &mut self.random);
        let stride = self.args.commands.div_ceil(schedule.len() as u64 + 1);
        let (mut dealt, mut striking) = (BTreeMap::new(), None::<JoinHandle<Result<()>>>);
        for (round, fault) in (1..).zip(schedule.into_iter().map(Some).chain([None])) {
            let until = (round * stride).min(self.args.commands) as usize;
            while self.told.requests.len() < until {
                while self.unanswered.len() < IN_FLIGHT.min(stride as usize / 2 + 1)
                    && self.told.requests.len() < until
                {
                    let slot = self.any_worker();
                    self.send_new(slot);
                }
                self.listen().await?;
                if let Some(over) = striking.take_if(|fault| fault.is_finished()) {
                    over.await??;
                }
            }
            while self.outage.is_some() {
                self.listen().await?;
            }
            if let Some(last) = striking.take() {
                last.await??;
            }
            let (Some(fault), slot) = (fault, self.any_worker()) else {
                break;
            };
            striking = Some(fault.strike(self.args, &mut self.fleet, slot).await?);
            *dealt.entry(fault).or_default() += 1;
            if matches!(fault, Fault::Silence | Fault::Failover) {
                let first_new = self.told.requests.len() as u64;
                let (unanswered, workers) =
                    (self.unanswered.keys().copied(), self.fleet.workers.len());
                self.outage = Some(Outage::begin(fault, first_new, unanswered, workers));
            }
            if fault == Fault::Kill {
                self.unanswered
                    .values_mut()
                    .filter(|sent| sent.0 == slot)
                    .for_each(|sent| sent.1 = Instant::now());
            }
        }
        Ok(dealt)
    }

    /// Waits for every answer, for an answer from each worker, and for the queues to empty.
    /// Then stops the workers.
    pub async fn settle(&mut self, shards: &[String]) -> Result<()> {
        self.is_sticky = true;
        (0..self.fleet.workers.len()).for_each(|slot| self.send_new(slot));
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(120) {
            let is_settled = self.unanswered.is_empty() && checker::nothing_is_due(shards).await?;
            for _ in 0..100 {
                self.listen().await?;
            }
            if is_settled {
                break;
            }
        }
        self.fleet.stop().await
    }
}
