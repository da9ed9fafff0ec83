//! The certificate folder. It reports what it holds and does what it is told, and decides nothing.
//! `docs/folder.md` describes its format.

mod disk;
mod folder;
pub(crate) mod names;
mod reader;
mod records;
#[cfg(test)]
mod tests;

pub(crate) use disk::{Access, KeptFile};
pub(crate) use folder::{Folder, FolderOptions};
pub(crate) use reader::FolderReader;
