//! The subscription that these tests share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceflow::{
    Abort, Change, Deadline, Delivery, Documents, Error, Failure, Flow, Metadata, StateMachine,
    Step, Time, Tx, Workflow,
};
use sea_orm::Set;
use sea_orm::entity::prelude::{DeriveActiveEnum, EnumIter};
use serde::{Deserialize, Serialize};

use crate::support::Db;

pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = Event)]
#[transitions(
    Remind: Unpaid => Unpaid,
    Cancel: any => Cancelled,
    Pay: Unpaid | PastDue => Active,
    Warn: Active => Active,
    Renew: Active => Active,
    Edit: Unpaid => Unpaid,
    Edit: Active => Active,
    Decline: Active => PastDue,
    Dun: PastDue => PastDue,
    Nag: PastDue => PastDue,
)]
pub enum State {
    #[state(initial, timeout(after = "30m", event = Remind), timeout(after = "10h", event = Cancel))]
    Unpaid,
    #[state(timeout(at = period_end, before = "3d", event = Warn), timeout(at = period_end, event = Renew))]
    Active,
    #[state(timeout(after = "1d", event = Dun), timeout(after = "3d", event = Dun))]
    #[state(timeout(every = "5d", event = Nag))]
    PastDue,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Remind,
    Cancel,
    Pay { payment: i64 },
    Warn,
    Renew,
    Edit(Edit),
    Decline,
    Dun,
    Nag,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Edit {
    EndIn {
        days: u32,
    },
    Mood(String),
    ScheduleMood {
        days: u32,
        mood: String,
    },
    Unschedule,
    Backdate,
    /// Schedules itself again, for this moment in microseconds.
    Echo(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Invoice { mood: String },
    Refund { payment: i64 },
    Mail(String),
    Blob(String),
}

entity!(plan, #[sea_orm(table_name = "plans")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::State,
    pub version: i64,
    pub period_end: Option<DateTime>,
    /// Makes the rules behave in some particular way.
    pub mood: String,
});

/// With `AUDITED` it has a subscriber.
pub struct Plans<const AUDITED: bool = false>;

impl<const AUDITED: bool> Workflow for Plans<AUDITED> {
    const NAME: &str = "plan";
    type Entity = plan::Entity;
    type State = State;
    type Refusal = String;
    type Effect = Effect;
    const STATE: plan::Column = plan::Column::State;
    const VERSION: Option<plan::Column> = Some(plan::Column::Version);
    const CHANNELS: &[&str] = &["mail"];
    const SUBSCRIBERS: &[&str] = if AUDITED { &["audit", "search"] } else { &[] };

    fn occurrence(&self, event: &Event) -> Option<String> {
        match event {
            Event::Pay { payment } => Some(payment.to_string()),
            _ => None,
        }
    }

    fn allow(&self, _: &plan::Model, _: &Event, metadata: &Metadata) -> Result<(), String> {
        match metadata.get("role").and_then(|role| role.as_str()) {
            Some("guest") => Err("guests may not".into()),
            _ => Ok(()),
        }
    }

    fn decide(
        &self,
        row: &mut plan::Model,
        event: &Event,
        now: Time,
    ) -> Result<Step<Self>, String> {
        match (event, &*row.mood) {
            (Event::Remind | Event::Decline, "grumpy") => return Err("not now".into()),
            (Event::Pay { .. }, _) => row.period_end = Some((now + 31 * DAY).naive_utc()),
            (Event::Renew, mood) => {
                row.period_end = match mood {
                    "stuck" | "manual" => row.period_end,
                    "restless" => Some(now.naive_utc() - MINUTE),
                    _ => row.period_end.map(|end| end + 31 * DAY),
                };
                return Ok(Step::new().emit(Effect::Invoice { mood: mood.into() }));
            }
            (Event::Edit(Edit::EndIn { days }), _) => {
                row.period_end = Some((now + *days * DAY).naive_utc())
            }
            (Event::Edit(Edit::Mood(mood)), _) => row.mood.clone_from(mood),
            (Event::Edit(Edit::ScheduleMood { days, mood }), _) => {
                return Ok(Step::new().schedule("mood", now + *days * DAY, self::mood(mood)));
            }
            (Event::Edit(Edit::Backdate), _) => {
                row.period_end = row.period_end.map(|end| end - HOUR)
            }
            (Event::Edit(Edit::Echo(micros)), _) => {
                let at = Time::from_timestamp_micros(*micros).unwrap();
                return Ok(Step::new().schedule("echo", at, event.clone()));
            }
            (Event::Edit(Edit::Unschedule), _) => return Ok(Step::new().unschedule("mood")),
            _ => {}
        }
        Ok(Step::new())
    }

    fn decide_create(&self, row: &mut plan::ActiveModel, now: Time) -> Result<Step<Self>, String> {
        Ok(match &**row.mood.as_ref() {
            "shy" => Step::new().schedule("mood", now + MINUTE, mood("bold")),
            _ => Step::new(),
        })
    }

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<String>> {
        if *change.event == Event::Renew && change.row.mood == "manual" {
            let period_end = Set(change.row.period_end.map(|end| end + 31 * DAY));
            let row = plan::ActiveModel {
                id: Set(change.row.id),
                period_end,
                ..Default::default()
            };
            sea_orm::ActiveModelTrait::update(row, tx).await?;
        }
        Ok(())
    }

    fn too_late(&self, _: &plan::Model, event: &Event) -> Vec<Effect> {
        match *event {
            Event::Pay { payment } => vec![Effect::Refund { payment }],
            _ => vec![],
        }
    }

    fn timeout(&self, row: &plan::Model, _: State, declared: Duration) -> Duration {
        if row.mood == "patient" {
            declared * 2
        } else {
            declared
        }
    }

    fn deadline(&self, row: &plan::Model, _: State, event: &Event, declared: Deadline) -> Deadline {
        match (event, &*row.mood) {
            (Event::Remind | Event::Warn, "quiet") => Deadline::Never,
            _ => declared,
        }
    }

    fn channel(&self, effect: &Effect) -> Option<&'static str> {
        matches!(effect, Effect::Mail(_)).then_some("mail")
    }
}

pub fn mood(mood: &str) -> Event {
    Event::Edit(Edit::Mood(mood.into()))
}

pub fn refund(payment: i64) -> Effect {
    Effect::Refund { payment }
}

pub fn mail(text: &str) -> Effect {
    Effect::Mail(text.into())
}

#[derive(Clone)]
pub struct Billing<const AUDITED: bool = false> {
    pub flow: Flow,
    pub plans: Documents<Plans<AUDITED>>,
}

impl<const AUDITED: bool> Billing<AUDITED> {
    pub async fn new(db: &Db) -> Self {
        db.create_table(plan::Entity).await;
        Self::on(db.flow.clone())
    }

    pub fn on(flow: Flow) -> Self {
        let plans = flow.register(Plans).unwrap();
        Self { flow, plans }
    }

    pub async fn create(&self, id: i64, mood: &str) {
        let row = plan::ActiveModel {
            id: Set(id),
            mood: Set(mood.into()),
            ..Default::default()
        };
        self.plans.create(("signup", id), row).await.unwrap();
    }

    /// A plan whose period ends in 31 days.
    pub async fn activate(&self, id: i64, mood: &str) {
        self.create(id, mood).await;
        self.apply(id, Event::Pay { payment: 1 }).await;
    }

    pub async fn apply(&self, id: i64, event: Event) {
        let command = self.plans.fire(id, event).key("test", uuid::Uuid::new_v4());
        command.await.unwrap().applied().unwrap();
    }

    /// Lets time pass with the workers down, and then fires what is due.
    pub async fn pass(&self, time: Duration) {
        self.flow.fast_forward(time).await.unwrap();
        self.flow.workers().drain().await.unwrap();
    }

    pub async fn events(&self, id: i64) -> String {
        let history = self.plans.history(id).await.unwrap().into_iter();
        history
            .filter_map(|row| row.event)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub async fn timers(&self, id: i64) -> Vec<String> {
        let timers = self.plans.timers(id).await.unwrap();
        timers.into_iter().map(|timer| timer.name).collect()
    }

    pub async fn effects(&self, id: i64) -> Vec<Effect> {
        let effects = self.plans.effects(id).await.unwrap();
        effects.into_iter().map(|emitted| emitted.effect).collect()
    }

    pub async fn emit(&self, effects: impl IntoIterator<Item = (i64, Effect)> + Clone) {
        let emit = async move |tx: &Tx| {
            for (id, effect) in effects {
                tx.emit::<Plans<AUDITED>>(id, effect).await?;
            }
            Ok::<_, Error>(())
        };
        self.flow.transaction(emit).await.unwrap();
    }
}

/// The effects that handlers have been called with.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Effect>>>);

type Answered = std::future::Ready<Result<(), Failure>>;

impl Calls {
    /// A handler that notes its call, and gives `answer`.
    pub fn answering(
        &self,
        answer: Result<(), Failure>,
    ) -> impl FnOnce(Delivery<Plans>) -> Answered + Clone + use<> {
        let calls = self.clone();
        move |delivery| {
            calls.0.lock().unwrap().push(delivery.effect);
            std::future::ready(answer)
        }
    }

    pub fn take(&self) -> Vec<Effect> {
        std::mem::take(&mut *self.0.lock().unwrap())
    }
}
