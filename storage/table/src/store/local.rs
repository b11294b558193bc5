//! The local disk, with every change synced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::{Entry, Object, Store, Upload};
use crate::{Error, Result};

pub struct LocalStore;

/// Runs file operations and names the path in their error.
fn at<T>(path: &str, action: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    action(Path::new(path)).map_err(|cause| Error::Store { path: path.into(), cause })
}

/// `None` where the operation failed in the expected way.
fn unless<T>(expected: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == expected => Ok(None),
        other => other.map(Some),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

fn create_folder(path: &Path) -> io::Result<bool> {
    if path.is_dir() {
        return Ok(false);
    }
    create_folder(parent(path))?;
    let created = unless(ErrorKind::AlreadyExists, fs::create_dir(path))?.is_some();
    sync_parent(path)?;
    Ok(created)
}

impl Store for LocalStore {
    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        at(folder, |folder| {
            let entries = unless(ErrorKind::NotFound, fs::read_dir(folder))?.into_iter().flatten();
            let describe = |entry: fs::DirEntry| {
                Ok(Entry { name: entry.file_name().to_string_lossy().into(), is_folder: entry.file_type()?.is_dir() })
            };
            entries.map(|entry| describe(entry?)).collect()
        })
    }

    fn modified(&self, path: &str) -> Result<Option<SystemTime>> {
        at(path, |path| unless(ErrorKind::NotFound, fs::metadata(path).and_then(|found| found.modified())))
    }

    fn open(&self, path: &str) -> Result<Box<dyn Object>> {
        Ok(Box::new(LocalObject { file: at(path, |path| File::open(path))?, path: path.into() }))
    }

    fn put_new(&self, path: &str, bytes: &[u8]) -> Result<bool> {
        at(path, |path| {
            create_folder(parent(path))?;
            let created = if bytes.is_empty() {
                unless(ErrorKind::AlreadyExists, File::create_new(path))?.is_some()
            } else {
                // Hudi's readers pass over a name like this. Unlike a rename, a link never replaces a file.
                let draft = parent(path).join(format!(".{}.tmp", uuid::Uuid::new_v4()));
                let linked = File::create_new(&draft).and_then(|mut file| {
                    file.write_all(bytes)?;
                    file.sync_all()?;
                    fs::hard_link(&draft, path)
                });
                unless(ErrorKind::NotFound, fs::remove_file(&draft))?;
                unless(ErrorKind::AlreadyExists, linked)?.is_some()
            };
            sync_parent(path)?;
            Ok(created)
        })
    }

    fn touch(&self, path: &str, twin: &str) -> Result<()> {
        at(path, |path| fs::hard_link(twin, path))
    }

    /// The length of a file with no blocks, which one `stat` reads.
    fn counter(&self, lock: &str) -> Result<u64> {
        at(lock, |lock| Ok(unless(ErrorKind::NotFound, fs::metadata(lock))?.map_or(0, |found| found.len())))
    }

    fn set_counter(&self, lock: &str, value: u64) -> Result<()> {
        at(lock, |lock| File::options().write(true).open(lock)?.set_len(value))
    }

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        at(path, |path| create_folder(parent(path)).and_then(|_| File::create_new(path)))?;
        Ok(Box::new(LocalUpload { path: path.into() }))
    }

    fn create_folder(&self, path: &str) -> Result<bool> {
        at(path, create_folder)
    }

    fn restrict(&self, folder: &str) -> Result<()> {
        at(folder, |folder| fs::set_permissions(folder, fs::Permissions::from_mode(0o700)))
    }

    fn delete(&self, path: &str) -> Result<()> {
        at(path, |path| {
            let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            unless(ErrorKind::NotFound, removed)?.map_or(Ok(()), |()| sync_parent(path))
        })
    }

    fn lock(&self, path: &str) -> Result<Box<dyn Send>> {
        let file = at(path, |path| {
            create_folder(parent(path))?;
            let file = File::options().create(true).append(true).open(path)?;
            file.lock().map(|()| file)
        })?;
        Ok(Box::new(file))
    }

    fn is_held(&self, lock: &str) -> Result<Option<bool>> {
        at(lock, |lock| {
            let is_held = |file: File| match file.try_lock_shared() {
                Err(fs::TryLockError::Error(cause)) => Err(cause),
                taken => Ok(taken.is_err()),
            };
            unless(ErrorKind::NotFound, File::open(lock))?.map(is_held).transpose()
        })
    }

    fn discard_lock(&self, lock: &str) -> Result<()> {
        at(lock, |lock| unless(ErrorKind::NotFound, fs::remove_file(lock)).map(drop))
    }

    fn canonical(&self, path: &str) -> Result<String> {
        at(path, |path| {
            let mut resolved = PathBuf::new();
            for part in std::path::absolute(path)?.components() {
                match part {
                    Component::ParentDir => drop(resolved.pop()),
                    part => resolved.push(part),
                }
                resolved = unless(ErrorKind::NotFound, resolved.canonicalize())?.unwrap_or(resolved);
            }
            resolved.into_os_string().into_string().map_err(|_| io::Error::other("the path is not UTF-8"))
        })
    }
}

struct LocalObject {
    file: File,
    path: String,
}

impl Object for LocalObject {
    fn size(&self) -> Result<u64> {
        at(&self.path, |_| Ok(self.file.metadata()?.len()))
    }

    fn read(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.resize((range.end - range.start) as usize, 0);
        at(&self.path, |_| unless(ErrorKind::UnexpectedEof, self.file.read_exact_at(buffer, range.start)))?
            .ok_or_else(|| Error::damaged(&self.path, "it is cut short"))
    }
}

/// Holds no descriptor between calls, as a write may have a file open in each of thousands of partitions.
struct LocalUpload {
    path: String,
}

impl Upload for LocalUpload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        at(&self.path, |path| {
            let mut file = File::options().append(true).open(path)?;
            file.write_all(bytes)?;
            start_writeback(&file);
            Ok(())
        })
    }

    fn finish(&mut self) -> Result<()> {
        at(&self.path, |path| File::options().append(true).open(path)?.sync_all().and_then(|()| sync_parent(path)))
    }
}

/// Keeps the disk busy while later rows are encoded, so that the final sync has little left to wait for.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and the call touches no memory. A failure shows in the final sync.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File) {}
