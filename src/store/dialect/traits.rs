//! The facts about a database that code outside `dialect` acts on.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Traits {
    /// One transaction writes at a time, so there are no row locks. Its clock is this host's.
    pub has_one_writer: bool,
    /// Other nodes take writes. They know nothing of this one's row locks, and two transactions
    /// conflict only if both change one row.
    pub is_cluster: bool,
    /// A query for the names and values that tell `identify` which server and version this is.
    pub which_server: &'static str,
    /// Waits until this node has what the others have committed. `begin` does that by itself.
    pub catch_up: Option<&'static str>,
    /// A query for the statements that the server is running, each with its connection's id and its
    /// age in milliseconds. The age is NULL if it is hidden. Only a server has one.
    pub running_statements: Option<&'static str>,
    /// A query for the schema in which names are looked up, where there are schemas.
    pub current_schema: Option<&'static str>,
    /// The choice of a schema outlasts the transaction, and a prepared statement stays in the schema
    /// in which it was prepared.
    pub keeps_schema_on_connection: bool,
    /// How far the times of two statements may be out of order.
    pub clock_skew: Duration,
    /// The step in which its clock counts.
    pub clock_tick_micros: i64,
    /// How long an unused connection is worth keeping back from the pool.
    pub spare_lifetime: Duration,
    /// Parameters are `$1`, `$2` and so on, and not `?`.
    pub numbers_parameters: bool,
    /// The names and ids in onceflow's tables are read as bytes.
    pub reads_names_as_bytes: bool,
    pub has_unsigned_integers: bool,
    /// A decimal column holds a float.
    pub stores_decimals_as_floats: bool,
    /// A table's collation may take `ABC` for `abc`.
    pub matches_text_loosely: bool,
    /// Without a hint it may scan a small table for a set of keys, and wait for every locked row.
    pub needs_index_hints: bool,
    /// A table's serial column is its whole primary key.
    pub serial_is_key: bool,
    /// A table's serial column has an index that starts with it.
    pub indexes_serials: bool,
    /// An UPDATE's count includes the rows whose values stay the same.
    pub counts_unchanged_rows: bool,
    /// `INSERT … RETURNING` works.
    pub returns_inserted_rows: bool,
    /// `ON CONFLICT` works, with RETURNING. Without it a duplicate is an error, which the
    /// transaction survives.
    pub has_on_conflict: bool,
    /// Besides COMMIT and its like, the first words of statements that end the transaction.
    pub implicit_commits: &'static [&'static str],
    /// Ends a SELECT so that others can read its rows and not change them.
    pub share_lock: &'static str,
    /// In a caller's transaction a plain SELECT may read an old snapshot, and one with
    /// `share_lock` does not.
    pub locks_to_read_latest: bool,
    /// A query that finds a row if even a locking SELECT misses rows newer than the snapshot.
    pub is_blind_to_new_rows: Option<&'static str>,
}

impl Traits {
    /// A single server that follows the SQL standard.
    pub const USUAL: Self = Self {
        has_one_writer: false,
        is_cluster: false,
        which_server: "",
        catch_up: None,
        running_statements: None,
        current_schema: None,
        keeps_schema_on_connection: false,
        clock_skew: Duration::from_millis(2),
        clock_tick_micros: 1,
        spare_lifetime: Duration::from_millis(2),
        numbers_parameters: false,
        reads_names_as_bytes: false,
        has_unsigned_integers: false,
        stores_decimals_as_floats: false,
        matches_text_loosely: false,
        needs_index_hints: false,
        serial_is_key: false,
        indexes_serials: true,
        counts_unchanged_rows: true,
        returns_inserted_rows: true,
        has_on_conflict: true,
        implicit_commits: &[],
        share_lock: " FOR SHARE",
        locks_to_read_latest: false,
        is_blind_to_new_rows: None,
    };
}
