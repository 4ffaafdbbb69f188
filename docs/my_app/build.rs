//! Some pages show one program in several blocks. This joins them for the tests.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for (page, program) in [
        ("../../README.md", "readme.rs"),
        ("../tutorial.md", "tutorial.rs"),
        ("../sagas.md", "sagas.rs"),
    ] {
        println!("cargo::rerun-if-changed={page}");
        let (mut code, mut is_rust) = (String::new(), false);
        for line in fs::read_to_string(page)?.lines() {
            if line.starts_with("```") {
                is_rust = line == "```rust";
            } else if is_rust {
                code.push_str(line);
            }
            // Prose leaves empty lines, so that an error has the page's line number.
            code.push('\n');
        }
        fs::write(out.join(program), code)?;
    }
    Ok(())
}
