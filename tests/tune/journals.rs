//! What each release has tuned, this one reverts.
//!
//! `tests/fixtures/journals/VERSION/` holds what that release's `apply` left on [`busy_tree`] with
//! every step: its journal, and in `host.json` each other path that it made, changed or removed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use corelane::internal::host::tune::{self, JOURNAL, Step};

use crate::apply::busy_tree;
use crate::fixtures::{Simulator, Tree, only};

/// The text of each file, or `None` for a path that is gone. A folder's path ends with a slash.
type Changes = BTreeMap<String, Option<String>>;

fn releases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/journals")
}

fn restore(tree: &Tree, release: &Path) {
    let changes: Changes =
        serde_json::from_slice(&fs::read(release.join("host.json")).unwrap()).unwrap();
    for (name, text) in changes {
        let path = tree.path(&name);
        match text {
            Some(_) if name.ends_with('/') => fs::create_dir_all(path).unwrap(),
            Some(text) => fs::write(path, text).unwrap(),
            None if path.is_dir() => fs::remove_dir_all(path).unwrap(),
            None if path.exists() => fs::remove_file(path).unwrap(),
            None => {}
        }
    }
    fs::copy(release.join("journal.json"), tree.path(JOURNAL)).unwrap();
}

#[test]
fn a_host_that_any_release_has_tuned_is_reverted() {
    let releases: Vec<_> = fs::read_dir(releases()).unwrap().map(Result::unwrap).collect();
    assert!(releases.len() >= 2);
    // The timer may or may not have run since the upgrade.
    for (release, is_reapplied) in releases.iter().flat_map(|one| [(one, false), (one, true)]) {
        let tree = busy_tree();
        let (host, before) = (Simulator::new(&tree), tree.snapshot());
        restore(&tree, &release.path());
        assert!(tree.changes_since(&before).len() > 50);
        if is_reapplied {
            assert_eq!(tune::reapply(&host, &mut drop).unwrap().unwrap().failed, 0);
        }
        assert_eq!(tune::revert(&host, &mut drop).unwrap().unwrap().failed, 0);
        assert_eq!(tree.changes_since(&before), [""; 0], "{release:?}");
    }
}

#[test]
#[ignore = "writes the fixture of this version, which is done once, at its release"]
fn record_this_release() {
    let tree = busy_tree();
    let (host, before) = (Simulator::new(&tree), tree.snapshot());
    assert_eq!(tune::apply(&host, &only(Step::ALL), &mut drop).unwrap().failed, 0);

    let mut changes = Changes::new();
    for name in tree.changes_since(&before) {
        let path = tree.path(&name);
        if path.is_dir() {
            changes.insert(name + "/", Some(String::new()));
        } else if path != tree.path(JOURNAL) {
            changes.insert(name, fs::read_to_string(path).ok());
        }
    }
    let folder = releases().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&folder).unwrap();
    fs::copy(tree.path(JOURNAL), folder.join("journal.json")).unwrap();
    let text = serde_json::to_string_pretty(&changes).unwrap();
    fs::write(folder.join("host.json"), text + "\n").unwrap();
}
