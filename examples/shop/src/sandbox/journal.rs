//! What the built-in sandbox has been asked to do, kept in the shop's database to outlive a restart.

use onceflow::guard::rows;
use onceflow::{Flow, Tx};
use sea_orm::{IntoActiveModel, entity::prelude::*};

use super::{Books, Kind};
use crate::provider::{ChargeState, Transfer};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "sandbox_journal")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub idempotency_key: String,
    pub is_refund: bool,
    pub payment_id: Uuid,
    pub amount_cents: i64,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub(super) async fn write(
    flow: &Flow,
    key: &str,
    kind: Kind,
    transfer: Transfer,
) -> onceflow::Result<()> {
    let row = Model {
        idempotency_key: key.into(),
        is_refund: kind == Kind::Refund,
        payment_id: transfer.payment_id,
        amount_cents: transfer.amount_cents,
    };
    let row = row.into_active_model();
    let store = async move |tx: &Tx| rows::insert_or_get(tx, row, [Column::IdempotencyKey]).await;
    flow.transaction(store).await.map(drop)
}

/// The built-in sandbox has no faults, so everything in the journal has succeeded.
pub(super) async fn read(flow: &Flow) -> Result<Books, DbErr> {
    let mut books = Books::default();
    for row in Entity::find().all(flow.db()).await? {
        let account = books.ledger.accounts.entry(row.payment_id).or_default();
        let kind = if row.is_refund {
            account.refunded_cents += row.amount_cents;
            Kind::Refund
        } else {
            account.captured_cents += row.amount_cents;
            account.state = Some(ChargeState::Captured);
            Kind::Charge
        };
        let transfer = Transfer {
            payment_id: row.payment_id,
            amount_cents: row.amount_cents,
        };
        let reply = (kind, transfer, axum::http::StatusCode::OK);
        books.replies.insert(row.idempotency_key, reply);
    }
    Ok(books)
}
