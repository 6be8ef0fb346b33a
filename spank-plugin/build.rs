//! Generates the SPANK declarations from Slurm's own header.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    let include = env::var("SLURM_INCLUDE_DIR").map(|dir| format!("-I{dir}"));
    let bindings = bindgen::builder()
        .header_contents("wrapper.h", "#include <slurm/spank.h>")
        .clang_args(include)
        .allowlist_function("spank_(context|get_item|getenv|option_getopt|option_register)")
        .allowlist_function("slurm_(error|verbose)")
        .prepend_enum_name(false)
        .generate()
        .expect(
            "the plugin needs slurm/spank.h: install libslurm-dev or slurm-devel, \
             or set SLURM_INCLUDE_DIR",
        );
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindings.write_to_file(out.join("spank.rs")).expect("OUT_DIR is writable");
}
