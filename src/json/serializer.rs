//! From any `Serialize` to a [`Node`], in the shape that serde_json gives it.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Serialize, ser};
use serde_json::value::RawValue;

use super::kinds::{self, Frame};
use super::tree::{Form, Node, Text};
use super::{Canonical, number};

/// serde_json reads 127 levels, which leaves room for what a value is stored in.
pub(super) const MAX_DEPTH: usize = 100;

/// serde_json serializes a `RawValue`, and under `arbitrary_precision` a `Number`, as a struct
/// with one of these names, whose one field is JSON text.
const LITERALS: [&str; 2] = [
    "$serde_json::private::Number",
    "$serde_json::private::RawValue",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum Unwritable {
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it holds {0}, which JSON has no number for")]
    NotFinite(f64),
    #[error("key must be a string")]
    Key,
    #[error(transparent)]
    Literal(#[from] serde_json::Error),
    #[error("{0}")]
    Custom(String),
}

impl ser::Error for Unwritable {
    fn custom<T: Display>(message: T) -> Self {
        Self::Custom(message.to_string())
    }
}

type Result<T = Node> = std::result::Result<T, Unwritable>;

/// `depth` counts the lists and objects around `value`.
pub(super) fn to_node<T: Serialize + ?Sized>(value: &T, depth: usize) -> Result {
    Frame::around(|frame| {
        value.serialize(Serializer {
            depth,
            type_name: type_name::<T>(),
            frame,
        })
    })
}

fn deeper(depth: usize) -> Result<usize> {
    (depth < MAX_DEPTH)
        .then_some(depth + 1)
        .ok_or(Unwritable::TooDeep)
}

/// Reads JSON text with its numbers exact, which a `serde_json::Value` may not keep.
fn parse(json: &str, depth: usize) -> Result {
    let json = json.trim();
    Ok(match json.bytes().next() {
        Some(b'{') => {
            let depth = deeper(depth)?;
            let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?.into_iter();
            let fields = fields.map(|(name, raw)| Ok((Text::new(name), parse(raw.get(), depth)?)));
            Node::Object(fields.collect::<Result<_>>()?)
        }
        Some(b'[') => {
            let depth = deeper(depth)?;
            let items = serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter();
            let items = items.map(|raw| parse(raw.get(), depth));
            Node::List(items.collect::<Result<_>>()?)
        }
        Some(b'"') => Node::text(serde_json::from_str::<String>(json)?),
        Some(b'-' | b'0'..=b'9') => Node::Number(number::of_literal(json).into()),
        _ => serde_json::from_str::<Option<bool>>(json)?.map_or(Node::Null, Node::Bool),
    })
}

fn text(text: String, is_decimal: impl FnOnce() -> bool) -> Node {
    // Most text is ruled out by its first byte.
    let is_candidate = text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    let compared = (is_candidate && is_decimal()).then(|| number::normal(&text));
    Node::Text(Text {
        compared: compared.flatten().filter(|compared| *compared != text),
        written: text.into(),
    })
}

fn float(value: f64, spell: impl FnOnce() -> Canonical) -> Result {
    if value.is_finite() {
        Ok(Node::Number(spell().into()))
    } else {
        Err(Unwritable::NotFinite(value))
    }
}

/// serde's external tagging, if there is a variant.
fn tagged(variant: Option<&'static str>, node: Node) -> Node {
    match variant {
        Some(variant) => Node::Object(vec![(Text::new(variant), node)]),
        None => node,
    }
}

struct Serializer {
    depth: usize,
    /// The static type of the value that is being serialized.
    type_name: &'static str,
    frame: Frame,
}

impl Serializer {
    fn open<T>(self, variant: Option<&'static str>) -> Result<Compound<T>> {
        let depth = variant.map_or(Ok(self.depth), |_| deeper(self.depth))?;
        Ok(Compound {
            parts: Vec::new(),
            depth: deeper(depth)?,
            variant,
        })
    }
}

macro_rules! integers {
    ($($method:ident: $integer:ty),+) => {$(
        fn $method(self, value: $integer) -> Result {
            Ok(Node::Integer(value.into()))
        }
    )+};
}

impl ser::Serializer for Serializer {
    type Ok = Node;
    type Error = Unwritable;
    type SerializeSeq = List;
    type SerializeTuple = List;
    type SerializeTupleStruct = List;
    type SerializeTupleVariant = List;
    type SerializeMap = Object;
    type SerializeStruct = Struct;
    type SerializeStructVariant = Object;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    integers!(serialize_i128: i128);

    fn serialize_u128(self, value: u128) -> Result {
        let huge = |_| Node::Number(number::of_literal(&value.to_string()).into());
        Ok(value.try_into().map_or_else(huge, Node::Integer))
    }

    fn serialize_bool(self, value: bool) -> Result {
        Ok(Node::Bool(value))
    }

    fn serialize_f32(self, value: f32) -> Result {
        float(value.into(), || number::of_f32(value))
    }

    fn serialize_f64(self, value: f64) -> Result {
        float(value, || number::of_f64(value))
    }

    fn serialize_char(self, value: char) -> Result {
        Ok(Node::text(value.to_string()))
    }

    fn serialize_str(self, value: &str) -> Result {
        let is_decimal = || self.frame.holds(value) || kinds::is_decimal(self.type_name);
        Ok(text(value.to_owned(), is_decimal))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result {
        let is_decimal = || kinds::is_decimal(type_name::<T>());
        Ok(text(value.to_string(), is_decimal))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Result {
        Ok(Node::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        // The frame stays, since `rust_decimal::serde::str_option` has already made its digits.
        let type_name = type_name::<T>();
        value.serialize(Self { type_name, ..self })
    }

    fn serialize_unit(self) -> Result {
        Ok(Node::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        Ok(Node::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        Ok(Node::text(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result {
        to_node(value, self.depth)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        Ok(tagged(Some(variant), to_node(value, deeper(self.depth)?)?))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        let depth = deeper(self.depth)?;
        let items = items.into_iter().map(|item| to_node(&item, depth));
        let items = items.collect::<Result<Vec<_>>>()?;
        if items.len() > 1 && kinds::is_hash_set(type_name::<I>()) {
            Ok(Node::Set(items))
        } else {
            Ok(Node::List(items))
        }
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<List> {
        self.open(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<List> {
        self.open(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<List> {
        self.open(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<List> {
        self.open(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Object> {
        self.open(None)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Struct> {
        if LITERALS.contains(&name) {
            return Ok(Struct::Literal(self.depth, Node::Null));
        }
        self.open(None).map(Struct::Fields)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Object> {
        self.open(Some(variant))
    }
}

/// A list or an object that is being filled.
struct Compound<T> {
    parts: Vec<T>,
    depth: usize,
    variant: Option<&'static str>,
}

type List = Compound<Node>;
type Object = Compound<(Text, Node)>;

macro_rules! lists {
    ($($kind:ident: $method:ident),+) => {$(
        impl ser::$kind for List {
            type Ok = Node;
            type Error = Unwritable;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.parts.push(to_node(value, self.depth)?);
                Ok(())
            }

            fn end(self) -> Result {
                Ok(tagged(self.variant, Node::List(self.parts)))
            }
        }
    )+};
}

lists!(SerializeSeq: serialize_element, SerializeTuple: serialize_element);
lists!(SerializeTupleStruct: serialize_field, SerializeTupleVariant: serialize_field);

impl ser::SerializeMap for Object {
    type Ok = Node;
    type Error = Unwritable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let name = match to_node(key, self.depth)? {
            Node::Text(text) => text,
            plain @ (Node::Bool(_) | Node::Integer(_)) => Text::new(plain.spell(Form::Written)),
            Node::Number(number) => Text {
                written: serde_json::to_string(key)?.into(),
                compared: Some(number.compared),
            },
            _ => return Err(Unwritable::Key),
        };
        self.parts.push((name, Node::Null));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.parts.last_mut().ok_or(Unwritable::Key)?.1 = to_node(value, self.depth)?;
        Ok(())
    }

    fn end(self) -> Result {
        Ok(Node::Object(self.parts))
    }
}

impl ser::SerializeStructVariant for Object {
    type Ok = Node;
    type Error = Unwritable;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        self.parts
            .push((Text::new(name), to_node(value, self.depth)?));
        Ok(())
    }

    fn end(self) -> Result {
        Ok(tagged(self.variant, Node::Object(self.parts)))
    }
}

enum Struct {
    Fields(Object),
    /// One of [`LITERALS`]: its depth, and what its text says.
    Literal(usize, Node),
}

impl ser::SerializeStruct for Struct {
    type Ok = Node;
    type Error = Unwritable;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        match self {
            Self::Fields(object) => {
                ser::SerializeStructVariant::serialize_field(object, name, value)
            }
            Self::Literal(depth, node) => {
                let Node::Text(json) = to_node(value, *depth)? else {
                    return Err(ser::Error::custom("a raw value must be text"));
                };
                *node = parse(&json.written, *depth)?;
                Ok(())
            }
        }
    }

    fn end(self) -> Result {
        Ok(match self {
            Self::Fields(object) => Node::Object(object.parts),
            Self::Literal(_, node) => node,
        })
    }
}
