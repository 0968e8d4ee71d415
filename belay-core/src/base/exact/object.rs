//! The members of a JSON object, in their order.

use std::{fmt, mem, vec};

use super::{Json, Text};

/// The members of an object, in the order in which they were written or added. No key appears twice.
#[derive(Clone, Default)]
pub struct Object {
    members: Vec<(Text, Json)>,
    /// The positions of the members in the order of their keys, or nothing while that is their own order. Keys are
    /// found by binary search, because a hash table would need randomness to stand up to chosen keys.
    by_key: Box<[usize]>,
}

impl Object {
    /// Makes an object with no members.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts the members.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Says whether there are none.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Returns the value under a key.
    pub fn get(&self, key: &str) -> Option<&Json> {
        Some(&self.members[self.position(key)?].1)
    }

    /// Returns the value under a key, to change it.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Json> {
        let position = self.position(key)?;
        Some(&mut self.members[position].1)
    }

    /// Says whether there is a value under a key.
    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// Sets a member. A new one goes last, and an old one keeps its place. To add many, use `extend`, which sorts the
    /// keys only once.
    pub fn insert(&mut self, key: &str, value: impl Into<Json>) {
        *self.get_or_insert(key, Json::Null) = value.into();
    }

    /// Returns the value under a key, after adding `default` if there is none.
    pub fn get_or_insert(&mut self, key: &str, default: impl Into<Json>) -> &mut Json {
        let position = self.position(key).unwrap_or_else(|| {
            self.members.push((key.into(), default.into()));
            self.index();
            self.members.len() - 1
        });
        &mut self.members[position].1
    }

    /// Takes a member out. The others keep their order.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let (_, value) = self.members.remove(self.position(key)?);
        self.index();
        Some(value)
    }

    /// Keeps only the members for which `keep` holds.
    pub fn retain(&mut self, mut keep: impl FnMut(&Text, &mut Json) -> bool) {
        self.members.retain_mut(|(key, value)| keep(key, value));
        self.index();
    }

    /// Lists the members in their order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Json)> + Clone {
        self.members.iter().map(|(key, value)| (key, value))
    }

    /// Lists the members in their order, to change their values.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Text, &mut Json)> {
        self.members.iter_mut().map(|(key, value)| (&*key, value))
    }

    /// Lists the keys in their order.
    pub fn keys(&self) -> impl Iterator<Item = &Text> {
        self.iter().map(|(key, _)| key)
    }

    /// Lists the values in their order.
    pub fn values(&self) -> impl Iterator<Item = &Json> {
        self.iter().map(|(_, value)| value)
    }

    pub(crate) fn as_slice(&self) -> &[(Text, Json)] {
        &self.members
    }

    /// Returns the value under a key that may hold half of a surrogate pair.
    pub(crate) fn get_exact(&self, key: &Text) -> Option<&Json> {
        Some(&self.members[self.search(|other| other.cmp(key))?].1)
    }

    /// Lists the members in the order of their keys.
    pub(crate) fn sorted(&self) -> impl Iterator<Item = (&Text, &Json)> {
        (0..self.len()).map(|rank| {
            let (key, value) = &self.members[self.by_key.get(rank).copied().unwrap_or(rank)];
            (key, value)
        })
    }

    pub(crate) fn is_sorted(&self) -> bool {
        self.by_key.is_empty()
    }

    /// Returns the position of each member, in the order of the keys; nothing if the members are sorted. It describes
    /// the order without naming a key.
    pub(crate) fn order(&self) -> &[usize] {
        &self.by_key
    }

    /// Returns the same members in an [order](Object::order) that another object with these keys had.
    pub(crate) fn in_order(&self, order: &[usize]) -> Self {
        let place = |(rank, (key, value)): (usize, (&Text, &Json))| {
            (order.get(rank).copied().unwrap_or(rank), (key.clone(), value.clone()))
        };
        let mut placed: Vec<_> = self.sorted().enumerate().map(place).collect();
        placed.sort_by_key(|(position, _)| *position);
        placed.into_iter().map(|(_, member)| member).collect()
    }

    /// Makes an object, and says whether a key was repeated. Such a key has its first place and its last value.
    pub(super) fn from_members(members: Vec<(Text, Json)>) -> (Self, bool) {
        let mut object = Self { members, by_key: Box::default() };
        object.index();
        let is_repeat = |pair: &[usize]| object.members[pair[0]].0 == object.members[pair[1]].0;
        let has_repeats = object.by_key.windows(2).any(is_repeat);
        if has_repeats {
            object.merge_repeats();
        }
        (object, has_repeats)
    }

    fn merge_repeats(&mut self) {
        let mut is_kept = vec![true; self.len()];
        let mut first = self.by_key[0];
        for &position in &self.by_key[1..] {
            if self.members[position].0 == self.members[first].0 {
                self.members[first].1 = self.members[position].1.take();
                is_kept[position] = false;
            } else {
                first = position;
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.retain(|_, _| is_kept.next().unwrap_or(true));
    }

    fn index(&mut self) {
        self.by_key = Box::default();
        if !self.members.is_sorted_by(|a, b| a.0 < b.0) {
            self.by_key = (0..self.len()).collect();
            // The sort is stable, so a repeated key's positions stay in order.
            self.by_key.sort_by_key(|position| &self.members[*position].0);
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        // A text with a half sorts after the well-formed one that reads the same.
        self.search(|other| (other.as_str(), !other.is_well_formed()).cmp(&(key, false)))
    }

    fn search(&self, compare: impl Fn(&Text) -> std::cmp::Ordering) -> Option<usize> {
        if self.is_sorted() {
            return self.members.binary_search_by(|(key, _)| compare(key)).ok();
        }
        let rank = self.by_key.binary_search_by(|position| compare(&self.members[*position].0)).ok()?;
        Some(self.by_key[rank])
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.sorted().eq(other.sorted())
    }
}

impl<K: Into<Text>, V: Into<Json>> FromIterator<(K, V)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self::from_members(members.into_iter().map(|(key, value)| (key.into(), value.into())).collect()).0
    }
}

impl Extend<(Text, Json)> for Object {
    fn extend<I: IntoIterator<Item = (Text, Json)>>(&mut self, members: I) {
        *self = mem::take(self).into_iter().chain(members).collect();
    }
}

impl IntoIterator for Object {
    type Item = (Text, Json);
    type IntoIter = vec::IntoIter<(Text, Json)>;

    fn into_iter(self) -> Self::IntoIter {
        self.members.into_iter()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
