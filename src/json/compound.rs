//! Arrays and objects that are being written.

use serde::ser::{self, Serialize, Serializer as _};
use serde_json::{Error, Result};

use super::key::KeySerializer;
use super::string;

pub(super) struct Compound<'a> {
    out: &'a mut Vec<u8>,
    position: Position,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// It was announced as empty, and so was closed at once, as serde_json does.
    Closed,
    BeforeFirst,
    AfterFirst,
}

impl<'a> Compound<'a> {
    #[inline(always)]
    pub(super) fn open(out: &'a mut Vec<u8>, brackets: &[u8; 2], len: Option<usize>) -> Self {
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
        super::write(self.out, value)
    }

    #[inline(always)]
    fn field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        self.separate();
        string::write_name(self.out, name);
        super::write(self.out, value)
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
        super::write(self.out, value)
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

pub(super) enum Struct<'a> {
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
    pub(super) fn open(out: &'a mut Vec<u8>, name: &'static str, len: usize) -> Self {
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
