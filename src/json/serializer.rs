//! The serializer for a value, and for the arrays and objects in it (RFC 8259).

use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer as _};
use serde_json::{Error, Result};

use super::key::KeySerializer;
use super::{integer, string};

/// Appends what `serde_json::to_writer` would.
#[inline]
pub(crate) fn write<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) -> Result<()> {
    value.serialize(Serializer { out })
}

struct Serializer<'a> {
    out: &'a mut Vec<u8>,
}

impl Serializer<'_> {
    /// Opens the object that holds a variant's content under its name.
    #[inline(always)]
    fn open_variant(&mut self, variant: &'static str) {
        self.out.push(b'{');
        string::write_name(self.out, variant);
    }
}

macro_rules! integers {
    ($write:path: $($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            $write(self.out, value.into());
            Ok(())
        }
    )*};
}

macro_rules! left_to_serde_json {
    ($($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            serde_json::Serializer::new(self.out).$method(value)
        }
    )*};
}

impl<'a> ser::Serializer for Serializer<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Struct<'a>;
    type SerializeStructVariant = Compound<'a>;

    integers!(integer::write_signed:
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    integers!(integer::write_unsigned:
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    left_to_serde_json!(
        serialize_i128 i128, serialize_u128 u128, serialize_f32 f32, serialize_f64 f64);

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<()> {
        if value {
            self.out.extend_from_slice(b"true");
        } else {
            self.out.extend_from_slice(b"false");
        }
        Ok(())
    }

    #[inline]
    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<()> {
        string::write(self.out, value);
        Ok(())
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<()> {
        serde_json::Serializer::new(self.out).collect_str(value)
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<()> {
        self.collect_seq(value)
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        self.out.extend_from_slice(b"null");
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<()> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<()> {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<()> {
        self.open_variant(variant);
        write(self.out, value)?;
        self.out.push(b'}');
        Ok(())
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Compound<'a>> {
        Ok(Compound::open(self.out, b"[]", len))
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Compound<'a>> {
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Compound<'a>> {
        self.serialize_seq(Some(len))
    }

    #[inline(always)]
    fn serialize_tuple_variant(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Compound<'a>> {
        self.open_variant(variant);
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Compound<'a>> {
        Ok(Compound::open(self.out, b"{}", len))
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, len: usize) -> Result<Struct<'a>> {
        Ok(Struct::open(self.out, name, len))
    }

    #[inline(always)]
    fn serialize_struct_variant(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Compound<'a>> {
        self.open_variant(variant);
        self.serialize_map(Some(len))
    }
}

/// An array or an object that is being written.
struct Compound<'a> {
    out: &'a mut Vec<u8>,
    position: Position,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// The length was given as zero, so both brackets are written, as serde_json does.
    Closed,
    BeforeFirst,
    AfterFirst,
}

impl<'a> Compound<'a> {
    #[inline(always)]
    fn open(out: &'a mut Vec<u8>, brackets: &[u8; 2], len: Option<usize>) -> Self {
        if len == Some(0) {
            out.extend_from_slice(brackets);
            return Self { out, position: Position::Closed };
        }
        out.push(brackets[0]);
        Self { out, position: Position::BeforeFirst }
    }

    #[inline(always)]
    fn separate(&mut self) {
        if self.position != Position::BeforeFirst {
            self.out.push(b',');
        }
        self.position = Position::AfterFirst;
    }

    #[inline(always)]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.separate();
        write(self.out, value)
    }

    #[inline(always)]
    fn field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        self.separate();
        string::write_name(self.out, name);
        write(self.out, value)
    }

    #[inline(always)]
    fn close(&mut self, bracket: u8) {
        if self.position != Position::Closed {
            self.out.push(bracket);
        }
    }
}

macro_rules! arrays {
    ($($trait:ident $method:ident),*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.element(value)
            }

            #[inline]
            fn end(mut self) -> Result<()> {
                self.close(b']');
                Ok(())
            }
        }
    )*};
}

arrays!(
    SerializeSeq serialize_element,
    SerializeTuple serialize_element,
    SerializeTupleStruct serialize_field
);

impl ser::SerializeTupleVariant for Compound<'_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.element(value)
    }

    #[inline]
    fn end(mut self) -> Result<()> {
        self.close(b']');
        self.out.push(b'}');
        Ok(())
    }
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.separate();
        key.serialize(KeySerializer { out: self.out })
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.out.push(b':');
        write(self.out, value)
    }

    #[inline]
    fn end(mut self) -> Result<()> {
        self.close(b'}');
        Ok(())
    }
}

impl ser::SerializeStructVariant for Compound<'_> {
    type Ok = ();
    type Error = Error;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        self.field(name, value)
    }

    #[inline]
    fn end(mut self) -> Result<()> {
        self.close(b'}');
        self.out.push(b'}');
        Ok(())
    }
}

enum Struct<'a> {
    Object(Compound<'a>),
    /// One of serde_json's own types, which it knows by `name` and writes in its own way:
    /// `RawValue`, or `Number` with the feature `arbitrary_precision`.
    Private {
        out: &'a mut Vec<u8>,
        name: &'static str,
    },
}

impl<'a> Struct<'a> {
    #[inline(always)]
    fn open(out: &'a mut Vec<u8>, name: &'static str, len: usize) -> Self {
        if matches!(name.as_bytes(), [b'$', ..]) && is_private(name) {
            return Self::Private { out, name };
        }
        Self::Object(Compound::open(out, b"{}", Some(len)))
    }
}

/// Whether serde_json, with the features that it has in this program, opens no object for `name`.
#[inline(always)]
fn is_private(name: &'static str) -> bool {
    let mut no_room: &mut [u8] = &mut [];
    serde_json::Serializer::new(&mut no_room).serialize_struct(name, 1).is_ok()
}

impl ser::SerializeStruct for Struct<'_> {
    type Ok = ();
    type Error = Error;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        key: &'static str,
        value: &T,
    ) -> Result<()> {
        match self {
            Self::Object(object) => object.field(key, value),
            Self::Private { out, name } => {
                let mut serializer = serde_json::Serializer::new(&mut **out);
                let mut private = serializer.serialize_struct(name, 1)?;
                ser::SerializeStruct::serialize_field(&mut private, key, value)
            }
        }
    }

    #[inline(always)]
    fn end(self) -> Result<()> {
        if let Self::Object(mut object) = self {
            object.close(b'}');
        }
        Ok(())
    }
}
