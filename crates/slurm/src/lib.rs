//! All that gpuacct knows of Slurm.
//!
//! [`command`] runs Slurm's programs, each with a deadline. The other modules are pure: one for each
//! program or file has the arguments to give, and reads what comes back.

#![forbid(unsafe_code)]

pub mod account_tree;
pub mod admin_comment;
pub mod child;
pub mod command;
pub mod conf;
pub mod conf_edit;
pub mod controller;
pub mod gpu_power;
pub mod gres;
pub mod gres_detail;
pub mod hostlist;
pub mod job_id;
pub mod job_log;
pub mod lookup;
pub mod names;
pub mod node_lines;
pub mod node_size;
pub mod node_state;
pub mod plugin_arguments;
pub mod private_data;
pub mod queued;
pub mod release;
pub mod running;
pub mod sacct;
pub mod sacctmgr;
pub mod sinfo;
pub mod slurmd_options;
pub mod squeue;
pub mod sshare;
pub mod state;
pub mod submit;
pub mod tres;
