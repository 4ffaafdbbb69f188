//! The lease table: locks, submit tokens, seen-sets and requests in flight.

use crate::step::Step;
use crate::tables::Type::{Exact, Int, Name};
use crate::tables::{Index, Table};

pub(crate) const STEP: Step = Step {
    name: "onceflow_0002_create_leases",
    format: 1,
    tables: &[LEASES],
    fills: &[],
    columns: &[],
};

const LEASES: Table = Table {
    name: "onceflow_leases",
    columns: &[
        ("kind", Name),
        ("scope", Exact),
        ("name", Exact),
        ("owner", Name),
        ("expires_micros", Int),
    ],
    primary_key: "scope, kind, name",
    // The index is partial, so that the query planner cannot pick it for a look-up by primary key.
    indexes: &[Index {
        name: "onceflow_leases_expiry",
        columns: "expires_micros",
        only: Some("owner <> ''"),
    }],
};
