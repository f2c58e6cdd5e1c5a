//! The first stage: files become typed columns or arrays. Nothing here knows what a column is for.

pub mod archive;
pub mod array;
pub mod bytes;
pub mod files;
pub mod foreign;
pub mod sheet;
