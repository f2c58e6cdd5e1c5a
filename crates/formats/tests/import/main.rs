//! Every kind of source: clean, as users save it, and damaged.

mod archives;
mod columns;
mod layouts;
mod matrices;
mod support;
mod tables;
mod tasks;
mod typed;
