//! Callers on other runtimes, in other processes and behind held rows.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use onceflow::{Documents, Flow, Limits, Tx};
use sea_orm::{ConnectionTrait, DatabaseTransaction, TransactionTrait};
use uuid::Uuid;

use super::bank::AccountEvent::{Add, Sql};
use super::bank::*;
use super::observe::*;
use crate::support::Db;

on_each_database!(
    one_flow_answers_runtimes_that_come_and_go,
    commands_for_a_held_row_give_up_together,
    commands_whose_apply_waits_for_a_held_row_give_up_together,
    times_in_a_history_never_go_back,
    sql_in_one_events_apply_leaves_the_others_shared,
    an_apply_that_refuses_without_sql_undoes_only_its_command,
    a_command_sees_what_an_earlier_apply_wrote,
);

/// Runs `work` on a runtime that ends with it, as `#[tokio::test]` does.
fn on_new_runtime<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(work)
}

/// A connection dies with the runtime that opened it, so a call may have to be sent again.
async fn deposit_until_applied(accounts: &Documents<Accounts>, id: i64, seq: String) {
    for _ in 0..40 {
        let deposit = accounts.fire(id, Add(1)).key("test", &seq);
        let answer = tokio::time::timeout(Duration::from_secs(45), deposit).await;
        match answer.expect("the call is answered") {
            Err(error) if error.is_retryable() => {}
            result => return assert_eq!(result.unwrap().kind(), onceflow::OutcomeKind::Applied),
        }
    }
    panic!("the flow did not recover");
}

async fn one_flow_answers_runtimes_that_come_and_go(db: &Db) {
    open_accounts(db, 4, &[]).await;
    let url = db.url.clone();
    let connect = move || on_new_runtime(Flow::connect(&url)).unwrap();
    let flow = tokio::task::spawn_blocking(connect).await.unwrap();
    let accounts = flow.register(Accounts).unwrap();
    let thread = |id: i64| {
        let accounts = accounts.clone();
        tokio::task::spawn_blocking(move || {
            for runtime in 0..10 {
                let deposit =
                    |n| deposit_until_applied(&accounts, id, format!("{id}/{runtime}/{n}"));
                on_new_runtime(async {
                    join_all((0..3).map(deposit)).await;
                    // The runtime ends with this one under way.
                    let abandoned = accounts.fire(id, Add(0)).key("test", Uuid::new_v4());
                    drop(abandoned.into_future());
                    tokio::task::yield_now().await;
                });
            }
        })
    };
    for finished in join_all((1..=4).map(thread)).await {
        finished.unwrap();
    }
    assert_eq!(rows(db, "SELECT cents FROM accounts").await, ["30"; 4]);
}

/// Another process's transaction, which has run `update`.
pub async fn hold(db: &Db, update: &str) -> DatabaseTransaction {
    let holder = db.process().await.db().begin().await.unwrap();
    holder.execute_unprepared(update).await.unwrap();
    holder
}

/// A process that waits half a second for a lock.
pub async fn impatient_process(db: &Db) -> Flow {
    let mut limits = Limits::default();
    limits.lock_wait = Duration::from_millis(500);
    Flow::with_limits(db.process().await.db().clone(), limits).unwrap()
}

/// Only tells one wait of half a second from many waits in a row.
pub const ONE_WAIT: Duration = Duration::from_secs(4);

async fn assert_all_give_up_together(db: &Db, command: impl Fn(i64) -> (i64, AccountEvent)) {
    open_accounts(db, 61, &[]).await;
    let tellers = impatient_process(db).await.register(Tellers).unwrap();
    let commands = || {
        (1..=60).map(|seq| {
            let (id, event) = command(seq);
            tellers.fire(id, event).key("test", seq)
        })
    };
    let holder = hold(db, "UPDATE accounts SET cents = 0 WHERE id = 61").await;
    let started = Instant::now();
    let results = tellers.fire_all(commands()).await;
    let waited = started.elapsed();
    holder.rollback().await.unwrap();
    assert!(waited < ONE_WAIT, "{waited:?}");
    for result in results {
        let error = result.unwrap_err();
        assert!(error.is_retryable(), "{error:?}");
    }

    for command in commands() {
        assert!(!command.await.unwrap().is_replay());
    }
    assert_eq!(stored(db, 61).await.cents, 60);
}

fn deposit_in_sql() -> AccountEvent {
    Sql("UPDATE accounts SET cents = cents + 1 WHERE id = 61".into())
}

async fn commands_for_a_held_row_give_up_together(db: &Db) {
    assert_all_give_up_together(db, |_| (61, deposit_in_sql())).await;
}

async fn commands_whose_apply_waits_for_a_held_row_give_up_together(db: &Db) {
    assert_all_give_up_together(db, |id| (id, deposit_in_sql())).await;
}

async fn times_in_a_history_never_go_back(db: &Db) {
    open_accounts(db, 1, &[]).await;
    let process = async || {
        let flow = db.process().await;
        let accounts = flow.register(Accounts).unwrap();
        let on_the_pool = async {
            for _ in 0..150 {
                assert_eq!(together(&accounts, [(1, Add(1))]).await, [APPLIED]);
            }
        };
        let in_transactions = async {
            for _ in 0..50 {
                let seq = Uuid::new_v4();
                let deposit = async |tx: &Tx| tx.fire::<Accounts>(1, Add(1)).key("test", seq).await;
                assert_eq!(told(flow.transaction(deposit).await), APPLIED);
            }
        };
        tokio::join!(on_the_pool, in_transactions);
        accounts
    };
    let (accounts, _) = tokio::join!(process(), process());
    let history = accounts.history(1).await.unwrap();
    let backwards = history.windows(2).filter(|pair| pair[1].at < pair[0].at);
    assert_eq!((history.len(), backwards.count()), (400, 0));
}

async fn sql_in_one_events_apply_leaves_the_others_shared(db: &Db) {
    open_accounts(db, 410, &[]).await;
    let tellers = db.flow.register(Tellers).unwrap();
    let command = |id: i64| match id % 41 {
        1 => Sql(format!("UPDATE accounts SET cents = 1 WHERE id = {id}")),
        _ => Add(1),
    };
    let commands = (1..=410).map(|id| (id, command(id)));
    assert_eq!(together(&tellers, commands).await, [APPLIED; 410]);
    assert_eq!(db.count("accounts WHERE cents = 1").await, 410);
    let shared = transactions(db, "event = 'add'").await;
    assert!(shared <= 50, "{shared} transactions");
}

async fn an_apply_that_refuses_without_sql_undoes_only_its_command(db: &Db) {
    open_accounts(db, 20, &[]).await;
    let tellers = db.flow.register(Tellers).unwrap();
    let commands = (1..=20).flat_map(|id| [(id, Add(5)), (id, Add(-6)), (id, Add(-2))]);
    let expected = [APPLIED, Ok(onceflow::OutcomeKind::Refused), APPLIED];
    assert_eq!(together(&tellers, commands).await, expected.repeat(20));
    let stored = rows(db, "SELECT cents, version FROM accounts").await;
    assert_eq!(stored, ["3 2"; 20]);
    assert_eq!(db.count("onceflow_history").await, 40);
}

async fn a_command_sees_what_an_earlier_apply_wrote(db: &Db) {
    open_accounts(db, 1, &[]).await;
    let tellers = db.flow.register(Tellers).unwrap();
    let round = [Add(1), Sql("UPDATE accounts SET cents = cents * 2".into())];
    let commands = round.into_iter().cycle().take(20).map(|event| (1, event));
    assert_eq!(together(&tellers, commands).await, [APPLIED; 20]);
    assert_eq!(stored(db, 1).await.cents, 2046);
}
