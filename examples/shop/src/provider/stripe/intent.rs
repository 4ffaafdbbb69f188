//! Which PaymentIntent belongs to which payment.

use onceflow::guard::rows;
use onceflow::{Flow, Tx};
use sea_orm::{IntoActiveModel, entity::prelude::*};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "stripe_intents")]
pub struct Model {
    /// The payment's id.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub intent_id: String,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub async fn id_of(db: &DatabaseConnection, payment_id: Uuid) -> Result<Option<String>, DbErr> {
    let found = Entity::find_by_id(payment_id).one(db).await?;
    Ok(found.map(|row| row.intent_id))
}

/// The first intent to be recorded stays, since the customer may be paying it already.
pub(super) async fn record(flow: &Flow, id: Uuid, intent_id: String) -> onceflow::Result<()> {
    let row = Model { id, intent_id }.into_active_model();
    let store = async move |tx: &Tx| rows::insert_or_get(tx, row, [Column::Id]).await;
    flow.transaction(store).await.map(drop)
}
