//! Checks the database's settings, and onceflow's own tables and grants.

use super::Checkup;
use super::ProblemKind::{MissingGrant, NoTransactions, NotMigrated, UnsafeSetting};
use crate::migrations::sql;
use crate::store::{Store, inspection};
use crate::{Error, Result};

const MIGRATE: &str =
    "call `flow.migrate()`, or have the scripts of `onceflow::migrations::sql` run";

/// Returns whether onceflow's tables can be read, which the other checks need.
pub(super) async fn check(store: &Store, checkup: &mut Checkup) -> Result<bool> {
    let (tables, reader) = (sql::tables(), store.reader().await?);
    checkup.add_flaws(UnsafeSetting, None, inspection::settings(&reader).await?);
    checkup.add_flaws(
        NoTransactions,
        None,
        inspection::without_transactions(&reader, None).await?,
    );
    for table in &tables {
        checkup.add_flaws(
            UnsafeSetting,
            None,
            inspection::unlogged(&reader, table.name).await?,
        );
    }
    drop(reader);

    let mut can_read_all = true;
    for table in &tables {
        let name = table.name;
        if inspection::cannot_select(store, name, &table.columns)
            .await?
            .is_some()
        {
            can_read_all = false;
            match inspection::cannot_select(store, name, &[]).await? {
                None => checkup.add(
                    NotMigrated,
                    None,
                    format!("`{name}` lacks a column"),
                    MIGRATE,
                ),
                Some(Error::NotMigrated(_)) => {
                    checkup.add(NotMigrated, None, format!("`{name}` is missing"), MIGRATE)
                }
                Some(_) => add_missing_grant(checkup, None, "SELECT", name),
            }
            continue;
        }
        for privilege in table.privileges {
            if !inspection::is_granted(store, privilege, name, &table.columns).await? {
                add_missing_grant(checkup, None, privilege, name);
            }
        }
        if let Some(sequence) = inspection::forbidden_sequence(store, table).await? {
            add_missing_grant(checkup, None, "USAGE", &format!("SEQUENCE {sequence}"));
        }
    }
    Ok(can_read_all)
}

pub(super) fn add_missing_grant(
    checkup: &mut Checkup,
    workflow: Option<&'static str>,
    privilege: &str,
    object: &str,
) {
    let remedy = format!("run `GRANT {privilege} ON {object} TO` the application's role");
    checkup.add(
        MissingGrant,
        workflow,
        format!("the role has no {privilege} on {object}"),
        remedy,
    );
}
