//! Linked documents with clocks and generated ids in them.

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Law};
use onceflow::{Error, Time, Tx};
use sea_orm::{ActiveModelTrait, IntoActiveModel, Set};
use uuid::Uuid;

use super::orders::*;
use crate::support::Db;

entity!(payment, #[sea_orm(table_name = "payments")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub reference: Uuid,
    pub at: DateTimeUtc,
    pub token: String,
});

/// Each request inserts a payment, whose generated id ends up in the order, its effects and the reply.
fn paying(url: &str) -> Check {
    Check::new()
        .database(url)
        .workflow(|| ORDERS)
        .table(payment::Entity)
        .document::<Orders>(new_order().into_active_model(), Just(Event::Cancel))
        .requests("pay", Just(()), async |world, key, ()| {
            let pay = async |tx: &Tx| {
                let row = payment::ActiveModel {
                    reference: Set(Uuid::new_v4()),
                    at: Set(Time::from(std::time::SystemTime::now())),
                    token: Set(format!("t{:010}", Uuid::new_v4().as_fields().0)),
                    ..Default::default()
                };
                let row = row.insert(tx).await?;
                let _ = tx
                    .fire::<Orders>(1, Event::Pay { payment_id: row.id })
                    .await?;
                let id = row.id;
                let at = row.at;
                let token = row.token;
                Ok::<_, Error>(serde_json::json!({"id": id, "at": at, "token": token}).to_string())
            };
            Ok(world.flow().once(("web", key), &(), pay).await?.value)
        })
        .cases(6)
        .seed(1)
}

async fn clocks_and_generated_ids_are_left_out(db: &Db) {
    paying(&db.url).ignore(" Token ").run().await;
}

async fn a_random_column_is_named_until_it_is_ignored(db: &Db) {
    let finding = paying(&db.url).try_run().await.unwrap_err();
    assert_eq!(
        (finding.law(), finding.commands()),
        (Law::Deterministic, 1),
        "{finding}"
    );
    let text = finding.to_string();
    assert!(text.contains("id=<id> reference=<id> at="), "{text}");
    assert!(
        text.contains(" token=t") && text.contains(".ignore(\"token\")"),
        "{text}"
    );
}

on_each_database!(
    clocks_and_generated_ids_are_left_out,
    a_random_column_is_named_until_it_is_ignored
);

#[tokio::test]
async fn ignoring_hides_only_what_it_names() {
    for (name, is_hidden) in [
        ("wallets.cents", true),
        ("Wallets . *", true),
        ("cents", true),
        ("orders.cents", false),
        ("wallets.id", false),
    ] {
        let check = with_wallet().requests("top up", Just(1), async |world, _, cents| {
            Ok(credit(world.db(), cents).await?)
        });
        let result = check.ignore(name).cases(4).seed(1).try_run().await;
        assert_eq!(result.is_ok(), is_hidden, "{name}");
    }
}
