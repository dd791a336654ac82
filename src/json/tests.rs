//! Holds the serializer to serde_json.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde::ser::{
    Error, SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
    SerializeTupleStruct, SerializeTupleVariant,
};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

type Name = &'static str;

/// Every call that a `Serialize` can make. The lengths that it announces need not be true.
#[derive(Clone, Debug)]
enum Value {
    Bool(bool),
    /// It is cut down to the type of the given number of bits.
    Signed(i128, u8),
    Unsigned(u128, u8),
    F32(f32),
    F64(f64),
    Char(char),
    Str(String),
    Displayed(String),
    Bytes(Vec<u8>),
    None,
    Unit,
    UnitStruct,
    UnitVariant(Name),
    Failure,
    Some(Box<Value>),
    NewtypeStruct(Box<Value>),
    NewtypeVariant(Name, Box<Value>),
    Seq(Option<usize>, Vec<Value>),
    Tuple(usize, Vec<Value>),
    TupleStruct(usize, Vec<Value>),
    TupleVariant(Name, usize, Vec<Value>),
    Map(Option<usize>, Vec<(Value, Value)>),
    Struct(Name, usize, Vec<(Name, Value)>),
    StructVariant(Name, usize, Vec<(Name, Value)>),
}

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        macro_rules! compound {
            ($open:expr, $method:ident, $($part:ident),+ in $items:expr) => {{
                let mut compound = $open?;
                #[allow(unused_parens)]
                for ($($part),+) in $items {
                    compound.$method($($part),+)?;
                }
                compound.end()
            }};
        }
        CALLS.set(CALLS.get() + 1);
        match self {
            Self::Bool(value) => to.serialize_bool(*value),
            Self::Signed(value, 8) => to.serialize_i8(*value as i8),
            Self::Signed(value, 16) => to.serialize_i16(*value as i16),
            Self::Signed(value, 32) => to.serialize_i32(*value as i32),
            Self::Signed(value, 64) => to.serialize_i64(*value as i64),
            Self::Signed(value, _) => to.serialize_i128(*value),
            Self::Unsigned(value, 8) => to.serialize_u8(*value as u8),
            Self::Unsigned(value, 16) => to.serialize_u16(*value as u16),
            Self::Unsigned(value, 32) => to.serialize_u32(*value as u32),
            Self::Unsigned(value, 64) => to.serialize_u64(*value as u64),
            Self::Unsigned(value, _) => to.serialize_u128(*value),
            Self::F32(value) => to.serialize_f32(*value),
            Self::F64(value) => to.serialize_f64(*value),
            Self::Char(value) => to.serialize_char(*value),
            Self::Str(text) => to.serialize_str(text),
            Self::Displayed(text) => to.collect_str(&format_args!("<{text}>")),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
            Self::None => to.serialize_none(),
            Self::Unit => to.serialize_unit(),
            Self::UnitStruct => to.serialize_unit_struct("Unit"),
            Self::UnitVariant(name) => to.serialize_unit_variant("Enum", 0, name),
            Self::Failure => Err(S::Error::custom("it fails")),
            Self::Some(value) => to.serialize_some(value),
            Self::NewtypeStruct(value) => to.serialize_newtype_struct("Newtype", value),
            Self::NewtypeVariant(name, value) => {
                to.serialize_newtype_variant("Enum", 0, name, value)
            }
            Self::Seq(len, items) => {
                compound!(to.serialize_seq(*len), serialize_element, item in items)
            }
            Self::Tuple(len, items) => {
                compound!(to.serialize_tuple(*len), serialize_element, item in items)
            }
            Self::TupleStruct(len, items) => {
                compound!(to.serialize_tuple_struct("Tuple", *len), serialize_field, item in items)
            }
            Self::TupleVariant(name, len, items) => {
                let open = to.serialize_tuple_variant("Enum", 0, name, *len);
                compound!(open, serialize_field, item in items)
            }
            Self::Map(len, entries) => {
                compound!(to.serialize_map(*len), serialize_entry, key, value in entries)
            }
            Self::Struct(name, len, fields) => {
                compound!(to.serialize_struct(name, *len), serialize_field, key, value in fields)
            }
            Self::StructVariant(name, len, fields) => {
                let open = to.serialize_struct_variant("Enum", 0, name, *len);
                compound!(open, serialize_field, key, value in fields)
            }
        }
    }
}

fn name() -> impl Strategy<Value = Name> {
    select(&[
        "",
        "id",
        "prénom",
        "a \"quoted\"\n\\name",
        "a_name_that_is_longer_than_two_blocks_of_bytes",
        "$ref",
        "$serde_json::private::Number",
        "$serde_json::private::RawValue",
    ])
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof!["[a-z]{0,40}", "[ -~é€😀]{0,300}", "[\\x00-\\x7f]{0,40}", "[\\x00-\\x07]{0,300}"]
}

fn leaf() -> impl Strategy<Value = Value> {
    let bits = || select(&[8u8, 16, 32, 64, 128]);
    prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        (any::<i128>(), 0..128, bits()).prop_map(|(n, cut, bits)| Value::Signed(n >> cut, bits)),
        (any::<u128>(), 0..128, bits()).prop_map(|(n, cut, bits)| Value::Unsigned(n >> cut, bits)),
        prop::num::f32::ANY.prop_map(Value::F32),
        prop::num::f64::ANY.prop_map(Value::F64),
        any::<char>().prop_map(Value::Char),
        text().prop_map(Value::Str),
        text().prop_map(Value::Displayed),
        vec(any::<u8>(), 0..4).prop_map(Value::Bytes),
        name().prop_map(Value::UnitVariant),
        select(vec![Value::None, Value::Unit, Value::UnitStruct, Value::Failure]),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    leaf().prop_recursive(4, 32, 4, |inner| {
        let (len, items) = (|| 0..4usize, || vec(inner.clone(), 0..4));
        let fields = || vec((name(), inner.clone()), 0..4);
        let key = prop_oneof![3 => leaf(), 1 => inner.clone()];
        let entries = vec((key, inner.clone()), 0..4);
        prop_oneof![
            inner.clone().prop_map(|it| Value::Some(it.into())),
            inner.clone().prop_map(|it| Value::NewtypeStruct(it.into())),
            (name(), inner.clone()).prop_map(|(name, it)| Value::NewtypeVariant(name, it.into())),
            (prop::option::of(len()), items()).prop_map(|(len, it)| Value::Seq(len, it)),
            (len(), items()).prop_map(|(len, it)| Value::Tuple(len, it)),
            (len(), items()).prop_map(|(len, it)| Value::TupleStruct(len, it)),
            (name(), len(), items()).prop_map(|(name, len, it)| Value::TupleVariant(name, len, it)),
            (prop::option::of(len()), entries).prop_map(|(len, it)| Value::Map(len, it)),
            (name(), len(), fields()).prop_map(|(name, len, it)| Value::Struct(name, len, it)),
            (name(), len(), fields())
                .prop_map(|(name, len, it)| Value::StructVariant(name, len, it)),
        ]
    })
}

/// The bytes, even after an error, the error, and how often a [`Value`] was serialised.
fn outcome(write: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>) -> (String, String, usize) {
    let mut out = b"before".to_vec();
    let result = write(&mut out).map_err(|error| (error.classify(), error.to_string()));
    (String::from_utf8(out).unwrap(), format!("{result:?}"), CALLS.take())
}

#[track_caller]
fn assert_same(value: &impl Serialize) {
    let expected = outcome(|out| serde_json::to_writer(out, value));
    assert_eq!(outcome(|out| super::write(out, value)), expected);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.max(2000)))]

    #[test]
    fn any_value_gives_the_bytes_and_errors_of_serde_json_with_as_many_calls(value in value()) {
        assert_same(&value);
    }
}

#[test]
fn every_ascii_character_is_written_alike_at_every_place() {
    for len in (1..=50).chain([257]) {
        for (place, byte) in (0..len).flat_map(|place| (0..128).map(move |byte| (place, byte))) {
            let mut text = vec![b'm'; len];
            text[place] = byte;
            assert_same(&String::from_utf8(text).unwrap());
        }
    }
}

#[test]
fn strings_of_nothing_but_the_longest_escape_fit() {
    for len in 0..600 {
        assert_same(&"\0".repeat(len));
    }
}

#[test]
fn integers_around_every_power_of_ten_are_written_alike() {
    for power in (0..20).map(|exponent| 10u64.pow(exponent)) {
        for number in [power - 1, power, power + 1] {
            assert_same(&(number, (number as i64).wrapping_neg()));
        }
    }
    assert_same(&(u64::MAX, i64::MAX, i64::MIN));
}

#[test]
fn raw_values_and_numbers_are_written_by_serde_json() {
    let raw = RawValue::from_string("[1,  2]".to_owned()).unwrap();
    let mut out = Vec::new();
    super::write(&mut out, &(raw, 3)).unwrap();
    assert_eq!(out, b"[[1,  2],3]");
    // With the feature `arbitrary_precision`, this keeps all its digits.
    assert_same(&"0.12345678901234567890123".parse::<serde_json::Number>().unwrap());
}
