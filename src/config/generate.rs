//! The macros that turn the rows of the table into code.

use std::ffi::OsStr;

use super::kinds::Kind;
use super::setting::Source;
use super::text;

/// Makes a struct with a field for each row, and a second struct with the source of each field.
/// `$owner` is the public type that has the rows' methods. The fields in `also` have no variable.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident, $sources:ident, set by $owner:literal {$(
            $(#[doc = $help:literal])+
            $variable:literal $field:ident: $type:ty $(= $default:literal)?, $kind:expr
                $(, $mark:ident($($argument:expr),*))*;
        )*}
        $(also {$($(#[doc = $doc:literal])* $other:ident: $other_type:ty = $initial:expr;)*})?
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[doc = $help])+ pub(crate) $field: $type,)*
            $($($(#[doc = $doc])* pub(crate) $other: $other_type,)*)?
            pub(crate) sources: Box<$sources>,
        }

        /// Who gave each setting its value.
        #[derive(Clone, PartialEq, Eq)]
        pub(crate) struct $sources {
            $(pub(crate) $field: Source,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: generate::default_value!($kind $(, $default)?),)*
                    $($($other: $initial,)*)?
                    sources: Box::new($sources {$($field: Source {
                        variable: $variable,
                        method: concat!($owner, "::", stringify!($field)),
                        origin: Origin::Default,
                    },)*}),
                }
            }
        }

        impl $name {
            fn rows() -> Vec<Setting> {
                vec![$(Setting {
                    variable: $variable,
                    method: concat!($owner, "::", stringify!($field)),
                    help: concat!($($help),+).trim(),
                    kind: generate::name_of(&$kind),
                    accepted: $kind.accepted(),
                    default: None $(.or(Some($default)))?,
                    is_never_empty: false,
                    missing_feature: None,
                }$(.$mark($($argument),*))*),*]
            }

            /// Gives a value to the row with this variable, if there is such a row.
            fn parse_row(&mut self, variable: &str, value: &OsStr, origin: Origin) -> Result<(), String> {
                match variable {
                    $($variable => {
                        self.sources.$field.origin = origin;
                        self.$field = generate::parse(&$kind, value, self.sources.$field)?;
                    })*
                    _ => {}
                }
                Ok(())
            }

            fn check_rows(&self) -> Result<(), String> {
                $(generate::check(&$kind, &self.$field, self.sources.$field)?;)*
                Ok(())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut f = f.debug_struct(stringify!($name));
                $(if $kind.may_be_secret(&self.$field) {
                    f.field(stringify!($field), &format_args!(".."));
                } else {
                    f.field(stringify!($field), &self.$field);
                })*
                $($(f.field(stringify!($other), &self.$other);)*)?
                f.finish()
            }
        }
    };
}

/// Like [`settings`], and also makes each row's public method. A row whose field is an `Option`
/// names the method's argument in brackets.
macro_rules! limits {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident, $sources:ident {$(
            $(#[doc = $help:literal])+
            $variable:literal $field:ident $(($argument:ty))?: $type:ty = $default:literal, $kind:expr;
        )*}
    ) => {
        generate::settings! {
            $(#[$attribute])*
            pub struct $name, $sources, set by "Limits" {
                $($(#[doc = $help])+ $variable $field: $type = $default, $kind;)*
            }
        }

        impl $name {$(
            $(#[doc = $help])+
            #[doc = concat!("\n\nThe default is `", $default, "`, and the variable is `", $variable, "`.")]
            pub fn $field(mut self, value: generate::first_type!($($argument,)? $type)) -> Self {
                self.$field = value.into();
                self.sources.$field.origin = Origin::Method;
                self
            }
        )*}
    };
}

/// Sets a field of a `Config` on behalf of the program: `set!(config, workers = Some(4))`.
macro_rules! set {
    ($config:expr, $field:ident = $value:expr) => {{
        $config.$field = $value;
        $config.sources.$field.origin = $crate::config::Origin::Method;
    }};
}

macro_rules! default_value {
    ($kind:expr) => {
        None
    };
    ($kind:expr, $default:literal) => {
        $kind.parse($default).expect("a row's default is of the row's kind")
    };
}

macro_rules! first_type {
    ($first:ty $(, $rest:ty)?) => {
        $first
    };
}

pub(crate) use {default_value, first_type, limits, set, settings};

pub(super) fn name_of<K: Kind>(_: &K) -> &'static str {
    K::NAME
}

pub(super) fn parse<K: Kind>(kind: &K, value: &OsStr, source: Source) -> Result<K::Value, String> {
    let parsed = value.to_str().map_or_else(|| kind.parse_bytes(value), |text| kind.parse(text));
    parsed.map_err(|accepted| text::refusal(source, &value.to_string_lossy(), &accepted))
}

pub(super) fn check<K: Kind>(kind: &K, value: &K::Value, source: Source) -> Result<(), String> {
    kind.check(value, source).map_err(|accepted| format!("{source} accepts {accepted}"))
}
