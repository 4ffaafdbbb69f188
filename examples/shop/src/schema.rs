//! The shop's tables, migrated together with onceflow's.

use sea_orm::{DbBackend, Statement};
use sea_orm_migration::{prelude::*, schema::*};

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        let mut migrations = onceflow::migrations::migrations();
        migrations.push(Box::new(CreateShop));
        migrations.push(Box::new(AddStaffAndProviders));
        migrations
    }
}

struct CreateShop;

impl MigrationName for CreateShop {
    fn name(&self) -> &str {
        "shop_0001_create"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for CreateShop {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let id = || uuid("id").primary_key().take();
        let state = || string_len("state", 32);
        let counter = |name| big_integer(name).default(0).take();
        let customers = vec![id(), string_len_uniq("token_hash", 64)];
        let products = vec![
            string_len("id", 255).primary_key().take(),
            string_len("sku", 255),
            big_integer("price_cents"),
            big_integer("stock"),
            big_integer("supplied"),
        ];
        let orders = vec![
            id(),
            state(),
            uuid("customer_id"),
            string_len("product_id", 255),
            big_integer("quantity"),
            big_integer("total_cents"),
            uuid_null("payment_id"),
        ];
        let payments = vec![
            id(),
            state(),
            uuid("order_id"),
            big_integer("amount_cents"),
            counter("refundable_cents"),
            counter("refunded_cents"),
        ];
        let refunds = vec![
            id(),
            state(),
            uuid("payment_id"),
            big_integer("amount_cents"),
        ];
        let messages = vec![id(), uuid("order_id"), text("text")];

        for (name, columns, indexed) in [
            ("customers", customers, None),
            ("products", products, None),
            ("orders", orders, Some("customer_id")),
            ("payments", payments, Some("order_id")),
            ("refunds", refunds, Some("payment_id")),
            ("messages", messages, Some("order_id")),
        ] {
            create_table(manager, name, columns).await?;
            if let Some(column) = indexed {
                create_index(manager, name, &[column]).await?;
            }
        }
        Ok(())
    }
}

struct AddStaffAndProviders;

impl MigrationName for AddStaffAndProviders {
    fn name(&self) -> &str {
        "shop_0002_staff_and_providers"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for AddStaffAndProviders {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let sessions = vec![
            string_len("id", 64).primary_key().take(),
            string_len("name", 255),
            big_integer("expires_seconds"),
        ];
        let intents = vec![
            uuid("id").primary_key().take(),
            string_len("intent_id", 255),
        ];
        let journal = vec![
            string_len("idempotency_key", 255).primary_key().take(),
            boolean("is_refund"),
            uuid("payment_id"),
            big_integer("amount_cents"),
        ];
        create_table(manager, "staff_sessions", sessions).await?;
        create_table(manager, "stripe_intents", intents).await?;
        create_table(manager, "sandbox_journal", journal).await?;
        create_index(manager, "orders", &["state", "id"]).await?;
        create_index(manager, "refunds", &["state"]).await
    }
}

// MySQL cannot roll a migration back, so both of these skip what an interrupted one has made.

async fn create_table(
    manager: &SchemaManager<'_>,
    name: &'static str,
    columns: Vec<ColumnDef>,
) -> Result<(), DbErr> {
    let mut table = Table::create();
    table.table(name).if_not_exists();
    if manager.get_database_backend() == DbBackend::MySql {
        // The default collation would take `café` and `cafe` for one product.
        table.collate("utf8mb4_bin");
    }
    for column in columns {
        table.col(column);
    }
    manager.create_table(table).await
}

async fn create_index(
    manager: &SchemaManager<'_>,
    table: &'static str,
    columns: &[&'static str],
) -> Result<(), DbErr> {
    let name = format!("{table}_{}", columns.join("_"));
    let mut index = Index::create();
    if manager.get_database_backend() == DbBackend::MySql {
        let sql = format!("SHOW INDEX FROM {table} WHERE Key_name = '{name}'");
        let found = Statement::from_string(DbBackend::MySql, sql);
        let found = manager.get_connection().query_one_raw(found).await?;
        if found.is_some() {
            return Ok(());
        }
    } else {
        index.if_not_exists();
    }
    index.name(name).table(table);
    for &column in columns {
        index.col(column);
    }
    manager.create_index(index).await
}
