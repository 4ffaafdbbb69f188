//! What is for sale, and how much of it is left.

use sea_orm::sea_query::{ExprTrait, OnConflict};
use sea_orm::{Set, entity::prelude::*};
use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "products")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub sku: String,
    pub price_cents: i64,
    pub stock: i64,
    /// What the staff have put in, less what they took out. The audit balances stock against it.
    pub supplied: i64,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

/// Letter case does not matter, and nor does how an accent is encoded.
fn id_of(sku: &str) -> String {
    sku.to_lowercase().nfc().collect()
}

pub async fn find(db: &impl ConnectionTrait, sku: &str) -> Result<Option<Model>, DbErr> {
    Entity::find_by_id(id_of(sku)).one(db).await
}

/// Adds a product, or sets its price and what is left of it.
pub async fn put(
    db: &impl ConnectionTrait,
    sku: &str,
    price_cents: i64,
    stock: i64,
) -> Result<(), DbErr> {
    let product = ActiveModel {
        id: Set(id_of(sku)),
        sku: Set(sku.into()),
        price_cents: Set(price_cents),
        stock: Set(stock),
        supplied: Set(stock),
    };
    let sold = Column::Supplied.into_expr().sub(Column::Stock.into_expr());
    let mut update = OnConflict::column(Column::Id);
    // First, because MySQL assigns from left to right.
    update.value(Column::Supplied, sold.add(stock));
    update.update_columns([Column::Sku, Column::PriceCents, Column::Stock]);
    let upsert = Entity::insert(product).on_conflict(update);
    upsert.exec_without_returning(db).await.map(drop)
}
