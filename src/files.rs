//! Bounded reads of text files, as editors and shells really save them, and atomic writes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use zeroize::Zeroizing;

use crate::{Error, ErrorKind};

/// The largest file that is read. The largest certificate that we would request is 0.7 MiB.
pub(crate) const LARGEST_FILE: usize = 2 << 20;

/// Reads a regular file, which may hold a key, as text.
pub(crate) fn read(path: &Path) -> Result<Zeroizing<String>, Error> {
    // Without NONBLOCK, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty());
    let file = File::from(file.map_err(|error| unreadable(path, error.into()))?);
    let metadata = file.metadata().map_err(|error| unreadable(path, error))?;
    if !metadata.is_file() {
        return Err(Error::invalid("not a regular file; name a file").about(path.display()));
    }
    if metadata.len() > LARGEST_FILE as u64 {
        let message = "larger than the limit of 2 MiB; check that it is the right file";
        return Err(Error::invalid(message).about(path.display()));
    }
    // Sized in advance, so that growing leaves no copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len() as usize + 1));
    let read = file.take(LARGEST_FILE as u64).read_to_end(&mut bytes);
    read.map_err(|error| unreadable(path, error))?;
    Ok(decode(&bytes))
}

/// UTF-8 with or without a byte-order mark, or UTF-16 with one.
pub(crate) fn decode(bytes: &[u8]) -> Zeroizing<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        String::from_utf16_lossy(&Zeroizing::new(units.collect::<Vec<_>>()))
    };
    Zeroizing::new(match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    })
}

/// Gives `path` this content, whole or not at all, by way of `draft`. It gets the owner and the mode
/// of `like`, and is otherwise private.
#[cfg(feature = "kube")]
pub(crate) fn replace(
    path: &Path,
    draft: &Path,
    content: &[u8],
    like: Option<&std::fs::Metadata>,
) -> io::Result<()> {
    use std::fs;
    use std::io::Write;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};

    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        file.write_all(content)?;
        if let Some(like) = like {
            fchown(&file, Some(like.uid()), Some(like.gid()))?;
            file.set_permissions(like.permissions())?;
        }
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    // A power cut can leave a draft, and so can a failure here. Mostly there is none to remove.
    let _ = fs::remove_file(draft);
    write().inspect_err(|_| drop(fs::remove_file(draft)))
}

pub(crate) fn unreadable(path: &Path, error: io::Error) -> Error {
    let (kind, cure) = match error.kind() {
        io::ErrorKind::NotFound => (ErrorKind::NotFound, "check the path"),
        io::ErrorKind::PermissionDenied => (ErrorKind::Io, "run as a user who may read it"),
        _ => (ErrorKind::Io, "check the path and the disk"),
    };
    let path = path.display();
    Error::new(kind, format!("cannot read {path}: {error}; {cure}")).caused_by(error)
}

/// Runs file work off the runtime's threads, as a disk can take seconds to answer.
pub(crate) async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
