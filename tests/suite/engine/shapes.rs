//! The tables that users already have.

use std::time::Duration;

use onceflow::OutcomeKind::*;
use onceflow::{Error, Flow, IdOf, Never, StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use sea_orm::{Condition, DbBackend, IntoActiveModel, Schema};

use super::world::{assert_fails, kind, race};
use crate::support::{Db, own_sql};

on_each_database!(
    integer_states_and_uuid_keys,
    native_enums_and_composite_keys,
    text_keys_null_states_and_two_machines_on_a_row,
    a_named_schema,
    every_column_type_is_written_as_a_set,
);

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Event {
    Touch(i32),
    Close,
}

macro_rules! machine {
    ($name:ident, $($sea_orm:meta),+; $open:meta, $closed:meta) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
        #[sea_orm($($sea_orm),+)]
        #[machine(event = Event)]
        #[transitions(Touch: Open => Open, Close: Open => Closed)]
        pub enum $name {
            #[state(initial, timeout(after = "1h", event = Close))]
            #[sea_orm($open)]
            Open,
            #[state(terminal)]
            #[sea_orm($closed)]
            Closed,
        }
    };
}

machine!(Numeric, rs_type = "i32", db_type = "Integer"; num_value = 10, num_value = 20);
machine!(Native, rs_type = "Enum", db_type = "Enum", enum_name = "door"; string_value = "open", string_value = "closed");
machine!(Text, rs_type = "String", db_type = "String(StringLen::N(9))"; string_value = "open", string_value = "closed");

macro_rules! workflow {
    ($name:ident, $module:ident, $state:ident, $column:ident $(, $rest:item)*) => {
        struct $name;
        impl Workflow for $name {
            const NAME: &str = stringify!($name);
            type Entity = $module::Entity;
            type State = $state;
            type Refusal = Never;
            type Effect = Never;
            const STATE: $module::Column = $module::Column::$column;
            $($rest)*
        }
    };
}

/// Takes three new documents through a lone command, a batch, a replay, a sweep and a timeout.
async fn exercise<W>(flow: &Flow, workflow: W, ids: [IdOf<W>; 3])
where
    W: Workflow<State: StateMachine<Event = Event>>,
    IdOf<W>: Clone,
{
    let documents = flow.register(workflow).unwrap();
    let touch = |round: usize| {
        let each = ids.iter().enumerate();
        each.map(|(n, id)| {
            documents
                .fire(id.clone(), Event::Touch(n as i32))
                .key(W::NAME, round * 10 + n)
        })
        .collect::<Vec<_>>()
    };
    for command in touch(0) {
        assert_eq!(kind(command).await, Applied);
    }
    assert_eq!(
        race(touch(1).into_iter().chain(touch(0))).await,
        [Applied; 6]
    );
    assert_eq!(
        documents
            .arm_timers(Condition::all())
            .chunk(1)
            .run()
            .await
            .unwrap()
            .applied,
        3
    );
    assert_eq!(
        race([Event::Close, Event::Close].map(|event| documents.fire(ids[0].clone(), event))).await,
        [Applied, AlreadyDone]
    );
    flow.fast_forward(Duration::from_secs(3600)).await.unwrap();
    flow.workers().drain().await.unwrap();
    assert_eq!(race(touch(2)).await, [TooLate; 3]);
    let late = documents.untimely(10).await.unwrap();
    for id in ids {
        assert!(
            late.iter().any(|record| record.document == id),
            "{id:?} is decoded"
        );
        assert_eq!(documents.history(id).await.unwrap().len(), 3);
    }
}

async fn insert<A: ActiveModelTrait + Send>(
    db: &Db,
    rows: impl IntoIterator<Item = impl IntoActiveModel<A>>,
) where
    <A::Entity as EntityTrait>::Model: IntoActiveModel<A>,
{
    let rows = rows.into_iter().map(IntoActiveModel::into_active_model);
    A::Entity::insert_many(rows)
        .exec_without_returning(&own_sql(&db.flow))
        .await
        .unwrap();
}

entity!(by_uuid, #[sea_orm(table_name = "by_uuid")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    #[sea_orm(column_name = "Order")]
    pub state: super::Numeric,
    pub version: Option<i16>,
});

async fn integer_states_and_uuid_keys(db: &Db) {
    workflow!(
        ByUuid,
        by_uuid,
        Numeric,
        State,
        const VERSION: Option<by_uuid::Column> = Some(by_uuid::Column::Version);
    );
    db.create_table(by_uuid::Entity).await;
    let ids = [(); 3].map(|()| Uuid::new_v4());
    insert(
        db,
        ids.map(|id| by_uuid::Model {
            id,
            state: Numeric::Open,
            version: None,
        }),
    )
    .await;
    exercise(&db.flow, ByUuid, ids).await;
    assert_eq!(db.count("by_uuid WHERE version = 3").await, 3);
    assert_eq!(
        db.count("onceflow_history WHERE from_state = '10' AND to_state = '20'")
            .await,
        3
    );

    let id = Uuid::new_v4();
    insert(
        db,
        [by_uuid::Model {
            id,
            state: Numeric::Open,
            version: Some(i16::MAX),
        }],
    )
    .await;
    let full = db
        .process()
        .await
        .register(ByUuid)
        .unwrap()
        .fire(id, Event::Close)
        .await;
    assert_fails!(full, Error::Misuse(_), "32767");
}

entity!(composite, #[sea_orm(table_name = "composite")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub shop: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i32,
    pub state: super::Native,
});

async fn native_enums_and_composite_keys(db: &Db) {
    workflow!(Composite, composite, Native, State);
    if let Some(create) = Schema::new(db.backend).create_enum_from_active_enum::<Native>() {
        own_sql(&db.flow).execute(&create).await.unwrap();
    }
    db.create_table(composite::Entity).await;
    let ids = [
        ("a/1".to_owned(), 2),
        ("a%2F1".to_owned(), 2),
        ("a/1".to_owned(), -3),
    ];
    insert(
        db,
        ids.clone().map(|(shop, number)| composite::Model {
            shop,
            number,
            state: Native::Open,
        }),
    )
    .await;
    exercise(&db.flow, Composite, ids).await;
    assert_eq!(db.count("composite WHERE state = 'closed'").await, 3);
}

entity!(parcel, #[sea_orm(table_name = "parcels")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub code: String,
    pub payment: super::Text,
    pub shipping: Option<super::Text>,
});

async fn text_keys_null_states_and_two_machines_on_a_row(db: &Db) {
    workflow!(Paying, parcel, Text, Payment);
    workflow!(Shipping, parcel, Text, Shipping);
    workflow!(Misbound, parcel, Numeric, Payment);
    assert_fails!(
        db.flow.register(Misbound),
        Error::Misuse(_),
        "`payment` does not hold"
    );
    db.create_table(parcel::Entity).await;
    let ids = ["it's ?", "🙂", ""].map(String::from);
    insert(
        db,
        ids.clone().map(|code| parcel::Model {
            code,
            payment: Text::Open,
            shipping: Some(Text::Open),
        }),
    )
    .await;
    exercise(&db.flow, Paying, ids.clone()).await;
    exercise(&db.flow, Shipping, ids).await;

    insert(
        db,
        [parcel::Model {
            code: "abc".into(),
            payment: Text::Open,
            shipping: None,
        }],
    )
    .await;
    let flow = db.process().await;
    let (paying, shipping) = (
        flow.register(Paying).unwrap(),
        flow.register(Shipping).unwrap(),
    );
    assert_fails!(
        shipping.fire("abc", Event::Close).await,
        Error::UnknownState { .. },
        "NULL"
    );
    assert!(
        shipping
            .survey()
            .await
            .unwrap()
            .states
            .iter()
            .any(|count| count.stored.is_none() && count.rows == 1)
    );

    // The table's collation decides whether these are one document. Either way it has one history.
    let ignores_case = db.backend == DbBackend::MySql;
    let spellings =
        ["abc", "ABC", "missing"].map(|code| paying.fire(code, Event::Touch(0)).key("case", code));
    assert_eq!(
        race(spellings).await,
        [
            Applied,
            if ignores_case { Applied } else { NotFound },
            NotFound
        ]
    );
    assert_eq!(
        paying.history("abc").await.unwrap().len(),
        1 + usize::from(ignores_case)
    );
    assert_eq!(
        paying.history("ABC").await.unwrap().len(),
        if ignores_case { 2 } else { 0 }
    );
}

entity!(elsewhere, #[sea_orm(schema_name = "onceflow_shapes", table_name = "elsewhere")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::Text,
});

async fn a_named_schema(db: &Db) {
    workflow!(Elsewhere, elsewhere, Text, State);
    let mut options = onceflow::connect_options(&db.url);
    if db.backend == DbBackend::Sqlite {
        options.max_connections(1);
    }
    let flow = Flow::new(sea_orm::Database::connect(options).await.unwrap()).unwrap();
    let schema = match db.backend {
        DbBackend::Sqlite => "ATTACH ':memory:' AS onceflow_shapes",
        _ => "CREATE SCHEMA IF NOT EXISTS onceflow_shapes",
    };
    let table = "onceflow_shapes.elsewhere";
    for sql in [
        schema.to_owned(),
        format!("DROP TABLE IF EXISTS {table}"),
        format!("CREATE TABLE {table} (id BIGINT PRIMARY KEY, state VARCHAR(9) NOT NULL)"),
        format!("INSERT INTO {table} VALUES (1, 'open'), (2, 'open'), (3, 'open')"),
    ] {
        flow.db().execute_unprepared(&sql).await.unwrap();
    }
    exercise(&flow, Elsewhere, [1, 2, 3]).await;
}

entity!(wide, #[sea_orm(table_name = "wide")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i32,
    pub state: super::Text,
    pub flag: Option<bool>,
    pub ratio: Option<f64>,
    #[sea_orm(column_type = "Decimal(Some((12, 2)))")]
    pub price: Option<Decimal>,
    pub json: Option<Json>,
    pub uuid: Option<Uuid>,
    #[sea_orm(column_type = "Blob")]
    pub bytes: Option<Vec<u8>>,
    pub day: Option<Date>,
    pub at: Option<DateTimeUtc>,
    pub other: Option<super::Native>,
});

fn filled(id: i32, n: i32) -> wide::Model {
    let at = Time::from_timestamp(1_700_000_000 + i64::from(n) * 90_000, 0).filter(|_| n != 0);
    wide::Model {
        id,
        state: Text::Open,
        flag: at.map(|_| n % 2 == 0),
        ratio: at.map(|_| f64::from(n) / 4.0),
        price: at.map(|_| Decimal::new(i64::from(n) * 125, 2)),
        json: at.map(|_| serde_json::json!({ "n": n })),
        uuid: at.map(|_| Uuid::from_u128(u128::MAX - n as u128)),
        bytes: at.map(|_| vec![0, 255, n as u8]),
        day: at.map(|at| at.date_naive()),
        at,
        other: at.map(|_| {
            if n % 2 == 0 {
                Native::Open
            } else {
                Native::Closed
            }
        }),
    }
}

async fn every_column_type_is_written_as_a_set(db: &Db) {
    workflow!(
        Wide,
        wide,
        Text,
        State,
        fn decide(
            &self,
            row: &mut wide::Model,
            event: &Event,
            _: Time,
        ) -> Result<Step<Self>, Never> {
            if let Event::Touch(n) = event {
                *row = filled(row.id, *n);
            }
            Ok(Step::new())
        }
    );
    if let Some(create) = Schema::new(db.backend).create_enum_from_active_enum::<Native>() {
        own_sql(&db.flow).execute(&create).await.unwrap();
    }
    db.create_table(wide::Entity).await;
    insert(db, (0..20).map(|id| filled(id, 0))).await;
    let documents = db.flow.register(Wide).unwrap();
    for round in 0..3 {
        let n = |id: i32| (id + round) % 5;
        assert_eq!(
            race((0..20).map(|id| documents.fire(id, Event::Touch(n(id))).key(round, id))).await,
            [Applied; 20]
        );
        let rows = wide::Entity::find()
            .order_by_id_asc()
            .all(&own_sql(&db.flow))
            .await
            .unwrap();
        assert_eq!(
            rows,
            (0..20).map(|id| filled(id, n(id))).collect::<Vec<_>>()
        );
    }
}
