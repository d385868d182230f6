//! The files that a command writes for its user. Each has no name until it is whole, so a command that fails or is
//! killed leaves nothing behind.

use crate::error::{At, Result};
use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// As many as Linux follows.
const LINKS_MAX: usize = 40;

/// Who may read a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    /// For a file that can hold text which a policy would not publish.
    Owner,
    /// Whoever the umask allows, for a file that is made to be handed on.
    Anyone,
}

impl Readers {
    fn mode(self) -> u32 {
        match self {
            Self::Owner => 0o600,
            Self::Anyone => 0o666,
        }
    }
}

/// A file being written. Dropped before [`Self::finish`], it leaves whatever was at its path untouched.
pub struct OutputFile {
    /// As the user gave it, for messages.
    path: PathBuf,
    target: Target,
    readers: Readers,
    draft: File,
}

enum Target {
    /// A name for the draft to take, with symbolic links followed.
    Name(PathBuf),
    /// A file that can be written but not replaced, as its folder is read-only.
    Fixed,
    /// A pipe, a device or an open descriptor such as `/dev/stdout`. Whoever opened it chose its readers.
    Stream,
}

impl OutputFile {
    /// Writes a whole file in one call.
    pub fn write(path: &Path, readers: Readers, bytes: impl AsRef<[u8]>) -> Result<()> {
        if matches!(target_of(path).at(path.display())?, Target::Stream) {
            return pour(bytes.as_ref(), path).at(path.display());
        }
        let output = Self::create(path, readers)?;
        output.file().write_all(bytes.as_ref()).at(path.display())?;
        output.finish()
    }

    /// Fails at once if the path's folder is missing or cannot be written.
    pub fn create(path: &Path, readers: Readers) -> Result<Self> {
        let (target, draft) = open_draft(path, readers).at(path.display())?;
        Ok(Self { path: path.into(), target, readers, draft })
    }

    /// Can be written, read back and sought in, whatever the path leads to.
    pub fn file(&self) -> &File {
        &self.draft
    }

    /// Puts the file at its path, in place of any that is there.
    pub fn finish(self) -> Result<()> {
        let finished = match &self.target {
            Target::Name(name) => self.replace(name),
            Target::Fixed => self.overwrite(),
            Target::Stream => self.rewound().and_then(|draft| pour(draft, &self.path)),
        };
        finished.at(self.path.display())
    }

    /// Puts the file at its path durably, and fails if one is there.
    pub(super) fn finish_new(self) -> Result<()> {
        self.add_durably().at(self.path.display())
    }

    fn add_durably(&self) -> io::Result<()> {
        self.draft.sync_all()?;
        if unnamed::link(&self.draft, &self.path).is_err() {
            let copy = self.named_copy(&self.path)?;
            copy.as_file().sync_all()?;
            copy.persist_noclobber(&self.path)?;
        }
        File::open(folder_of(&self.path))?.sync_all()
    }

    fn replace(&self, name: &Path) -> io::Result<()> {
        let mut linked = unnamed::link(&self.draft, name);
        if linked.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            // A link replaces nothing, and a rename would need a temporary name, which a kill could leave behind.
            match std::fs::remove_file(name) {
                Ok(()) => linked = unnamed::link(&self.draft, name),
                // It is mounted there, as a container's files can be.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => return self.overwrite(),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        if linked.is_err() {
            self.named_copy(name)?.persist(name)?;
        }
        Ok(())
    }

    /// For a system that cannot give a name to an open file. Only a kill during this copy leaves it behind.
    fn named_copy(&self, beside: &Path) -> io::Result<tempfile::NamedTempFile> {
        let permissions = Permissions::from_mode(self.readers.mode());
        let mut copy = tempfile::Builder::new().permissions(permissions).tempfile_in(folder_of(beside))?;
        io::copy(&mut self.rewound()?, copy.as_file_mut())?;
        Ok(copy)
    }

    fn overwrite(&self) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).open(&self.path)?;
        if self.readers == Readers::Owner {
            file.set_permissions(Permissions::from_mode(self.readers.mode()))?;
        }
        file.set_len(0)?;
        if let Err(error) = io::copy(&mut self.rewound()?, &mut file) {
            file.set_len(0)?;
            return Err(error);
        }
        Ok(())
    }

    fn rewound(&self) -> io::Result<&File> {
        let mut draft = &self.draft;
        draft.rewind()?;
        Ok(draft)
    }
}

fn open_draft(path: &Path, readers: Readers) -> io::Result<(Target, File)> {
    let Target::Name(name) = target_of(path)? else { return Ok((Target::Stream, tempfile::tempfile()?)) };
    let folder = folder_of(&name);
    match unnamed::create(folder, readers.mode()).or_else(|_| tempfile::tempfile_in(folder)) {
        Ok(draft) => Ok((Target::Name(name), draft)),
        Err(error) => {
            let is_read_only = matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem);
            if is_read_only && name.is_file() { Ok((Target::Fixed, tempfile::tempfile()?)) } else { Err(error) }
        }
    }
}

fn target_of(path: &Path) -> io::Result<Target> {
    match path.metadata() {
        Ok(found) if found.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() => return Ok(Target::Stream),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut name = path.to_owned();
    for _ in 0..LINKS_MAX {
        let folder = folder_of(&name).canonicalize()?;
        if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
            return Ok(Target::Stream);
        }
        if !name.is_symlink() {
            return Ok(Target::Name(name));
        }
        name = folder.join(name.read_link()?);
    }
    Err(io::Error::new(ErrorKind::InvalidInput, "too many symbolic links"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn pour(mut bytes: impl io::Read, stream: &Path) -> io::Result<()> {
    io::copy(&mut bytes, &mut OpenOptions::new().append(true).open(stream)?)?;
    Ok(())
}

/// `O_TMPFILE`, as open(2) describes it.
#[cfg(target_os = "linux")]
mod unnamed {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    pub fn create(folder: &Path, mode: u32) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode))?.into())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn create(_folder: &Path, _mode: u32) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_in(folder: &Path) -> Vec<std::ffi::OsString> {
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    fn mode_of(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_file_has_no_name_until_it_is_finished() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("page");
        std::fs::write(&path, "old").unwrap();
        let output = OutputFile::create(&path, Readers::Owner).unwrap();
        output.file().write_all(b"new").unwrap();
        assert_eq!(names_in(folder.path()), ["page"]);
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        output.finish().unwrap();
        assert_eq!(names_in(folder.path()), ["page"]);
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!(mode_of(&path), 0o600);
    }

    #[test]
    fn a_draft_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("page");
        let mut output = OutputFile::create(&path, Readers::Owner).unwrap();
        // A file whose name was removed cannot be given another.
        output.draft = tempfile::NamedTempFile::new_in(folder.path()).unwrap().into_file();
        output.file().write_all(b"new").unwrap();
        output.finish().unwrap();
        assert_eq!(names_in(folder.path()), ["page"]);
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!(mode_of(&path), 0o600);
    }

    #[test]
    fn a_file_that_cannot_be_replaced_is_closed_to_others_and_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("page");
        std::fs::write(&path, "old and long").unwrap();
        std::fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        let mut output = OutputFile::create(&path, Readers::Owner).unwrap();
        output.target = Target::Fixed;
        output.file().write_all(b"new").unwrap();
        output.finish().unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!(mode_of(&path), 0o600);
    }
}
