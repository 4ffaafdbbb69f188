//! The workflows under test.

use onceflow::{Abort, Change, Flow, Never, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::entity::prelude::*;

/// Few enough that workers often meet on one.
pub fn accounts(commands: u64) -> i64 {
    (commands as i64 / 50).clamp(10, 20_000)
}

/// A request goes to its document's shard, so its receipt is stored there.
pub fn shard(account: i64, shards: usize) -> usize {
    account as usize % shards
}

pub async fn create(
    url: &str,
    accounts: impl Iterator<Item = i64>,
    args: &crate::Args,
) -> crate::Result<()> {
    let flow = Flow::connect(url).await?;
    flow.migrate().await?;
    let rows: Vec<_> = accounts.map(|id| format!("({id}, 'open', 0, 0)")).collect();
    let statements = [
        "CREATE TABLE accounts (id BIGINT PRIMARY KEY, state VARCHAR(9), version BIGINT, cents BIGINT)".into(),
        "CREATE TABLE payments (id BIGINT PRIMARY KEY, state VARCHAR(9), account BIGINT)".into(),
        "CREATE TABLE counter (id BIGINT PRIMARY KEY, total BIGINT)".into(),
        "INSERT INTO counter VALUES (1, 0)".into(),
        format!("INSERT INTO accounts VALUES {}", rows.join(", ")),
    ];
    for sql in statements
        .into_iter()
        .chain(crate::market::schema(args.commands))
        .chain(
            args.setup
                .as_ref()
                .map(std::fs::read_to_string)
                .transpose()?,
        )
    {
        flow.db().execute_unprepared(&sql).await?;
    }
    Ok(flow.db().close_by_ref().await?)
}

pub mod account {
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
    #[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
    #[machine(event = Event)]
    #[transitions(Deposit: Open => Open, Deposit: Held => Held, Hold: Open => Held, Release: Held => Open)]
    pub enum State {
        #[state(initial)]
        Open,
        #[state(timeout(after = "300ms", event = Release))]
        Held,
    }

    #[derive(serde::Serialize, serde::Deserialize)]
    pub enum Event {
        Deposit(u64),
        Hold(u64),
        Release,
    }

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "accounts")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub state: State,
        pub version: i64,
        pub cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub struct Accounts;

    impl Workflow for Accounts {
        const NAME: &str = "account";
        type Entity = Entity;
        type State = State;
        type Refusal = Never;
        type Effect = u64;
        const STATE: Column = Column::State;
        const VERSION: Option<Column> = Some(Column::Version);

        /// Deposit `n` is of `n` cents, and each tenth has an effect.
        fn decide(&self, row: &mut Model, event: &Event, _: Time) -> Result<Step<Self>, Never> {
            let Event::Deposit(n) = *event else {
                return Ok(Step::new());
            };
            row.cents += n as i64;
            Ok(if n % 10 == 0 {
                Step::new().emit(n)
            } else {
                Step::new()
            })
        }
    }
}

pub mod payment {
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
    #[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
    #[machine(event = Event)]
    #[transitions(Capture: Pending => Captured)]
    pub enum State {
        #[state(initial)]
        Pending,
        #[state(terminal)]
        Captured,
    }

    #[derive(serde::Serialize, serde::Deserialize)]
    pub enum Event {
        Capture,
    }

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "payments")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub account: i64,
        pub state: State,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub struct Payments;

    impl Workflow for Payments {
        const NAME: &str = "payment";
        type Entity = Entity;
        type State = State;
        type Refusal = Never;
        type Effect = Never;
        const STATE: Column = Column::State;

        async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Never>> {
            let Model { id, account, .. } = *change.row;
            let deposit = tx.fire::<account::Accounts>(account, account::Event::Deposit(id as u64));
            Ok(deposit.key("payment", id).await?.applied().map(drop)?)
        }
    }
}
