//! Which field of a form or a query has the wrong shape.

use serde::de::{self, Deserialize, Deserializer, Visitor, value};
use serde_path_to_error::Segment;

/// The field of the struct `T` that `form` fails at. The name is the type's, and so no input.
#[cold]
pub(super) fn faulty_field<'a, T: Deserialize<'a>>(form: &'a [u8]) -> Option<&'static str> {
    let mut declared: &[&str] = &[];
    let _ = T::deserialize(FieldNames(&mut declared));
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(form));
    let error = serde_path_to_error::deserialize::<_, T>(pairs).err()?;
    let Segment::Map { key } = error.path().iter().next()? else { return None };
    declared.iter().copied().find(|name| name == key)
}

/// Notes the fields that a struct asks for, and gives it nothing.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
