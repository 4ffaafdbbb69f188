//! Triggers run for each command, and what they write is kept.

use onceflow::Documents;
use sea_orm::DbBackend;

use super::bank::AccountEvent::{Add, Refer};
use super::bank::*;
use super::observe::*;
use super::schema::*;
use crate::support::Db;

on_each_database!(
    an_audit_trigger_sees_every_transition,
    a_trigger_added_after_commands_have_run_sees_every_transition,
    a_command_sees_what_a_trigger_did_to_its_row,
    a_trigger_may_run_statements_that_count_rows,
    a_trigger_that_raises_fails_only_its_own_command,
    a_trigger_that_reads_other_rows_sees_one_command_at_a_time,
);
// MariaDB and MySQL let no trigger write to its own table, and defer nothing.
only_on!(
    sqlite: a_triggers_write_to_another_document_is_kept,
    a_deferred_foreign_key_fails_one_command_definitely,
);
only_on!(
    postgres: a_triggers_write_to_another_document_is_kept,
    a_deferred_foreign_key_fails_one_command_definitely,
    a_deferred_trigger_fails_one_command_definitely,
    a_deferred_trigger_sees_the_row_as_each_command_left_it,
    a_trigger_on_a_partition_sees_every_transition,
    a_trigger_added_to_a_partition_later_sees_every_transition,
);

const AFTER_UPDATE: &str = "AFTER UPDATE ON accounts";

async fn assert_each_deposit_is_audited(db: &Db, accounts: &Documents<Accounts>) {
    let before = stored(db, 1).await.cents;
    let results = together(accounts, vec![(1, Add(1)); 30]).await;
    assert_eq!(results, [APPLIED; 30]);
    let balances: Vec<_> = (1..=30).map(|n| (before + n).to_string()).collect();
    let audited = rows(db, "SELECT amount FROM audit ORDER BY id").await;
    assert_eq!(audited, balances);
}

async fn an_audit_trigger_sees_every_transition(db: &Db) {
    let accounts = bank(db, 1, &[]).await;
    create_audit_table(db).await;
    audit(db, "UPDATE", "accounts", "cents").await;
    assert_each_deposit_is_audited(db, &accounts).await;
}

async fn a_trigger_added_after_commands_have_run_sees_every_transition(db: &Db) {
    let accounts = bank(db, 1, &[]).await;
    create_audit_table(db).await;
    let results = together(&accounts, vec![(1, Add(1)); 30]).await;
    assert_eq!(results, [APPLIED; 30]);
    audit(db, "UPDATE", "accounts", "cents").await;
    assert_each_deposit_is_audited(db, &accounts).await;
}

async fn partitioned_bank(db: &Db) -> Documents<Accounts> {
    db.execute(&format!(
        "CREATE TABLE accounts ({ACCOUNT_COLUMNS}) PARTITION BY RANGE (id);
         CREATE TABLE early_accounts PARTITION OF accounts FOR VALUES FROM (0) TO (100)"
    ))
    .await;
    insert_accounts(db, 1).await;
    create_audit_table(db).await;
    db.flow.register(Accounts).unwrap()
}

async fn a_trigger_on_a_partition_sees_every_transition(db: &Db) {
    let accounts = partitioned_bank(db).await;
    audit(db, "UPDATE", "early_accounts", "cents").await;
    assert_each_deposit_is_audited(db, &accounts).await;
}

async fn a_trigger_added_to_a_partition_later_sees_every_transition(db: &Db) {
    let accounts = partitioned_bank(db).await;
    let results = together(&accounts, vec![(1, Add(1)); 30]).await;
    assert_eq!(results, [APPLIED; 30]);
    audit(db, "UPDATE", "early_accounts", "cents").await;
    assert_each_deposit_is_audited(db, &accounts).await;
}

async fn a_command_sees_what_a_trigger_did_to_its_row(db: &Db) {
    let accounts = bank(db, 2, &[]).await;
    let before_update = "BEFORE UPDATE ON accounts";
    let (moment, charge) = match db.backend {
        DbBackend::Postgres => (before_update, "NEW.cents := NEW.cents - 1"),
        DbBackend::MySql => (before_update, "SET NEW.cents = NEW.cents - 1"),
        _ => (
            AFTER_UPDATE,
            "UPDATE accounts SET cents = cents - 1 WHERE id = NEW.id",
        ),
    };
    trigger(db, "fee", moment, "NEW.cents > OLD.cents", charge).await;
    assert_together_as_alone(db, &accounts, &[(Add(10), APPLIED)]).await;
    assert_eq!(stored(db, 1).await.cents, 9 * ROUNDS as i64);
}

async fn a_triggers_write_to_another_document_is_kept(db: &Db) {
    let accounts = bank(db, 40, &[]).await;
    let charge = "UPDATE accounts SET cents = cents - 100 WHERE id = NEW.id + 20";
    trigger(db, "charge", AFTER_UPDATE, "NEW.id <= 20", charge).await;
    // A pair may change the same column or different ones, so take one statement or two.
    let first = |id| if id <= 10 { Add(1) } else { tag("charged") };
    let pairs = (1..=20).flat_map(|id| [(id, first(id)), (id + 20, Add(-10))]);
    assert_eq!(together(&accounts, pairs).await, [APPLIED; 40]);
    let charged = rows(db, "SELECT cents FROM accounts WHERE id > 20").await;
    assert_eq!(charged, ["-110"; 20]);
}

/// MariaDB adds the rows that a trigger's statements match to those of the statement that fired it.
async fn a_trigger_may_run_statements_that_count_rows(db: &Db) {
    let accounts = bank(db, 20, &[]).await;
    create_audit_table(db).await;
    db.execute("CREATE TABLE totals (id BIGINT PRIMARY KEY, updates BIGINT)")
        .await;
    db.execute("INSERT INTO totals VALUES (1, 0), (2, 0)").await;
    let read = match db.backend {
        DbBackend::Postgres => "PERFORM updates FROM totals",
        DbBackend::MySql => "SELECT updates INTO @updates FROM totals WHERE id = 1",
        _ => "SELECT updates FROM totals",
    };
    let statements = [
        "UPDATE totals SET updates = updates + 1",
        "INSERT INTO audit (row_id) SELECT id FROM totals",
        read,
    ];
    for (cents, statement) in (1..).zip(statements) {
        let (name, condition) = (format!("at_{cents}"), format!("NEW.cents = {cents}"));
        trigger(db, &name, AFTER_UPDATE, &condition, statement).await;
        let alone = together(&accounts, [(1, Add(1))]).await;
        let shared = together(&accounts, (2..=20).map(|id| (id, Add(1)))).await;
        assert_eq!([alone, shared].concat(), [APPLIED; 20], "{statement}");
    }
    assert_eq!(rows(db, "SELECT updates FROM totals").await, ["20"; 2]);
    assert_eq!(db.count("audit").await, 40);
}

/// Sends 399 deposits, with `culprit` for account 200 among them.
async fn assert_one_of_400_fails(db: &Db, accounts: &Documents<Accounts>, culprit: AccountEvent) {
    let (before, receipts) = (stored(db, 200).await, db.count("onceflow_receipts").await);
    let mut commands: Vec<_> = (1..=400).map(|id| (id, Add(1))).collect();
    commands[199].1 = culprit;
    let results = (1..).zip(together(accounts, commands).await);
    let failed: Vec<_> = results.filter(|(_, told)| *told != APPLIED).collect();
    assert_eq!(failed, [(200, REJECTED)]);
    assert_eq!(stored(db, 200).await, before);
    assert_eq!(db.count("onceflow_receipts").await, receipts + 399);
}

async fn a_trigger_that_raises_fails_only_its_own_command(db: &Db) {
    let accounts = bank(db, 400, &[]).await;
    trigger(db, "solvent", AFTER_UPDATE, "NEW.cents < 0", raise(db)).await;
    assert_one_of_400_fails(db, &accounts, Add(-1)).await;
}

async fn a_deferred_trigger_fails_one_command_definitely(db: &Db) {
    let accounts = bank(db, 400, &[]).await;
    let raise = "IF NEW.tag IS NOT NULL THEN RAISE 'no' USING ERRCODE = NEW.tag; END IF";
    deferred_trigger(db, "raise_tag", raise).await;
    for sqlstate in ["23000", "22003", "45000"] {
        assert_one_of_400_fails(db, &accounts, tag(sqlstate)).await;
    }
    assert_eq!(db.count("accounts WHERE cents = 3").await, 399);
}

async fn a_deferred_foreign_key_fails_one_command_definitely(db: &Db) {
    let parent = "FOREIGN KEY (parent_id) REFERENCES accounts (id) DEFERRABLE INITIALLY DEFERRED";
    let accounts = bank(db, 400, &[parent]).await;
    assert_one_of_400_fails(db, &accounts, Refer(Some(404))).await;
}

async fn a_deferred_trigger_sees_the_row_as_each_command_left_it(db: &Db) {
    let accounts = bank(db, 2, &[]).await;
    let check = "IF (SELECT cents FROM accounts WHERE id = NEW.id) < 0 THEN RAISE 'no'; END IF";
    deferred_trigger(db, "solvent", check).await;
    assert_together_as_alone(db, &accounts, &OVERDRAFT).await;
}

/// After one UPDATE of many rows, each row's trigger would see them all changed.
async fn a_trigger_that_reads_other_rows_sees_one_command_at_a_time(db: &Db) {
    let accounts = bank(db, 20, &[]).await;
    create_audit_table(db).await;
    // The lock makes concurrent transactions take turns, as such a trigger must.
    db.execute("CREATE TABLE totals (id BIGINT PRIMARY KEY, updates BIGINT)")
        .await;
    db.execute("INSERT INTO totals VALUES (1, 0)").await;
    let total = "UPDATE totals SET updates = updates + 1;
        INSERT INTO audit (amount) VALUES ((SELECT SUM(cents) FROM accounts))";
    trigger(db, "total", AFTER_UPDATE, "TRUE", total).await;
    let deposits = (1..=20).map(|id| (id, Add(1)));
    assert_eq!(together(&accounts, deposits).await, [APPLIED; 20]);
    let totals: Vec<_> = (1..=20).map(|n| n.to_string()).collect();
    let audited = rows(db, "SELECT amount FROM audit ORDER BY id").await;
    assert_eq!(audited, totals);
}
