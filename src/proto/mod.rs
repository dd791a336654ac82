//! Framing, without I/O or a clock.

pub(crate) mod h1;
