//! The cluster file: its checked form, and the reading that leads to it.

mod model;

pub use self::model::*;
