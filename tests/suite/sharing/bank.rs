//! Accounts with no rules of their own, so that only the database says no.

use onceflow::{Abort, Change, Documents, Never, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::observe::{APPLIED, REJECTED, Told, all_told};
use crate::support::Db;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "account", event = AccountEvent)]
#[transitions(
    Add: Open => Open,
    Empty: Open => Open,
    Tag: Open => Open,
    Refer: Open => Open,
    Sql: Open => Open,
    Close: Open => Closed,
)]
pub enum AccountState {
    #[state(initial)]
    Open,
    #[state(terminal)]
    Closed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccountEvent {
    Add(i64),
    Empty,
    Tag(Option<String>),
    Refer(Option<i64>),
    /// A statement for [`Tellers`] to run.
    Sql(String),
    Close,
}

pub fn tag(text: &str) -> AccountEvent {
    AccountEvent::Tag(Some(text.into()))
}

entity!(account, #[sea_orm(table_name = "accounts")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::AccountState,
    pub version: i32,
    pub cents: i64,
    pub tag: Option<String>,
    pub parent_id: Option<i64>,
});

fn change(row: &mut account::Model, event: &AccountEvent) {
    match event {
        AccountEvent::Add(cents) => row.cents += cents,
        AccountEvent::Empty => row.cents = 0,
        AccountEvent::Tag(tag) => row.tag = tag.clone(),
        AccountEvent::Refer(id) => row.parent_id = *id,
        AccountEvent::Sql(_) | AccountEvent::Close => {}
    }
}

pub struct Accounts;

impl Workflow for Accounts {
    const NAME: &str = "account";
    type Entity = account::Entity;
    type State = AccountState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: account::Column = account::Column::State;
    const VERSION: Option<account::Column> = Some(account::Column::Version);

    fn decide(
        &self,
        row: &mut account::Model,
        event: &AccountEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        change(row, event);
        Ok(Step::new())
    }
}

/// As [`Accounts`], with an `apply`. It runs the `Sql` event's statement, and then refuses if the
/// account is overdrawn.
pub struct Tellers;

impl Workflow for Tellers {
    const NAME: &str = "teller";
    type Entity = account::Entity;
    type State = AccountState;
    type Refusal = String;
    type Effect = Never;
    const STATE: account::Column = account::Column::State;
    const VERSION: Option<account::Column> = Some(account::Column::Version);

    fn decide(
        &self,
        row: &mut account::Model,
        event: &AccountEvent,
        _: Time,
    ) -> Result<Step<Self>, String> {
        change(row, event);
        Ok(Step::new())
    }

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<String>> {
        if let AccountEvent::Sql(sql) = change.event {
            tx.execute_unprepared(sql).await?;
        }
        match change.row.cents {
            0.. => Ok(()),
            _ => Err(Abort::Refuse("overdrawn".into())),
        }
    }
}

pub const ACCOUNT_COLUMNS: &str = "id BIGINT PRIMARY KEY, state VARCHAR(32) NOT NULL,
    version INTEGER NOT NULL, cents BIGINT NOT NULL, tag VARCHAR(8), parent_id BIGINT";

/// Creates the table, with accounts 1 to `count` that are empty.
pub async fn open_accounts(db: &Db, count: i64, constraints: &[&str]) {
    let columns = [&[ACCOUNT_COLUMNS], constraints].concat().join(", ");
    db.execute(&format!("CREATE TABLE accounts ({columns})"))
        .await;
    insert_accounts(db, count).await;
}

pub async fn insert_accounts(db: &Db, count: i64) {
    account::Entity::insert_many((1..=count).map(new_account))
        .exec_without_returning(db.flow.db())
        .await
        .unwrap();
}

pub async fn bank(db: &Db, count: i64, constraints: &[&str]) -> Documents<Accounts> {
    open_accounts(db, count, constraints).await;
    db.flow.register(Accounts).unwrap()
}

pub fn new_account(id: i64) -> account::ActiveModel {
    account::ActiveModel {
        id: Set(id),
        state: Set(AccountState::Open),
        version: Set(0),
        cents: Set(0),
        ..Default::default()
    }
}

pub async fn stored(db: &Db, id: i64) -> account::Model {
    let found = account::Entity::find_by_id(id).one(db.flow.db()).await;
    found.unwrap().unwrap()
}

/// Sends commands together, each under a new key.
pub async fn together<W: Workflow<Entity = account::Entity, State = AccountState>>(
    documents: &Documents<W>,
    commands: impl IntoIterator<Item = (i64, AccountEvent)>,
) -> Vec<Told> {
    let keyed = |(id, event)| documents.fire(id, event).key("test", Uuid::new_v4());
    all_told(documents.fire_all(commands.into_iter().map(keyed)).await)
}

/// The first command may start a transaction by itself, so tests repeat what they send.
pub const ROUNDS: usize = 8;

/// Only its first command leaves the account overdrawn.
pub const OVERDRAFT: [(AccountEvent, Told); 3] = [
    (AccountEvent::Add(-100), REJECTED),
    (AccountEvent::Add(150), APPLIED),
    (AccountEvent::Empty, APPLIED),
];

/// Sends the events `ROUNDS` times over: to account 1 together, and then to account 2 one at a
/// time. Each must be answered as stated, and the two accounts must end alike.
pub async fn assert_together_as_alone(
    db: &Db,
    accounts: &Documents<Accounts>,
    round: &[(AccountEvent, Told)],
) {
    let all = std::iter::repeat_n(round, ROUNDS).flatten().cloned();
    let (events, expected): (Vec<_>, Vec<_>) = all.unzip();
    let shared = together(accounts, events.iter().map(|event| (1, event.clone()))).await;
    let mut alone = Vec::new();
    for event in events {
        alone.extend(together(accounts, [(2, event)]).await);
    }
    assert_eq!(alone, expected, "one at a time");
    assert_eq!(shared, expected, "together");

    let (first, second) = (stored(db, 1).await, stored(db, 2).await);
    assert_eq!(account::Model { id: 2, ..first }, second);
    let history = async |id| {
        let transitions = accounts.history(id).await.unwrap().into_iter();
        transitions.map(|step| step.data).collect::<Vec<_>>()
    };
    assert_eq!(history(1).await, history(2).await);
}
