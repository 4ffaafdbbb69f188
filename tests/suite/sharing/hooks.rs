//! A create runs the entity's `before_save` and `after_save`, as sea-orm's own insert does.

use futures_util::future::join_all;
use onceflow::{Documents, Error, Never, Step, Time, Tx, Workflow};
use sea_orm::Set;

use super::bank::{AccountEvent, AccountState};
use super::observe::*;
use crate::support::Db;

on_each_database!(
    before_save_follows_the_rule_and_changes_the_row,
    a_hook_that_rejects_fails_only_its_own_create,
    sql_in_hooks_runs_once_and_commits_with_the_create,
    hooks_that_run_no_sql_leave_creates_shared,
    hooks_run_for_a_linked_create_and_through_a_tx,
);

/// What a member's hooks do depends on the words in its name.
mod member {
    use sea_orm::Set;
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "members")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub state: super::AccountState,
        pub name: String,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    #[async_trait::async_trait]
    impl ActiveModelBehavior for ActiveModel {
        async fn before_save<C: ConnectionTrait>(
            mut self,
            db: &C,
            insert: bool,
        ) -> Result<Self, DbErr> {
            assert!(insert);
            let name = self.name.as_ref().clone();
            if name.contains("logged") {
                let log = format!("INSERT INTO calls VALUES ('before', '{name}')");
                db.execute_unprepared(&log).await?;
            }
            if name.contains("slow") {
                tokio::task::yield_now().await;
            }
            if name.contains("invalid") {
                return Err(DbErr::Custom("the name is invalid".into()));
            }
            self.name = Set(format!("{name} before"));
            Ok(self)
        }

        async fn after_save<C: ConnectionTrait>(
            mut row: Model,
            db: &C,
            insert: bool,
        ) -> Result<Model, DbErr> {
            assert!(insert);
            if row.name.contains("welcomed") {
                let copy = "INSERT INTO calls SELECT 'after', name FROM members";
                db.execute_unprepared(&format!("{copy} WHERE id = {}", row.id))
                    .await?;
            }
            if row.name.contains("banned") {
                return Err(DbErr::Custom("the member is banned".into()));
            }
            row.name.push_str(" after");
            Ok(row)
        }
    }
}

struct Members;

impl Workflow for Members {
    const NAME: &str = "member";
    type Entity = member::Entity;
    type State = AccountState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: member::Column = member::Column::State;

    fn decide_create(&self, row: &mut member::ActiveModel, _: Time) -> Result<Step<Self>, Never> {
        row.name = Set(format!("{} rule", row.name.as_ref()));
        Ok(Step::new())
    }

    /// A member who is tagged invites another, by that name.
    fn decide(
        &self,
        _: &mut member::Model,
        event: &AccountEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        Ok(match event {
            AccountEvent::Tag(Some(name)) => Step::new().create::<Self>(named(name)),
            _ => Step::new(),
        })
    }
}

fn named(name: &str) -> member::ActiveModel {
    member::ActiveModel {
        name: Set(name.into()),
        ..Default::default()
    }
}

async fn members(db: &Db) -> Documents<Members> {
    db.create_table(member::Entity).await;
    db.execute("CREATE TABLE calls (hook VARCHAR(8), name VARCHAR(64))")
        .await;
    db.flow.register(Members).unwrap()
}

/// Sends 120 creates together, going round the names. Returns the answers to one round, which must
/// be those to every round.
async fn join_in_rounds(members: &Documents<Members>, names: &[&str]) -> Vec<String> {
    let names_in_turn = names.iter().cycle().take(120).enumerate();
    let creates = names_in_turn.map(|(seq, name)| members.create(("join", seq), named(name)));
    let answers = join_all(creates)
        .await
        .into_iter()
        .map(|result| match result {
            Ok(created) => created.value.name,
            Err(Error::Database(sea_orm::DbErr::Custom(message))) => message,
            Err(other) => panic!("{other:?}"),
        });
    let answers: Vec<_> = answers.collect();
    let first = &answers[..names.len()];
    assert!(
        answers.chunks(names.len()).all(|round| round == first),
        "{answers:?}"
    );
    first.to_vec()
}

async fn tally(db: &Db, table: &str, columns: &str) -> Vec<String> {
    let query = format!("SELECT {columns}, COUNT(*) FROM {table} GROUP BY {columns}");
    let mut lines = rows(db, &query).await;
    lines.sort();
    lines
}

async fn before_save_follows_the_rule_and_changes_the_row(db: &Db) {
    let answers = join_in_rounds(&members(db).await, &["ada", "slow"]).await;
    assert_eq!(answers, ["ada rule before after", "slow rule before after"]);
    let stored = tally(db, "members", "name").await;
    assert_eq!(stored, ["ada rule before 60", "slow rule before 60"]);
}

async fn a_hook_that_rejects_fails_only_its_own_create(db: &Db) {
    let answers = join_in_rounds(&members(db).await, &["invalid", "ada", "banned"]).await;
    let expected = [
        "the name is invalid",
        "ada rule before after",
        "the member is banned",
    ];
    assert_eq!(answers, expected);
    for table in ["members", "onceflow_history", "onceflow_receipts"] {
        assert_eq!(db.count(table).await, 40, "{table}");
    }
}

async fn sql_in_hooks_runs_once_and_commits_with_the_create(db: &Db) {
    let members = members(db).await;
    let names = [
        "logged",
        "welcomed",
        "ada",
        "logged invalid",
        "logged welcomed banned",
    ];
    join_in_rounds(&members, &names).await;
    let calls = ["after welcomed rule before 24", "before logged rule 24"];
    assert_eq!(tally(db, "calls", "hook, name").await, calls);
    assert_eq!(db.count("members").await, 72);

    let replay = members.create(("join", 0), named("logged")).await;
    assert!(replay.unwrap().is_replay);
    assert_eq!(tally(db, "calls", "hook, name").await, calls);
}

async fn hooks_that_run_no_sql_leave_creates_shared(db: &Db) {
    join_in_rounds(&members(db).await, &["ada"]).await;
    let shared = transactions(db, "TRUE").await;
    assert!(shared <= 15, "{shared} transactions");
}

async fn hooks_run_for_a_linked_create_and_through_a_tx(db: &Db) {
    let members = members(db).await;
    let join = async |tx: &Tx| tx.create::<Members>(named("logged")).await;
    let host = db.flow.transaction(join).await.unwrap();
    assert_eq!(host.name, "logged rule before after");

    let invite = |name| {
        members
            .fire(host.id, super::bank::tag(name))
            .key("invite", name)
    };
    let invitations = ["ada", "invalid", "welcomed", "banned"].map(invite);
    let results = all_told(members.fire_all(invitations).await);
    assert_eq!(results, [APPLIED, REJECTED, APPLIED, REJECTED]);
    let stored = rows(db, "SELECT name FROM members ORDER BY name").await;
    let names = ["ada", "logged", "welcomed"];
    assert_eq!(stored, names.map(|name| format!("{name} rule before")));
    let calls = ["after welcomed rule before 1", "before logged rule 1"];
    assert_eq!(tally(db, "calls", "hook, name").await, calls);
}
