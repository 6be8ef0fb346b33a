//! The engine on an imaginary node, where time passes at once.

mod simulation;
mod transitions;
mod world;
