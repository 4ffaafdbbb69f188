//! Turns a Markdown page of onceflow's repository into rustdoc.
//!
//! The pages link to each other by file name, which works on a repository page and not on docs.rs.
//! This runs only when onceflow's own documentation is built.

use std::path::Path;

/// The page at `path`, from the root of the package that is being documented.
pub fn page(path: &str) -> std::io::Result<String> {
    let root = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default();
    let markdown = std::fs::read_to_string(Path::new(&root).join(path))?;
    Ok(for_rustdoc(&markdown, path))
}

fn for_rustdoc(markdown: &str, path: &str) -> String {
    let (mut page, mut is_code) = (String::new(), false);
    // Pictures are not in the published package.
    for line in markdown.lines().filter(|line| !line.starts_with("<img ")) {
        is_code ^= line.trim_start().starts_with("```");
        let mut rest = line;
        while !is_code
            && let Some((before, after)) = rest.split_once("](")
            && let Some((target, after)) = after.split_once(')')
        {
            page.push_str(before);
            match (rustdoc_target(target, path), page.rfind('[')) {
                (Some(target), _) => page.push_str(&format!("]({target})")),
                (None, Some(bracket)) => drop(page.remove(bracket)),
                (None, None) => {}
            }
            rest = after;
        }
        page.push_str(rest);
        page.push('\n');
    }
    page
}

/// Where a link from the page at `path` leads on docs.rs, or `None` if its file is not published.
fn rustdoc_target(target: &str, path: &str) -> Option<String> {
    if target.starts_with('#') || target.contains("://") {
        return Some(target.to_owned());
    }
    let (file, heading) = target.split_at(target.find('#').unwrap_or(target.len()));
    let mut parts: Vec<_> = path.split('/').collect();
    parts.pop();
    for part in file.split('/') {
        match part {
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    match parts[..] {
        ["README.md"] => Some(format!("crate{heading}")),
        ["docs", name] if let Some(page) = name.strip_suffix(".md") => Some(format!(
            "crate::manual::{}{heading}",
            page.replace('-', "_")
        )),
        [_] | ["examples", _] | ["docs", ..] => Some(format!(
            "https://docs.rs/crate/onceflow/{}/source/{}",
            env!("CARGO_PKG_VERSION"),
            parts.join("/")
        )),
        _ => None,
    }
}

#[test]
fn links_lead_to_modules_and_published_files() {
    let convert = |markdown| for_rustdoc(markdown, "docs/facts.md");
    assert_eq!(
        convert("[a](stored-format.md#ids), [b](../README.md), [c](#d), [e](https://f.org)"),
        "[a](crate::manual::stored_format#ids), [b](crate), [c](#d), [e](https://f.org)\n"
    );
    assert!(convert("[a](partition.sql)").ends_with("/source/docs/partition.sql)\n"));
    assert_eq!(convert("[a\nb](../examples/shop/README.md)."), "a\nb.\n");
    assert_eq!(convert("```\na[0](b)\n```"), "```\na[0](b)\n```\n");
}
