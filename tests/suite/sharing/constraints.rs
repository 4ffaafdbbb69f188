//! A constraint judges every command, though a later one would have hidden the violation.

use futures_util::future::join_all;
use onceflow::{Flow, OutcomeKind};
use sea_orm::{DbBackend, Set};

use super::bank::AccountEvent::{Add, Refer, Tag};
use super::bank::*;
use super::observe::*;
use crate::support::Db;

on_each_database!(
    a_check_rejects_an_overdraft_that_a_deposit_follows,
    a_check_added_after_commands_have_run_is_obeyed,
    a_rejected_command_leaves_its_key_free,
    a_unique_index_rejects_a_value_that_is_given_up_again,
    two_rows_cannot_swap_unique_values,
    a_unique_value_is_taken_only_after_it_was_given_up,
    a_foreign_key_rejects_a_reference_that_is_replaced,
    two_new_rows_cannot_refer_to_each_other,
    a_table_with_constraints_still_shares_transactions,
);
only_on!(sqlite: a_deferred_foreign_key_judges_each_command);
only_on!(
    postgres: a_deferred_foreign_key_judges_each_command,
    a_deferrable_unique_index_allows_no_swap,
    a_row_policy_checks_each_write,
    a_row_that_a_command_hides_is_not_found_by_the_next,
);

const NO_OVERDRAFT: &str = "CHECK (cents >= 0)";
const PARENT: &str = "FOREIGN KEY (parent_id) REFERENCES accounts (id)";

async fn a_check_rejects_an_overdraft_that_a_deposit_follows(db: &Db) {
    let accounts = bank(db, 2, &[NO_OVERDRAFT]).await;
    assert_together_as_alone(db, &accounts, &OVERDRAFT).await;
}

async fn a_check_added_after_commands_have_run_is_obeyed(db: &Db) {
    let accounts = bank(db, 2, &[]).await;
    let unchecked = [(Add(-100), APPLIED), (Add(100), APPLIED)];
    assert_together_as_alone(db, &accounts, &unchecked).await;
    // SQLite adds a constraint only with a column.
    let addition = match db.backend {
        DbBackend::Sqlite => "COLUMN unused INTEGER",
        _ => "CONSTRAINT no_overdraft",
    };
    db.execute(&format!(
        "ALTER TABLE accounts ADD {addition} {NO_OVERDRAFT}"
    ))
    .await;
    assert_together_as_alone(db, &accounts, &OVERDRAFT).await;
}

async fn a_rejected_command_leaves_its_key_free(db: &Db) {
    let accounts = bank(db, 20, &[NO_OVERDRAFT]).await;
    let withdraw = |id: i64| accounts.fire(id, Add(-30)).key("withdraw", id);
    let deposit = |id: i64| accounts.fire(id, Add(100)).key("deposit", id);
    let commands = || (1..=20).flat_map(|id| [withdraw(id), deposit(id)]);
    let first = all_told(accounts.fire_all(commands()).await);
    assert_eq!(first, [REJECTED, APPLIED].repeat(20));

    let again = accounts.fire_all(commands()).await.into_iter();
    let replays: Vec<_> = again.map(|result| result.unwrap().is_replay()).collect();
    assert_eq!(replays, [false, true].repeat(20));
    assert_eq!(db.count("accounts WHERE cents = 70").await, 20);
}

async fn a_unique_index_rejects_a_value_that_is_given_up_again(db: &Db) {
    let accounts = bank(db, 3, &["UNIQUE (tag)"]).await;
    db.execute("UPDATE accounts SET tag = 'taken' WHERE id = 3")
        .await;
    let round = [
        (tag("taken"), REJECTED),
        (tag("free"), APPLIED),
        (Tag(None), APPLIED),
    ];
    assert_together_as_alone(db, &accounts, &round).await;
}

async fn two_rows_cannot_swap_unique_values(db: &Db) {
    assert_no_swap(db, "UNIQUE (tag)").await;
}

/// The second row may take the value only while the first does not hold it.
async fn a_unique_value_is_taken_only_after_it_was_given_up(db: &Db) {
    let accounts = bank(db, 2, &["UNIQUE (tag)"]).await;
    for round in 0..10 {
        let name = format!("name {round}");
        let commands = [(1, tag(&name)), (1, Tag(None)), (2, tag(&name))];
        let results = together(&accounts, commands).await;
        assert_eq!(results[1], APPLIED);
        assert!(
            results[0] == APPLIED || results[2] == APPLIED,
            "{results:?}"
        );
        let holders = rows(db, &format!("SELECT id FROM accounts WHERE tag = '{name}'")).await;
        assert_eq!(holders == ["2"], results[2] == APPLIED, "{results:?}");
    }
}

async fn a_deferrable_unique_index_allows_no_swap(db: &Db) {
    assert_no_swap(db, "UNIQUE (tag) DEFERRABLE").await;
}

/// Whichever of a pair goes first finds its new value taken, and so then does the other.
async fn assert_no_swap(db: &Db, constraint: &str) {
    let accounts = bank(db, 20, &[constraint]).await;
    let own = (1..=20).map(|id| (id, tag(&id.to_string())));
    assert_eq!(together(&accounts, own).await, [APPLIED; 20]);
    for id in 1..=10 {
        let swap = [(id, id + 10), (id + 10, id)].map(|(id, other)| (id, tag(&other.to_string())));
        assert_eq!(together(&accounts, swap).await, [REJECTED; 2]);
    }
}

async fn a_foreign_key_rejects_a_reference_that_is_replaced(db: &Db) {
    assert_dangling_reference_is_rejected(db, PARENT).await;
}

async fn a_deferred_foreign_key_judges_each_command(db: &Db) {
    let deferred = format!("{PARENT} DEFERRABLE INITIALLY DEFERRED");
    assert_dangling_reference_is_rejected(db, &deferred).await;
}

async fn assert_dangling_reference_is_rejected(db: &Db, constraint: &str) {
    let accounts = bank(db, 3, &[constraint]).await;
    let round = [(Refer(Some(404)), REJECTED), (Refer(Some(3)), APPLIED)];
    assert_together_as_alone(db, &accounts, &round).await;
}

/// One INSERT of both rows would pass, where foreign keys are checked at a statement's end.
async fn two_new_rows_cannot_refer_to_each_other(db: &Db) {
    let accounts = bank(db, 1, &[PARENT]).await;
    let create = async |(id, parent_id): (i64, i64)| {
        let row = account::ActiveModel {
            parent_id: Set(Some(parent_id)),
            ..new_account(id)
        };
        let created = accounts.create(("open", id), row).await;
        created.map(drop).map_err(|error| error.name())
    };
    for id in 10..20 {
        let results = join_all([(id, id + 10), (id + 10, id)].map(&create)).await;
        assert_eq!(results, [Err("database"); 2]);
    }
    assert_eq!(create((2, 1)).await, Ok(()));
    assert_eq!(db.count("accounts").await, 2);
}

async fn a_table_with_constraints_still_shares_transactions(db: &Db) {
    let accounts = bank(db, 200, &[NO_OVERDRAFT, "UNIQUE (tag)", PARENT]).await;
    let deposits = (1..=200).map(|id| (id, Add(1)));
    assert_eq!(together(&accounts, deposits).await, [APPLIED; 200]);
    let shared = transactions(db, "TRUE").await;
    assert!(shared <= 25, "{shared} transactions");
}

/// A process that row policies bind. Its role is built in, so the test leaves none on the server.
async fn under_policies(db: &Db, policies: &str) -> Flow {
    open_accounts(db, 2, &[]).await;
    db.execute(&format!(
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor;
         GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO pg_monitor;
         ALTER TABLE accounts ENABLE ROW LEVEL SECURITY; {policies}"
    ))
    .await;
    let url = format!("{}?options[role]=pg_monitor", db.url);
    Flow::connect(&url).await.unwrap()
}

async fn a_row_policy_checks_each_write(db: &Db) {
    let policy = "CREATE POLICY solvent ON accounts USING (TRUE) WITH CHECK (cents >= 0)";
    let accounts = under_policies(db, policy).await.register(Accounts).unwrap();
    assert_together_as_alone(db, &accounts, &OVERDRAFT).await;
}

async fn a_row_that_a_command_hides_is_not_found_by_the_next(db: &Db) {
    let policies = "CREATE POLICY reading ON accounts FOR SELECT USING (TRUE);
        CREATE POLICY small ON accounts FOR UPDATE USING (cents < 100) WITH CHECK (TRUE)";
    let flow = under_policies(db, policies).await;
    let accounts = flow.register(Accounts).unwrap();
    let expected = [[APPLIED; 10], [Ok(OutcomeKind::NotFound); 10]].concat();
    assert_eq!(together(&accounts, vec![(1, Add(10)); 20]).await, expected);
    assert_eq!(stored(db, 1).await.cents, 100);
}
