//! The windlass controller and its command line: observe, plan, run.

mod adopt;
mod airgap;
mod apply;
mod backup;
pub mod bootstrap;
mod checks;
pub mod cli;
pub mod cloud;
pub mod controller;
mod delete;
pub mod error;
pub mod history;
mod inspect;
mod kube;
mod link;
mod plan;
mod pools;
pub mod progress;
mod reboot;
mod record;
mod render;
pub mod report;
pub mod rest;
mod rotate;
mod run;
mod store;
mod survey;
mod underlay;
mod watch;

#[cfg(test)]
#[path = "../../tests/formats/mod.rs"]
mod formats;
