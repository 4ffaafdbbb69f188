//! A year of subscription billing, in a few seconds: a trial, renewals, dunning, a change of plan
//! and a pause. It fails unless each period is invoiced exactly once.
//!
//! ```sh
//! cargo run --example subscription --features testing
//! ```

#![allow(missing_docs)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::Months;
use onceflow::{Delivery, Failure, Flow, Never, StateMachine, Step, Time, Workflow};
use sea_orm::{ConnectionTrait, DeriveActiveEnum, EnumIter, Schema, Set};
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = Event)]
#[transitions(
    Remind: Trial => Trial,
    Renew: Trial | Active => Active,
    ChangePlan: Active => Active,
    Declined: Active => PastDue,
    Dun: PastDue => PastDue,
    Recovered: PastDue => Active,
    GiveUp: PastDue => Cancelled,
    Pause: Active => Paused,
    Resume: Paused => Active,
)]
pub enum State {
    #[state(initial)]
    #[state(timeout(at = period_end, before = "3d", event = Remind))]
    #[state(timeout(at = period_end, event = Renew))]
    Trial,
    #[state(timeout(at = period_end, event = Renew))]
    Active,
    #[state(timeout(after = "1d", event = Dun))]
    #[state(timeout(after = "3d", event = Dun))]
    #[state(timeout(after = "7d", event = Dun))]
    #[state(timeout(after = "8d", event = GiveUp))]
    PastDue,
    Paused,
    #[state(terminal)]
    Cancelled,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Remind,
    Renew,
    ChangePlan { months: u32, cents: i64 },
    Declined,
    Dun,
    Recovered,
    GiveUp,
    Pause { days: u32 },
    Resume,
}

#[derive(Serialize, Deserialize)]
enum Effect {
    TrialEndsSoon,
    Invoice { from: Time, to: Time, cents: i64 },
    ChargeAgain,
}

mod subscription {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "subscriptions")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub state: super::State,
        pub months: u32,
        pub cents: i64,
        pub period_end: DateTimeUtc,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

struct Subscriptions;

impl Workflow for Subscriptions {
    const NAME: &str = "subscription";
    type Entity = subscription::Entity;
    type State = State;
    type Refusal = Never;
    type Effect = Effect;
    const STATE: subscription::Column = subscription::Column::State;
    const CHANNELS: &[&str] = &["mail"];

    /// The rules only change `period_end`. The timers follow it by themselves.
    fn decide(
        &self,
        row: &mut subscription::Model,
        event: &Event,
        now: Time,
    ) -> Result<Step<Self>, Never> {
        Ok(match *event {
            Event::Remind => Step::new().emit(Effect::TrialEndsSoon),
            Event::Renew => {
                let (from, cents) = (row.period_end, row.cents);
                row.period_end = from + Months::new(row.months);
                Step::new().emit(Effect::Invoice {
                    from,
                    to: row.period_end,
                    cents,
                })
            }
            Event::ChangePlan { months, cents } => {
                (row.months, row.cents) = (months, cents);
                Step::new()
            }
            Event::Dun => Step::new().emit(Effect::ChargeAgain),
            Event::Pause { days } => {
                row.period_end += DAY * days;
                Step::new().schedule("resume", now + DAY * days, Event::Resume)
            }
            Event::Resume => Step::new().unschedule("resume"),
            Event::Declined | Event::Recovered | Event::GiveUp => Step::new(),
        })
    }

    fn channel(&self, effect: &Effect) -> Option<&'static str> {
        matches!(effect, Effect::TrialEndsSoon).then_some("mail")
    }
}

/// The world outside: a billing provider that remembers keys and loses replies, and a mail server.
#[derive(Default)]
struct Outside {
    today: i64,
    card_works: bool,
    answers: HashMap<uuid::Uuid, bool>,
    invoices: Vec<(Time, Time)>,
    diary: Vec<String>,
}

impl Outside {
    /// Returns whether the card was charged. The first reply for each key never arrives.
    fn bill(&mut self, key: uuid::Uuid, effect: &Effect) -> Result<bool, &'static str> {
        if let Some(&is_paid) = self.answers.get(&key) {
            return Ok(is_paid);
        }
        let result = if self.card_works { "paid" } else { "declined" };
        match *effect {
            Effect::Invoice { from, to, cents } => {
                self.invoices.push((from, to));
                self.note(&format!("invoice for {cents} cents, {result}"));
            }
            _ => self.note(&format!("charged again, {result}")),
        }
        self.answers.insert(key, self.card_works);
        Err("the connection was reset")
    }

    fn note(&mut self, what: &str) {
        self.diary.push(format!("day {:3}: {what}", self.today));
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flow = Flow::connect("sqlite::memory:").await?;
    flow.migrate().await?;
    let schema = Schema::new(flow.db().get_database_backend());
    flow.db()
        .execute(&schema.create_table_from_entity(subscription::Entity))
        .await?;
    let subscriptions = flow.register(Subscriptions)?;

    let outside = Arc::new(Mutex::new(Outside::default()));
    let (provider, mail) = (outside.clone(), outside.clone());
    let workers = flow
        .workers()
        .relay(
            &subscriptions,
            async move |Delivery {
                            id, effect, next, ..
                        }| {
                let is_paid = provider
                    .lock()
                    .unwrap()
                    .bill(id, &effect)
                    .map_err(Failure::retry)?;
                match (effect, is_paid) {
                    (Effect::Invoice { .. }, false) => next.fire(Event::Declined),
                    (Effect::ChargeAgain, true) => next.fire(Event::Recovered),
                    _ => Ok(()),
                }
            },
        )
        .channel(&subscriptions, "mail", async move |_| {
            mail.lock().unwrap().note("the trial ends in three days");
            Ok(())
        });

    let start = flow.now().await?;
    let trial = subscription::ActiveModel {
        months: Set(1),
        cents: Set(900),
        period_end: Set(start + DAY * 14),
        ..Default::default()
    };
    let id = subscriptions.create(("signup", 1), trial).await?.value.id;

    // The card stops working at the second renewal, and works again five days later.
    let second_renewal = (start + DAY * 14 + Months::new(1) - start).num_days();
    for today in 0..365 {
        {
            let mut outside = outside.lock().unwrap();
            outside.today = today;
            outside.card_works = !(0..5).contains(&(today - second_renewal));
        }
        if today == 90 {
            // The new plan starts with the next period. A scheduled command goes before a timeout
            // that is due at the same moment.
            let renewal = subscriptions.timers(id).await?[0].at;
            let quarterly = Event::ChangePlan {
                months: 3,
                cents: 2400,
            };
            subscriptions
                .schedule(id, "plan", renewal, quarterly)
                .await?
                .applied()?;
        } else if today == 150 {
            subscriptions
                .fire(id, Event::Pause { days: 45 })
                .key("web", 1)
                .await?
                .applied()?;
        }
        for _ in 0..4 {
            workers.drain().await?;
            flow.fast_forward(DAY / 4).await?;
        }
    }

    let Outside {
        invoices, diary, ..
    } = &*outside.lock().unwrap();
    diary.iter().for_each(|line| println!("{line}"));
    // Each period starts where the last ended, but for the one that the pause put off.
    let gaps: Vec<_> = invoices
        .windows(2)
        .map(|pair| (pair[1].0 - pair[0].1).num_days())
        .collect();
    assert_eq!(invoices[0].0, start + DAY * 14);
    assert_eq!(gaps, [0, 0, 0, 45, 0]);
    assert!(invoices[5].1 > start + DAY * 365);
    assert_eq!(diary[0], "day  11: the trial ends in three days");
    for (line, (days, result)) in
        diary[3..]
            .iter()
            .zip([(1, "declined"), (3, "declined"), (7, "paid")])
    {
        assert_eq!(
            *line,
            format!("day {:3}: charged again, {result}", second_renewal + days)
        );
    }
    println!("Each of {} periods was invoiced once.", invoices.len());
    Ok(())
}

#[test]
fn each_period_is_invoiced_once() {
    main().unwrap();
}
