//! The parts from which pages are built.
//!
//! A `table` and a `chart` each have a template of their own, and a chart is drawn along an `axis`.
//! `parts` are the small pieces that a page's template lays out itself. `words` replaces the
//! terminal's short titles with plain ones.
//!
//! The templates escape everything. Only other templates are ever marked as safe in them.

pub mod age;
pub mod axis;
pub mod chart;
pub mod parts;
pub mod table;
pub mod words;
