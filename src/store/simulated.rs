//! A disk and a bucket in memory that fail on command, for tests.

use super::bucket::{Bucket, Condition, Listed, Object, Objects};
use super::disk::Disk;
use super::folder::Folder;
use super::{Lock, Store};
use crate::error::{Error, Result};
use rand::prelude::*;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

/// How the chosen operation goes wrong.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    /// Counted from 0 over the operations that change something.
    pub at: usize,
    /// It takes effect, and reports failure all the same.
    pub lands: bool,
    /// The process dies there, so nothing after it takes effect.
    pub kills: bool,
}

#[derive(Clone, Default)]
pub struct Medium {
    pub faults: Vec<Fault>,
    pub operations: usize,
    pub is_versioned: bool,
    pub ignores_conditions: bool,
    /// Each file as the cache has it, and as the disk does.
    files: Vec<(Vec<u8>, Vec<u8>)>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
}

#[derive(Clone, Default)]
pub struct Simulated(Arc<Mutex<Medium>>);

impl Simulated {
    pub fn medium(&self) -> MutexGuard<'_, Medium> {
        self.0.lock().unwrap()
    }

    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.medium().clone())))
    }

    /// Small segments, so that tests cross from one to the next.
    pub fn store(&self, as_bucket: bool) -> Box<dyn Store> {
        if as_bucket {
            Box::new(Bucket::new(self.clone(), None, false))
        } else {
            Box::new(Folder::new(self.clone(), 3000))
        }
    }

    /// Keeps what was synced, and of the rest any names, any lengths and any sectors.
    pub fn lose_power(&self, rng: &mut StdRng, chance_kept: f64) {
        let medium = &mut *self.medium();
        for (cached, synced) in &mut medium.files {
            let length = if rng.random_bool(chance_kept) {
                cached.len()
            } else if rng.random_bool(chance_kept) {
                rng.random_range(cached.len().min(synced.len())..=cached.len())
            } else {
                synced.len()
            };
            synced.resize(length, 0);
            for (old, new) in synced.chunks_mut(512).zip(cached.chunks(512)).filter(|_| rng.random_bool(chance_kept)) {
                let both = old.len().min(new.len());
                old[..both].copy_from_slice(&new[..both]);
            }
            cached.clone_from(synced);
        }
        for folder in ["", "segments"].into_iter().filter(|_| rng.random_bool(chance_kept)) {
            medium.sync_names(folder);
        }
        medium.names.clone_from(&medium.synced_names);
    }

    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let medium = self.medium();
        medium.names.iter().map(|(name, &file)| (name.clone(), medium.files[file].0.clone())).collect()
    }

    /// Changes a file behind the store's back. None removes it.
    pub fn tamper(&self, name: &str, bytes: Option<Vec<u8>>) {
        let medium = &mut *self.medium();
        match bytes {
            Some(bytes) => *medium.file(name) = (bytes.clone(), bytes),
            None => medium.remove(name),
        }
    }

    fn change<T>(&self, act: impl FnOnce(&mut Medium) -> T) -> io::Result<T> {
        let medium = &mut *self.medium();
        let at = medium.operations;
        medium.operations += 1;
        let is_dead = medium.faults.iter().any(|fault| fault.kills && fault.at < at);
        let fault = medium.faults.iter().find(|fault| fault.at == at).copied();
        if !is_dead && fault.is_none() {
            return Ok(act(medium));
        }
        if !is_dead && fault.is_some_and(|fault| fault.lands) {
            act(medium);
        }
        Err(io::Error::other("injected fault"))
    }

    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let medium = self.medium();
        medium.names.get(name).map(|&file| medium.files[file].0.clone())
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::new();
        for name in self.medium().names.keys() {
            let (own_folder, file) = name.rsplit_once('/').unwrap_or(("", name));
            if own_folder == folder {
                names.push(file.to_owned());
            }
        }
        names
    }
}

impl Medium {
    fn file(&mut self, name: &str) -> &mut (Vec<u8>, Vec<u8>) {
        let file = *self.names.entry(name.into()).or_insert(self.files.len());
        self.files.resize(self.files.len().max(file + 1), Default::default());
        &mut self.files[file]
    }

    fn remove(&mut self, name: &str) {
        self.names.remove(name);
    }

    fn sync_names(&mut self, folder: &str) {
        let is_inside = |name: &str| name.rsplit_once('/').map_or("", |(own, _)| own) == folder;
        self.synced_names.retain(|name, _| !is_inside(name));
        self.synced_names.extend(self.names.clone().into_iter().filter(|(name, _)| is_inside(name)));
    }
}

impl Disk for Simulated {
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from("simulated").join(name)
    }

    fn lock(&self, _: bool) -> io::Result<Lock> {
        Ok(Lock(None))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(self.names_in(folder))
    }

    fn len(&self, name: &str) -> io::Result<Option<u64>> {
        Ok(self.bytes(name).map(|bytes| bytes.len() as u64))
    }

    fn read(&self, name: &str, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        Ok(self
            .bytes(name)
            .ok_or(io::ErrorKind::NotFound)?
            .into_iter()
            .skip(offset as usize)
            .take(length as usize)
            .collect())
    }

    fn write(&self, name: &str, pieces: &[(u64, &[u8])]) -> io::Result<()> {
        for &(offset, bytes) in pieces {
            self.change(|medium| {
                let cached = &mut medium.file(name).0;
                let end = offset as usize + bytes.len();
                cached.resize(cached.len().max(end), 0);
                cached[offset as usize..end].copy_from_slice(bytes);
            })?;
        }
        Ok(())
    }

    fn write_durably(&self, name: &str, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let front = pieces[0];
        let bodies = pieces[1..].concat();
        self.write(name, &[(offset, front), (offset + front.len() as u64, &bodies)])?;
        self.sync(name)
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.change(|medium| medium.file(name).0.resize(length as usize, 0))
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.change(|medium| {
            let (cached, synced) = medium.file(name);
            synced.clone_from(cached);
        })
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.change(|medium| medium.sync_names(folder))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|medium| {
            if let Some(file) = medium.names.remove(from) {
                medium.names.insert(to.into(), file);
            }
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|medium| medium.remove(name))
    }
}

fn tag(bytes: &[u8]) -> Option<String> {
    Some(crate::evidence::Digest::of(bytes).short())
}

impl Objects for Simulated {
    fn url(&self) -> String {
        "s3://simulated".into()
    }

    fn list(&self, folder: &str, after: &str, most: usize) -> Result<Vec<Listed>> {
        let listed = |name: String| {
            let bytes = self.bytes(&format!("{folder}/{name}")).unwrap();
            Listed { name, size: bytes.len() as u64, tag: tag(&bytes) }
        };
        Ok(self.names_in(folder).into_iter().filter(|name| name.as_str() > after).take(most).map(listed).collect())
    }

    fn get(&self, key: &str, most: Option<u64>) -> Result<Option<Object>> {
        Ok(self.bytes(key).map(|mut bytes| {
            let tag = tag(&bytes);
            let size = bytes.len() as u64;
            bytes.truncate(most.unwrap_or(size) as usize);
            Object { bytes, size, tag, is_versioned: self.medium().is_versioned }
        }))
    }

    fn get_ranges(&self, wanted: &[(String, Range<u64>)]) -> Result<Vec<Vec<u8>>> {
        wanted
            .iter()
            .map(|(key, range)| Disk::read(self, key, range.start, range.end - range.start).map_err(Error::failed))
            .collect()
    }

    fn put(&self, key: &str, bytes: bytes::Bytes, condition: Condition) -> Result<bool> {
        let there = self.bytes(key);
        let holds = match condition {
            Condition::None => true,
            Condition::Absent => there.is_none(),
            Condition::Unchanged(expected) => there.is_none_or(|there| tag(&there) == expected),
        };
        Ok(self.change(|medium| {
            let is_taken = holds || medium.ignores_conditions;
            if is_taken {
                *medium.file(key) = (bytes.to_vec(), bytes.to_vec());
            }
            is_taken
        })?)
    }
}
