//! Reads a token from a file, a pipe or a terminal.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;

use zeroize::Zeroizing;

use crate::{Bootstrap, Error, ErrorKind, files};

/// `-` is standard input. It blocks until the writer is done.
pub(super) fn read(path: &Path) -> Result<Bootstrap, Error> {
    // Sized in advance, so that growing leaves no copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(LARGEST + 1));
    let (limit, is_stdin) = (LARGEST as u64 + 1, path == Path::new("-"));
    let read = if !is_stdin {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    } else if io::stdin().is_terminal() {
        // With standard error closed there is nobody to ask.
        let _ = io::stderr().write_all(b"Token (it will be visible): ");
        io::stdin().lock().take(limit).read_until(b'\n', &mut bytes)
    } else {
        io::stdin().take(limit).read_to_end(&mut bytes)
    };
    let token = match read {
        // The name is not repeated, as it may be the token itself.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::new(
            ErrorKind::NotFound,
            "there is no such file; give the path of one that holds the token, or - for standard \
             input",
        )),
        Err(error) => Err(files::unreadable(Path::new("it"), error)),
        Ok(length) if length > LARGEST => {
            Err(Error::invalid("it is over 64 KiB; check that it is the right file"))
        }
        Ok(_) => Bootstrap::token_alone(&files::decode(&bytes)),
    };
    token.map_err(|error| error.about(if is_stdin { "standard input" } else { "--token-file" }))
}

const LARGEST: usize = 64 << 10;
