//! Bugs in application code, each beside its correct version.
//!
//! By default each bug gets one seed, and each fix a few cases. `ONCEFLOW_PLANTED_SEEDS=20` gives
//! each bug and each fix twenty seeds with default settings.

use std::time::Instant;

use onceflow::testing::{Check, Law};

/// Makes the tests for each `fn bug(has_bug: bool) -> Check`. `in 7` allows a finding of seven
/// commands, where the usual limit is four.
macro_rules! planted {
    (@ most) => { 4 };
    (@ most $commands:literal) => { $commands };
    ($($bug:ident breaks $($law:ident)|+ $(in $commands:literal)?),+ $(,)?) => {
        $(mod $bug {
            use super::*;
            use crate::kit::planted;

            #[tokio::test]
            async fn is_caught() {
                let laws = [$(Law::$law),+]; let most = planted!(@ most $($commands)?);
                planted::is_caught("sqlite:", planted::seeds(), $bug, &laws, most).await;
            }

            #[tokio::test]
            async fn passes_once_it_is_fixed() {
                planted::passes($bug).await;
            }
        })+

        async fn each_bug_is_caught_and_each_fix_passes(db: &crate::support::Db) {
            let bugs: &[super::Planted] =
                &[$(($bug, &[$(Law::$law),+], planted!(@ most $($commands)?))),+];
            for &(bug, laws, most) in bugs {
                super::is_caught(&db.url, 1, bug, laws, most).await;
                bug(false).database(&db.url).cases(1).run().await;
            }
        }

        on_each_database!(@ postgres, Postgres, ignore = "needs ONCEFLOW_POSTGRES_URL", each_bug_is_caught_and_each_fix_passes);
        on_each_database!(@ mysql, MySql, ignore = "needs ONCEFLOW_MYSQL_URL", each_bug_is_caught_and_each_fix_passes);
    };
}

/// A bug, the laws that it may be found to break, and the most commands that its finding may have.
type Planted = (fn(bool) -> Check, &'static [Law], usize);

mod handlers;
pub mod requests;
mod roll_up;
pub mod workers;

fn seeds_asked_for() -> Option<u64> {
    let asked = std::env::var("ONCEFLOW_PLANTED_SEEDS").ok()?;
    Some(asked.parse().unwrap())
}

fn seeds() -> u64 {
    seeds_asked_for().unwrap_or(1)
}

async fn is_caught(
    url: &str,
    seeds: u64,
    check: fn(bool) -> Check,
    laws: &[Law],
    most_commands: usize,
) {
    for seed in 0..seeds {
        let started = Instant::now();
        let found = check(true).database(url).seed(seed).try_run().await;
        let finding = found.expect_err(&format!("seed {seed} misses the bug"));
        assert!(laws.contains(&finding.law()), "{finding}");
        assert!(finding.commands() <= most_commands, "{finding}");
        if seed == 0 {
            println!("{finding}\n");
        }
        println!("seed {seed} caught it in {:.2?}", started.elapsed());
    }
}

async fn passes(check: fn(bool) -> Check) {
    let Some(seeds) = seeds_asked_for() else {
        check(false).cases(6).run().await;
        return;
    };
    for seed in 0..seeds {
        let started = Instant::now();
        check(false).seed(seed).run().await;
        println!("seed {seed} passed in {:.2?}", started.elapsed());
    }
}
