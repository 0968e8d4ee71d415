//! The state of a file, a link or a directory tree, as a snapshot holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use belay_core::Digest;
use sha2::{Digest as _, Sha256};

/// The set-user-ID and set-group-ID bits.
pub(super) const SET_ID: u32 = 0o6000;

pub(super) enum Node {
    File(File),
    Link {
        target: String,
        owner: Option<FileOwner>,
    },
    Directory(Directory),
    /// The [fingerprint](Node::fingerprint) of a directory with too many entries to list.
    Summary(Digest),
}

pub(super) struct File {
    pub(super) mode: u32,
    /// It has an owner whenever the mode has a [`SET_ID`] bit. Under another owner, such a file would run with rights
    /// that it never had.
    pub(super) attributes: Attributes,
    /// The number of its hard links, if that is more than one.
    pub(super) links: Option<u64>,
    pub(super) data: Data,
}

pub(super) struct Directory {
    pub(super) mode: u32,
    pub(super) attributes: Attributes,
    pub(super) children: BTreeMap<String, Node>,
}

pub(super) enum Data {
    Bytes(Vec<u8>),
    /// The ledger has the bytes, under the digest `chunks`.
    Stored {
        size: u64,
        sha256: Digest,
        chunks: Digest,
    },
    /// Stands in for bytes that are only compared.
    Digest {
        size: u64,
        sha256: Digest,
    },
}

/// `None` is a fact that the snapshot does not record.
#[derive(Default)]
pub(super) struct Attributes {
    pub(super) owner: Option<FileOwner>,
    pub(super) xattrs: Option<Xattrs>,
}

/// Extended attributes, by name.
pub(super) type Xattrs = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct FileOwner {
    pub(super) user: u32,
    pub(super) group: u32,
}

impl Data {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Stored { size, .. } | Self::Digest { size, .. } => *size,
        }
    }

    pub(super) fn sha256(&self) -> Digest {
        match self {
            Self::Bytes(bytes) => Digest::from_bytes(Sha256::digest(bytes).into()),
            Self::Stored { sha256, .. } | Self::Digest { sha256, .. } => *sha256,
        }
    }
}

impl Attributes {
    /// Says whether `found` agrees with each fact that is recorded here.
    pub(super) fn matches(&self, found: &Self) -> bool {
        (self.owner.is_none() || self.owner == found.owner) && (self.xattrs.is_none() || self.xattrs == found.xattrs)
    }
}

impl Node {
    pub(super) fn as_directory(&self) -> Option<&Directory> {
        if let Self::Directory(directory) = self { Some(directory) } else { None }
    }

    /// Says whether it has all the bytes that a restore needs.
    pub(super) fn is_whole(&self) -> bool {
        match self {
            Self::File(file) => !matches!(file.data, Data::Digest { .. }),
            Self::Link { .. } => true,
            Self::Directory(directory) => directory.children.values().all(Self::is_whole),
            Self::Summary(_) => false,
        }
    }

    /// Hashes the whole state. The hash is the same whether the state is held as bytes, as digests or as a summary.
    pub(super) fn fingerprint(&self) -> Digest {
        let mut hash = Fingerprint::default();
        match self {
            Self::Summary(fingerprint) => return *fingerprint,
            Self::File(file) => {
                hash.add(b"file");
                hash.add_metadata(file.mode, &file.attributes);
                hash.add(&file.links.unwrap_or(1).to_be_bytes());
                hash.add(file.data.sha256().as_bytes());
            }
            Self::Link { target, owner } => {
                hash.add(b"link");
                hash.add_metadata(0, &Attributes { owner: *owner, xattrs: None });
                hash.add(target.as_bytes());
            }
            Self::Directory(directory) => {
                hash.add(b"directory");
                hash.add_metadata(directory.mode, &directory.attributes);
                for (name, child) in &directory.children {
                    hash.add(name.as_bytes());
                    hash.add(child.fingerprint().as_bytes());
                }
            }
        }
        Digest::from_bytes(hash.0.finalize().into())
    }
}

/// Returns the first entry at or below `path` in which two states differ.
pub(super) fn first_difference(a: Option<&Node>, b: Option<&Node>, path: &Path) -> Option<PathBuf> {
    let (Some(Node::Directory(a)), Some(Node::Directory(b))) = (a, b) else {
        return (a.map(Node::fingerprint) != b.map(Node::fingerprint)).then(|| path.to_owned());
    };
    if a.mode != b.mode || !a.attributes.matches(&b.attributes) {
        return Some(path.to_owned());
    }
    let names: BTreeSet<_> = a.children.keys().chain(b.children.keys()).collect();
    names.into_iter().find_map(|name| first_difference(a.children.get(name), b.children.get(name), &path.join(name)))
}

#[derive(Default)]
struct Fingerprint(Sha256);

impl Fingerprint {
    /// Each part goes in with its length, so that two lists of parts never give the same bytes.
    fn add(&mut self, part: &[u8]) {
        self.0.update((part.len() as u64).to_be_bytes());
        self.0.update(part);
    }

    fn add_metadata(&mut self, mode: u32, attributes: &Attributes) {
        self.add(&mode.to_be_bytes());
        let owner = attributes.owner.map(|owner| [owner.user.to_be_bytes(), owner.group.to_be_bytes()].concat());
        self.add(&owner.unwrap_or_default());
        self.add(&(attributes.xattrs.as_ref().map_or(0, BTreeMap::len) as u64).to_be_bytes());
        for (name, value) in attributes.xattrs.iter().flatten() {
            self.add(name.as_bytes());
            self.add(value);
        }
    }
}
