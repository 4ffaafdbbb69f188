//! The large table of documents, which every scenario but the checkouts uses.

use onceflow::Documents;
use sea_orm::DbBackend;

use crate::workflows::{Applying, Deciding, Emitting, Plain, Subscribed};
use crate::{Args, Database, Result};

pub struct Bench {
    pub database: Database,
    pub documents: i64,
    pub plain: Documents<Plain>,
    pub deciding: Documents<Deciding>,
    pub emitting: Documents<Emitting>,
    pub subscribed: Documents<Subscribed>,
    pub applying: Documents<Applying>,
}

impl Bench {
    pub fn new(database: &Database, args: &Args) -> Result<Self> {
        Ok(Self {
            database: database.clone(),
            documents: args.documents,
            plain: database.flow.register(Plain)?,
            deciding: database.flow.register(Deciding)?,
            emitting: database.flow.register(Emitting)?,
            subscribed: database.flow.register(Subscribed)?,
            applying: database.flow.register(Applying)?,
        })
    }
}

pub async fn create_tables(database: &Database, args: &Args) -> Result<()> {
    let id = if database.backend() == DbBackend::Sqlite {
        "id INTEGER PRIMARY KEY"
    } else {
        "id BIGINT PRIMARY KEY"
    };
    let columns = "state VARCHAR(16) NOT NULL, version BIGINT NOT NULL, cents BIGINT NOT NULL";
    database
        .execute(&format!("CREATE TABLE documents ({id}, {columns})"))
        .await?;
    database
        .execute(&format!(
            "CREATE TABLE accounts ({id}, credits BIGINT NOT NULL)"
        ))
        .await?;
    database
        .fill(
            "documents",
            "n, 'open', 0, 0",
            args.documents.max(args.backlog),
        )
        .await?;
    database.fill("accounts", "n, 0", args.documents).await?;
    let receipt = match database.backend() {
        DbBackend::Postgres => {
            "'bench', md5(n::text)::bytea, sha256(n::text::bytea), repeat('x', 60), '', n"
        }
        DbBackend::MySql => "'bench', MD5(n), UNHEX(SHA2(n, 256)), REPEAT('x', 60), '', n",
        _ => "'bench', lower(hex(randomblob(16))), randomblob(32), hex(zeroblob(30)), x'', n",
    };
    database
        .fill(
            "onceflow_receipts (source, seq, fingerprint, result, body, at_micros)",
            receipt,
            args.receipts,
        )
        .await?;
    Ok(())
}
