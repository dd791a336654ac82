//! The keys of maps. Strings and integers are written here, and serde_json decides on the rest.

use std::fmt::Display;
use std::io;

use serde::ser::{self, Impossible, Serialize, SerializeMap, Serializer as _};
use serde_json::ser::Formatter;
use serde_json::{Error, Result};

use super::{integer, string};

pub(super) struct KeySerializer<'a> {
    pub(super) out: &'a mut Vec<u8>,
}

/// serde_json takes a key only within a map. With this formatter, opening one writes nothing.
struct WithoutBrace;

impl Formatter for WithoutBrace {
    #[inline]
    fn begin_object<W: io::Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }
}

impl KeySerializer<'_> {
    #[inline]
    fn leave_to_serde_json(self, key: impl Serialize) -> Result<()> {
        let mut serializer = serde_json::Serializer::with_formatter(self.out, WithoutBrace);
        serializer.serialize_map(None)?.serialize_key(&key)
    }

    /// serde_json's error for a key that has no form as a string.
    #[cold]
    fn refuse<T>(self) -> Result<T> {
        Err(self.leave_to_serde_json([(); 0]).expect_err("an array is no key"))
    }
}

macro_rules! integers {
    ($write:path: $($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, key: $type) -> Result<()> {
            self.out.push(b'"');
            $write(self.out, key.into());
            self.out.push(b'"');
            Ok(())
        }
    )*};
}

macro_rules! left_to_serde_json {
    ($($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, key: $type) -> Result<()> {
            self.leave_to_serde_json(key)
        }
    )*};
}

macro_rules! refused {
    ($($method:ident($($argument:ty),*) -> $ok:ty;)*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$ok> {
            self.refuse()
        }
    )*};
}

type Never = Impossible<(), Error>;

impl ser::Serializer for KeySerializer<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    #[inline]
    fn serialize_str(self, key: &str) -> Result<()> {
        string::write(self.out, key);
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<()> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        key: &T,
    ) -> Result<()> {
        key.serialize(self)
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, key: &T) -> Result<()> {
        serde_json::Serializer::new(self.out).collect_str(key)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, key: &T) -> Result<()> {
        self.leave_to_serde_json(Some(key))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &T,
    ) -> Result<()> {
        self.refuse()
    }

    integers!(integer::write_signed:
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    integers!(integer::write_unsigned:
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);

    left_to_serde_json! {
        serialize_bool bool, serialize_char char, serialize_f32 f32, serialize_f64 f64,
        serialize_i128 i128, serialize_u128 u128
    }

    refused! {
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&'static str) -> ();
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(&'static str, usize) -> Never;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct(&'static str, usize) -> Never;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Never;
    }
}
