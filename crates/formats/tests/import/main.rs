//! Every kind of source: clean, as users save it, and damaged.

mod additions;
mod archives;
mod columns;
mod containers;
mod databases;
mod edge_features;
mod folders;
mod habits;
mod layouts;
mod matrices;
mod roles;
mod support;
mod tables;
mod tasks;
mod times;
mod typed;
mod writers;
