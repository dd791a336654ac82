//! Finds the files that can answer for a name: the file itself, and its compressed siblings.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;

use super::cache::Key;
use super::folder::Node;
use super::hashing;
use super::hot::LIFETIME;
use super::listing::Listing;
use super::media_type::content_type;
use super::options::Options;
use super::resource::{Resource, Variant};
use super::snapshot::{Access, Found, Snapshot};
use super::stamp::{FileTime, SECOND, Stamp};
use super::version::{Progress, Version};
use crate::sys::Time;

/// Each content coding and its siblings' suffix, best first.
const SIBLINGS: [(&str, &[u8]); 3] = [("br", b".br"), ("zstd", b".zst"), ("gzip", b".gz")];

/// How much older than its file a sibling may be. Bundlers and checkouts write the two in any order.
const SIBLING_TOLERANCE: FileTime = 2 * SECOND;

/// What a request needs of a look-up.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The request has an `Accept-Encoding`.
    pub(super) accepts_coding: bool,
    /// The worker has served the name a moment ago.
    pub(super) is_hot: bool,
}

/// The files under one name. Large ones may lack their digests yet.
pub(super) struct Lookup {
    content_type: String,
    cache_control: Option<String>,
    plain: Snapshot,
    siblings: Vec<(&'static str, Snapshot)>,
    /// All the snapshots may serve later requests too.
    is_kept: bool,
}

impl Lookup {
    pub(super) fn new(
        options: &Options,
        asked: &[u8],
        needs: Needs,
        access: Access,
    ) -> io::Result<Found<Self>> {
        let is_index = matches!(asked, [] | [.., b'/']);
        let index;
        let name = if is_index {
            index = [asked, b"index.html"].concat();
            &index
        } else {
            asked
        };
        let mut plain = match Snapshot::open(options, name, access)? {
            Found::File(plain) => plain,
            Found::Folder if !is_index => return Ok(Found::Folder),
            _ if is_index && options.lists_folders => return Self::list(options, asked, access),
            Found::Folder | Found::Nothing => return Ok(Found::Nothing),
        };
        let was_just_asked = plain.version.asked().is_some_and(|at| Time::now() < at + LIFETIME);
        let mut is_kept = (needs.is_hot || was_just_asked) && !options.budget.is_zero();
        is_kept = is_kept && plain.keep(options, access)?;

        let mut siblings = Vec::new();
        // For a client that accepts no coding, siblings decide only about `Vary`.
        if needs.accepts_coding || is_kept || !plain.version.had_no_siblings.load(Relaxed) {
            siblings = open_siblings(options, name, &plain.version, access)?;
        }
        for (_, sibling) in &mut siblings {
            is_kept = is_kept && sibling.keep(options, access)?;
        }
        Ok(Found::File(Self {
            content_type: content_type(name, options.charset.as_deref()),
            cache_control: options.cache_control(name),
            plain,
            siblings,
            is_kept,
        }))
    }

    /// The listing of the folder `name`, which is empty or ends in a slash.
    fn list(options: &Options, name: &[u8], access: Access) -> io::Result<Found<Self>> {
        if let Access::Worker(_) = access {
            return Err(ErrorKind::WouldBlock.into());
        }
        let Node::Folder(fd) = options.folder.open(name.strip_suffix(b"/").unwrap_or(name))? else {
            return Ok(Found::Nothing);
        };
        let page = Listing::read(&options.folder, name, &fd)?.to_string();
        let charge = options.budget.charge(page.len(), false);
        let (is_kept, page) = match charge {
            Some(charge) => (true, charge.holding(page.into_bytes()).handle()),
            None => (false, page.into()),
        };
        Ok(Found::File(Self {
            content_type: "text/html; charset=utf-8".into(),
            cache_control: None,
            plain: Snapshot::of_bytes(Stamp::default(), page),
            siblings: Vec::new(),
            is_kept,
        }))
    }

    fn unhashed(&self) -> impl Iterator<Item = &Snapshot> {
        let all = self.siblings.iter().map(|(_, sibling)| sibling).chain([&self.plain]);
        all.filter(|snapshot| snapshot.version.digest.get().is_none())
    }

    pub(super) fn is_hashed(&self) -> bool {
        self.unhashed().next().is_none()
    }

    /// Has the files hashed, and waits a moment for that.
    pub(super) async fn hash(&self) {
        let begin = |snapshot: &Snapshot| {
            Some(hashing::until(Progress::Overdue, snapshot.file.as_ref()?, &snapshot.version))
        };
        for hashing in self.unhashed().filter_map(begin).collect::<Vec<_>>() {
            hashing.await;
        }
    }

    pub(super) fn into_resource(self) -> Resource {
        let is_kept = self.is_kept && self.is_hashed();
        let Self { content_type, cache_control, plain, mut siblings, .. } = self;
        retain_current(&mut siblings, &plain.version);
        let siblings = siblings.into_iter();
        Resource {
            siblings: siblings.map(|(coding, it)| Variant::new(it, Some(coding))).collect(),
            plain: Variant::new(plain, None),
            content_type,
            cache_control,
            is_kept,
            compressed: Default::default(),
        }
    }
}

fn open_siblings(
    options: &Options,
    name: &[u8],
    plain: &Version,
    access: Access,
) -> io::Result<Vec<(&'static str, Snapshot)>> {
    // Most files have no sibling, and gain none while their folder stays as it is.
    let folder = if let Access::Worker(root) = access { root.folder_state(name) } else { None };
    if folder == Some(Key(plain.folder_without_siblings.load(Relaxed))) {
        return Ok(Vec::new());
    }
    let (mut siblings, mut has_any_name) = (Vec::new(), false);
    for (coding, suffix) in SIBLINGS {
        // A browser shows an `.svgz` only if its gzip is declared, so it is its own sibling.
        let suffix = if coding == "gzip" && name.ends_with(b".svgz") { b"" } else { suffix };
        let found = Snapshot::open(options, &[name, suffix].concat(), access);
        has_any_name |= !matches!(found, Ok(Found::Nothing));
        match found {
            // No coding gives an empty file, so that one is waiting for its writer.
            Ok(Found::File(sibling)) if sibling.len() > 0 => siblings.push((coding, sibling)),
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    plain.had_no_siblings.store(siblings.is_empty(), Relaxed);
    if let Some(Key(state)) = folder.filter(|_| !has_any_name) {
        plain.folder_without_siblings.store(state, Relaxed);
    }
    Ok(siblings)
}

/// Leaves only the siblings that were made from this version of their file.
fn retain_current(siblings: &mut Vec<(&'static str, Snapshot)>, plain: &Version) {
    let outdated_gzip = siblings.iter().find(|(_, it)| holds(&it.version, plain) == Some(false));
    let outdated_at = outdated_gzip.map(|(_, gzip)| gzip.version.stamp.modified);
    siblings.retain(|(_, sibling)| {
        // The other codings have no checksum, so times have to tell.
        holds(&sibling.version, plain).unwrap_or_else(|| {
            let modified = sibling.version.stamp.modified;
            let is_of_outdated_build =
                outdated_at.is_some_and(|at| modified - at <= SIBLING_TOLERANCE);
            !is_of_outdated_build && plain.stamp.modified - modified <= SIBLING_TOLERANCE
        })
    });
}

/// Whether `sibling` holds the content of `plain`. `None` unless it is a gzip file, and both are hashed.
fn holds(sibling: &Version, plain: &Version) -> Option<bool> {
    // An `.svgz` is its own sibling.
    if sibling.stamp.identity == plain.stamp.identity {
        return Some(true);
    }
    sibling.digest.get()?.is_gzip_of(plain.digest.get()?)
}
