//! Keeps a new ledger out of Git, and its bytes unchanged for someone who commits it on purpose.

use super::disk::{found, names_in};
use super::{first_in, name_of};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const IGNORE: &str = ".gitignore";
const ATTRIBUTES: &str = ".gitattributes";
const HEADING: &str = "# The ledger of evl. It holds prompts and outputs, and its bytes are signed.\n";
/// Each is named, as `*` would also hide whatever the user puts in the folder.
const IGNORED: &str = "/head\n/head.new\n/index/\n/lock\n/segments/\n/torn-0*-*\n";
const IGNORED_IN_OWN_FOLDER: &str = "/.gitattributes\n/.gitignore\n";
const UNCONVERTED: &str = "/head -text\n/segments/* -text\n";

/// Whether nothing has been committed in this folder. An older ledger may be in Git on purpose, and is left as it is.
pub fn is_new(root: &Path) -> bool {
    !root.join("head").exists() && !root.join("segments").join(name_of(0)).exists()
}

/// Fails if a folder that the ledger needs holds the user's files, which it would hide from Git and might remove.
pub fn require_free_names(root: &Path) -> io::Result<()> {
    let is_foreign = |name: &String| !name.starts_with('.') && first_in(name).is_none();
    let index = names_in(&root.join("index"))?;
    let taken = if names_in(&root.join("segments"))?.iter().any(is_foreign) {
        "segments"
    } else if index.iter().any(is_foreign) && !index.iter().any(|name| name == "db") {
        "index"
    } else {
        return Ok(());
    };
    let problem = format!("a new ledger needs `{taken}/`, which holds other files; give it a folder of its own");
    Err(io::Error::new(ErrorKind::InvalidInput, problem))
}

/// Durably adds the rules, after any that the user has. Needs the write lock.
pub fn add_rules(root: &Path) -> io::Result<()> {
    let ignore = bytes_of(&root.join(IGNORE))?;
    let attributes = bytes_of(&root.join(ATTRIBUTES))?;
    let own_names = ["index", "lock", "segments", IGNORE, ATTRIBUTES];
    let has_other_files = names_in(root)?.iter().any(|name| !own_names.contains(&name.as_str()));
    let is_users = |rules: &[u8]| !rules.is_empty() && !rules.starts_with(HEADING.as_bytes());
    if has_other_files || is_users(&ignore) || is_users(&attributes) {
        // The two files are the user's to commit, and to add to.
        append(&root.join(IGNORE), &ignore, IGNORED, 0o666)?;
        append(&root.join(ATTRIBUTES), &attributes, UNCONVERTED, 0o666)?;
    } else {
        append(&root.join(IGNORE), &ignore, &[IGNORED, IGNORED_IN_OWN_FOLDER].concat(), 0o600)?;
        append(&root.join(ATTRIBUTES), &attributes, UNCONVERTED, 0o600)?;
    }
    File::open(root)?.sync_all()
}

fn append(path: &Path, present: &[u8], rules: &str, mode: u32) -> io::Result<()> {
    if memchr::memmem::find(present, rules.as_bytes()).is_some() {
        return Ok(());
    }
    if path.is_symlink() {
        tracing::warn!("{} is a symbolic link, which Git does not follow, so it gets no rules", path.display());
        return Ok(());
    }
    let gap = if present.is_empty() { "" } else { "\n" };
    let mut file = OpenOptions::new().append(true).create(true).mode(mode).open(path)?;
    file.write_all([gap, HEADING, rules].concat().as_bytes())?;
    file.sync_data()
}

fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
    Ok(found(std::fs::read(path))?.unwrap_or_default())
}
