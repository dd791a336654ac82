//! Holds `src/` to the layout in docs/architecture.md, by reading the paths in its files.
//!
//! A name counts for the file that defines it, through any re-exports. Code for tests is left out.
//! This file needs no crate, so `rustc --edition 2024 --test` can build it without the library.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A room may use those in its own row, and in the rows above it.
const ROOMS: &[&[&str]] = &[
    &["sys", "logging", "json"],
    &["buffer"],
    &["message"],
    &["metrics"],
    &["config"],
    &["state"],
    &["compression"],
    &["handler"],
    &["middleware"],
    &["tower"],
    &["router"],
    &["service"],
    &["proto"],
    &["transport"],
    &["backend"],
    &["worker"],
    &["runtime"],
    &["host"],
    &["server"],
    &["files", "websocket", "testing"],
    &["simulation"],
    &["lib"],
];

#[test]
fn a_room_uses_only_the_rooms_above_it() {
    let row = |file: &Path| {
        let room = file.iter().nth(1).map(Path::new).and_then(Path::file_stem).unwrap();
        let row = ROOMS.iter().position(|row| row.iter().any(|name| room == *name));
        row.unwrap_or_else(|| panic!("{} is in none of the rooms", file.display()))
    };
    let mut faults = Vec::new();
    for (file, used) in Crate::read("src/lib.rs").imports() {
        for (other, name) in used.iter().filter(|(other, _)| row(other) > row(&file)) {
            faults.push(format!("{} uses {name} of {}", file.display(), other.display()));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut faults = BTreeSet::new();
    for imports in crates().map(|source| source.imports()) {
        faults.extend(imports.keys().filter_map(|file| shortest_circle(&imports, file)));
    }
    assert!(faults.is_empty(), "\n{}", Vec::from_iter(faults).join("\n"));
}

#[test]
fn a_type_has_its_methods_in_its_own_file() {
    let mut faults = Vec::new();
    for source in crates() {
        for (path, module) in &source.modules {
            for name in &module.implemented {
                if source.file_of(path, name).is_some_and(|file| file != module.file) {
                    faults.push(format!("{} has impl {}", module.file.display(), name.join("::")));
                }
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_name_is_followed_through_its_re_exports() {
    let imports = Crate::read("src/lib.rs").imports();
    let used = &imports[Path::new("src/transport/tls/session.rs")];
    assert_eq!(used[Path::new("src/buffer/output.rs")], "Output");
    assert!(!used.contains_key(Path::new("src/buffer/mod.rs")));
}

fn crates() -> [Crate; 2] {
    ["src/lib.rs", "src/bin/corelane/main.rs"].map(Crate::read)
}

/// For each file, the files that it uses, each with one of the names that it takes from there.
type Imports = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

/// Describes the shortest circle through `start`, beginning with the file that sorts first.
fn shortest_circle(imports: &Imports, start: &PathBuf) -> Option<String> {
    let mut routes = std::collections::VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(mut route) = routes.pop_front() {
        let used = &imports[route[route.len() - 1]];
        if used.contains_key(start) {
            let first = (0..route.len()).min_by_key(|&index| route[index])?;
            route.rotate_left(first);
            let steps = route.iter().zip(route.iter().cycle().skip(1));
            let step = |(from, to): (&&PathBuf, &&PathBuf)| {
                format!("{} -({})-> ", from.display(), imports[*from][*to])
            };
            return Some(steps.map(step).collect::<String>() + "back");
        }
        for next in used.keys().filter(|next| seen.insert(*next)) {
            routes.push_back([&route[..], &[next]].concat());
        }
    }
    None
}

/// The segments of a path, such as `crate::buffer::Output`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each name that a `use` brings in stands for.
    bindings: BTreeMap<String, Segments>,
    /// The paths in its code, and in each `use` that is no re-export.
    paths: Vec<Segments>,
    /// The types that it has an `impl` of their own for.
    implemented: Vec<Segments>,
}

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Cargo runs a test in the package's folder.
    fn read(root: &str) -> Self {
        let mut source = Self::default();
        source.read_file(Vec::new(), Path::new(root), Path::new(root).parent().unwrap());
        source
    }

    fn read_file(&mut self, path: Segments, file: &Path, folder: &Path) {
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.read_module(path, file, folder, &tokens(&text));
    }

    /// `folder` holds the files of the module's children.
    fn read_module(&mut self, path: Segments, file: &Path, folder: &Path, mut code: &[&str]) {
        let mut module = Module { file: file.into(), ..Module::default() };
        let mut is_public = false;
        while !code.is_empty() {
            let len = match *code {
                ["#", "[", "cfg", "(", "test", ..]
                | ["#", "[", "cfg", "(", "all", "(", "test", ..] => item_len(code),
                ["pub", "(", ..] => 1 + group_len(&code[1..]),
                ["mod", name, next @ (";" | "{"), ..] => {
                    let (child, folder) = ([&path[..], &[name.into()]].concat(), folder.join(name));
                    let len = item_len(code);
                    let files = [folder.join("mod.rs"), folder.with_extension("rs")];
                    if next == "{" {
                        self.read_module(child, file, &folder, &code[3..len - 1]);
                    } else if let Some(file) = files.iter().find(|file| file.exists()) {
                        self.read_file(child, file, &folder);
                    }
                    len
                }
                ["use", next, ..] if next != "<" => {
                    let len = code.iter().position(|&token| token == ";").unwrap();
                    for (name, target) in use_leaves(&[], &code[1..len]) {
                        if !is_public {
                            module.paths.push(target.clone());
                        }
                        module.bindings.insert(name, target);
                    }
                    len
                }
                ["impl", ..] => {
                    module.implemented.extend(inherent_impl(&code[1..]));
                    1
                }
                // A field or a method is no path.
                [".", name, ..] if name != "." => 2,
                [".", ".", ..] => 2,
                _ => {
                    let segments = leading_path(code);
                    let len = (2 * segments.len()).max(2) - 1;
                    module.paths.extend((!segments.is_empty()).then_some(segments));
                    len
                }
            };
            is_public = code[0] == "pub";
            code = &code[len..];
        }
        // A stub may have the name of the module that it stands in for.
        self.modules.entry(path).or_insert(module);
    }

    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (path, module) in &self.modules {
            let used = imports.entry(module.file.clone()).or_default();
            for name in &module.paths {
                if let Some(file) = self.file_of(path, name).filter(|file| *file != module.file) {
                    used.entry(file.into()).or_insert(name[name.len() - 1].clone());
                }
            }
        }
        imports
    }

    /// The file that defines what `name` means in the module at `from`. `None` for a module.
    fn file_of(&self, from: &[String], name: &[String]) -> Option<&Path> {
        let (mut at, mut name) = (from.to_vec(), name.to_vec());
        // `use log::log` would lead to itself for ever.
        for _ in 0..64 {
            let (first, rest) = name.split_first()?;
            let module = &self.modules[&at];
            let child = [&at[..], std::slice::from_ref(first)].concat();
            let is_child = self.modules.contains_key(&child);
            name = match (first.as_str(), module.bindings.get(first)) {
                ("crate" | "super" | "self", _) => {
                    match first.as_str() {
                        "crate" => at.clear(),
                        "super" => drop(at.pop()),
                        _ => {}
                    }
                    rest.to_vec()
                }
                // A function may have the name of its module.
                (_, Some(target)) if !is_child || rest.is_empty() => [target, rest].concat(),
                _ if is_child => {
                    at = child;
                    rest.to_vec()
                }
                _ => return Some(&module.file),
            };
        }
        None
    }
}

/// The names that the tree of a `use` binds, each with its whole path.
fn use_leaves(prefix: &[String], mut tree: &[&str]) -> Vec<(String, Segments)> {
    let mut leaves = Vec::new();
    while !tree.is_empty() {
        let (branch, rest) = tree.split_at(list_item_len(tree));
        tree = rest.get(1..).unwrap_or_default();
        let mut path = [prefix, &leading_path(branch)].concat();
        path.pop_if(|last| last == "self");
        match (branch.iter().position(|&token| token == "{"), branch) {
            (Some(open), _) => {
                leaves.extend(use_leaves(&path, &branch[open + 1..branch.len() - 1]))
            }
            (_, [.., "*"]) => leaves.push(("*".into(), [path, vec!["*".into()]].concat())),
            (_, [.., "as", alias]) => leaves.push(((*alias).into(), path)),
            _ => leaves.extend(path.last().cloned().map(|name| (name, path))),
        }
    }
    leaves
}

/// The type after an `impl`, unless that is of a trait or stands in a signature.
fn inherent_impl(code: &[&str]) -> Option<Segments> {
    let mut depth = 0;
    let mut outside_generics = Vec::new();
    for &token in code.iter().take_while(|&&token| token != "{" && token != "where") {
        depth += i32::from(token == "<");
        if depth == 0 {
            outside_generics.push(token);
        }
        depth -= i32::from(token == ">");
    }
    let path = leading_path(&outside_generics);
    let is_whole = 2 * path.len() == outside_generics.len() + 1;
    // `-> impl Trait {` is followed by statements, and a type's `impl` by items.
    let body = code.iter().position(|&token| token == "{")?;
    let has_items = matches!(code[body + 1], "pub" | "fn" | "const" | "async" | "#");
    (is_whole && has_items).then_some(path)
}

fn leading_path(code: &[&str]) -> Segments {
    let mut segments = Vec::new();
    for pair in code.chunks(2).take_while(|pair| pair[0].starts_with(is_in_word)) {
        segments.push(pair[0].to_owned());
        if pair.get(1) != Some(&"::") {
            break;
        }
    }
    segments
}

/// The length of the bracketed group that `code` starts with, or else 1.
fn group_len(code: &[&str]) -> usize {
    let mut depth = 0;
    let closes = |token: &&str| {
        depth += i32::from(matches!(*token, "(" | "[" | "{"));
        depth -= i32::from(matches!(*token, ")" | "]" | "}"));
        depth <= 0
    };
    code.iter().position(closes).unwrap() + 1
}

/// The length of what comes before the next comma outside brackets.
fn list_item_len(code: &[&str]) -> usize {
    let mut len = 0;
    while code.get(len).is_some_and(|&token| token != ",") {
        len += group_len(&code[len..]);
    }
    len
}

/// The length of an item, a field or a statement, with its attributes.
fn item_len(code: &[&str]) -> usize {
    let (mut len, mut is_field) = (0, true);
    while let Some(&token) = code.get(len).filter(|&&token| token != "}") {
        len += group_len(&code[len..]);
        is_field &= !matches!(token, "fn" | "impl" | "struct" | "enum" | "type" | "let" | "static");
        if token == ";" || token == "{" || token == "," && is_field {
            break;
        }
    }
    len
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Words and punctuation, without comments, strings and characters.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let through =
            |start: usize, end: &str| start + text[start..].find(end).unwrap() + end.len();
        let word_len = text.find(|letter| !is_in_word(letter)).unwrap_or(text.len());
        let hashes = text[word_len..].bytes().take_while(|&byte| byte == b'#').count();
        let is_raw = matches!(&text[..word_len], "r" | "br" | "cr")
            && text[word_len + hashes..].starts_with('"');
        let (len, is_token) = match text.as_bytes() {
            [b'/', b'/', ..] => (through(2, "\n"), false),
            [b'/', b'*', ..] => (through(2, "*/"), false),
            _ if is_raw => {
                (through(word_len + hashes + 1, &format!("\"{}", "#".repeat(hashes))), false)
            }
            [b'"', rest @ ..] => {
                let mut len = 0;
                while rest[len] != b'"' {
                    len += 1 + usize::from(rest[len] == b'\\');
                }
                (len + 2, false)
            }
            [b'\'', b'\\', ..] => (through(3, "'"), false),
            [b'\'', ..] if text.chars().nth(2) == Some('\'') => (through(1, "'"), false),
            [b':', b':', ..] | [b'-', b'>', ..] => (2, true),
            _ if word_len > 0 => (word_len, true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        if is_token {
            tokens.push(&text[..len]);
        }
        text = &text[len..];
    }
    tokens
}
