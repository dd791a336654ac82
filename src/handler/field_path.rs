//! Which field of a JSON body, a form or a query has the wrong shape.
//!
//! serde_path_to_error finds the path, but its steps include the keys of maps and unknown fields,
//! which are input. So the type is led along that path again, to learn which names are its own.

use serde::de::value::{Error, MapAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_path_to_error::Segment;

/// Where in `T` the input fails, such as `items[2].price`. A map's key is shown as `*`.
#[cold]
pub(super) fn faulty_field<'a, T: Deserialize<'a>>(input: impl Deserializer<'a>) -> Option<String> {
    let error = serde_path_to_error::deserialize::<_, T>(input).err()?;
    let steps: Vec<_> = error.path().iter().collect();
    let mut shown = String::new();
    let _ = T::deserialize(Walk { steps: &steps, shown: &mut shown });
    let shown = shown.strip_prefix('.').unwrap_or(&shown);
    (!matches!(shown, "" | "*")).then(|| shown.to_owned())
}

/// Offers a type nothing but the next step of the path, and fails where the path ends.
struct Walk<'a> {
    steps: &'a [&'a Segment],
    shown: &'a mut String,
}

fn end<T>() -> Result<T, Error> {
    Err(de::Error::custom("the path ends here"))
}

impl<'a> Walk<'a> {
    fn next_name(&self) -> Result<&'a str, Error> {
        match self.steps.first() {
            Some(Segment::Map { key: name } | Segment::Enum { variant: name }) => Ok(name),
            _ => end(),
        }
    }

    fn require_declared(&self, declared: &[&str]) -> Result<(), Error> {
        if declared.contains(&self.next_name()?) { Ok(()) } else { end() }
    }

    fn show_index(&mut self) -> Result<usize, Error> {
        let Some(Segment::Seq { index }) = self.steps.first() else { return end() };
        self.shown.push_str(&format!("[{index}]"));
        Ok(*index)
    }

    fn step(&mut self) -> Walk<'_> {
        Walk { steps: self.steps.get(1..).unwrap_or_default(), shown: self.shown }
    }
}

impl<'de> Deserializer<'de> for Walk<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        end()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        self.show_index()?;
        visitor.visit_seq(self)
    }

    /// The members of a tuple differ in type, and only the first can be reached without values.
    fn deserialize_tuple<V: Visitor<'de>>(
        mut self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.show_index()? == 0 { visitor.visit_seq(self) } else { end() }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.require_declared(fields)?;
        visitor.visit_map(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.require_declared(variants)?;
        visitor.visit_enum(MapAccessDeserializer::new(self))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct identifier ignored_any
    }
}

impl<'de> SeqAccess<'de> for Walk<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        seed.deserialize(self.step())?;
        end()
    }
}

impl<'de> MapAccess<'de> for Walk<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        if self.steps.is_empty() {
            return end();
        }
        // The path does not hold a key that is not a string.
        let (name, mut is_identifier) = (self.next_name().unwrap_or_default(), false);
        let key = seed.deserialize(Key { name, is_identifier: &mut is_identifier });
        self.shown.push('.');
        self.shown.push_str(if is_identifier && key.is_ok() { name } else { "*" });
        key.map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.step())?;
        end()
    }
}

/// A struct or an enum asks for a key as an identifier, and a map does not. A struct with a
/// flattened field declares its names in no other way.
struct Key<'a> {
    name: &'a str,
    is_identifier: &'a mut bool,
}

/// Any number will do for the key of a map.
macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_u8(1)
        }
    )*};
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.name)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        *self.is_identifier = true;
        visitor.visit_str(self.name)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(StrDeserializer::new(self.name))
    }

    numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    serde::forward_to_deserialize_any! {
        bool f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct
        map struct ignored_any
    }
}
