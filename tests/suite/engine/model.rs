//! Random commands, duplicated and reordered, against a model that shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use onceflow::{Error, OutcomeKind, OutcomeKind::*};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::world::OrderState::*;
use super::world::*;
use crate::support::Db;

on_each_database!(an_independent_model_agrees_on_every_outcome_and_row);

const CASES: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Act {
    Pay(Option<i64>),
    Ship,
    Cancel,
    Note,
    Hold,
    Release,
}

#[derive(Clone, Copy, Debug)]
struct Send {
    act: Act,
    key: Option<u8>,
    version: Option<i64>,
    tenant: Option<i32>,
}

type Seen = Result<(OutcomeKind, Option<OrderState>, Option<i64>, bool), &'static str>;

/// One order, as the manual describes it.
#[derive(Default)]
struct Model {
    path: Vec<(Act, OrderState)>,
    receipts: BTreeMap<u8, ((Act, Option<i32>), Seen)>,
    untimely: BTreeSet<(Act, OutcomeKind)>,
    effects: Vec<Effect>,
}

impl Model {
    fn state(&self) -> OrderState {
        self.path.last().map_or(Created, |step| step.1)
    }

    fn send(&mut self, send: Send) -> Seen {
        if matches!(send.act, Act::Note | Act::Hold | Act::Release)
            && send.key.is_none()
            && send.version.is_none()
        {
            return Err("needs_key");
        }
        let content = (send.act, send.tenant);
        if let Some((first, seen)) = send.key.and_then(|key| self.receipts.get(&key)) {
            return if *first == content {
                seen.map(|seen| (seen.0, seen.1, seen.2, true))
            } else {
                Err("key_reused")
            };
        }
        if send.tenant == Some(2) {
            return Ok((NotFound, None, None, false));
        }
        let is_stale = send
            .version
            .is_some_and(|version| version != self.path.len() as i64);
        let kind = if is_stale {
            VersionChanged
        } else {
            self.act(send.act)
        };
        let seen = Ok((
            kind,
            Some(self.state()),
            Some(self.path.len() as i64),
            false,
        ));
        if let (Some(key), Applied | AlreadyDone | TooLate) = (send.key, kind) {
            self.receipts.insert(key, (content, seen));
        }
        seen
    }

    fn act(&mut self, act: Act) -> OutcomeKind {
        let paid_by = self.path.iter().find_map(|step| {
            if let Act::Pay(payment) = step.0 {
                Some(payment)
            } else {
                None
            }
        });
        let to = match (act, self.state()) {
            // A payment that was returned while the order was held stays returned.
            (Act::Pay(Some(_)), _) if self.untimely.contains(&(act, TooLate)) => Err(TooLate),
            (Act::Pay(Some(_)), Held) => Err(TooLate),
            (Act::Pay(_), Created) => Ok(Paid),
            (Act::Ship, Paid) => Ok(Shipped),
            (Act::Cancel, Created | Paid) => Ok(Cancelled),
            (Act::Note, Created) | (Act::Release, Held) => Ok(Created),
            (Act::Hold, Created) => Ok(Held),
            (Act::Pay(None), _) if paid_by.is_some() => Err(AlreadyDone),
            (Act::Pay(payment), _) if paid_by == Some(payment) => Err(AlreadyDone),
            (Act::Ship, Shipped)
            | (Act::Cancel, Cancelled)
            | (Act::Hold, Held)
            | (Act::Release, Created) => Err(AlreadyDone),
            (_, Created | Held) => Err(TooEarly),
            _ => Err(TooLate),
        };
        let is_new =
            matches!(to, Err(kind @ (TooLate | TooEarly)) if self.untimely.insert((act, kind)));
        match (act, to) {
            (Act::Pay(_), Ok(_)) => self.effects.push(Effect::Confirm),
            // If the order was paid by a payment with no id, this may be the same one.
            (Act::Pay(payment), Err(TooLate)) if is_new && paid_by != Some(None) => {
                self.effects.push(Effect::Refund(payment))
            }
            _ => {}
        }
        self.path.extend(to.map(|to| (act, to)));
        to.err().unwrap_or(Applied)
    }
}

fn deliveries() -> impl Strategy<Value = Vec<Send>> {
    use proptest::option::weighted;
    let act = prop_oneof![
        3 => weighted(0.7, 1..3_i64).prop_map(Act::Pay),
        2 => Just(Act::Ship),
        1 => Just(Act::Cancel),
        3 => Just(Act::Note),
        3 => Just(Act::Hold),
        3 => Just(Act::Release),
    ];
    let send = (
        act,
        weighted(0.8, 0..30_u8),
        weighted(0.2, 0..4_i64),
        weighted(0.2, 1..3),
    );
    let send = send.prop_map(|(act, key, version, tenant)| Send {
        act,
        key,
        version,
        tenant,
    });
    let repeated = proptest::collection::vec((send, 1..4_usize), 1..12);
    repeated
        .prop_map(|sends| {
            sends
                .into_iter()
                .flat_map(|(send, times)| vec![send; times])
                .collect::<Vec<_>>()
        })
        .prop_shuffle()
}

fn command(world: &World, id: i64, send: Send) -> onceflow::Fire<'static, Orders, true> {
    let mut command = world.orders.fire(
        id,
        match send.act {
            Act::Pay(payment) => OrderEvent::Pay { payment },
            Act::Ship => OrderEvent::Ship,
            Act::Cancel => OrderEvent::Cancel,
            Act::Note => note("n"),
            Act::Hold => OrderEvent::Hold,
            Act::Release => OrderEvent::Release,
        },
    );
    if let Some(key) = send.key {
        command = command.key(id, key);
    }
    if let Some(version) = send.version {
        command = command.expect_version(version);
    }
    send.tenant
        .into_iter()
        .fold(command, |command, tenant| command.owner(tenant))
}

async fn an_independent_model_agrees_on_every_outcome_and_row(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(0..2 * CASES).await;
    let mut runner = TestRunner::deterministic();
    let cases: Vec<_> = (0..CASES)
        .map(|_| deliveries().new_tree(&mut runner).unwrap().current())
        .collect();

    // Each case runs twice: one command at a time, and then mixed with all the others in batches.
    let mut results = BTreeMap::<_, Vec<_>>::new();
    for (id, sends) in (0..).zip(&cases) {
        for &send in sends {
            results
                .entry(id)
                .or_default()
                .push(command(&world, id, send).await);
        }
    }
    let mixed = (0..40).flat_map(|step| {
        (CASES..)
            .zip(&cases)
            .filter_map(move |(id, sends)| Some((id, *sends.get(step)?)))
    });
    let batched = world
        .orders
        .fire_all(mixed.clone().map(|(id, send)| command(&world, id, send)))
        .await;
    for ((id, _), result) in mixed.zip(batched) {
        results.entry(id).or_default().push(result);
    }

    let mut kinds = BTreeSet::new();
    for ((id, results), sends) in results.into_iter().zip(cases.iter().cycle()) {
        let mut model = Model::default();
        let expected: Vec<_> = sends.iter().map(|&send| model.send(send)).collect();
        let see = |result: &Result<onceflow::OutcomeOf<Orders>, Error>| {
            result
                .as_ref()
                .map(|outcome| {
                    (
                        outcome.kind(),
                        outcome.state(),
                        outcome.version(),
                        outcome.is_replay(),
                    )
                })
                .map_err(Error::name)
        };
        assert_eq!(
            results.iter().map(see).collect::<Vec<_>>(),
            expected,
            "order {id}: {sends:#?}"
        );
        kinds.extend(expected.iter().map(|seen| seen.map(|seen| seen.0)));

        let row = world.order(id).await;
        let notes = model.path.iter().filter(|step| step.0 == Act::Note).count();
        assert_eq!(
            (row.state, row.version as usize, row.notes.len()),
            (model.state(), model.path.len(), notes)
        );
        let history = world.orders.history(id).await.unwrap();
        let states = model
            .path
            .iter()
            .map(|step| format!("{:?}", step.1).to_lowercase());
        assert!(
            history[1..]
                .iter()
                .map(|transition| transition.to.clone())
                .eq(states)
        );
        assert_eq!(world.effects(id).await, model.effects);
        assert_eq!(
            world.orders.untimely_of(id).await.unwrap().len(),
            model.untimely.len()
        );
        assert_eq!(
            db.count(&format!("onceflow_receipts WHERE source = '{id}'"))
                .await,
            model.receipts.len() as i64
        );
        let timers = db
            .count(&format!(
                "onceflow_due WHERE queue = 'timers:order' AND document = '{id}'"
            ))
            .await;
        assert_eq!(timers == 1, matches!(row.state, Created | Held));
    }
    assert_eq!(
        kinds.len(),
        8,
        "six outcomes and two errors were met: {kinds:?}"
    );
}
