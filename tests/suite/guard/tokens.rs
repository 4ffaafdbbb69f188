//! One-time submit tokens.

use std::time::Duration;

use onceflow::guard::{Submission, Tokens};
use onceflow::{Error, Retention, Tx};
use sea_orm::TransactionTrait;

use super::at_once;
use crate::engine::world::{Orders, PAY, World, assert_fails};
use crate::support::Db;
use crate::support::stores::Store;

on_each_store!(
    two_hundred_uses_of_a_token_have_one_winner,
    a_token_is_good_only_in_its_scope,
    a_token_expires,
    a_full_scope_drops_its_oldest_token,
    a_full_scope_keeps_a_new_token_that_expires_first,
    an_exchange_gives_one_next_token,
    a_rollback_gives_back_only_a_token_in_sql,
    a_rejected_token_stops_the_callers_transaction,
    a_resubmit_lands_on_the_first_result,
    a_failed_submit_leaves_its_token,
    a_form_can_be_asked_where_it_stands,
);

async fn two_hundred_uses_of_a_token_have_one_winner(_: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let token = tokens.issue("ada").await.unwrap();
    let results = at_once(200, |_| {
        let (tokens, token) = (tokens.clone(), token.clone());
        async move { tokens.spend("ada", &token).await }
    });
    let losers: Vec<_> = results.await.into_iter().filter_map(Result::err).collect();
    assert_eq!(losers.len(), 199);
    assert!(
        losers.iter().all(|e| matches!(e, Error::TokenRejected)),
        "{losers:?}"
    );
}

async fn a_token_is_good_only_in_its_scope(_: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let token = tokens.issue("abc").await.unwrap();
    for scope in ["ABC", "abc ", "{abc}"] {
        assert_fails!(tokens.spend(scope, &token).await, Error::TokenRejected);
    }
    for forged in [
        "",
        "' OR 1=1",
        &"0".repeat(64),
        &"é".repeat(32),
        &token[1..],
    ] {
        assert_fails!(tokens.spend("abc", forged).await, Error::TokenRejected);
    }
    assert_fails!(tokens.issue("").await, Error::Limit { .. }, "scope");
    let retyped = format!(" {}\r\n", token.to_uppercase());
    tokens.spend("abc", &retyped).await.unwrap();
}

async fn a_token_expires(db: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let brief = |millis| tokens.clone().lifetime(Duration::from_millis(millis));
    let lasting = tokens.issue("ada").await.unwrap();
    let expired = brief(20).issue("ada").await.unwrap();
    tokio::time::sleep(Duration::from_millis(50)).await;

    assert_fails!(tokens.spend("ada", &expired).await, Error::TokenRejected);
    assert_fails!(tokens.exchange("ada", &expired).await, Error::TokenRejected);
    let pruned = db.flow.prune(Retention::default()).await.unwrap();
    assert_eq!(pruned.leases, u64::from(store.is_sql));
    tokens.spend("ada", &lasting).await.unwrap();
    for millis in [0, u64::MAX] {
        assert_fails!(
            brief(millis).issue("ada").await,
            Error::Limit { .. },
            "lifetime"
        );
    }
}

async fn a_full_scope_drops_its_oldest_token(_: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases).cap(3);
    let bystander = tokens.issue("bob").await.unwrap();
    let spendable = async |issued: Vec<String>| {
        let mut spent = Vec::new();
        for token in issued {
            spent.push(tokens.spend("ada", &token).await.is_ok());
        }
        spent
    };
    let mut issued = Vec::new();
    for _ in 0..5 {
        issued.push(tokens.issue("ada").await.unwrap());
    }
    assert_eq!(spendable(issued).await, [false, false, true, true, true]);

    let issued = at_once(40, |_| {
        let tokens = tokens.clone();
        async move { tokens.issue("ada").await.unwrap() }
    });
    let live = spendable(issued.await).await.into_iter().filter(|ok| *ok);
    assert!((1..=3).contains(&live.count()));
    tokens.spend("bob", &bystander).await.unwrap();
    assert_fails!(tokens.cap(0).issue("ada").await, Error::Limit { .. }, "cap");
}

async fn a_full_scope_keeps_a_new_token_that_expires_first(_: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases).cap(2);
    let (mut issued, mut spent) = (Vec::new(), Vec::new());
    for hours in [2, 3, 1] {
        let tokens = tokens.clone().lifetime(Duration::from_hours(hours));
        issued.push(tokens.issue("ada").await.unwrap());
    }
    for token in issued {
        spent.push(tokens.spend("ada", &token).await.is_ok());
    }
    assert_eq!(spent, [false, true, true]);
}

async fn an_exchange_gives_one_next_token(_: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let first = tokens.issue("ada").await.unwrap();
    let results = at_once(20, |_| {
        let (tokens, first) = (tokens.clone(), first.clone());
        async move { tokens.exchange("ada", &first).await }
    });
    let next: Vec<_> = results.await.into_iter().flatten().collect();
    assert_eq!(next.len(), 1);
    assert_fails!(tokens.spend("ada", &first).await, Error::TokenRejected);
    tokens.spend("ada", &next[0]).await.unwrap();
}

async fn a_rollback_gives_back_only_a_token_in_sql(db: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let token = tokens.issue("ada").await.unwrap();
    let fail = async |tx: &Tx| {
        tokens.exchange_in(tx, "ada", &token).await?;
        Err::<(), _>(Error::other("out of stock"))
    };
    assert_fails!(db.flow.transaction(fail).await, Error::Other(_));
    assert_eq!(tokens.spend("ada", &token).await.is_ok(), store.is_sql);

    let careless = async |tx: &Tx| {
        _ = tokens.spend_in(tx, "ada", &token).await;
        Ok(())
    };
    assert_fails!(db.flow.transaction(careless).await, Error::TokenRejected);
}

async fn a_rejected_token_stops_the_callers_transaction(db: &Db, store: &Store) {
    World::new(db).await;
    let careless = async |tx: &Tx| {
        _ = tx.fire::<Orders>(404, PAY).for_anyone().await?;
        _ = Tokens::new(&store.leases)
            .spend_in(tx, "ada", &"0".repeat(64))
            .await;
        Ok::<_, Error>(())
    };
    let txn = db.flow.db().begin().await.unwrap();
    assert_fails!(db.flow.within(txn, careless).await, Error::TokenRejected);
}

async fn a_resubmit_lands_on_the_first_result(db: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let token = tokens.issue("ada").await.unwrap();
    let results = at_once(200, |click| {
        let (flow, tokens, token) = (db.flow.clone(), tokens.clone(), token.clone());
        let work = async move |_: &Tx| Ok::<_, Error>(click);
        async move {
            flow.submit(&tokens, "ada", &token, "tea", work)
                .await
                .unwrap()
        }
    });
    let results = results.await;
    assert_eq!(results.iter().filter(|once| !once.is_replay).count(), 1);
    assert!(results.iter().all(|once| once.value == results[0].value));

    let submit = |scope, request| {
        db.flow
            .submit(&tokens, scope, &token, request, async |_| Ok(0))
    };
    assert_fails!(submit("ada", "coffee").await, Error::KeyReused);
    assert_fails!(submit("bob", "tea").await, Error::TokenRejected);
    assert_fails!(tokens.spend("ada", &token).await, Error::TokenRejected);
}

async fn a_failed_submit_leaves_its_token(db: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases);
    let token = tokens.issue("ada").await.unwrap();
    let submit = |result: Result<i32, Error>| {
        db.flow
            .submit(&tokens, "ada", &token, &(), async move |_| result)
    };
    assert_fails!(
        submit(Err(Error::other("no address"))).await,
        Error::Other(_)
    );
    assert_eq!(submit(Ok(7)).await.unwrap().value, 7);
}

async fn a_form_can_be_asked_where_it_stands(db: &Db, store: &Store) {
    let tokens = Tokens::new(&store.leases).cap(1);
    let dropped = tokens.issue("ada").await.unwrap();
    let token = tokens.issue("ada").await.unwrap();
    let ask = async |scope: &str, token: &str| {
        let submission = db.flow.submission::<i32>(&tokens, scope, token);
        submission.await.unwrap()
    };
    assert_eq!(ask("ada", &token).await, Submission::Open);
    let work = async |_: &Tx| Ok::<_, Error>(7);
    let submit = db.flow.submit(&tokens, "ada", &token, "tea", work);
    assert!(!submit.await.unwrap().is_replay);
    assert_eq!(ask("ada", &token).await, Submission::Done(7));
    for (scope, token) in [("bob", &*token), ("ada", &dropped), ("ada", "nonsense")] {
        assert_eq!(ask(scope, token).await, Submission::Expired);
    }
}
