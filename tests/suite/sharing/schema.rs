//! Triggers and tables, in each database's spelling.

use sea_orm::DbBackend;

use crate::support::Db;

/// Creates a row trigger. `moment` is such as `AFTER UPDATE ON accounts`, and `body` is one or more
/// statements with no final semicolon.
pub async fn trigger(db: &Db, name: &str, moment: &str, condition: &str, body: &str) {
    let head = format!("CREATE TRIGGER {name} {moment} FOR EACH ROW");
    let guarded = format!("IF {condition} THEN {body}; END IF");
    let create = match db.backend {
        DbBackend::Postgres => {
            trigger_function(db, name, &guarded).await;
            format!("{head} EXECUTE FUNCTION {name}()")
        }
        DbBackend::MySql => format!("{head} BEGIN {guarded}; END"),
        _ => format!("{head} WHEN {condition} BEGIN {body}; END"),
    };
    db.execute(&create).await;
}

/// Creates a PostgreSQL trigger that runs at COMMIT, for each updated row of `accounts`.
pub async fn deferred_trigger(db: &Db, name: &str, body: &str) {
    trigger_function(db, name, body).await;
    db.execute(&format!(
        "CREATE CONSTRAINT TRIGGER {name} AFTER UPDATE ON accounts
         DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {name}()"
    ))
    .await;
}

async fn trigger_function(db: &Db, name: &str, body: &str) {
    db.execute(&format!(
        "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN {body}; RETURN NEW; END $$"
    ))
    .await;
}

/// The statement with which a trigger refuses a write.
pub fn raise(db: &Db) -> &'static str {
    match db.backend {
        DbBackend::Postgres => "RAISE EXCEPTION 'not allowed'",
        DbBackend::MySql => "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not allowed'",
        _ => "SELECT RAISE(ABORT, 'not allowed')",
    }
}

/// The type of a primary key that the database generates.
pub fn generated_id(db: &Db) -> &'static str {
    match db.backend {
        DbBackend::Postgres => "BIGSERIAL PRIMARY KEY",
        DbBackend::MySql => "BIGINT AUTO_INCREMENT PRIMARY KEY",
        _ => "INTEGER PRIMARY KEY",
    }
}

pub async fn create_audit_table(db: &Db) {
    let id = generated_id(db);
    db.execute(&format!(
        "CREATE TABLE audit (id {id}, source VARCHAR(32), row_id BIGINT, amount BIGINT)"
    ))
    .await;
}

/// Copies `column` to the audit table after each `operation` on `table`.
pub async fn audit(db: &Db, operation: &str, table: &str, column: &str) {
    let copy = format!(
        "INSERT INTO audit (source, row_id, amount) VALUES ('{table}', NEW.id, NEW.{column})"
    );
    let name = format!("audit_{operation}_{table}");
    let moment = format!("AFTER {operation} ON {table}");
    trigger(db, &name, &moment, "TRUE", &copy).await;
}
