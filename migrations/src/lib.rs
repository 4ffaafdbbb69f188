//! The migrations that create onceflow's tables.
//!
//! Run them alone with `flow.migrate()`, which records them in `onceflow_migrations`, or add
//! [`migrations()`] to your own migrator and run that with [`run_exclusively`]. Where the application
//! may not run DDL, [`sql`] writes the same steps out for a database administrator.

// These guard the public API. In Cargo.toml they would also apply to the tests and the examples.
#![warn(
    missing_debug_implementations,
    unnameable_types,
    clippy::exhaustive_enums,
    clippy::exhaustive_structs,
    clippy::return_self_not_must_use
)]

mod exclusive;
pub mod sql;
mod step;
mod tables;
mod v1;
mod v2;
mod v3;
mod v4;

use sea_orm_migration::prelude::{DynIden, IntoIden, MigrationTrait};

pub use exclusive::{run_exclusively, run_exclusively_after};
#[doc(no_inline)]
pub use sea_orm_migration::MigratorTrait;

const STEPS: [step::Step; 4] = [v1::STEP, v2::STEP, v3::STEP, v4::STEP];

const VERSION_TABLE: &str = "onceflow_migrations";

/// onceflow's migrations in order, for joining the application's own migrator.
pub fn migrations() -> Vec<Box<dyn MigrationTrait>> {
    STEPS.map(|step| Box::new(step) as _).into()
}

/// onceflow's migrations alone, with their own version table.
#[derive(Debug)]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        migrations()
    }

    fn migration_table_name() -> DynIden {
        VERSION_TABLE.into_iden()
    }
}
