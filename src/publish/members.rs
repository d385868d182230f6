//! A bundle on disk: a zip, or the folder that it was unzipped into.

use crate::error::{At, Error, Result};
use crate::evidence::Digest;
use crate::verify::{Members, ReadAt, STATEMENT, Zip, is_member_name, missing};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

/// What file managers leave in any folder that they show or unzip into.
const LITTER: [&str; 4] = [".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"];

/// Whether a file or a folder is meant as a bundle, however damaged it is.
pub fn is_bundle(path: &Path) -> bool {
    if path.is_dir() {
        let has = |name: &str| path.join(name).is_file();
        return has(STATEMENT) || (has(crate::verify::CHECKPOINT) && has(crate::verify::RECORDS));
    }
    let Ok(mut file) = File::open(path) else { return false };
    let mut start = [0; 2];
    let is_zip = file.read_exact(&mut start).is_ok() && start == *b"PK";
    if !is_zip || path.extension().is_some_and(|end| end == "eval" || end == "xlsx") {
        return false;
    }
    let Ok(zip) = zip::ZipArchive::new(BufReader::new(file)) else { return true };
    let is_inspect = ["header.json", "_journal/start.json"].iter().any(|name| zip.index_for_name(name).is_some());
    !is_inspect
}

pub enum OnDisk {
    Zip(Zip),
    Folder { path: PathBuf, names: Vec<String> },
}

impl OnDisk {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Zip::open(File::open(path).at(path.display())?).map(Self::Zip);
        }
        let mut names = Vec::new();
        for entry in std::fs::read_dir(path).at(path.display())? {
            let name = entry.at(path.display())?.file_name().to_string_lossy().into_owned();
            if !LITTER.contains(&name.as_str()) && !name.starts_with("._") {
                names.push(name);
            }
        }
        names.sort();
        Ok(Self::Folder { path: path.into(), names })
    }
}

impl Members for OnDisk {
    fn names(&self) -> Vec<String> {
        match self {
            Self::Zip(zip) => zip.names(),
            Self::Folder { names, .. } => names.clone(),
        }
    }

    fn is_packed(&self) -> bool {
        matches!(self, Self::Zip(_))
    }

    fn read(&self, name: &str, take: &mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> {
        let path = match self {
            Self::Zip(zip) => return zip.read(name, take),
            Self::Folder { path, .. } => path.join(name),
        };
        // The name comes from the statement, which must not lead the reader out of the folder, or into a pipe.
        if !is_member_name(name) || !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return Err(missing(name));
        }
        let file = File::open(&path).map_err(Error::environment).at(path.display())?;
        take(&mut BufReader::with_capacity(1 << 16, file))
    }

    fn digest(&self) -> Result<Option<Digest>> {
        match self {
            Self::Zip(zip) => zip.digest(),
            Self::Folder { .. } => Ok(None),
        }
    }
}

impl ReadAt for File {
    fn size(&self) -> std::io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<usize> {
        std::os::unix::fs::FileExt::read_at(self, buffer, offset)
    }
}
