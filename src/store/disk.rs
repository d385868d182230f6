//! The few file operations that a ledger needs. All syncing and renaming goes through here.

use super::{Lock, OutputFile, Readers, git};
use crate::error::{At, Result};
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind::NotFound, IoSlice, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Names are relative to the ledger's folder; the empty name is the folder itself.
pub trait Disk: Send + Sync {
    fn path(&self, name: &str) -> PathBuf;
    fn lock(&self, exclusive: bool) -> io::Result<Lock>;
    /// Empty for a folder that does not exist.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    fn len(&self, name: &str) -> io::Result<Option<u64>>;
    /// Fewer bytes at the end of the file.
    fn read(&self, name: &str, offset: u64, length: u64) -> io::Result<Vec<u8>>;
    /// Writes each piece at its offset, creating the file if need be.
    fn write(&self, name: &str, pieces: &[(u64, &[u8])]) -> io::Result<()>;
    /// Writes the pieces back to back, and syncs the file.
    fn write_durably(&self, name: &str, offset: u64, pieces: &[&[u8]]) -> io::Result<()>;
    fn truncate(&self, name: &str, length: u64) -> io::Result<()>;
    fn sync(&self, name: &str) -> io::Result<()>;
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
}

pub struct RealDisk {
    root: PathBuf,
}

impl RealDisk {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    fn open_to_write(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(self.path(name))
    }
}

pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Empty for a folder that does not exist.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = found(std::fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

impl Disk for RealDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    fn lock(&self, exclusive: bool) -> io::Result<Lock> {
        if !exclusive {
            // A reader creates nothing, so that it works on read-only media.
            let file = found(File::open(self.path("lock")))?;
            if let Some(file) = &file {
                file.lock_shared()?;
            }
            return Ok(Lock(file));
        }
        let is_new = git::is_new(&self.root);
        if is_new {
            git::require_free_names(&self.root)?;
        }
        if !self.path("segments").exists() {
            create_private_dir(&self.path("segments"))?;
            File::open(self.path(".."))?.sync_all()?;
        }
        let file = self.open_to_write("lock")?;
        file.lock()?;
        if is_new {
            git::add_rules(&self.root)?;
        }
        Ok(Lock(Some(file)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        names_in(&self.path(folder))
    }

    fn len(&self, name: &str) -> io::Result<Option<u64>> {
        Ok(found(std::fs::metadata(self.path(name)))?.map(|file| file.len()))
    }

    fn read(&self, name: &str, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.path(name))?;
        let mut bytes = Vec::with_capacity(length.min(64 << 20) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write(&self, name: &str, pieces: &[(u64, &[u8])]) -> io::Result<()> {
        let file = self.open_to_write(name)?;
        for (offset, bytes) in pieces {
            file.write_all_at(bytes, *offset)?;
        }
        Ok(())
    }

    fn write_durably(&self, name: &str, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let mut file = self.open_to_write(name)?;
        let mut slices: Vec<_> = pieces.iter().copied().map(IoSlice::new).collect();
        file.seek(SeekFrom::Start(offset))?;
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match file.write_vectored(left)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => IoSlice::advance_slices(&mut left, count),
            }
        }
        file.sync_data()
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.open_to_write(name)?.set_len(length)
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        File::open(self.path(name))?.sync_data()
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        File::open(self.path(folder))?.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        std::fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        std::fs::remove_file(self.path(name))
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a whole file that only its owner can read, so that it appears at once or not at all.
/// A precious file is synced, and never replaces one that exists.
pub fn write_private(path: &Path, bytes: &[u8], is_precious: bool) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_private_dir(folder).at(path.display())?;
    if !is_precious {
        return replace_by_renaming(folder, path, bytes).at(path.display());
    }
    let output = OutputFile::create(path, Readers::Owner)?;
    output.file().write_all(bytes).at(path.display())?;
    output.finish_new()
}

/// Other processes read these files, and must never find one missing. None holds text or a secret of a ledger.
fn replace_by_renaming(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
