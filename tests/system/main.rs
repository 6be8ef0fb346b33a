//! The release binaries, used as their users use them. All GPUs are simulated.
//!
//! `scripts/test` builds what these need and runs them. Most spend their time waiting for jobs,
//! so they are one program and run side by side.

#[macro_use]
mod support;

mod advise;
mod attribution;
mod basics;
mod billing;
mod broken_setups;
mod budgets;
mod card_filter;
mod cards_now;
mod collector;
mod commands;
mod corrections;
mod crates;
mod dcgm;
mod demo;
mod dimensions;
mod direct_file;
mod doctor;
mod doctor_cluster;
mod drivers;
mod faults;
mod figures;
mod finance_tables;
mod findings;
mod fleet;
mod flush;
mod fuzz;
mod habits;
mod handshake;
mod harmless;
mod health;
mod history;
mod job_mail;
mod jobstats;
mod keeping;
mod layouts;
mod lives;
mod manual;
mod merge;
mod messages;
mod metrics;
mod names;
mod no_config;
mod old_database;
mod pages;
mod portal;
mod power;
mod power_reports;
mod prices;
mod progress;
mod prometheus;
mod promises;
mod queries;
mod reclaim;
mod reference;
mod reporter;
mod run_command;
mod sessions;
mod setup;
mod simulator;
mod sites;
mod statements;
mod steps;
mod tensorboard;
mod top;
mod traces;
mod trial_kit;
