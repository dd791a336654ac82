//! A worker's tokio runtime, and how the worker's loop runs with it.

mod companion;
mod forms;
mod loop_task;
mod outside;
mod park;
mod pool;

pub(crate) use forms::Runtime;
pub(crate) use pool::Pool;
