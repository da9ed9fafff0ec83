//! Imports run one way, by the layers on the architecture page, and never in a circle.
//!
//! An import is followed through re-exports to the file that defines the item. Tests are exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A module imports only from itself and from the rows below its own. A file belongs to the longest
/// name that fits it. Those that no name fits form a last row, and may import one another.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["cli::commands"],
    &["cli::approver", "cli::monitor", "cli::sidecar", "cli::bootstrap"],
    &["cli::change::plans"],
    &["cli::change::engine"],
    &["cli::change"],
    &["cli::host"],
    &["cli::survey"],
    &["cli::diagnosis"],
    &["cli::policy"],
    &["cli::view"],
    PLUMBING,
    &["manager"],
    &["cluster", "testing"],
    &["store", "signer"],
    &["rotation"],
    &["certificate"],
    &["node"],
];

/// These may import one another.
const PLUMBING: &[&str] = &[
    "cli::api",
    "cli::client",
    "cli::edit",
    "cli::flags",
    "cli::gauges",
    "cli::http",
    "cli::logging",
    "cli::output",
    "cli::role",
    "cli::signals",
    "cli::task",
];

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let imports = Crate::read().imports();
    let count = imports.values().map(BTreeSet::len).sum::<usize>();
    assert!(count > 800, "only {count} imports were found");
    assert_eq!(upward(&imports), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(circles(&Crate::read().imports()), [""; 0]);
}

#[test]
fn an_import_from_above_is_caught_however_it_is_written() {
    let others = [
        ("", "pub use manager::Manager;"),
        ("manager", "pub struct Manager;"),
        ("cli", ""),
        ("cli::monitor", ""),
        ("cli::survey", "pub(crate) use dial::Dialler;"),
        ("cli::survey::dial", "pub(crate) struct Dialler;"),
        ("cli::flags", ""),
        ("cli::new", ""),
        ("cli::change", ""),
        ("cli::change::plans", ""),
    ];
    let dial = Some("cli::survey::dial");
    for (case, module, code, expected) in [
        ("downwards", "cli::host", "use crate::cli::survey::Dialler;", None),
        ("upwards", "cli::view", "use crate::cli::survey::Dialler;", dial),
        ("in a group", "cli::view", "use crate::{Manager, cli::{flags, survey::Dialler}};", dial),
        ("by super", "cli::view", "use super::survey::Dialler as D;", dial),
        ("with no use", "cli::view", "fn a() { crate::cli::survey::Dialler::new(); }", dial),
        ("as a re-export", "cli::view", "pub(crate) use crate::cli::survey::Dialler;", dial),
        ("in a comment", "cli::view", "/// See crate::cli::survey::Dialler.", None),
        ("in a string", "cli::view", r#"const A: &str = "\"; use super::survey;";"#, None),
        ("after a quote", "cli::view", r#"const A: char = '"'; use super::survey::dial;"#, dial),
        ("in a test", "cli::view", "#[cfg(test)]\nmod tests { use crate::cli::survey; }", None),
        ("sideways", "cli::approver", "use super::monitor;", Some("cli::monitor")),
        ("within the plumbing", "cli::http", "use super::flags;", None),
        ("a plan", "cli::change::engine", "use super::plans::*;", Some("cli::change::plans")),
        ("a module with no row", "cli::host", "use super::new;", Some("cli::new")),
        ("through the crate's root", "store", "use crate::Manager;", Some("manager")),
        ("from the last row", "text", "use crate::cli::flags;", Some("cli::flags")),
    ] {
        let imports = Crate::new(others.into_iter().chain([(module, code)])).imports();
        let expected = expected.map(|imported| format!("{module} imports {imported}"));
        assert_eq!(upward(&imports), Vec::from_iter(expected), "{case}");
    }
}

#[test]
fn a_circle_is_caught_however_it_closes() {
    let (uses_a, uses_b, uses_c) = ("use super::a::A;", "use super::b::B;", "use super::c::C;");
    let hub = "pub use a::A; pub use b::B;";
    for (case, [parent, a, b, c], expected) in [
        ("a chain", ["", uses_b, uses_c, ""], None),
        ("a pair", ["", uses_b, uses_a, uses_a], Some("m::a, m::b")),
        ("three", ["", uses_b, uses_c, uses_a], Some("m::a, m::b, m::c")),
        ("by re-exports", [hub, "use super::B;", "use super::A;", ""], Some("m::a, m::b")),
        (
            "by a glob",
            ["pub use b::*;", "use super::B;", "struct B(super::a::A);", ""],
            Some("m::a, m::b"),
        ),
        ("a parent that only re-exports", [hub, "use super::P;", "", ""], None),
        (
            "a parent that uses it",
            ["pub use a::A; struct P(A);", "use super::P;", "", ""],
            Some("m, m::a"),
        ),
        ("a child's function", ["fn p() { a::f() }", "use super::p;", "", ""], Some("m, m::a")),
    ] {
        let files = [("", ""), ("m", parent), ("m::a", a), ("m::b", b), ("m::c", c)];
        assert_eq!(circles(&Crate::new(files).imports()), Vec::from_iter(expected), "{case}");
    }
}

/// For each module, those that it imports. A module is named by its path from the crate's root.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn upward(imports: &Imports) -> Vec<String> {
    let is_allowed = |from: &str, to: &str| {
        let ((row, name), (other_row, other_name)) = (layer_of(from), layer_of(to));
        row < other_row
            || name == other_name
            || [name, other_name].iter().all(|it| PLUMBING.contains(it))
    };
    let pairs = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    // The crate's root only re-exports.
    let wrong = pairs.filter(|(from, to)| !from.is_empty() && !is_allowed(from, to));
    wrong.map(|(from, to)| format!("{from} imports {to}")).collect()
}

/// Its row, and the name that puts it there.
fn layer_of(module: &str) -> (usize, &'static str) {
    let rows = LAYERS.iter().enumerate();
    let names = rows.flat_map(|(row, names)| names.iter().map(move |name| (row, *name)));
    let fitting = names.filter(|(_, name)| is_within(module, name));
    fitting.max_by_key(|(_, name)| name.len()).unwrap_or((LAYERS.len(), ""))
}

fn is_within(module: &str, outer: &str) -> bool {
    module.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// Each set of modules that all reach one another.
fn circles(imports: &Imports) -> Vec<String> {
    let reach = |start| {
        let (mut reached, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(module) = open.pop() {
            open.extend(imports[module].iter().filter(|it| reached.insert(*it)));
        }
        (start, reached)
    };
    let reached = imports.keys().map(reach).collect::<BTreeMap<_, _>>();
    let circle = |(module, others): (&&String, &BTreeSet<&String>)| {
        let members = others.iter().filter(|other| reached[*other].contains(module));
        members.map(|it| it.as_str()).collect::<Vec<_>>().join(", ")
    };
    let circles = reached.iter().map(circle).filter(|it| !it.is_empty());
    circles.collect::<BTreeSet<_>>().into_iter().collect()
}

struct Crate(BTreeMap<String, File>);

/// What one file's code names, outside its comments and tests.
struct File {
    uses: Vec<Use>,
    /// The rest of the code.
    tokens: Vec<String>,
}

struct Use {
    path: Vec<String>,
    /// The name that it brings into scope, or `*`.
    name: String,
    is_re_export: bool,
}

impl Crate {
    fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(files.into_iter().map(|(module, code)| (module.into(), File::parse(code))).collect())
    }

    fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let read = |path: PathBuf| {
            let relative = path.strip_prefix(&root).unwrap().to_str()?.strip_suffix(".rs")?;
            let parts = relative.split('/').filter(|part| !["mod", "lib"].contains(part));
            let parts = parts.collect::<Vec<_>>();
            let is_exempt =
                parts.iter().any(|part| ["main", "tests", "samples", "simulation"].contains(part));
            (!is_exempt)
                .then(|| (parts.join("::"), File::parse(&fs::read_to_string(&path).unwrap())))
        };
        Self(source_files(&root).into_iter().filter_map(read).collect())
    }

    fn imports(&self) -> Imports {
        let of_file = |(module, file): (&String, &File)| {
            let mut imported = BTreeSet::new();
            for Use { path, name, is_re_export } in &file.uses {
                let Some(home) = self.resolve(module, path) else { continue };
                // A parent that only hands on its child's item does not depend on it.
                if !(*is_re_export && is_within(&home, module) && !file.tokens.contains(name)) {
                    imported.insert(home);
                }
            }
            let is_in_path = |a: &String, b: &String| a == "::" || b == "::";
            for run in file.tokens.chunk_by(is_in_path).filter(|run| run.len() > 2) {
                let path = run.iter().filter(|it| *it != "::").cloned().collect::<Vec<_>>();
                imported.extend(self.resolve(module, &path));
            }
            imported.remove(module);
            (module.clone(), imported)
        };
        self.0.iter().map(of_file).collect()
    }

    /// The module that defines what `path` names in `module`. `None` if it is another crate's.
    fn resolve(&self, module: &str, path: &[String]) -> Option<String> {
        let Some((first, rest)) = path.split_first() else { return Some(module.to_owned()) };
        let next = match first.as_str() {
            "crate" => String::new(),
            "self" => module.to_owned(),
            "super" => module.rsplit_once("::").map_or("", |(parent, _)| parent).to_owned(),
            name if module.is_empty() => name.to_owned(),
            name => format!("{module}::{name}"),
        };
        if self.0.contains_key(&next) {
            return self.resolve(&next, rest).or(Some(next));
        }
        let uses = &self.0.get(module)?.uses;
        // What a `use` starts with is never itself brought in by a glob, or by that `use`.
        if let Some(named) = uses.iter().find(|it| it.name == *first && it.path[0] != *first) {
            return self.resolve(module, &[&named.path, rest].concat());
        } else if uses.iter().any(|it| it.path[0] == *first) {
            return None;
        }
        let globs = uses.iter().filter_map(|it| it.path.strip_suffix(&["*".to_owned()]));
        globs.filter_map(|it| self.resolve(module, it)).find(|home| self.0[home].defines(first))
    }
}

impl File {
    fn parse(source: &str) -> Self {
        let source = source.replace(r#"all(test, target_os = "linux")"#, "test");
        let tokens = tokenize(source.split("#[cfg(test)]\nmod tests {").next().unwrap());
        let mut file = Self { uses: Vec::new(), tokens: Vec::new() };
        for statement in tokens.split_inclusive(|token| token == ";") {
            // `use<>` is a bound.
            let start = statement.array_windows().position(|[it, next]| it == "use" && next != "<");
            let (before, tree) = statement.split_at(start.unwrap_or(statement.len()));
            file.tokens.extend_from_slice(before);
            if let [_, tree @ .., _] = tree {
                let is_re_export = before.last().is_some_and(|it| it == "pub" || it == ")");
                file.add_uses(tree, is_re_export);
            }
        }
        file
    }

    /// Takes a tree such as `a::{b, c::{d as e}}` apart.
    fn add_uses(&mut self, tree: &[String], is_re_export: bool) {
        let (mut path, mut group_starts) = (Vec::<String>::new(), vec![0]);
        let mut tokens = tree.iter().map(String::as_str).chain([","]);
        let mut name = None;
        while let Some(token) = tokens.next() {
            match token {
                "::" => {}
                "{" => {
                    group_starts.push(path.len());
                    name = None;
                }
                "as" => name = tokens.next().map(str::to_owned),
                "self" if !path.is_empty() => name = path.last().cloned(),
                "," | "}" => {
                    let item =
                        name.take().map(|name| Use { path: path.clone(), name, is_re_export });
                    self.uses.extend(item);
                    if token == "}" {
                        group_starts.pop();
                    }
                    path.truncate(*group_starts.last().unwrap());
                }
                word => {
                    path.push(word.to_owned());
                    name = Some(word.to_owned());
                }
            }
        }
    }

    fn defines(&self, name: &str) -> bool {
        let kinds = ["struct", "enum", "trait", "type", "fn", "const", "static"];
        self.tokens.array_windows().any(|[kind, it]| it == name && kinds.contains(&kind.as_str()))
    }
}

/// Words, `::` and every other mark, without comments, strings and quoted characters.
fn tokenize(mut code: &str) -> Vec<String> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    while let Some(first) = code.chars().next() {
        let after = |start: usize, end: &str| {
            code[start..].find(end).map_or(code.len(), |at| start + at + end.len())
        };
        let (length, is_code) = match code.as_bytes() {
            [b'/', b'/', ..] => (after(2, "\n"), false),
            [b'r', b'#', b'"', ..] => (after(3, "\"#"), false),
            [b'r', b'"', ..] => (after(2, "\""), false),
            [b'"', ..] => (string_length(code), false),
            [b'\'', b'\\', ..] => (after(3, "'"), false),
            [b'\'', _, b'\'', ..] => (3, false),
            // A visibility, which imports nothing.
            [b'(', b'i', b'n', b' ', ..] => (after(1, ")"), false),
            [b':', b':', ..] => (2, true),
            _ if is_in_word(first) => (code.find(|c| !is_in_word(c)).unwrap_or(code.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        tokens.extend(is_code.then(|| code[..length].to_owned()));
        code = &code[length..];
    }
    tokens
}

/// Of the string literal that `code` starts with.
fn string_length(code: &str) -> usize {
    let mut at = 1;
    while code.as_bytes()[at] != b'"' {
        at += if code.as_bytes()[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] }).collect()
}
