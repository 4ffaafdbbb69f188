use std::collections::{BTreeMap, HashMap, HashSet};

use sea_orm::prelude::{Decimal, TimeDate, TimeTime, Uuid};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::*;

fn spell(value: &(impl Serialize + ?Sized)) -> Canonical {
    canonical("it", value).unwrap()
}

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.into()).unwrap()
}

/// Version 0.1's canonical form.
fn format_1(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let fields: BTreeMap<_, _> = fields.iter().filter(|(_, v)| !v.is_null()).collect();
            let field = |(name, value)| format!("{}:{}", json!(name), format_1(value));
            let fields: Vec<_> = fields.into_iter().map(field).collect();
            format!("{{{}}}", fields.join(","))
        }
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(format_1).collect();
            format!("[{}]", items.join(","))
        }
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap().to_string(),
        plain => plain.to_string(),
    }
}

#[track_caller]
fn assert_format_1(value: &impl Serialize) {
    let expected = format_1(&serde_json::to_value(value).unwrap());
    assert_eq!(spell(value).format_1, expected);
}

#[test]
fn format_1_is_what_version_0_1_wrote() {
    #[derive(Serialize)]
    enum Shape {
        Unit,
        Newtype(Option<u8>),
        Tuple(i8, char),
        Struct { z: (), a: f32 },
    }
    #[derive(Serialize)]
    struct Twice {
        a: u8,
        b: u8,
        #[serde(flatten)]
        rest: Value,
    }
    use Shape::*;
    assert_format_1(&[
        Unit,
        Newtype(None),
        Tuple(-1, '"'),
        Struct { z: (), a: 0.1 },
    ]);
    let rest = json!({"a": 3, "b": null, "é": "\u{0}\n\\\u{7f}\u{2028}", "B": [null, {}]});
    assert_format_1(&Twice { a: 1, b: 2, rest });
    assert_format_1(&(u64::MAX, i64::MIN, 7_u128, -0.0, 1e300, 5e-324, 63.0));
    assert_format_1(&(decimal("63.00"), HashSet::from([1, 2, 3, 4]), c"bytes"));
    assert_format_1(&HashMap::from([(10, true), (9, false)]));
    assert_format_1(&HashMap::from([(decimal("1.50"), 1)]));
    assert_format_1(&raw(
        r#" {"b": [1.50, -0, 1E3, 0.1234567890123456789, 123456789012345678901], "a": null} "#,
    ));
}

#[test]
fn a_float_is_spelled_alike_by_itself_in_a_value_and_as_text() {
    let mut random = fastrand::Rng::with_seed(1);
    let floats = std::iter::repeat_with(|| f64::from_bits(random.u64(..))).take(2000);
    // Powers of two include those that lie halfway between two shortest spellings.
    let powers = (-80..80).map(|power| 2_f64.powi(power));
    for float in floats.chain(powers).filter(|float| float.is_finite()) {
        assert_format_1(&float);
        assert_format_1(&json!(float));
        let compared = spell(&float).compared;
        assert_eq!(compared.parse(), Ok(float));
        assert_eq!(spell(&json!(float)).compared, compared);
        assert_eq!(spell(&raw(&json!(float).to_string())).compared, compared);
    }
}

#[test]
fn plain_values_have_one_spelling() {
    let all = spell(&json!({"n": 1, "text": "1.10", "rate": 0.19, "whole": 63.0}));
    assert_eq!(
        all.written,
        r#"{"n":1,"rate":0.19,"text":"1.10","whole":63}"#
    );
    assert_eq!([&all.compared, &all.format_1], [&all.written; 2]);
}

#[test]
fn numbers_are_exact_and_equal_ones_are_spelled_one_way() {
    for (literal, compared) in [
        ("63.00", "63"),
        ("6.3e+1", "63"),
        ("6300E-2", "63"),
        ("-0.0", "0"),
        ("-0.00120", "-0.0012"),
        ("12e2", "1200"),
        ("1.000000000000000001", "1.000000000000000001"),
        ("10e999999999999", "1e1000000000000"),
        ("0.10e-999999999999", "1e-1000000000000"),
        ("1e99999999999999999999999", "1e99999999999999999999999"),
    ] {
        assert_eq!(spell(&raw(literal)).compared, compared);
    }
    assert_eq!(
        spell(&raw("1.000000000000000001")).written,
        "1.000000000000000001"
    );
    assert_eq!(spell(&u128::MAX).written, u128::MAX.to_string());
    assert_eq!(spell(&(-0.0, json!(-0.0))).compared, "[0,0]");
    assert_eq!(spell(&0.1_f32).compared, "0.10000000149011612");
}

#[derive(Serialize)]
#[serde(transparent)]
struct Transparent<T>(T);

#[derive(Serialize)]
struct Newtype<T>(T);

#[derive(Serialize)]
struct With<T: Serialize> {
    #[serde(serialize_with = "Serialize::serialize")]
    field: T,
}

/// `value` in each of the places where serde hands over another type for it.
fn wrapped<T: Serialize + Clone + Ord>(value: T) -> Canonical {
    let copy = || value.clone();
    spell(&(
        (
            &value,
            &&value,
            Some(copy()),
            vec![copy()],
            Box::new(copy()),
        ),
        (Newtype(copy()), Transparent(copy()), With { field: copy() }),
        (
            vec![Transparent(copy())],
            With {
                field: Some(copy()),
            },
        ),
        BTreeMap::from([(copy(), Transparent(copy()))]),
    ))
}

#[test]
fn a_decimal_is_compared_without_its_scale_wherever_it_is() {
    let (long, short) = (wrapped(decimal("63.00")), wrapped(decimal("63")));
    assert_eq!(long.compared, short.written);
    assert_eq!(long.written, short.written.replace("63", "63.00"));
    assert_eq!(spell(&-decimal("0.0")).compared, r#""0""#);
    assert_eq!(spell(&decimal("100")).compared, r#""100""#);
}

#[test]
fn text_stays_text_wherever_it_is() {
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
    struct Version(u8, u8);
    impl Serialize for Version {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(&format_args!("{}.{}", self.0, self.1))
        }
    }
    let on_the_stack = *b"1.10";
    for all in [
        wrapped("1.10"),
        wrapped(String::from("1.10")),
        wrapped(str::from_utf8(&on_the_stack).unwrap()),
        wrapped(Version(1, 10)),
    ] {
        assert_eq!(all.compared, all.written);
        assert!(all.compared.contains("1.10"));
    }
}

#[test]
fn hash_sets_are_sorted_and_lists_are_not() {
    let set = || Transparent((10..60).collect::<HashSet<u8>>());
    assert_eq!(
        spell(&set()).compared,
        spell(&Vec::from_iter(10..60)).written
    );
    let sets = [2, 1].map(|item| HashSet::from([item])).to_vec();
    assert_eq!(spell(&sets).compared, "[[2],[1]]");
}

#[test]
fn what_could_not_be_read_back_is_refused() {
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let error = to_string("the bytes of an effect", &[Some(float)], 99).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("an effect cannot be written as JSON: it holds")
        );
        assert!(matches!(
            canonical("it", &(float as f32)),
            Err(Error::Encoding(_))
        ));
    }
    let nest = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    assert!(to_string("it", &nest(100), 999).is_ok());
    for refused in [
        to_string("it", &nest(101), 999),
        to_string("it", &raw(&nest(101).to_string()), 999),
        to_string("it", "long", 5),
    ] {
        assert!(matches!(refused, Err(Error::Limit { .. })));
    }
    let wide = (vec![[0]; 200], None::<u8>, "null");
    assert_eq!(
        to_string("it", &wide, 999).unwrap(),
        json!(wide).to_string()
    );
}

#[test]
fn floats_are_read_back_bit_for_bit() {
    for cents in 1..2000 {
        let float = f64::from(cents) / 100.0 * 1.19;
        let json = to_string("it", &float, 99).unwrap();
        assert_eq!(
            from_str::<f64>("it", &json).unwrap().to_bits(),
            float.to_bits()
        );
    }
}

macro_rules! events {
    ($($name:ident: $(#[$attribute:meta])*;)+) => {$(
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        $(#[$attribute])*
        enum $name {
            PayBy3DS { rate: f64, note: String },
            Ship,
            Cancel,
        }
    )+};
}

events! {
    External: ;
    Internal: #[serde(tag = "type", rename_all = "snake_case")];
    Adjacent: #[serde(tag = "t", content = "c", rename_all = "SCREAMING-KEBAB-CASE")];
}

#[test]
fn an_event_is_read_back_after_its_variant_is_renamed() {
    macro_rules! check {
        ($name:ident, $data:literal, $old:literal, $old_unit:literal) => {
            let note = "Old".into();
            let (event, names) = ($name::PayBy3DS { rate: 0.5, note }, ["PayBy3DS", "pay"]);
            assert_eq!(event_data(names, &event).unwrap().written, $data);
            for json in [$old, &json!(event).to_string()] {
                let read = event_from_str(json, names, |e| matches!(e, $name::PayBy3DS { .. }));
                assert_eq!(read.unwrap(), event);
            }
            // The old tag is now another variant's.
            let names = ["Ship", "send"];
            assert_eq!(event_data(names, &$name::Ship).unwrap().written, "{}");
            let read = event_from_str($old_unit, names, |e: &$name| *e == $name::Ship);
            assert_eq!(read.unwrap(), $name::Ship);
            assert!(event_from_str::<$name>($old_unit, names, |_| false).is_err());
        };
    }
    check!(
        External,
        r#"{"note":"Old","rate":0.5}"#,
        r#"{"Old":{"rate":0.5,"note":"Old"}}"#,
        r#""Cancel""#
    );
    check!(
        Internal,
        r#"{"note":"Old","rate":0.5}"#,
        r#"{"type":"old","rate":0.5,"note":"Old"}"#,
        r#"{"type":"cancel"}"#
    );
    check!(
        Adjacent,
        r#"{"c":{"note":"Old","rate":0.5}}"#,
        r#"{"t":"OLD","c":{"rate":0.5,"note":"Old"}}"#,
        r#"{"t":"CANCEL"}"#
    );
}

#[test]
fn columns_are_spelled_by_name_without_nulls_and_date_times() {
    let spelled = columns([
        ("total", decimal("63.00").into()),
        ("at", chrono::DateTime::UNIX_EPOCH.into()),
        ("note", None::<String>.into()),
        ("code", "1.10".into()),
        ("count", u64::MAX.into()),
        ("day", chrono::DateTime::UNIX_EPOCH.date_naive().into()),
        ("due", TimeDate::from_ordinal_date(2024, 32).unwrap().into()),
        ("opens", TimeTime::MIDNIGHT.into()),
        ("lines", json!({"b": 1.0, "a": null}).into()),
        ("rate", f64::NAN.into()),
        ("salt", vec![0_u8, 255].into()),
        ("user", Uuid::nil().into()),
    ]);
    let expected = concat!(
        r#"{"code":"1.10","count":18446744073709551615,"day":"1970-01-01","due":"2024-02-01","#,
        r#""lines":{"b":1},"opens":"00:00:00.000000000","rate":"NaN","salt":"00ff","total":63,"#,
        r#""user":"00000000-0000-0000-0000-000000000000"}"#,
    );
    assert_eq!(spelled.unwrap(), expected);
}
