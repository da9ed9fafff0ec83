//! Imports run one way, by the layers on the architecture page.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// A module imports only from the rows below its own. Those that are not named form the last row,
/// and may import one another.
const LAYERS: [&[&str]; 7] = [
    &["cli"],
    &["manager"],
    &["cluster", "testing"],
    &["store", "signer"],
    &["rotation"],
    &["certificate"],
    &["node"],
];

fn layer_of(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or(LAYERS.len())
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] }).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The modules and re-exported items that the code names at the crate's root, outside its tests.
fn names_from_root(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let items = path.strip_prefix('{').map_or(path, |group| group.split('}').next().unwrap());
        let count = if path.starts_with('{') { usize::MAX } else { 1 };
        names.extend(
            items.split(',').take(count).filter_map(|item| words(item).next()).map(String::from),
        );
    }
    names
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let library = fs::read_to_string(root.join("lib.rs")).unwrap();
    let mut homes = HashMap::new();
    for export in library.lines().filter_map(|line| line.strip_prefix("pub use ")) {
        let module = words(export).next().unwrap();
        homes.extend(words(export).skip(1).map(|item| (item, module)));
    }

    let (mut checked, mut wrong) = (0, Vec::new());
    for file in source_files(&root) {
        let relative = file.strip_prefix(&root).unwrap().to_str().unwrap();
        if relative.ends_with("tests.rs") || relative.ends_with("samples.rs") {
            continue;
        }
        let module = words(relative).next().unwrap();
        for name in names_from_root(&fs::read_to_string(&file).unwrap()) {
            let imported = homes.get(name.as_str()).copied().unwrap_or(&name);
            let is_below = layer_of(imported) > layer_of(module);
            if imported != module && !is_below && layer_of(imported) < LAYERS.len() {
                wrong.push(format!("{relative} imports {name} from {imported}"));
            }
            checked += 1;
        }
    }
    assert!(checked > 300, "only {checked} imports were found");
    assert_eq!(wrong, [""; 0]);
}
