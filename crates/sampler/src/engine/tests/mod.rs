//! The engine on an imaginary node, where time passes at once.

mod looks;
mod node;
mod power;
mod simulation;
mod transitions;
mod world;
