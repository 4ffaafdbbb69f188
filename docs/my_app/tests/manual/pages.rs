//! The pages as a repository shows them. `cargo doc` checks the links that rustdoc gets.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// The paths of the manual's pages, from the root.
fn manual() -> Vec<String> {
    let files = fs::read_dir(root().join("docs")).unwrap();
    let paths = files.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    paths.filter(|path| path.ends_with(".md")).collect()
}

fn all_pages() -> impl Iterator<Item = String> {
    let others = ["README.md", "CHANGELOG.md", "examples/shop/README.md"];
    manual().into_iter().chain(others.map(String::from))
}

/// Each line but the fences, with the language of its block if it is in one.
fn lines(page: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let mut language = None;
    page.lines().filter_map(move |line| {
        let Some(info) = line.trim_start().strip_prefix("```") else {
            return Some((language, line));
        };
        language = language.is_none().then_some(info);
        None
    })
}

fn prose(page: &str) -> impl Iterator<Item = &str> {
    lines(page).filter_map(|(language, line)| language.is_none().then_some(line))
}

/// The targets of a line's links and pictures.
fn targets(line: &str) -> impl Iterator<Item = &str> {
    let between = |open, close| {
        line.split(open)
            .skip(1)
            .filter_map(move |rest: &str| rest.split(close).next())
    };
    between("](", ')').chain(between("<img src=\"", '"'))
}

/// The anchor of each heading, which GitHub and rustdoc make in the same way.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
        words.replace(is_dropped, "").replace(' ', "-")
    };
    prose(page)
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn links_lead_to_files_and_headings() {
    let mut broken = Vec::new();
    for path in all_pages() {
        let (page, here) = (read(&path), root().join(&path));
        for target in prose(&page)
            .flat_map(targets)
            .filter(|target| !target.contains("://"))
        {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let there = match file {
                "" => here.clone(),
                file => here.with_file_name(file),
            };
            let is_found = match heading {
                "" => there.exists(),
                heading => fs::read_to_string(there)
                    .is_ok_and(|page| anchors(&page).contains(&heading.into())),
            };
            if !is_found {
                broken.push(format!("{path}: {target}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn each_page_is_in_the_readme_and_in_rustdoc() {
    let (readme, modules) = (read("README.md"), read("src/manual.rs"));
    for path in manual() {
        assert!(
            readme.contains(&format!("]({path}) |")),
            "add {path} to the README's table"
        );
        assert!(
            modules.contains(&format!("\"{path}\"")),
            "add {path} to src/manual.rs"
        );
    }
}

/// Rustdoc hides such a line, and a repository page shows it.
#[test]
fn examples_have_no_hidden_lines() {
    for path in all_pages() {
        for (language, line) in lines(&read(&path)) {
            let is_rust = language.is_some_and(|language| language.starts_with("rust"));
            let is_hidden = line.split_whitespace().next() == Some("#");
            assert!(!(is_rust && is_hidden), "{path}: {line}");
        }
    }
}
