//! The certificate folder. `docs/folder.md` describes its format.

mod disk;
mod folder;
mod inventory;
pub(crate) mod names;
mod records;
#[cfg(test)]
mod tests;

pub(crate) use disk::{Access, KeptFile};
pub(crate) use folder::{Folder, Found};
pub(crate) use inventory::Inventory;
pub(crate) use records::Pending;
