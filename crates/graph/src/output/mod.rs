//! What a command may replace, and how: the old result stays until the new one is whole.
//!
//! [`check_file`] and [`FolderKind::check`] decide, before any work. Everything is then written in a
//! [`Staging`] folder and renamed into place, with no call that NFS lacks.

mod file;
mod folder;
pub(crate) mod staging;

pub use self::file::{FileKind, Files, check_file, open_input, protect};
pub use self::folder::{TRIALS, Update};
pub use self::staging::{NewFolder, Staging, abandon};
pub use crate::folder_kind::{FolderKind, locate};
