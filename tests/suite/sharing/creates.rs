//! Creates have a rule, share transactions, and each get their own row back.

use futures_util::future::{join_all, try_join_all};
use onceflow::{Documents, Never, Workflow};
use sea_orm::entity::prelude::*;
use sea_orm::{DbBackend, NotSet, Set};
use serde_json::json;

use super::bank::AccountState;
use super::observe::*;
use super::schema::{audit, create_audit_table, generated_id};
use super::shop::{Effect, OrderState, PRICE, Refusal, Shop, contents, new_order, stock};
use crate::support::Db;

on_each_database!(
    the_rule_for_creating_sets_columns_emits_and_links,
    a_refused_create_spends_its_key_and_stores_nothing_else,
    a_failed_create_leaves_its_key_free,
    copies_of_one_create_sent_together_make_one_row,
    creates_with_generated_ids_each_get_their_own_row,
    creates_with_uuids_each_get_their_own_row,
    creates_that_are_alike_get_different_generated_ids,
    an_insert_trigger_does_not_confuse_generated_ids,
    a_duplicate_value_fails_only_its_own_create,
    created_rows_keep_nulls_json_and_decimals_and_get_defaults,
);

entity!(ticket, #[sea_orm(table_name = "tickets")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::AccountState,
    pub seat: Option<i64>,
    pub note: Option<String>,
    pub extras: Option<Json>,
    pub price: Option<Decimal>,
});

entity!(voucher, #[sea_orm(table_name = "vouchers")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub state: super::AccountState,
    pub number: i64,
});

struct Tickets;

impl Workflow for Tickets {
    const NAME: &str = "ticket";
    type Entity = ticket::Entity;
    type State = AccountState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: ticket::Column = ticket::Column::State;
}

struct Vouchers;

impl Workflow for Vouchers {
    const NAME: &str = "voucher";
    type Entity = voucher::Entity;
    type State = AccountState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: voucher::Column = voucher::Column::State;
}

async fn tickets(db: &Db) -> Documents<Tickets> {
    let (json, decimal) = match db.backend {
        DbBackend::Postgres => ("JSONB", "DECIMAL(12, 2)"),
        DbBackend::MySql => ("JSON", "DECIMAL(12, 2)"),
        _ => ("TEXT", "REAL"),
    };
    db.execute(&format!(
        "CREATE TABLE tickets (
            id {}, state VARCHAR(32) NOT NULL, seat BIGINT UNIQUE,
            note VARCHAR(64) DEFAULT 'standing', extras {json}, price {decimal}
        )",
        generated_id(db)
    ))
    .await;
    db.flow.register(Tickets).unwrap()
}

fn for_seat(seat: i64) -> ticket::ActiveModel {
    ticket::ActiveModel {
        seat: Set(Some(seat)),
        ..Default::default()
    }
}

/// Creates the rows together, and checks each against the table, its history and its replay.
async fn create_all(
    db: &Db,
    tickets: &Documents<Tickets>,
    drafts: &[ticket::ActiveModel],
) -> Vec<ticket::Model> {
    let send = async || {
        let drafts = drafts.iter().cloned().enumerate();
        let creates = drafts.map(|(seq, row)| tickets.create(("sale", seq), row));
        try_join_all(creates).await.unwrap()
    };
    let (first, again) = (send().await, send().await);
    let stored = ticket::Entity::find().all(db.flow.db()).await.unwrap();
    let documents = rows(db, "SELECT document FROM onceflow_history").await;
    assert_eq!([stored.len(), documents.len()], [drafts.len(); 2]);
    for (first, again) in first.iter().zip(&again) {
        assert_eq!((first.is_replay, again.is_replay), (false, true));
        assert_eq!(first.value, again.value);
        assert!(stored.contains(&first.value), "{:?}", first.value);
        assert!(documents.contains(&first.value.id.to_string()));
    }
    first.into_iter().map(|created| created.value).collect()
}

async fn assert_shared(db: &Db) {
    let shared = transactions(db, "TRUE").await;
    assert!(shared <= 25, "{shared} transactions");
}

async fn the_rule_for_creating_sets_columns_emits_and_links(db: &Db) {
    let shop = Shop::new(db, 10).await;
    for is_replay in [false, true] {
        let placed = shop.orders.create(("place", 1), new_order(1, 1, 3)).await;
        let placed = placed.unwrap();
        assert_eq!(placed.is_replay, is_replay);
        let order = placed.value;
        let expected = (OrderState::Placed, 0, 3 * PRICE);
        assert_eq!((order.state, order.version, order.cents), expected);
        assert_eq!(stock(db, 1).await, 7);
        assert_eq!(shop.effects(1).await, [Effect::Acknowledge]);
    }
    let timers = "onceflow_due WHERE queue = 'timers:order'";
    assert_eq!(db.count(timers).await, 1);
}

async fn a_refused_create_spends_its_key_and_stores_nothing_else(db: &Db) {
    let shop = Shop::new(db, 10).await;
    // The second time there would be enough.
    for _ in 0..2 {
        let before = contents(db).await;
        for (quantity, refusal) in [(0, Refusal::NoItems), (11, Refusal::SoldOut)] {
            let row = new_order(1, 1, quantity);
            let error = shop.orders.create(("place", quantity), row).await;
            assert_eq!(error.unwrap_err().refusal(), Some(refusal));
        }
        assert_eq!(contents(db).await, before);
        db.execute("UPDATE products SET stock = 11").await;
    }
    let anew = shop.orders.create(("place", "anew"), new_order(1, 1, 11));
    assert!(!anew.await.unwrap().is_replay);
}

async fn a_failed_create_leaves_its_key_free(db: &Db) {
    let shop = Shop::new(db, 10).await;
    let (before, place) = (contents(db).await, || {
        shop.orders.create(("place", 1), new_order(1, 3, 1))
    });
    assert_eq!(place().await.unwrap_err().name(), "row_missing");
    assert_eq!(contents(db).await, before);
    db.execute("INSERT INTO products VALUES (3, 1)").await;
    assert!(!place().await.unwrap().is_replay);
    assert_eq!(stock(db, 3).await, 0);
}

async fn copies_of_one_create_sent_together_make_one_row(db: &Db) {
    let tickets = tickets(db).await;
    let seats = || (0..20).flat_map(|seat| [seat; 3]);
    let creates = seats().map(|seat| tickets.create(("sale", seat), for_seat(seat)));
    let created = try_join_all(creates).await.unwrap();
    for (seat, copies) in (0..).zip(created.chunks(3)) {
        assert_eq!(copies[0].value.seat, Some(seat));
        assert!(copies.iter().all(|copy| copy.value == copies[0].value));
        assert_eq!(copies.iter().filter(|copy| !copy.is_replay).count(), 1);
    }
    assert_eq!(db.count("tickets").await, 20);
}

async fn assert_each_gets_its_seat(db: &Db, tickets: &Documents<Tickets>) {
    // In no order that the database might return them in.
    let seats: Vec<_> = (0..200).map(|n| n * 37 % 200).collect();
    let drafts: Vec<_> = seats.iter().copied().map(for_seat).collect();
    let created = create_all(db, tickets, &drafts).await;
    let given: Vec<_> = created.iter().filter_map(|row| row.seat).collect();
    assert_eq!(given, seats);
}

async fn creates_with_generated_ids_each_get_their_own_row(db: &Db) {
    assert_each_gets_its_seat(db, &tickets(db).await).await;
    assert_shared(db).await;
}

async fn an_insert_trigger_does_not_confuse_generated_ids(db: &Db) {
    let tickets = tickets(db).await;
    create_audit_table(db).await;
    db.execute("INSERT INTO audit (source) VALUES ('a'), ('b'), ('c')")
        .await;
    audit(db, "INSERT", "tickets", "seat").await;
    assert_each_gets_its_seat(db, &tickets).await;
    let audited = "audit JOIN tickets ON row_id = tickets.id AND amount = seat";
    assert_eq!(db.count(audited).await, 200);
}

async fn creates_that_are_alike_get_different_generated_ids(db: &Db) {
    let drafts = vec![<ticket::ActiveModel as Default>::default(); 100];
    let created = create_all(db, &tickets(db).await, &drafts).await;
    let ids: std::collections::BTreeSet<_> = created.iter().map(|row| row.id).collect();
    assert_eq!(ids.len(), 100);
}

async fn creates_with_uuids_each_get_their_own_row(db: &Db) {
    db.create_table(voucher::Entity).await;
    let vouchers = db.flow.register(Vouchers).unwrap();
    let create = async |number: i64| {
        let id = Uuid::new_v4();
        let row = voucher::ActiveModel {
            id: Set(id),
            number: Set(number),
            state: NotSet,
        };
        let created = vouchers.create(("issue", number), row).await.unwrap().value;
        assert_eq!((created.id, created.number), (id, number));
        created
    };
    let created = join_all((0..200).map(create)).await;
    let stored = voucher::Entity::find().all(db.flow.db()).await.unwrap();
    assert!(stored.len() == 200 && created.iter().all(|row| stored.contains(row)));
    assert_shared(db).await;
}

async fn a_duplicate_value_fails_only_its_own_create(db: &Db) {
    let tickets = tickets(db).await;
    // Sales 0 and 99 want the same seat.
    let creates = (0..100).map(|seq| tickets.create(("sale", seq), for_seat(seq % 99)));
    let results = join_all(creates).await.into_iter().enumerate();
    let failed = results.filter_map(|(seq, result)| Some((seq, result.err()?.name())));
    let failed: Vec<_> = failed.collect();
    assert!(matches!(failed[..], [(0 | 99, "database")]), "{failed:?}");
    for table in ["tickets", "onceflow_history", "onceflow_receipts"] {
        assert_eq!(db.count(table).await, 99, "{table}");
    }
}

async fn created_rows_keep_nulls_json_and_decimals_and_get_defaults(db: &Db) {
    let notes = [
        NotSet,
        Set(None),
        Set(Some("it's \\ \"NULL\", {é}".to_owned())),
    ];
    let extras = [
        None,
        Some(json!({"bags": [1, null, {"kg": 2.5}], "name": "a\\b\"c"})),
        Some(json!([[1, 2], [3]])),
        Some(json!("text")),
        Some(json!(null)),
    ];
    let prices = [
        None,
        Some(Decimal::new(1225, 2)),
        Some(Decimal::new(-5, 1)),
        None,
    ];
    // The lengths share no factor, so every combination is met.
    let draft = |n: usize| ticket::ActiveModel {
        note: notes[n % 3].clone(),
        price: Set(prices[n % 4]),
        extras: Set(extras[n % 5].clone()),
        ..for_seat(n as i64)
    };
    let drafts: Vec<_> = (0..120).map(draft).collect();
    let created = create_all(db, &tickets(db).await, &drafts).await;
    for (n, row) in created.into_iter().enumerate() {
        let note = notes[n % 3].try_as_ref().cloned();
        let note = note.unwrap_or(Some("standing".into()));
        let expected = (note, prices[n % 4], extras[n % 5].clone());
        assert_eq!((row.note, row.price, row.extras), expected, "row {n}");
    }
    assert_eq!(db.count("tickets WHERE extras IS NULL").await, 24);
}
