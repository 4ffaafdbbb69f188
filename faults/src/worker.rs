//! An application process: requests on standard input, reports on standard output.

use std::sync::Arc;
use std::time::Duration;

use onceflow::guard::{Leases, Locks};
use onceflow::{Delivery, Documents, Error, Flow, OutcomeKind, Retention, Tx};
use sea_orm::{ConnectionTrait, Set, Statement};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::bank::account::{Accounts, Event};
use crate::bank::{self, payment};
use crate::market::order::{self, Orders};
use crate::market::{Refusal, invoice};
use crate::wire::{Act, Kind, Report, Request};
use crate::{Args, Result};

/// Short, so that a pause can outlast it.
pub const LEASE: Duration = Duration::from_millis(600);

const PRUNE_EVERY: Duration = Duration::from_secs(2);

struct Shard {
    flow: Flow,
    accounts: Documents<Accounts>,
    orders: Documents<Orders>,
    locks: Locks,
}

fn report(report: &Report) {
    println!("{}", serde_json::json!(report));
}

pub async fn run(args: &Args) -> Result<()> {
    let leases = Leases::redis(&args.redis, "faults").await?;
    let mut shards = Vec::new();
    for (index, url) in args.database.iter().enumerate() {
        // The database may be down at the moment.
        let mut options = onceflow::connect_options(url);
        options.connect_lazy(true);
        let flow = Flow::new(sea_orm::Database::connect(options).await?)?;
        let accounts = flow.register(Accounts)?;
        flow.register(payment::Payments)?;
        flow.register(invoice::Invoices)?;
        let orders = flow.register(Orders)?;
        let refund = async |delivery: Delivery<Orders>| {
            let (fact, id) = (delivery.effect, delivery.id.to_string());
            report(&Report::Refund { fact, id });
            Ok(())
        };
        let deliver = async |Delivery {
                                 id,
                                 effect: n,
                                 failures,
                                 ..
                             }: Delivery<Accounts>| {
            if failures == 0 && n % 170 == 0 {
                return Err(onceflow::Failure::retry("the receiver is busy"));
            }
            report(&Report::Effect {
                n,
                id: id.to_string(),
            });
            Ok(())
        };
        let workers = flow
            .workers()
            .relay(&accounts, deliver)
            .relay(&orders, refund)
            .lease(LEASE)
            .backoff(LEASE / 10, LEASE);
        tokio::spawn(workers.run_until(std::future::pending::<()>()));
        // Only registered workflows are pruned, and the checker needs the others' history.
        let pruner = Flow::new(flow.db().clone())?;
        pruner.register(Orders)?;
        tokio::spawn(keep_pruning(pruner));
        shards.push(Shard {
            flow,
            accounts,
            orders,
            locks: Locks::new(&leases, index.to_string()).lease(LEASE),
        });
    }

    let (shards, mut lines) = (Arc::new(shards), BufReader::new(tokio::io::stdin()).lines());
    while let Some(line) = lines.next_line().await? {
        let (request, shards): (Request, _) = (serde_json::from_str(&line)?, shards.clone());
        tokio::spawn(async move {
            let n = request.n;
            report(&match shards[bank::shard(request.account, shards.len())]
                .serve(request)
                .await
            {
                Ok((outcome, version)) => Report::Answer {
                    n,
                    outcome: outcome.to_string(),
                    version,
                },
                Err(error) => Report::Error {
                    n,
                    name: error.name().into(),
                    message: error.to_string(),
                    is_retryable: error.is_retryable(),
                },
            });
        });
    }
    Ok(())
}

/// An error that a fault does not explain ends the process, and with it the run.
async fn keep_pruning(flow: Flow) {
    let retention = Retention {
        history: Some(Duration::ZERO),
        ..Retention::default()
    };
    loop {
        if let Err(error) = flow.prune(retention).await
            && !error.is_retryable()
        {
            eprintln!("pruning failed for good: {error}");
            std::process::exit(1);
        }
        tokio::time::sleep(PRUNE_EVERY.mul_f64(0.5 + fastrand::f64())).await;
    }
}

impl Shard {
    async fn serve(
        &self,
        Request { n, kind, account }: Request,
    ) -> onceflow::Result<(OutcomeKind, Option<i64>)> {
        let event = match kind {
            Kind::Deposit => Event::Deposit(n),
            Kind::Hold => Event::Hold(n),
            Kind::Pay => return self.pay(n, account).await.map(|outcome| (outcome, None)),
            Kind::Order { order, act } => {
                return Ok((self.act(n, account, order, act).await?, None));
            }
            Kind::Count => {
                return self
                    .count(n)
                    .await
                    .map(|total| (OutcomeKind::Applied, Some(total)));
            }
        };
        let outcome = self.accounts.fire(account, event).key("client", n).await?;
        Ok((outcome.kind(), outcome.version()))
    }

    async fn act(&self, n: u64, account: i64, id: i64, act: Act) -> onceflow::Result<OutcomeKind> {
        let key = ("market", n);
        let event = match act {
            Act::Confirm => order::Event::Confirm,
            Act::Cancel => order::Event::Cancel,
            Act::Pay { fact } => order::Event::Pay(fact),
            Act::Place => {
                return match self.orders.create(key, order::new(id, account, n)).await {
                    Ok(_) => Ok(OutcomeKind::Applied),
                    Err(error) if matches!(error.refusal(), Some(Refusal::SoldOut)) => {
                        Ok(OutcomeKind::Refused)
                    }
                    Err(error) => Err(error),
                };
            }
            Act::Hide | Act::Show => {
                let hidden = i64::from(act == Act::Hide);
                let work = async move |tx: &Tx| {
                    let update = format!("UPDATE orders SET hidden = {hidden} WHERE id = {id}");
                    tx.execute_unprepared(&update).await?;
                    Ok::<_, Error>(OutcomeKind::Applied)
                };
                return Ok(self.flow.once(key, &id, work).await?.value);
            }
        };
        Ok(self.orders.fire(id, event).with_key(key).await?.kind())
    }

    async fn pay(&self, n: u64, account: i64) -> onceflow::Result<OutcomeKind> {
        let work = async move |tx: &Tx| {
            let row = payment::ActiveModel {
                id: Set(n as i64),
                account: Set(account),
                ..Default::default()
            };
            let id = tx.create::<payment::Payments>(row).await?.id;
            Ok::<_, Error>(
                tx.fire::<payment::Payments>(id, payment::Event::Capture)
                    .await?
                    .kind(),
            )
        };
        Ok(self.flow.once(("client", n), &account, work).await?.value)
    }

    async fn count(&self, n: u64) -> onceflow::Result<i64> {
        let lock = &self
            .locks
            .acquire("counter", Duration::from_secs(2))
            .await?;
        let work = async move |tx: &Tx| {
            lock.fence(tx).await?;
            let read =
                Statement::from_string(tx.get_database_backend(), "SELECT total FROM counter");
            let row = tx
                .query_one_raw(read)
                .await?
                .ok_or_else(|| Error::other("no counter"))?;
            let total = row.try_get_by_index::<i64>(0)? + 1;
            tx.execute_unprepared(&format!("UPDATE counter SET total = {total}"))
                .await?;
            Ok::<_, Error>(total)
        };
        Ok(self.flow.once(("client", n), &(), work).await?.value)
    }
}
