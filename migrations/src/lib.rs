//! The migrations that create onceflow's tables.
//!
//! Run them alone with `flow.migrate()`, which records them in `onceflow_migrations`, or add
//! [`migrations()`] to your own migrator and run that with [`run_exclusively`].

mod exclusive;
mod tables;
mod v1;
mod v2;
mod v3;
mod v4;

use sea_orm_migration::prelude::{DynIden, IntoIden, MigrationTrait};

pub use exclusive::{run_exclusively, run_exclusively_after};
#[doc(no_inline)]
pub use sea_orm_migration::MigratorTrait;

/// onceflow's migrations in order, for joining the application's own migrator.
pub fn migrations() -> Vec<Box<dyn MigrationTrait>> {
    vec![
        Box::new(v1::CreateTables),
        Box::new(v2::CreateLeases),
        Box::new(v3::SettleFacts),
        Box::new(v4::Operate),
    ]
}

/// onceflow's migrations alone, with their own version table.
#[derive(Debug)]
pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        migrations()
    }

    fn migration_table_name() -> DynIden {
        "onceflow_migrations".into_iden()
    }
}
