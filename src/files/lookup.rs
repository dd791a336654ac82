//! Finds the files that can answer for a name: the file itself, and its compressed siblings.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;

use super::budget::DecoderPermit;
use super::digest::{Hasher, Packing};
use super::folder::Node;
use super::hashing;
use super::hot::LIFETIME;
use super::key::Key;
use super::listing::Listing;
use super::media_type::content_type;
use super::options::Options;
use super::resource::{Resource, Variant};
use super::snapshot::{Access, Found, Snapshot};
use super::stamp::Stamp;
use super::version::{Progress, Version};
use crate::compression::Unpacker;
use crate::message::ResponseCoding;
use crate::sys::Time;

/// Each content coding and its siblings' suffix, best first.
const SIBLINGS: [(ResponseCoding, &[u8]); 3] = [
    (ResponseCoding::Brotli, b".br"),
    (ResponseCoding::Zstd, b".zst"),
    (ResponseCoding::Gzip, b".gz"),
];

/// What a request needs of a look-up.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The request has an `Accept-Encoding`.
    pub(super) accepts_coding: bool,
    /// The worker has served the name a moment ago.
    pub(super) is_hot: bool,
}

struct Sibling {
    coding: ResponseCoding,
    /// `None` for a file that is its own sibling.
    packing: Option<Packing>,
    snapshot: Snapshot,
}

impl Sibling {
    /// Whether it has the content of `plain`. `None` until both are hashed.
    fn holds(&self, plain: &Version) -> Option<bool> {
        if self.packing.is_none() {
            return Some(true);
        }
        Some(self.snapshot.version.digest.get()?.unpacks_to(plain.digest.get()?))
    }
}

/// The files under one name. Large ones and siblings may lack their digests yet.
pub(super) struct Lookup {
    content_type: String,
    cache_control: Option<String>,
    plain: Snapshot,
    siblings: Vec<Sibling>,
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
        let mut plain = match Snapshot::open(options, name, None, access)? {
            Found::File(plain) => plain,
            Found::Folder if !is_index => return Ok(Found::Folder),
            _ if is_index && options.lists_folders => return Self::list(options, asked, access),
            Found::Folder | Found::Nothing => return Ok(Found::Nothing),
        };
        let now = Time::now();
        let was_just_asked = plain.version.asked().is_some_and(|at| now < at + LIFETIME);
        let mut is_kept = (needs.is_hot || was_just_asked) && !options.budget.is_zero();
        is_kept = is_kept && plain.keep(options, access)?;

        let mut siblings = Vec::new();
        // For a client that accepts no coding, siblings decide only about `Vary`.
        if needs.accepts_coding || is_kept || !plain.version.had_no_siblings.load(Relaxed) {
            siblings = open_siblings(options, name, &plain.version, access)?;
        }
        for sibling in &mut siblings {
            is_kept = is_kept && sibling.snapshot.keep(options, access)?;
        }
        if !is_kept && plain.version.is_warm(now) {
            plain.keep_content(options, access, now)?;
            for sibling in siblings.iter_mut().filter(|it| it.holds(&plain.version) == Some(true)) {
                sibling.snapshot.keep_content(options, access, now)?;
            }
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

    fn unhashed(&self) -> impl Iterator<Item = (&Snapshot, Option<Packing>)> {
        let siblings = self.siblings.iter().map(|sibling| (&sibling.snapshot, sibling.packing));
        let all = [(&self.plain, None)].into_iter().chain(siblings);
        all.filter(|(snapshot, _)| snapshot.version.digest.get().is_none())
    }

    pub(super) fn is_hashed(&self) -> bool {
        self.unhashed().next().is_none()
    }

    /// Has the files hashed, and waits a moment for that.
    pub(super) async fn hash(&mut self, options: &Options) {
        if self.is_hashed() {
            return;
        }
        // Many requests may wait for one file, and should not have a descriptor each.
        let siblings = self.siblings.iter_mut().map(|sibling| &mut sibling.snapshot);
        let share = |snapshot: &mut Snapshot| {
            let shared = snapshot.shared_file(&options.folder)?;
            snapshot.file = Some(shared.get()?);
            Some(shared)
        };
        let _shared: Vec<_> = siblings.chain([&mut self.plain]).map(share).collect();
        let bound = options.budget.bound();
        let begin = |(snapshot, packing): (&Snapshot, Option<Packing>)| {
            let new_hasher = || {
                let Some(packing) = packing else { return Some(Hasher::default()) };
                let memory = Unpacker::memory(packing.coding, packing.plain_len);
                Some(Hasher::of_sibling(packing, DecoderPermit::new(memory, bound)?))
            };
            let (file, version) = (snapshot.file.as_ref()?, &snapshot.version);
            Some(hashing::until(Progress::Overdue, file, version, &new_hasher))
        };
        for hashing in self.unhashed().filter_map(begin).collect::<Vec<_>>() {
            hashing.await;
        }
    }

    pub(super) fn into_resource(self) -> Resource {
        let is_kept = self.is_kept && self.is_hashed();
        let Self { content_type, cache_control, plain, siblings, .. } = self;
        let (mut current, mut varies) = (Vec::new(), false);
        for sibling in siblings {
            let holds = sibling.holds(&plain.version);
            varies |= holds != Some(false);
            if holds == Some(true) {
                current.push(Variant::new(sibling.snapshot, Some(sibling.coding.name())));
            } else {
                // The cache would otherwise forget the version, which would be unpacked again.
                sibling.snapshot.version.note_request(Time::now());
            }
        }
        Resource {
            siblings: current,
            varies,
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
) -> io::Result<Vec<Sibling>> {
    // Most files have no sibling, and gain none while their folder stays as it is.
    let folder = if let Access::Worker(root) = access { root.folder_state(name) } else { None };
    if folder == Some(Key(plain.folder_without_siblings.load(Relaxed))) {
        return Ok(Vec::new());
    }
    let (mut siblings, mut has_any_name) = (Vec::new(), false);
    for (coding, suffix) in SIBLINGS.into_iter().filter(|(coding, _)| Unpacker::knows(*coding)) {
        // A browser shows an `.svgz` only if its gzip is declared, so it is its own sibling.
        let (suffix, packing) = if coding == ResponseCoding::Gzip && name.ends_with(b".svgz") {
            (&b""[..], None)
        } else {
            (suffix, Some(Packing { coding, plain_len: plain.stamp.len }))
        };
        let found = Snapshot::open(options, &[name, suffix].concat(), packing, access);
        has_any_name |= !matches!(found, Ok(Found::Nothing));
        match found {
            // No coding gives an empty file, so that one is waiting for its writer.
            Ok(Found::File(snapshot)) if snapshot.len() > 0 => {
                siblings.push(Sibling { coding, packing, snapshot })
            }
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
