//! MariaDB in a Galera cluster, where a write from another node aborts any transaction in its way.

use std::time::Duration;

use super::Traits;
use super::mysql::{MARIADB, MySql};

pub(super) static GALERA: MySql = MySql {
    traits: Traits {
        is_cluster: true,
        catch_up: Some("SET STATEMENT wsrep_sync_wait = 1 FOR SELECT 1"),
        clock_skew: Duration::from_secs(1),
        ..MARIADB.traits
    },
    start: "SET STATEMENT wsrep_sync_wait = 1 FOR START TRANSACTION",
    // A transaction has to begin after its command arrives, to see what other nodes have done.
    can_begin_ahead: false,
    check: Some(FAILS_OUTSIDE_A_TRANSACTION),
    ..MARIADB
};

/// A setting that has a bad value outside a transaction, which fails its statement.
///
/// Galera can abort a transaction and tell nobody. Its later statements would each commit by
/// themselves, and COMMIT would succeed.
const FAILS_OUTSIDE_A_TRANSACTION: &str = "wsrep_dirty_reads = IF(@@in_transaction, 0, 2)";

/// Whether an error is that of the setting above.
#[cfg(feature = "mysql")]
pub(super) fn was_aborted(error: &sqlx::mysql::MySqlDatabaseError) -> bool {
    error.number() == 1231 && error.message().contains("wsrep_dirty_reads")
}
