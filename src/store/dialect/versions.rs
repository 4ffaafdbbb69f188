//! The oldest version of each database that has all the SQL that onceflow sends.

use crate::{Error, Result};

pub(super) struct Oldest {
    product: &'static str,
    version: [u32; 3],
}

/// For generated columns and `pg_partition_tree` in the catalog.
pub(super) const POSTGRES: Oldest = Oldest {
    product: "PostgreSQL",
    version: [12, 0, 0],
};
/// For `SKIP LOCKED`.
pub(super) const MARIADB: Oldest = Oldest {
    product: "MariaDB",
    version: [10, 6, 0],
};
/// For `SKIP LOCKED`, and a default on a text column.
pub(super) const MYSQL: Oldest = Oldest {
    product: "MySQL",
    version: [8, 0, 13],
};
/// For `octet_length`, and a clock that has fractions of a second.
pub(super) const SQLITE: Oldest = Oldest {
    product: "SQLite",
    version: [3, 43, 0],
};

impl Oldest {
    /// `found` is as the server reports it, such as `15.8 (Debian 15.8-1)` or `10.11.6-MariaDB`.
    pub fn admit(&self, found: &str) -> Result<()> {
        let mut numbers = found
            .split(|c: char| !c.is_ascii_digit())
            .map_while(|part| part.parse().ok());
        if std::array::from_fn(|_| numbers.next().unwrap_or(0)) >= self.version {
            return Ok(());
        }
        let (product, oldest) = (
            self.product,
            self.version.map(|number| number.to_string()).join("."),
        );
        Err(Error::Misuse(format!(
            "onceflow needs {product} {} or later, and this is {found}",
            oldest.trim_end_matches(".0")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_server_is_refused_by_name() {
        for (oldest, too_old, enough) in [
            (POSTGRES, "11.22 (Debian 11.22-1)", "18beta1"),
            (POSTGRES, "9.6.24", "12.0"),
            (MARIADB, "10.5.23-MariaDB-0+deb11u1", "10.11.6-MariaDB"),
            (MYSQL, "8.0.12", "8.4.0-commercial"),
            (SQLITE, "3.42.1", "3.43.0"),
        ] {
            let error = oldest.admit(too_old).unwrap_err().to_string();
            assert!(
                error.contains(oldest.product) && error.contains(too_old),
                "{error}"
            );
            oldest.admit(enough).unwrap();
        }
    }
}
